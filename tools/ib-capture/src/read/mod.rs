//! The streaming reader: a file format yields frames, and their link layer yields packets.

mod frame;
mod link;
mod pcap;
mod pcapng;
mod roce;

use std::collections::BTreeMap;
use std::fs::File;
use std::mem;
use std::ops::Range;
use std::path::Path;

use ib_wire::Grh;

use crate::input::Parsed;
use crate::{Error, FrameKind, Input, Link, Note, Packet, erf};
use frame::{Clock, Entry, Frame};
use link::Content;
use pcap::Pcap;
use pcapng::Pcapng;

/// What a capture holds, in the order of the file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// An InfiniBand or RoCE packet.
    Packet(Packet<'a>),
    /// What held on an interface when the capture began. It comes before that interface's frames.
    InterfaceNote {
        /// As in [`Packet::interface`].
        interface: u32,
        /// The note.
        note: Box<Note>,
    },
    /// Something that happened during the capture.
    Note {
        /// As in [`Packet::frame`].
        frame: u64,
        /// Nanoseconds since 1970.
        time_ns: u64,
        /// The note.
        note: Box<Note>,
    },
}

/// An item that does not yet borrow from the reader.
enum Found {
    Packet(Frame, Link, Range<usize>),
    Note(Item<'static>),
}

enum Format {
    Pcap(Pcap),
    Pcapng(Pcapng),
    Erf,
}

/// Reads the InfiniBand and RoCE packets of a pcap, pcapng or ERF capture, in constant memory.
pub struct Reader<'a> {
    input: Input<'a>,
    format: Format,
    /// That of the last RoCE packet.
    route: Grh,
    frames: u64,
    lost: u64,
    lost_since_packet: u64,
    has_packets: bool,
    passed_over: BTreeMap<FrameKind, u64>,
}

impl<'a> Reader<'a> {
    /// Opens a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(Input::new(File::open(path)?)?)
    }

    /// Recognises the format by its first bytes.
    pub fn new(mut input: Input<'a>) -> Result<Self, Error> {
        let head = input.peek(erf::HEADER_SIZE)?;
        let is_erf = (head.first_chunk()).is_some_and(|header| erf::Header(*header).is_plausible());
        let is_empty = head.is_empty();
        let format = if Pcapng::recognise(head) {
            Format::Pcapng(Pcapng::default())
        } else if let Some(pcap) = Pcap::open(&mut input)? {
            // The file has one link type, so there is no need to read on.
            if !link::is_read(pcap.link_type()) {
                return Err(Error::NotInfiniBand(FrameKind::Pcap(pcap.link_type())));
            }
            Format::Pcap(pcap)
        } else if is_erf {
            Format::Erf
        } else if input.is_cut_off() {
            return Err(Error::CutOff { offset: 0 });
        } else if is_empty {
            return Err(Error::Empty);
        } else {
            return Err(Error::UnknownFormat);
        };
        Ok(Self {
            input,
            format,
            route: Grh::default(),
            frames: 0,
            lost: 0,
            lost_since_packet: 0,
            has_packets: false,
            passed_over: BTreeMap::new(),
        })
    }

    /// The next packet or note, or `None` at the end. Frames of other kinds are counted and passed
    /// over, but a capture that holds only another network's ends in [`Error::NotInfiniBand`].
    #[inline(always)]
    pub fn next_item(&mut self) -> Result<Option<Item<'_>>, Error> {
        Ok(self.find()?.map(|found| match found {
            Found::Packet(frame, link, range) => Item::Packet(self.packet(&frame, link, range)),
            Found::Note(item) => item,
        }))
    }

    /// Like [`Self::next_item`], without the notes.
    #[inline(always)]
    pub fn next_packet(&mut self) -> Result<Option<Packet<'_>>, Error> {
        while let Some(found) = self.find()? {
            if let Found::Packet(frame, link, range) = found {
                return Ok(Some(self.packet(&frame, link, range)));
            }
        }
        Ok(None)
    }

    /// The frames read so far, of every kind.
    pub fn frames(&self) -> u64 {
        self.frames
    }

    /// How many frames of each kind were neither a packet nor a note.
    pub fn passed_over(&self) -> impl Iterator<Item = (FrameKind, u64)> {
        self.passed_over.iter().map(|(&kind, &count)| (kind, count))
    }

    /// The packets that the capturing program has reported as lost so far.
    pub fn lost(&self) -> u64 {
        match &self.format {
            Format::Pcapng(pcapng) => self.lost.max(pcapng.dropped()),
            _ => self.lost,
        }
    }

    /// When the capturing program stopped listening, if it has said so by now.
    pub fn end_time_ns(&self) -> Option<u64> {
        match &self.format {
            Format::Pcapng(pcapng) => pcapng.end_time_ns(),
            _ => None,
        }
    }

    /// Whether the next item must come from the source, and so may wait on a live pipe.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.input.buffered() == 0
    }

    #[inline(always)]
    fn find(&mut self) -> Result<Option<Found>, Error> {
        loop {
            let entry = match &mut self.format {
                Format::Pcap(pcap) => pcap.next_frame(&mut self.input)?.map(Entry::Frame),
                Format::Pcapng(pcapng) => pcapng.next_entry(&mut self.input)?,
                Format::Erf => next_erf_frame(&mut self.input)?.map(Entry::Frame),
            };
            let mut frame = match entry {
                Some(Entry::Frame(frame)) => frame,
                Some(Entry::InterfaceNote(interface, note)) => {
                    return Ok(Some(Found::Note(Item::InterfaceNote { interface, note })));
                }
                Some(Entry::NumberedBlock(kind)) => {
                    self.frames += 1;
                    self.pass_over(FrameKind::Block(kind));
                    continue;
                }
                None => return self.end(),
            };
            self.frames += 1;
            let bytes = &self.input.last(frame.from_end)[..frame.length];
            let content = link::content(&mut frame, bytes, &mut self.route);
            if let Some(lost @ 1..) = frame.lost {
                self.lost = self.lost.saturating_add(lost);
                self.lost_since_packet = self.lost_since_packet.saturating_add(lost);
            }
            match content {
                Content::Packet(link, range) => return Ok(Some(Found::Packet(frame, link, range))),
                Content::Note(note) => {
                    return Ok(Some(Found::Note(Item::Note {
                        frame: self.frames,
                        time_ns: frame.time_ns,
                        note,
                    })));
                }
                Content::Other(kind) => self.pass_over(kind),
            }
        }
    }

    #[inline(always)]
    fn packet(&mut self, frame: &Frame, link: Link, range: Range<usize>) -> Packet<'_> {
        self.has_packets = true;
        Packet {
            frame: self.frames,
            time_ns: frame.time_ns,
            interface: frame.interface,
            direction: frame.direction,
            origin: frame.origin,
            link,
            roce_route: (link != Link::InfiniBand).then_some(&self.route),
            data: &self.input.last(frame.from_end)[range],
            lost: mem::take(&mut self.lost_since_packet),
        }
    }

    fn pass_over(&mut self, kind: FrameKind) {
        *self.passed_over.entry(kind).or_default() += 1;
    }

    fn end(&self) -> Result<Option<Found>, Error> {
        let foreign = self.passed_over().filter(|(kind, _)| kind.is_foreign());
        match foreign.max_by_key(|&(_, count)| count) {
            Some((kind, _)) if !self.has_packets => Err(Error::NotInfiniBand(kind)),
            _ => Ok(None),
        }
    }
}

/// Wireshark gives padding no frame number in a bare ERF file.
fn next_erf_frame(input: &mut Input<'_>) -> Result<Option<Frame>, Error> {
    let delimit = |bytes: &[u8]| match bytes.first_chunk().copied().map(erf::Header) {
        None => Parsed::Incomplete(erf::HEADER_SIZE),
        Some(header) => match header.record_length() {
            ..erf::HEADER_SIZE => Parsed::Damaged("a record is shorter than its header"),
            length if length > bytes.len() => Parsed::Incomplete(length),
            length => Parsed::Record(length, header.kind()),
        },
    };
    while let Some((length, kind)) = input.record(u16::MAX.into(), delimit)? {
        if kind != erf::PADDING {
            return Ok(Some(Frame {
                link_type: FrameKind::PCAP_ERF,
                clock: Clock::Erf,
                from_end: length,
                length,
                ..Frame::default()
            }));
        }
    }
    Ok(None)
}
