//! Classic pcap.

use pcap_parser::{
    LegacyPcapBlock, PcapHeader, parse_pcap_frame, parse_pcap_frame_be, parse_pcap_frame_modified,
    parse_pcap_header,
};

use super::frame::{Clock, Frame};
use crate::erf::NANOSECONDS;
use crate::input::Parsed;
use crate::{Error, Input};

const FILE_HEADER_SIZE: usize = 24;
/// Four times the longest frame that Wireshark takes on these link types.
const MAX_RECORD: usize = 1 << 20;

pub(super) struct Pcap {
    header: PcapHeader,
    tick_ns: u64,
}

impl Pcap {
    /// Reads the file's header, if the input starts like one.
    pub fn open(input: &mut Input<'_>) -> Result<Option<Self>, Error> {
        // Given only the magic number, the parser either asks for more or refuses.
        let magic = input.peek(4)?;
        if magic.len() < 4 || !parse_pcap_header(magic).is_err_and(|error| error.is_incomplete()) {
            return Ok(None);
        }
        let header = input.record(FILE_HEADER_SIZE, |bytes| {
            Parsed::by(parse_pcap_header, bytes, |header| header)
        })?;
        Ok(header.map(|(_, header)| Self {
            tick_ns: if header.is_nanosecond_precision() {
                1
            } else {
                1000
            },
            header,
        }))
    }

    /// The upper half of the header's word describes the frame check sequence.
    pub fn link_type(&self) -> u16 {
        self.header.network.0 as u16
    }

    #[inline(always)]
    pub fn next_frame(&self, input: &mut Input<'_>) -> Result<Option<Frame>, Error> {
        let summarise =
            |record: LegacyPcapBlock<'_>| (record.ts_sec, record.ts_usec, record.data.len());
        let record = input.record(MAX_RECORD, |bytes| {
            if self.header.is_bigendian() {
                Parsed::by(parse_pcap_frame_be, bytes, summarise)
            } else if self.header.is_modified_format() {
                Parsed::by(parse_pcap_frame_modified, bytes, summarise)
            } else {
                Parsed::by(parse_pcap_frame, bytes, summarise)
            }
        })?;
        Ok(record.map(|(_, (seconds, ticks, length))| Frame {
            link_type: self.link_type(),
            time_ns: u64::from(seconds) * NANOSECONDS + u64::from(ticks) * self.tick_ns,
            clock: Clock::Erf,
            from_end: length,
            length,
            ..Frame::default()
        }))
    }
}
