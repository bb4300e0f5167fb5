//! Turns a capture into entries.

use std::collections::BTreeMap;
use std::io;

use ib_capture::{Error, Item, Note, Packet, Reader};
use ib_mad::{Direction, MAD_HEADER_SIZE, MAD_SIZE, Mad};

use super::consumer::{Consumer, End, Totals};
use super::entry::{Body, Datagram, Entry, Place};
use crate::notes::Meaning;
use crate::stop;

/// Interfaces whose notes are kept. Those of earlier sections make room.
const MAX_INTERFACES: usize = 4096;

#[derive(Default)]
struct State {
    totals: Totals,
    /// The adapter of each interface, and whether its replies are being recorded.
    coverage: BTreeMap<u32, (u32, bool)>,
    /// The losses that came with a packet, and so have a known place.
    placed_losses: u64,
    short: u64,
    not_mads: u64,
    unknown_notes: u64,
}

pub fn read(mut reader: Reader<'_>, consumer: &mut impl Consumer) -> io::Result<Totals> {
    let mut state = State::default();
    let mut is_cut_off = false;
    while !stop::requested() {
        match reader.next_item() {
            Ok(Some(Item::Packet(packet))) => state.packet(&packet, consumer)?,
            Ok(Some(Item::InterfaceNote { interface, note })) => state.interface(interface, &note),
            Ok(Some(Item::Note {
                frame,
                time_ns,
                note,
            })) => state.note(frame, time_ns, &note, consumer)?,
            Ok(None) => break,
            Err(_) if stop::requested() => break,
            Err(error @ Error::CutOff { .. }) => {
                let frames = reader.frames();
                state.totals.warn(format!(
                    "{error}; the {frames} whole frames before it were read"
                ));
                is_cut_off = true;
                break;
            }
            Err(error) => {
                state.totals.failure = Some(error.into());
                break;
            }
        }
        if reader.is_drained() {
            consumer.idle()?;
        }
    }
    let mut totals = state.totals;
    (totals.frames, totals.lost) = (reader.frames(), reader.lost());
    totals.end = reader.end_time_ns().map_or(End::Unstated, End::At);
    if is_cut_off {
        totals.end = End::Unread;
    } else if totals.lost > state.placed_losses {
        // Our own capture gives each loss to the next packet, so the rest came after the last.
        for &(adapter, _) in state.coverage.values() {
            consumer.gap(Some(adapter));
        }
        if state.coverage.is_empty() {
            totals.end = End::Lossy;
        }
    }
    totals.pass_over("packets that are not MADs", state.not_mads);
    totals.pass_over("notes of a later version", state.unknown_notes);
    reader
        .passed_over()
        .for_each(|(kind, frames)| totals.pass_over(kind, frames));
    if totals.lost > 0 {
        totals.warn(format!("the capture reports {} lost packets", totals.lost));
    }
    if state.short > 0 {
        totals.warn(format!(
            "{} MADs have fewer than 256 bytes; was a snapshot length set?",
            state.short
        ));
    }
    Ok(totals)
}

impl State {
    #[inline]
    fn packet(&mut self, packet: &Packet<'_>, consumer: &mut impl Consumer) -> io::Result<()> {
        let adapter = packet.origin.map(|origin| origin.adapter);
        if packet.lost > 0 {
            self.placed_losses = self.placed_losses.saturating_add(packet.lost);
            consumer.gap(adapter);
        }
        let Some(datagram) = packet.management() else {
            self.not_mads += 1;
            return Ok(());
        };
        let (header, length) = (&datagram.header, datagram.payload.len().min(MAD_SIZE));
        self.short += u64::from(length < MAD_SIZE);
        let padded;
        let mad = match Mad::from_payload(datagram.payload) {
            Some(mad) => mad,
            None if length < MAD_HEADER_SIZE => {
                self.not_mads += 1;
                return Ok(());
            }
            None => {
                padded = Mad::padded(datagram.payload);
                &padded
            }
        };
        self.totals.mads += 1;
        consumer.entry(&Entry {
            place: Place {
                frame: packet.frame,
                time_ns: packet.time_ns,
                interface: packet.interface,
                origin: packet.origin,
                direction: packet.direction.map(|direction| match direction {
                    ib_capture::Direction::Sent => Direction::Send,
                    ib_capture::Direction::Received => Direction::Receive,
                }),
            },
            qp: (header.bth.destination_qpn != 0).into(),
            is_hidden: false,
            body: Body::Datagram(Datagram {
                link: packet.link,
                header,
                mad,
                length,
                covers_reply: self
                    .coverage
                    .get(&packet.interface)
                    .map(|&(_, has_replies)| has_replies),
            }),
        })
    }

    fn interface(&mut self, interface: u32, note: &Note) {
        if let Some(Meaning::Coverage { has_replies }) = Meaning::of(note) {
            self.coverage
                .insert(interface, (note.origin.adapter, has_replies));
            if self.coverage.len() > MAX_INTERFACES {
                self.coverage.pop_first();
            }
        }
    }

    #[cold]
    fn note(
        &mut self,
        frame: u64,
        time_ns: u64,
        note: &Note,
        consumer: &mut impl Consumer,
    ) -> io::Result<()> {
        let adapter = note.origin.adapter;
        match Meaning::of(note) {
            Some(Meaning::Coverage { has_replies }) => {
                let ports = self
                    .coverage
                    .values_mut()
                    .filter(|known| known.0 == adapter);
                ports.for_each(|known| known.1 = has_replies);
                consumer.gap(Some(adapter));
            }
            Some(Meaning::Event(record)) => {
                if record.follows_gap() {
                    consumer.gap(Some(adapter));
                }
                if let Some(event) = &record.as_event() {
                    let place = Place {
                        frame,
                        time_ns,
                        interface: 0,
                        origin: Some(note.origin),
                        direction: None,
                    };
                    consumer.entry(&Entry {
                        place,
                        qp: 0,
                        is_hidden: false,
                        body: Body::Event(event),
                    })?;
                }
            }
            // It may have told of a gap.
            None => {
                self.unknown_notes += 1;
                consumer.gap(Some(adapter));
            }
        }
        Ok(())
    }
}
