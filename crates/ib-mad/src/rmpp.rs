//! The header of the reliable multi-packet protocol (RMPP).

use crate::schema::name_in;
use crate::tables::headers::{RMPP_STATUSES, RMPP_TYPES};
use crate::{Mad, bits, class};

/// The RMPP header of a MAD that is part of a multi-packet transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rmpp {
    /// [`Self::DATA`], [`Self::ACK`], or 3 and 4 for Stop and Abort.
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

    /// The name of [`Self::kind`].
    pub fn kind_name(self) -> Option<&'static str> {
        name_in(RMPP_TYPES, self.kind.into())
    }

    /// The name of [`Self::status`].
    pub fn status_name(self) -> Option<&'static str> {
        name_in(RMPP_STATUSES, self.status.into())
    }
}

impl Mad {
    /// The RMPP header, if the class has one and it is marked active.
    #[inline]
    pub fn rmpp(&self) -> Option<Rmpp> {
        let has_header = matches!(
            self.class(),
            class::SUBN_ADM
                | class::DEVICE
                | class::DEVICE_ADM
                | class::BOOT_INFORMATION
                | class::VENDOR_OUI_FIRST..=class::VENDOR_OUI_LAST
        );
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
}
