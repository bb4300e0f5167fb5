//! Header fields that several classes share, at offsets from the start of the MAD.

use crate::Rmpp;
use crate::schema::{FieldSpec, Fields, Group, Names, bytes, dec, flags, named};

/// The size of an SA record, in units of eight bytes.
pub(crate) const SA_ATTRIBUTE_OFFSET: u16 = 352;
pub(crate) const SA_COMPONENT_MASK: u16 = 384;

/// The longest record of an SA table that is decoded.
pub const MAX_RECORD: usize = 4096;

/// Stands for an attribute whose layout is unknown. It is cut to the class's data, or to a record.
pub(crate) const UNKNOWN_DATA: Fields = &[bytes("Data", 0, 8 * MAX_RECORD as u16)];

pub(crate) const RMPP_TYPES: Names = &[(1, "Data"), (2, "Ack"), (3, "Stop"), (4, "Abort")];

pub(crate) const RMPP_STATUSES: Names = &[
    (0, "Normal"),
    (1, "ResourcesExhausted"),
    (118, "TotalTimeTooLong"),
    (119, "InconsistentLength"),
    (120, "InconsistentFirstSegment"),
    (121, "BadType"),
    (122, "WindowTooSmall"),
    (123, "SegmentTooBig"),
    (124, "IllegalStatus"),
    (125, "UnsupportedVersion"),
    (126, "TooManyRetries"),
    (127, "Unspecified"),
];

const fn rmpp_fields(last_word: &'static str) -> [FieldSpec; 7] {
    [
        dec("RMPPVersion", 192, 8),
        named("RMPPType", 200, 8, RMPP_TYPES),
        dec("RRespTime", 208, 5),
        flags("RMPPFlags", 213, 3, &["Active", "First", "Last"]),
        named("RMPPStatus", 216, 8, RMPP_STATUSES),
        dec("SegmentNumber", 224, 32),
        dec(last_word, 256, 32),
    ]
}

const RMPP_DATA: Fields = &rmpp_fields("PayloadLength");
const RMPP_ACK: Fields = &rmpp_fields("NewWindowLast");

/// The fields of an active RMPP header.
pub(crate) fn rmpp(rmpp: Rmpp) -> Group {
    Group::at(
        0,
        if rmpp.kind == Rmpp::ACK {
            RMPP_ACK
        } else {
            RMPP_DATA
        },
    )
}
