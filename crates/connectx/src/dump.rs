//! Dumps of the card's objects: what can be asked for, and how the bytes are shown.

use core::fmt;

use crate::context::{CqContext, EqContext, Mpt, QpContext, QpState};
use crate::entry::{Cqe, ErrorCqe, Outcome, ReceiveCqe, Syndrome};
use crate::field::{Layout, Position, quad};
use crate::wqe::{
    self, AddressVector, DataSegment, DatagramControl, DatagramTarget, MlxControl, RECEIVE_STRIDE,
    Segment, UNIT,
};

/// No dump is longer.
pub const MAX_BYTES: usize = 4096;

/// A kind of object. The numbers are part of the IOCTL interface.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A protection entry; `id` is its L_Key.
    Mpt = 1,
    /// `count` translation entries; `id` is the byte offset of the first, as contexts give it.
    Mtt = 2,
    /// A send WQE of `port` and `qp`, at its own length; `id` is its index in the ring.
    Wqe = 3,
    /// A completion of `port`; `id` is its index in the ring.
    Cqe = 4,
    /// `count` receive WQEs of `port` and `qp`; `id` is the index of the first.
    Rq = 5,
    /// A QP context; `id` is the card's number for it, or 0 or 1 for that QP of `port`.
    Qp = 6,
    /// A CQ context; `id` is its number.
    Cq = 7,
    /// An EQ context; `id` is its number.
    Eq = 8,
}

impl Kind {
    /// Every kind.
    pub const ALL: [Self; 8] = [
        Self::Mpt,
        Self::Mtt,
        Self::Wqe,
        Self::Cqe,
        Self::Rq,
        Self::Qp,
        Self::Cq,
        Self::Eq,
    ];

    /// The kind with this number.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|kind| *kind as u32 == number)
    }

    /// What users call it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Mpt => "mpt",
            Self::Mtt => "mtt",
            Self::Wqe => "wqe",
            Self::Cqe => "cqe",
            Self::Rq => "rq",
            Self::Qp => "qp",
            Self::Cq => "cq",
            Self::Eq => "eq",
        }
    }
}

/// Selects what to dump; each [`Kind`] says which fields it reads.
///
/// For a ring's entries, the high half of `id` can name any QP or CQ, in place of `port` and `qp`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request {
    /// The kind of object.
    pub kind: Kind,
    /// 1 or 2.
    pub port: u8,
    /// 0 or 1.
    pub qp: u8,
    /// Which object.
    pub id: u64,
    /// How many entries.
    pub count: u32,
}

/// Where a dump came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The bus address of a ring's entry, or the ICM address of a table's.
    pub address: u64,
    /// Bytes.
    pub length: usize,
}

/// Up to 32 bytes, shown as their address and 64-bit big-endian words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    /// Of the first byte.
    pub address: u64,
    /// A multiple of 8.
    pub bytes: &'a [u8],
}

impl fmt::Display for Row<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}:", self.address)?;
        let mut words = self.bytes.as_chunks().0.iter();
        words.try_for_each(|word| write!(f, " {:016x}", u64::from_be_bytes(*word)))
    }
}

/// The rows of a dump.
pub fn rows(address: u64, bytes: &[u8]) -> impl Iterator<Item = Row<'_>> {
    (0..)
        .step_by(32)
        .zip(bytes.chunks(32))
        .map(move |(offset, bytes)| Row {
            address: address.wrapping_add(offset),
            bytes,
        })
}

/// A field's name, shown in lower case, with the index of its entry where there are several.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Name(&'static str, Option<usize>);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0
            .chars()
            .try_for_each(|letter| fmt::Write::write_char(f, letter.to_ascii_lowercase()))?;
        self.1.map_or(Ok(()), |index| write!(f, "[{index}]"))
    }
}

/// One decoded field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Value {
    /// What it is.
    pub name: Name,
    /// Its bits.
    pub number: u64,
    /// What the number stands for, if it is a code.
    pub meaning: Option<&'static str>,
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {:#x}", self.name, self.number)?;
        self.meaning
            .map_or(Ok(()), |meaning| write!(f, " ({meaning})"))
    }
}

/// Calls `visit` with each field of a dump.
pub fn decode(kind: Kind, bytes: &[u8], visit: &mut dyn FnMut(Value)) {
    let mut show = |fields: &[(&'static str, Position)], bytes: &[u8], index| {
        for &(name, position) in fields {
            // A dump that was cut short has no value for the fields beyond its end.
            let Some(number) = position.read(bytes) else {
                continue;
            };
            let meaning = match kind {
                Kind::Qp if position == QpContext::STATE.position() => {
                    Some(QpState(number as u8).name())
                }
                Kind::Cqe if position == ErrorCqe::SYNDROME.position() => {
                    Some(Syndrome(number as u8).name())
                }
                _ => None,
            };
            visit(Value {
                name: Name(name, index),
                number,
                meaning,
            });
        }
    };
    match kind {
        Kind::Mpt => show(Mpt::FIELDS, bytes, None),
        Kind::Qp => show(QpContext::FIELDS, bytes, None),
        Kind::Cq => show(CqContext::FIELDS, bytes, None),
        Kind::Eq => show(EqContext::FIELDS, bytes, None),
        Kind::Cqe => {
            show(Cqe::FIELDS, bytes, None);
            match bytes.first_chunk().map(|entry| Cqe(*entry).outcome()) {
                Some(Outcome::Failed(_)) => show(ErrorCqe::FIELDS, bytes, None),
                Some(Outcome::Received(_)) => show(ReceiveCqe::FIELDS, bytes, None),
                Some(Outcome::Sent) | None => {}
            }
        }
        Kind::Rq => {
            for (index, entry) in bytes.chunks_exact(RECEIVE_STRIDE).enumerate() {
                show(DataSegment::FIELDS, entry, Some(index));
            }
        }
        Kind::Mtt => {
            for (index, entry) in bytes.as_chunks().0.iter().enumerate() {
                let page = (u64::from_be_bytes(*entry) & !7).to_be_bytes();
                show(&[("page", quad(0, 63, 0))], &page, Some(index));
                show(&[("present", quad(0, 0, 0))], entry, Some(index));
            }
        }
        // A datagram's address vector starts with its port, where an MLX send has inline headers.
        Kind::Wqe if matches!(bytes.get(UNIT), Some(1 | 2)) => {
            let from = |units: usize| bytes.get(units * UNIT..).unwrap_or_default();
            show(DatagramControl::FIELDS, bytes, None);
            show(AddressVector::FIELDS, from(1), None);
            show(DatagramTarget::FIELDS, from(3), None);
            show(DataSegment::FIELDS, from(4), Some(0));
        }
        Kind::Wqe => {
            show(MlxControl::FIELDS, bytes, None);
            for (index, segment) in wqe::segments(bytes.get(UNIT..).unwrap_or_default()).enumerate()
            {
                match segment {
                    Segment::Data(segment) => show(DataSegment::FIELDS, &segment.0, Some(index)),
                    Segment::Inline(inline) => {
                        show(
                            &[("inline_bytes", quad(0, 63, 0))],
                            &(inline.len() as u64).to_be_bytes(),
                            Some(index),
                        );
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::string::{String, ToString};
    use std::vec::Vec;

    use super::*;
    use proptest::prelude::*;

    fn decoded(kind: Kind, bytes: &[u8]) -> Vec<String> {
        let mut lines = Vec::new();
        decode(kind, bytes, &mut |value| lines.push(value.to_string()));
        lines
    }

    #[test]
    fn an_error_completion_names_its_syndrome_and_hides_the_junk() {
        let mut entry = [0xaa; 32];
        entry[..4].copy_from_slice(&[0, 0, 0, 0x42]);
        entry[0x18..].copy_from_slice(&[0, 7, 0x51, 0x04, 0, 0, 0, 0x5e]);
        let expected = [
            "qpn 0x42",
            "wqe_counter 0x7",
            "owner 0x0",
            "is_send 0x1",
            "opcode 0x1e",
            "vendor_syndrome 0x51",
            "syndrome 0x4 (local protection error)",
        ];
        assert_eq!(decoded(Kind::Cqe, &entry), expected);
    }

    #[test]
    fn rows_carry_their_address() {
        let bytes: Vec<u8> = (0..40).collect();
        let last = rows(0x1_0000_0000, &bytes).last().unwrap();
        assert_eq!(last.to_string(), "0000000100000020: 2021222324252627");
    }

    proptest! {
        #[test]
        fn any_bytes_give_a_bounded_number_of_fields(bytes in prop::collection::vec(any::<u8>(), 0..300)) {
            for kind in Kind::ALL {
                prop_assert!(decoded(kind, &bytes).len() <= 32 + bytes.len() / 4);
            }
        }
    }
}
