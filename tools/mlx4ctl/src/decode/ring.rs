//! Turns a ring that was saved from a debugger into entries, oldest first.

use std::io::{self, Cursor, ErrorKind, Read};
use std::ops::Range;

use anyhow::Result;
use ib_capture::{Input, Link, Origin};
use mlx4_trace::{Kind, Record, SavedRing};

use super::consumer::{Consumer, Totals};
use super::entry::{Body, Datagram, Entry, Place};
use crate::stop;

pub struct Ring<'a> {
    header: SavedRing,
    input: Input<'a>,
}

impl<'a> Ring<'a> {
    pub fn open(mut input: Input<'a>) -> Result<Self> {
        let header = SavedRing::parse(input.peek(SavedRing::HEADER_LEN)?)?;
        Ok(Self { header, input })
    }

    /// A ring that has wrapped holds its newest records before its oldest. A file is read twice
    /// through `reopen`; of a pipe, the newest are kept in memory (at most the ring's size).
    pub fn read(
        mut self,
        reopen: Option<impl FnOnce() -> Result<Input<'a>>>,
        consumer: &mut impl Consumer,
    ) -> Result<Totals> {
        let all = self.header.sequences();
        let oldest_at = self.header.offset_of(all.start);
        let cells_to_end = (self.header.total_bytes() - oldest_at) / Record::SIZE as u64;
        let wrap = all.end.min(all.start.saturating_add(cells_to_end));

        let mut kept = Vec::new();
        let mut before_oldest = self.input.by_ref().take(oldest_at);
        match reopen {
            Some(_) => io::copy(&mut before_oldest, &mut io::sink())?,
            None => io::copy(&mut before_oldest, &mut kept)?,
        };
        let mut cells = Cells::default();
        cells.read(&mut self.input, all.start..wrap, consumer)?;
        if reopen.is_none() {
            // Take the unused cells too, or the pipe's writer would fail.
            let unused = (cells_to_end - (wrap - all.start)) * Record::SIZE as u64;
            io::copy(&mut self.input.take(unused), &mut io::sink())?;
        }
        if wrap < all.end {
            let mut again: Box<dyn Read> = match reopen {
                Some(reopen) => Box::new(reopen()?),
                None => Box::new(Cursor::new(kept)),
            };
            io::copy(
                &mut again.by_ref().take(SavedRing::HEADER_LEN as u64),
                &mut io::sink(),
            )?;
            cells.read(again, wrap..all.end, consumer)?;
        }
        Ok(cells.into_totals(self.header))
    }
}

#[derive(Default)]
struct Cells {
    totals: Totals,
    unfinished: u64,
    cut_off: u64,
    not_mads: u64,
}

impl Cells {
    fn read(
        &mut self,
        mut from: impl Read,
        sequences: Range<u64>,
        consumer: &mut impl Consumer,
    ) -> io::Result<()> {
        let mut cell = [0; Record::SIZE];
        for sequence in sequences.clone().take_while(|_| !stop::requested()) {
            match from.read_exact(&mut cell) {
                Err(error) if error.kind() == ErrorKind::UnexpectedEof => {
                    self.cut_off += sequences.end - sequence;
                    consumer.gap(None);
                    return Ok(());
                }
                result => result?,
            }
            if let Some(record) = SavedRing::record(sequence, &cell) {
                self.deliver(&record, consumer)?;
            } else {
                self.unfinished += 1;
                consumer.gap(None);
            }
        }
        Ok(())
    }

    fn deliver(&mut self, record: &Record, consumer: &mut impl Consumer) -> io::Result<()> {
        self.totals.frames += 1;
        if record.follows_gap() {
            consumer.gap(None);
        }
        let (kind, header) = (record.kind(), record.wire_header());
        let body = match (&kind, &header, record.mad()) {
            (Kind::Event(event), ..) => Body::Event(event),
            (Kind::Failed(failure), ..) => Body::Failed(*failure),
            (_, Some(header), Some(mad)) => {
                self.totals.mads += 1;
                Body::Datagram(Datagram {
                    link: Link::InfiniBand,
                    header,
                    mad,
                    length: record.payload().len(),
                    covers_reply: Some(record.covers_reply()),
                })
            }
            _ => {
                self.not_mads += 1;
                return Ok(());
            }
        };
        let origin = record.origin();
        consumer.entry(&Entry {
            place: Place {
                frame: record.sequence(),
                time_ns: record.unix_time_ns(),
                interface: origin.port.into(),
                origin: Some(Origin {
                    adapter: record.slot().into(),
                    port: origin.port,
                }),
                direction: (!matches!(kind, Kind::Event(_))).then(|| record.direction()),
            },
            qp: origin.qp,
            is_hidden: record.is_hidden(),
            body,
        })
    }

    fn into_totals(self, header: SavedRing) -> Totals {
        let Self {
            mut totals,
            unfinished,
            cut_off,
            not_mads,
        } = self;
        totals.pass_over("packets that are not MADs", not_mads);
        totals.lost = header.overwritten().saturating_add(unfinished + cut_off);
        if header.overwritten() > 0 {
            totals.warn(format!(
                "{} older records had been overwritten",
                header.overwritten()
            ));
        }
        if unfinished > 0 {
            totals.warn(format!(
                "records that were unfinished or damaged: {unfinished}"
            ));
        }
        if cut_off > 0 {
            let size = header.total_bytes();
            totals.warn(format!("the ring is cut off and lacks {cut_off} records; it has {size} ({size:#x}) bytes in all"));
        }
        totals
    }
}
