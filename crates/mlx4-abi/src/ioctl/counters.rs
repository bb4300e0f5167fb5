//! Reading the totals.

use crate::counters::{AdapterSnapshot, PortSnapshot};

use crate::ioctl::{Request, code};

layouts! {
    /// Reads the card's counters, then lists the totals of each InfiniBand port.
    pub struct GetCounters {}

    /// The reply to [`GetCounters`].
    pub struct Counters {
        /// Time since boot, for working out rates.
        pub uptime_ns: u64,
        /// 0, or the status with which reading the card failed. The totals are then those of
        /// the last good reading, and [`Explain`](crate::ioctl::status::Explain) gives the cause.
        pub read_status: u32,
        /// Zero.
        pub reserved: u32,
        /// The adapter's own totals.
        pub totals: AdapterSnapshot,
    }

    /// The totals of one port.
    pub struct PortCounters {
        /// 1 or 2.
        pub port: u8,
        /// Zero.
        pub reserved: [u8; 7],
        /// Its totals.
        pub totals: PortSnapshot,
    }
}

impl Request for GetCounters {
    const CODE: u32 = code(0x30);
    type Reply = Counters;
    type Item = PortCounters;
}
