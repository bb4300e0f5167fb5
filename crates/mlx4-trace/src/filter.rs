//! Conditions that limit what an adapter records.

use ib_mad::{Mad, attribute, class, method, status};

use crate::Record;
use crate::head::mark;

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
    /// The source or the destination LID.
    pub lid: Option<u16>,
    /// Only failed completions and MADs that [report an error](Mad::is_error).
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

#[inline]
fn meets<T: PartialEq>(wanted: Option<T>, actual: T) -> bool {
    wanted.is_none_or(|wanted| wanted == actual)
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
        self.passes_place(record)
            && (record.has(mark::FAILED)
                || match record.mad() {
                    Some(mad) => self.passes_mad(mad) && self.passes_record_lids(record),
                    None => !self.reads_mad() && self.passes_record_lids(record),
                })
    }

    /// Whether `mad` meets the conditions on its class, method, attribute and errors.
    #[inline]
    pub fn passes_mad(&self, mad: &Mad) -> bool {
        meets(self.class, mad.class())
            && meets(self.method, mad.method())
            && meets(self.attribute, mad.attribute())
            && (!self.errors_only || mad.is_error())
    }

    /// Whether the source or the destination is the LID.
    #[inline]
    pub fn passes_lids(&self, (source, destination): (u16, u16)) -> bool {
        meets(self.lid, source) || meets(self.lid, destination)
    }

    fn passes_record_lids(&self, record: &Record) -> bool {
        self.lid.is_none() || record.lids().is_some_and(|lids| self.passes_lids(lids))
    }

    fn passes_place(&self, record: &Record) -> bool {
        meets(self.port, record.head.port) && meets(self.qp, record.head.qp)
    }

    fn reads_mad(&self) -> bool {
        self.class.is_some()
            || self.method.is_some()
            || self.attribute.is_some()
            || self.errors_only
    }

    /// Whether `record` may belong to an exchange of which some packet passes.
    pub(crate) fn passes_exchange(&self, record: &Record) -> bool {
        self.passes_place(record)
            && record.mad().is_some_and(|mad| {
                meets(self.class, mad.class())
                    && (meets(self.attribute, mad.attribute()) || may_answer_another_attribute(mad))
                    && (mad.is_directed() || self.passes_record_lids(record))
            })
    }

    /// Whether `record` may pass while its reply does not.
    pub(crate) fn parts_exchange(&self, record: &Record) -> bool {
        self.method.is_some()
            || self.errors_only
            || (self.attribute.is_some() && record.mad().is_some_and(Mad::is_connection_message))
    }
}

/// A CM reply is another attribute than its request, and so are a redirection and the replies to
/// SA's GetMulti and GetTraceTable.
fn may_answer_another_attribute(mad: &Mad) -> bool {
    mad.is_connection_message()
        || (mad.is_response()
            && (mad.status() & status::REDIRECT != 0
                || (mad.class() == class::SUBN_ADM
                    && (mad.method() == method::GET_MULTI_RESP
                        || mad.attribute() == attribute::TRACE_RECORD))))
}
