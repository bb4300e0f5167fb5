//! A port's true counts, and the two attributes' views of them.

use std::time::Duration;

/// A port counter, in the order of PortCounters' select bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[expect(
    missing_docs,
    reason = "the names are those of the InfiniBand specification"
)]
pub enum Counter {
    SymbolErrors,
    LinkErrorRecoveries,
    LinkDowned,
    RcvErrors,
    RcvRemotePhysicalErrors,
    RcvSwitchRelayErrors,
    XmitDiscards,
    XmitConstraintErrors,
    RcvConstraintErrors,
    LocalLinkIntegrityErrors,
    ExcessiveBufferOverruns,
    Vl15Dropped,
    XmitData,
    RcvData,
    XmitPackets,
    RcvPackets,
    XmitWait,
}

const COUNTERS: usize = Counter::XmitWait as usize + 1;
const STEADY_PACKET_BYTES: u128 = 2048;

#[derive(Default)]
pub struct Counters {
    /// Without the steady traffic.
    counts: [u64; COUNTERS],
    /// The totals when each counter of PortCounters was last cleared.
    pub basic_zero: [u64; COUNTERS],
    /// The same for PortCountersExtended.
    pub extended_zero: [u64; 8],
    /// Of the packets, those sent and those received by multicast.
    multicast: [u64; 2],
    bytes_per_second: u64,
    link_up: bool,
    /// The steady traffic up to `settled_at`, in billionths of a byte.
    steady: u128,
    settled_at: Duration,
}

/// Each counter of PortCounters, with its bit offset and width.
pub const BASIC: [(Counter, usize, u32); COUNTERS] = {
    use Counter::*;
    [
        (SymbolErrors, 32, 16),
        (LinkErrorRecoveries, 48, 8),
        (LinkDowned, 56, 8),
        (RcvErrors, 64, 16),
        (RcvRemotePhysicalErrors, 80, 16),
        (RcvSwitchRelayErrors, 96, 16),
        (XmitDiscards, 112, 16),
        (XmitConstraintErrors, 128, 8),
        (RcvConstraintErrors, 136, 8),
        (LocalLinkIntegrityErrors, 152, 4),
        (ExcessiveBufferOverruns, 156, 4),
        (Vl15Dropped, 176, 16),
        (XmitData, 192, 32),
        (RcvData, 224, 32),
        (XmitPackets, 256, 32),
        (RcvPackets, 288, 32),
        (XmitWait, 320, 32),
    ]
};

impl Counters {
    pub fn add(&mut self, counter: Counter, amount: u64) {
        let count = &mut self.counts[counter as usize];
        *count = count.saturating_add(amount);
    }

    pub fn add_packet(&mut self, sent: bool, multicast: bool, bytes: usize) {
        let (data, packets) = if sent {
            (Counter::XmitData, Counter::XmitPackets)
        } else {
            (Counter::RcvData, Counter::RcvPackets)
        };
        self.add(data, bytes as u64 / 4);
        self.add(packets, 1);
        self.multicast[usize::from(!sent)] += u64::from(multicast);
    }

    /// The totals, in the order of PortCountersExtended.
    pub fn extended(&self, now: Duration) -> [u64; 8] {
        use Counter::*;
        let [data_out, data_in, sent, received] =
            [XmitData, RcvData, XmitPackets, RcvPackets].map(|counter| self.total(counter, now));
        let [multicast_out, multicast_in] = self.multicast;
        [
            data_out,
            data_in,
            sent,
            received,
            sent - multicast_out,
            received - multicast_in,
            multicast_out,
            multicast_in,
        ]
    }

    pub fn total(&self, counter: Counter, now: Duration) -> u64 {
        let unit = match counter {
            Counter::XmitData | Counter::RcvData => 4,
            Counter::XmitPackets | Counter::RcvPackets => STEADY_PACKET_BYTES,
            _ => return self.counts[counter as usize],
        };
        let steady = u64::try_from(self.steady_at(now) / 1_000_000_000 / unit).unwrap_or(u64::MAX);
        self.counts[counter as usize].saturating_add(steady)
    }

    fn steady_at(&self, now: Duration) -> u128 {
        let rate = if self.link_up {
            self.bytes_per_second
        } else {
            0
        };
        self.steady.saturating_add(
            now.saturating_sub(self.settled_at)
                .as_nanos()
                .saturating_mul(rate.into()),
        )
    }

    fn settle(&mut self, now: Duration) {
        self.steady = self.steady_at(now);
        self.settled_at = self.settled_at.max(now);
    }

    pub fn set_rate(&mut self, bytes_per_second: u64, now: Duration) {
        self.settle(now);
        self.bytes_per_second = bytes_per_second;
    }

    /// Steady traffic flows only while the link is up.
    pub fn set_link(&mut self, up: bool, now: Duration) {
        self.settle(now);
        self.link_up = up;
    }

    pub fn clear_all(&mut self, now: Duration) {
        self.basic_zero = BASIC.map(|(counter, ..)| self.total(counter, now));
        self.extended_zero = self.extended(now);
    }
}
