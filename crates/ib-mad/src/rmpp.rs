//! The reliable multi-packet protocol (RMPP): its header, and how a message divides into segments.

use crate::schema::name_in;
use crate::tables::headers::{RMPP_STATUSES, RMPP_TYPES};
use crate::{MAD_SIZE, Mad, bits, class};

/// The RMPP header of a MAD that is part of a multi-packet transfer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Rmpp {
    /// [`Self::DATA`], [`Self::ACK`], [`Self::STOP`] or [`Self::ABORT`].
    pub kind: u8,
    /// This is the first segment.
    pub first: bool,
    /// This is the last segment.
    pub last: bool,
    /// Why the transfer stops, or 0.
    pub status: u8,
    /// The segment's number, from 1.
    pub segment: u32,
    /// Data: the bytes in the transfer (first segment) or in this segment (last).
    /// Ack: the last segment that may be sent.
    pub length_or_window: u32,
}

impl Rmpp {
    /// A segment of the payload.
    pub const DATA: u8 = 1;
    /// An acknowledgement.
    pub const ACK: u8 = 2;
    /// The receiver has no room for the transfer.
    pub const STOP: u8 = 3;
    /// Either end gives the transfer up.
    pub const ABORT: u8 = 4;

    /// The only version of the protocol.
    pub const VERSION: u8 = 1;
    /// Where the header ends, and what its length field counts begins.
    pub const END: usize = 36;

    /// The status of a Stop.
    pub const RESOURCES_EXHAUSTED: u8 = 1;
    /// Abort: the whole transfer took too long.
    pub const TOTAL_TIME_TOO_LONG: u8 = 118;
    /// Abort: the First flag and the segment's number disagree.
    pub const BAD_FIRST_SEGMENT: u8 = 120;
    /// Abort: an unknown type.
    pub const BAD_TYPE: u8 = 121;
    /// Abort: a window that ends before the acknowledged segment.
    pub const WINDOW_TOO_SMALL: u8 = 122;
    /// Abort: an acknowledgement of a segment that was not sent.
    pub const SEGMENT_TOO_BIG: u8 = 123;
    /// Abort: a status that the type does not allow.
    pub const BAD_STATUS: u8 = 124;
    /// Abort: another version.
    pub const BAD_VERSION: u8 = 125;
    /// Abort: any other cause.
    pub const UNSPECIFIED: u8 = 127;

    /// The name of [`Self::kind`].
    pub fn kind_name(self) -> Option<&'static str> {
        name_in(RMPP_TYPES, self.kind.into())
    }

    /// The name of [`Self::status`].
    pub fn status_name(self) -> Option<&'static str> {
        name_in(RMPP_STATUSES, self.status.into())
    }
}

/// How the messages of one class divide into segments. A message is one set of headers followed
/// by all the data; each segment repeats the headers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segmentation {
    header: usize,
}

impl Segmentation {
    /// That of `class`, if it has an RMPP header.
    #[inline]
    pub fn of(class: u8) -> Option<Self> {
        let header = match class {
            class::SUBN_ADM => 56,
            class::DEVICE | class::DEVICE_ADM | class::BOOT_INFORMATION => 64,
            class::VENDOR_OUI_FIRST..=class::VENDOR_OUI_LAST => 40,
            _ => return None,
        };
        Some(Self { header })
    }

    /// Bytes of headers.
    pub fn header(self) -> usize {
        self.header
    }

    /// Bytes of data in a full segment.
    pub fn data(self) -> usize {
        MAD_SIZE - self.header
    }

    /// The segments of a message of `length` bytes. One without data still has one.
    pub fn segments(self, length: usize) -> usize {
        let data = length.saturating_sub(self.header);
        data.div_ceil(self.data()).max(1)
    }

    /// Where in the message the data of `segment` starts.
    pub fn offset(self, segment: u32) -> usize {
        self.header + (segment.saturating_sub(1) as usize) * self.data()
    }

    /// The length field of `segment`, in a message of `length` bytes.
    pub fn length_field(self, segment: u32, length: usize) -> usize {
        let (segments, class_header) = (self.segments(length), self.header - Rmpp::END);
        match segment as usize {
            1 => segments * class_header + length.saturating_sub(self.header),
            last if last == segments => class_header + length.saturating_sub(self.offset(segment)),
            _ => 0,
        }
    }

    /// The length of the message whose first segment has this length field.
    pub fn announced_length(self, field: u32) -> usize {
        let segments = (field as usize).div_ceil(MAD_SIZE - Rmpp::END);
        self.header + (field as usize).saturating_sub(segments * (self.header - Rmpp::END))
    }

    /// Bytes of data in a segment. A last one that claims more than fits is full.
    pub fn data_in(self, segment: Rmpp) -> usize {
        if !segment.last {
            return self.data();
        }
        let data = (segment.length_or_window as usize).saturating_sub(self.header - Rmpp::END);
        data.min(self.data())
    }
}

impl Mad {
    /// The RMPP header, if the class has one and it is marked active.
    #[inline]
    pub fn rmpp(&self) -> Option<Rmpp> {
        let has_header = Segmentation::of(self.class()).is_some();
        let read = |offset, width| bits::read(&self.0, offset, width);
        (has_header && read(215, 1) != 0).then(|| Rmpp {
            kind: read(200, 8) as u8,
            last: read(213, 1) != 0,
            first: read(214, 1) != 0,
            status: read(216, 8) as u8,
            segment: read(224, 32) as u32,
            length_or_window: read(256, 32) as u32,
        })
    }

    /// The version in the RMPP header.
    pub fn rmpp_version(&self) -> u8 {
        bits::read(&self.0, 192, 8) as u8
    }

    /// Marks the MAD as no part of a transfer.
    pub fn clear_rmpp(&mut self) {
        bits::write(&mut self.0, 192, 32, 0);
        bits::write(&mut self.0, 224, 64, 0);
    }

    /// Writes an active RMPP header. The default one marks a message that is to be segmented.
    pub fn set_rmpp(&mut self, rmpp: Rmpp) {
        let flags = 1 | u8::from(rmpp.first) << 1 | u8::from(rmpp.last) << 2;
        let word = u32::from_be_bytes([Rmpp::VERSION, rmpp.kind, flags, rmpp.status]);
        bits::write(&mut self.0, 192, 32, word.into());
        bits::write(&mut self.0, 224, 32, rmpp.segment.into());
        bits::write(&mut self.0, 256, 32, rmpp.length_or_window.into());
    }
}
