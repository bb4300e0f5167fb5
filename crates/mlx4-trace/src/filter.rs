//! Conditions that limit what an adapter records.

use crate::Record;
use crate::record::mark;

/// A record passes if it meets every condition that is set. A failed completion
/// is tested only against the port and the QP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Filter {
    /// The port.
    pub port: Option<u8>,
    /// The QP: 0 or 1.
    pub qp: Option<u8>,
    /// The management class.
    pub class: Option<u8>,
    /// The method, with its response bit.
    pub method: Option<u8>,
    /// The attribute ID.
    pub attribute: Option<u16>,
    /// The LID at the other end.
    pub lid: Option<u16>,
    /// Only failed completions and MADs with a status other than 0.
    pub errors_only: bool,
}

/// The place of one condition in the packed filter: its value, then one bit for "set".
#[derive(Clone, Copy)]
struct Place {
    shift: u32,
    width: u32,
}

const PORT: Place = Place { shift: 0, width: 4 };
const QP: Place = PORT.next(4);
const CLASS: Place = QP.next(8);
const METHOD: Place = CLASS.next(8);
const ATTRIBUTE: Place = METHOD.next(16);
const LID: Place = ATTRIBUTE.next(16);
const ERRORS_ONLY: u64 = 1 << LID.next(0).shift;

impl Place {
    const fn next(self, width: u32) -> Self {
        let shift = self.shift + self.width + 1;
        Self { shift, width }
    }

    fn max(self) -> u64 {
        (1 << self.width) - 1
    }

    /// A port or QP too large for its place becomes the largest, which no record has either.
    fn pack(self, value: Option<impl Into<u64>>) -> u64 {
        value.map_or(0, |value| {
            ((1 << self.width) | value.into().min(self.max())) << self.shift
        })
    }

    fn unpack(self, bits: u64) -> Option<u64> {
        let field = bits >> self.shift;
        ((field >> self.width) & 1 != 0).then_some(field & self.max())
    }
}

fn meets<T: PartialEq>(wanted: Option<T>, actual: Option<T>) -> bool {
    wanted.is_none() || wanted == actual
}

impl Filter {
    /// The filter in one word, so that it changes atomically. 0 passes everything.
    pub fn to_bits(&self) -> u64 {
        PORT.pack(self.port)
            | QP.pack(self.qp)
            | CLASS.pack(self.class)
            | METHOD.pack(self.method)
            | ATTRIBUTE.pack(self.attribute)
            | LID.pack(self.lid)
            | if self.errors_only { ERRORS_ONLY } else { 0 }
    }

    /// The reverse of [`Self::to_bits`].
    pub fn from_bits(bits: u64) -> Self {
        Self {
            port: PORT.unpack(bits).map(|value| value as u8),
            qp: QP.unpack(bits).map(|value| value as u8),
            class: CLASS.unpack(bits).map(|value| value as u8),
            method: METHOD.unpack(bits).map(|value| value as u8),
            attribute: ATTRIBUTE.unpack(bits).map(|value| value as u16),
            lid: LID.unpack(bits).map(|value| value as u16),
            errors_only: bits & ERRORS_ONLY != 0,
        }
    }

    /// Whether `record` meets every condition.
    pub fn passes(&self, record: &Record) -> bool {
        self.passes_exchange(record) && self.passes_packet(record)
    }

    /// The conditions on which a request and its reply agree.
    pub(crate) fn passes_exchange(&self, record: &Record) -> bool {
        let mad = record.mad();
        meets(self.port, Some(record.head.port))
            && meets(self.qp, Some(record.head.qp))
            && (record.has(mark::FAILED)
                || (meets(self.class, mad.map(|mad| mad.class()))
                    && meets(self.attribute, mad.map(|mad| mad.attribute()))
                    && meets(self.lid, record.peer_lid())))
    }

    /// The conditions that can part a request from its reply.
    pub(crate) fn passes_packet(&self, record: &Record) -> bool {
        let mad = record.mad();
        record.has(mark::FAILED)
            || (meets(self.method, mad.map(|mad| mad.method()))
                && (!self.errors_only || mad.is_some_and(|mad| mad.status() != 0)))
    }
}
