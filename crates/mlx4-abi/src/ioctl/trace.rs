//! Setting what is traced, and reading the records.

pub use mlx4_trace::Record;
use mlx4_trace::StatFlags;

use crate::ioctl::{Request, code};

layouts! {
    /// Changes the adapter's `StatFlags` at once. The registry stays as it is.
    pub struct SetFlags {
        /// The new flags; an unknown bit is refused.
        pub flags: u32,
    }

    /// Replaces the adapter's trace filter. A record must meet every condition that is set.
    pub struct Filter {
        /// Which of the fields are set, as [`condition`] bits.
        pub conditions: u32,
        /// The port.
        pub port: u8,
        /// The QP: 0 or 1.
        pub qp: u8,
        /// The management class.
        pub class: u8,
        /// The method, with its response bit.
        pub method: u8,
        /// The attribute ID.
        pub attribute: u16,
        /// The LID at the other end.
        pub lid: u16,
    }

    /// Makes the handle a reader of the ring, in place of any reader that it was.
    pub struct Attach {
        /// [`Self::FOLLOW`], [`Self::BACKLOG`] and [`Self::SHOW_KEYS`]. `BACKLOG` without
        /// `FOLLOW` takes a snapshot; neither leaves nothing to read.
        pub options: u32,
    }

    /// The reply to [`Attach`].
    pub struct Attached {
        /// The sequence number of the first record to read.
        pub first: u64,
    }

    /// Takes the next records: as many as the output holds, up to [`Self::MAX_BATCH`].
    pub struct Read {
        /// 1 to stay pending, cancellably, while a following reader has nothing to read.
        pub wait: u32,
    }

    /// The reply to [`Read`].
    pub struct Batch {
        /// Records overwritten unread since the last reply: exactly the sequence numbers skipped.
        pub lost: u64,
        /// The sequence number of the next record to read.
        pub next: u64,
        /// The sequence number after the last record that is there to be read.
        pub end: u64,
        /// The records' clock when the read began.
        pub uptime_ns: u64,
    }
}

/// Bits of [`Filter::conditions`].
pub mod condition {
    /// `port` is set.
    pub const PORT: u32 = 0x01;
    /// `qp` is set.
    pub const QP: u32 = 0x02;
    /// `class` is set.
    pub const CLASS: u32 = 0x04;
    /// `method` is set.
    pub const METHOD: u32 = 0x08;
    /// `attribute` is set.
    pub const ATTRIBUTE: u32 = 0x10;
    /// `lid` is set.
    pub const LID: u32 = 0x20;
    /// Only failed completions, and MADs whose status is not 0.
    pub const ERRORS_ONLY: u32 = 0x40;
}

impl Attach {
    /// Read new records too, and keep recording on, in both directions, until the handle closes.
    pub const FOLLOW: u32 = 0x1;
    /// Start with the oldest record in the ring.
    pub const BACKLOG: u32 = 0x2;
    /// Leave management keys in the records.
    pub const SHOW_KEYS: u32 = 0x4;
}

impl Read {
    /// Bounds the time for which a read holds a spin lock.
    pub const MAX_BATCH: usize = 128;
}

impl From<mlx4_trace::Filter> for Filter {
    fn from(filter: mlx4_trace::Filter) -> Self {
        let bit = |set: bool, bit: u32| if set { bit } else { 0 };
        Self {
            conditions: bit(filter.port.is_some(), condition::PORT)
                | bit(filter.qp.is_some(), condition::QP)
                | bit(filter.class.is_some(), condition::CLASS)
                | bit(filter.method.is_some(), condition::METHOD)
                | bit(filter.attribute.is_some(), condition::ATTRIBUTE)
                | bit(filter.lid.is_some(), condition::LID)
                | bit(filter.errors_only, condition::ERRORS_ONLY),
            port: filter.port.unwrap_or(0),
            qp: filter.qp.unwrap_or(0),
            class: filter.class.unwrap_or(0),
            method: filter.method.unwrap_or(0),
            attribute: filter.attribute.unwrap_or(0),
            lid: filter.lid.unwrap_or(0),
        }
    }
}

impl From<Filter> for mlx4_trace::Filter {
    fn from(filter: Filter) -> Self {
        let has = |bit: u32| filter.conditions & bit != 0;
        Self {
            port: has(condition::PORT).then_some(filter.port),
            qp: has(condition::QP).then_some(filter.qp),
            class: has(condition::CLASS).then_some(filter.class),
            method: has(condition::METHOD).then_some(filter.method),
            attribute: has(condition::ATTRIBUTE).then_some(filter.attribute),
            lid: has(condition::LID).then_some(filter.lid),
            errors_only: has(condition::ERRORS_ONLY),
        }
    }
}

impl Request for SetFlags {
    const CODE: u32 = code(0x20);
    type Reply = ();
    type Item = ();

    fn reserved_is_zero(&self) -> bool {
        StatFlags::from_bits(self.flags).is_some()
    }
}

impl Request for Filter {
    const CODE: u32 = code(0x21);
    type Reply = ();
    type Item = ();

    fn reserved_is_zero(&self) -> bool {
        Self::from(mlx4_trace::Filter::from(*self)) == *self
    }
}

impl Request for Attach {
    const CODE: u32 = code(0x22);
    type Reply = Attached;
    type Item = ();

    fn reserved_is_zero(&self) -> bool {
        self.options & !(Self::FOLLOW | Self::BACKLOG | Self::SHOW_KEYS) == 0
    }
}

impl Request for Read {
    const CODE: u32 = code(0x23);
    type Reply = Batch;
    type Item = Record;

    fn reserved_is_zero(&self) -> bool {
        self.wait <= 1
    }
}
