//! Classic pcap.

use super::fields::Order;
use super::{Frame, MAX_RECORD, bad_length};
use crate::{Error, Input, LinkType, erf};

const FILE_HEADER_SIZE: usize = 24;
const RECORD_HEADER_SIZE: usize = 16;

/// Magic number, nanoseconds in a tick, and the size of a record's header.
const VARIANTS: [(u32, u64, usize); 3] = [
    (0xa1b2_c3d4, 1000, RECORD_HEADER_SIZE),
    (0xa1b2_3c4d, 1, RECORD_HEADER_SIZE),
    // Alexey Kuznetsov's patched format, which some embedded systems still write.
    (0xa1b2_cd34, 1000, RECORD_HEADER_SIZE + 8),
];

pub(super) struct Pcap {
    order: Order,
    tick_ns: u64,
    header_size: usize,
    link_type: u16,
}

impl Pcap {
    pub fn recognise(head: &[u8]) -> Option<Self> {
        VARIANTS.iter().find_map(|&(magic, tick_ns, header_size)| {
            Some(Self {
                order: Order::of(head, magic)?,
                tick_ns,
                header_size,
                link_type: 0,
            })
        })
    }

    /// Reads the file's header. The file has one link type, so another is refused at once.
    pub fn start(mut self, input: &mut Input<'_>) -> Result<Self, Error> {
        // The upper half of the word describes the frame check sequence.
        self.link_type = self.word(input.record(FILE_HEADER_SIZE)?, 20) as u16;
        match self.link_type {
            LinkType::PCAP_ERF | LinkType::PCAP_INFINIBAND => Ok(self),
            other => Err(Error::NotInfiniBand(LinkType::Pcap(other))),
        }
    }

    #[inline]
    pub fn next_frame(&self, input: &mut Input<'_>) -> Result<Option<Frame>, Error> {
        let Some(header) = input.header::<RECORD_HEADER_SIZE>()? else {
            return Ok(None);
        };
        let captured = self.word(&header, 8) as usize;
        if captured > MAX_RECORD {
            return Err(bad_length(input, captured));
        }
        let record_length = self.header_size + captured;
        let data = &input.record(record_length)?[self.header_size..];
        // Like Wireshark, prefer the ERF header's finer clock, unless it was left empty.
        let has_erf_time = self.link_type == LinkType::PCAP_ERF
            && data.len() >= erf::HEADER_SIZE
            && !data.starts_with(&[0; 8]);
        let time_ns = u64::from(self.word(&header, 0)) * 1_000_000_000
            + u64::from(self.word(&header, 4)) * self.tick_ns;
        Ok(Some(Frame {
            link_type: self.link_type,
            time_ns: (!has_erf_time).then_some(time_ns),
            direction: None,
            origin: None,
            lost: None,
            record_length,
            data: self.header_size..record_length,
        }))
    }

    #[inline]
    fn word(&self, header: &[u8], offset: usize) -> u32 {
        self.order.u32(header, offset).unwrap_or(0)
    }
}
