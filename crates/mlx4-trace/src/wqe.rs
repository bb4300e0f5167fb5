//! Reads back a recorded send WQE, so that the trace shows what the card was given.

use connectx::wqe::{self, DataSegment, MlxControl, Segment, UNIT};
use ib_wire::UdHeader;

/// A send WQE of the MLX transport. Any bytes are safe to read as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wqe<'a>(pub &'a [u8]);

impl Wqe<'_> {
    /// The control segment, or zeros if the WQE is too short to have one.
    pub fn control(&self) -> MlxControl {
        MlxControl(self.0.first_chunk().copied().unwrap_or_default())
    }

    /// The destination LID.
    pub fn rlid(&self) -> u16 {
        self.control().get(MlxControl::DESTINATION_LID).0
    }

    pub(crate) fn keeps_source_lid(&self) -> bool {
        self.control().get(MlxControl::KEEP_SOURCE_LID)
    }

    /// The packet's headers, which a 64-byte boundary may split into two inline segments.
    pub fn header(&self) -> Option<UdHeader> {
        let (mut joined, mut length) = ([0; UdHeader::MAX_LEN], 0);
        for segment in self.all_segments().take(2) {
            let Segment::Inline(bytes) = segment else {
                break;
            };
            joined
                .get_mut(length..length + bytes.len())?
                .copy_from_slice(bytes);
            length += bytes.len();
            if let Ok((header, _)) = UdHeader::parse(joined.get(..length)?) {
                return Some(header);
            }
        }
        None
    }

    /// The data segments, in order.
    pub fn segments(&self) -> impl Iterator<Item = DataSegment> {
        let after_headers = self
            .all_segments()
            .skip_while(|segment| matches!(segment, Segment::Inline(_)));
        after_headers.map_while(|segment| match segment {
            Segment::Data(data) => Some(data),
            Segment::Inline(_) => None,
        })
    }

    fn all_segments(&self) -> impl Iterator<Item = Segment<'_>> {
        wqe::segments(self.0.get(UNIT..).unwrap_or_default())
    }
}
