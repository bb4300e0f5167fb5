//! The streaming reader: a container format yields frames, and their link layer yields packets.

mod fields;
mod pcap;
mod pcapng;

use std::fs::File;
use std::ops::Range;
use std::path::Path;

use crate::{Direction, Error, Input, LinkType, Origin, Packet, erf};
use pcap::Pcap;
use pcapng::Pcapng;

/// The longest record that is held in memory. An InfiniBand packet has at most 8190 bytes.
const MAX_RECORD: usize = 1 << 20;

/// A frame of any link type, in the record that was read last.
struct Frame {
    link_type: u16,
    /// `None` leaves the time to the ERF header.
    time_ns: Option<u64>,
    direction: Option<Direction>,
    origin: Option<Origin>,
    /// Packets lost before this one; `None` leaves the count to the ERF header.
    lost: Option<u64>,
    record_length: usize,
    data: Range<usize>,
}

enum Container {
    Pcap(Pcap),
    Pcapng(Pcapng),
    Erf,
}

/// Reads the InfiniBand packets of a pcap, pcapng or ERF capture, in constant memory.
pub struct Reader<'a> {
    input: Input<'a>,
    container: Container,
    frames: u64,
    lost: u64,
    saw_infiniband: bool,
    foreign: Option<LinkType>,
}

impl<'a> Reader<'a> {
    /// Opens a file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::new(Input::new(File::open(path)?)?)
    }

    /// Recognises the format by its first bytes.
    pub fn new(mut input: Input<'a>) -> Result<Self, Error> {
        let head = input.peek(erf::HEADER_SIZE)?;
        let container = if head.is_empty() {
            return Err(Error::Empty);
        } else if let Some(pcap) = Pcap::recognise(head) {
            Container::Pcap(pcap.start(&mut input)?)
        } else if Pcapng::recognise(head) {
            Container::Pcapng(Pcapng::default())
        } else if head
            .first_chunk()
            .is_some_and(|header| erf::Header(*header).is_plausible())
        {
            Container::Erf
        } else {
            return Err(Error::UnknownFormat);
        };
        Ok(Self {
            input,
            container,
            frames: 0,
            lost: 0,
            saw_infiniband: false,
            foreign: None,
        })
    }

    /// The next InfiniBand packet, or `None` at the end. Frames of other kinds are passed over,
    /// but a capture that holds nothing else ends in [`Error::NotInfiniBand`].
    #[inline(always)]
    pub fn next_packet(&mut self) -> Result<Option<Packet<'_>>, Error> {
        while let Some(mut frame) = self.next_frame()? {
            self.frames += 1;
            let is_infiniband = self.strip_link_layer(&mut frame);
            self.lost = self.lost.saturating_add(frame.lost.unwrap_or(0));
            if is_infiniband {
                self.saw_infiniband = true;
                return Ok(Some(Packet {
                    frame: self.frames,
                    time_ns: frame.time_ns.unwrap_or(0),
                    direction: frame.direction,
                    origin: frame.origin,
                    data: &self.input.last(frame.record_length)[frame.data],
                    lost: frame.lost.unwrap_or(0),
                }));
            }
        }
        match self.foreign {
            Some(link_type) if !self.saw_infiniband => Err(Error::NotInfiniBand(link_type)),
            _ => Ok(None),
        }
    }

    /// The frames read so far, of every kind.
    pub fn frames(&self) -> u64 {
        self.frames
    }

    /// The packets that the capturing program has reported as lost so far.
    pub fn lost(&self) -> u64 {
        match &self.container {
            Container::Pcapng(pcapng) => self.lost.max(pcapng.dropped()),
            _ => self.lost,
        }
    }

    /// Whether [`Self::next_packet`] must go to the source, and so may wait on a live pipe.
    #[inline]
    pub fn is_drained(&self) -> bool {
        self.input.buffered() == 0
    }

    #[inline]
    fn next_frame(&mut self) -> Result<Option<Frame>, Error> {
        match &mut self.container {
            Container::Pcap(pcap) => pcap.next_frame(&mut self.input),
            Container::Pcapng(pcapng) => pcapng.next_frame(&mut self.input, &mut self.frames),
            Container::Erf => next_erf_frame(&mut self.input),
        }
    }

    /// Narrows `frame` to the InfiniBand packet in it. Returns false if there is none.
    #[inline]
    fn strip_link_layer(&mut self, frame: &mut Frame) -> bool {
        if frame.link_type != LinkType::PCAP_ERF {
            let is_infiniband = frame.link_type == LinkType::PCAP_INFINIBAND;
            if !is_infiniband {
                self.foreign.get_or_insert(LinkType::Pcap(frame.link_type));
            }
            return is_infiniband;
        }
        let record = &self.input.last(frame.record_length)[frame.data.clone()];
        let Some(header) = record.first_chunk().copied().map(erf::Header) else {
            return false;
        };
        match header.kind() {
            erf::INFINIBAND => {}
            erf::INFINIBAND_LINK | erf::METADATA | erf::PADDING => return false,
            other => {
                self.foreign.get_or_insert(LinkType::Erf(other));
                return false;
            }
        }
        frame.data.start += header.data_offset(record);
        frame.data.end = frame.data.end.min(frame.data.start + header.wire_length());
        frame.lost.get_or_insert(header.lost());
        frame.time_ns.get_or_insert_with(|| header.time_ns());
        true
    }
}

fn next_erf_frame(input: &mut Input<'_>) -> Result<Option<Frame>, Error> {
    while let Some(header) = input.header()?.map(erf::Header) {
        let length = header.record_length();
        if length < erf::HEADER_SIZE {
            return Err(bad_length(input, length));
        }
        input.record(length)?;
        if header.kind() != erf::PADDING {
            return Ok(Some(Frame {
                link_type: LinkType::PCAP_ERF,
                time_ns: None,
                direction: None,
                origin: None,
                lost: None,
                record_length: length,
                data: 0..length,
            }));
        }
    }
    Ok(None)
}

fn bad_length(input: &Input<'_>, length: usize) -> Error {
    Error::Damaged {
        offset: input.offset(),
        cause: format!("a record cannot be {length} bytes long"),
    }
}
