//! The 64-bit totals of an adapter. They never go backwards, and can be read at any time.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;

use connectx::number::{PerPort, PortNumber};
use mlx4_abi::counters::{
    AdapterCounter, AdapterSnapshot, ClassGroup, LinkCounter, MadCounter, PortSnapshot,
    QueueCounter,
};
use zerocopy::FromZeros;

fn add(totals: &[AtomicU64], index: usize, amount: u64) {
    if let Some(total) = totals.get(index) {
        total.fetch_add(amount, Relaxed);
    }
}

fn load(totals: &[AtomicU64], index: usize) -> u64 {
    totals.get(index).map_or(0, |total| total.load(Relaxed))
}

/// Arrays in snapshots are longer than their lists, so that a new counter moves nothing.
fn copy<const N: usize>(totals: &[AtomicU64]) -> [u64; N] {
    core::array::from_fn(|index| load(totals, index))
}

/// The totals of one port.
#[repr(C)]
#[derive(Debug, Default, FromZeros)]
pub struct PortTotals {
    link: [AtomicU64; LinkCounter::COUNT],
    lower_bounds: AtomicU64,
    queues: [AtomicU64; QueueCounter::COUNT],
    mads: [[AtomicU64; MadCounter::COUNT]; ClassGroup::COUNT],
}

impl PortTotals {
    /// Adds to a queue counter.
    pub fn add(&self, counter: QueueCounter, amount: u64) {
        add(&self.queues, counter as usize, amount);
    }

    /// One queue counter.
    pub fn queue(&self, counter: QueueCounter) -> u64 {
        load(&self.queues, counter as usize)
    }

    /// One of the card's counters.
    pub fn link(&self, counter: LinkCounter) -> u64 {
        load(&self.link, counter as usize)
    }

    /// Counts one MAD of `class`. The caller holds the port's lock, so this needs no locked add.
    #[inline(always)]
    pub(crate) fn count_mad(&self, counter: MadCounter, class: u8) {
        let group = self.mads.get(ClassGroup::of(class) as usize);
        if let Some(total) = group.and_then(|group| group.get(counter as usize)) {
            total.store(total.load(Relaxed).wrapping_add(1), Relaxed);
        }
    }

    /// Only one thread at a time reads the card, so this needs no locked add.
    pub(crate) fn add_link(&self, counter: LinkCounter, amount: u64) {
        if let Some(total) = self.link.get(counter as usize) {
            total.store(total.load(Relaxed).saturating_add(amount), Relaxed);
        }
    }

    pub(crate) fn mark(&self, counter: LinkCounter) {
        self.lower_bounds.fetch_or(1 << counter as u32, Relaxed);
    }

    /// Notes that every one of the card's counters may have missed something.
    pub fn mark_all(&self) {
        LinkCounter::ALL
            .into_iter()
            .for_each(|counter| self.mark(counter));
    }

    /// Notes that a request was not tracked, so that [`MadCounter::Unanswered`] may miss it.
    pub fn mark_unanswered(&self) {
        (self.lower_bounds).fetch_or(PortSnapshot::UNANSWERED_LOWER_BOUND, Relaxed);
    }

    /// A copy.
    pub fn snapshot(&self) -> PortSnapshot {
        PortSnapshot {
            link: copy(&self.link),
            lower_bounds: self.lower_bounds.load(Relaxed),
            queues: copy(&self.queues),
            mads: core::array::from_fn(|group| {
                self.mads.get(group).map_or([0; 4], |group| copy(group))
            }),
        }
    }
}

/// The totals of an adapter and its ports.
#[repr(C)]
#[derive(Debug, Default, FromZeros)]
pub struct Statistics {
    counters: [AtomicU64; AdapterCounter::COUNT],
    /// Microseconds above, and the opcode in the low 16 bits, so that both change at once.
    slowest_command: AtomicU64,
    ports: PerPort<PortTotals>,
}

impl Statistics {
    /// Adds to a counter.
    pub fn add(&self, counter: AdapterCounter, amount: u64) {
        add(&self.counters, counter as usize, amount);
    }

    /// One counter.
    pub fn get(&self, counter: AdapterCounter) -> u64 {
        load(&self.counters, counter as usize)
    }

    /// Counts a firmware command.
    pub fn count_command(&self, opcode: u16, time: Duration, failed: bool) {
        self.add(AdapterCounter::Commands, 1);
        self.add(AdapterCounter::CommandFailures, failed.into());
        let microseconds = time.as_micros().min(u128::from(u64::MAX >> 16)) as u64;
        self.slowest_command
            .fetch_max(microseconds << 16 | u64::from(opcode), Relaxed);
    }

    /// The totals of one port.
    #[inline(always)]
    pub fn port(&self, port: PortNumber) -> &PortTotals {
        &self.ports[port]
    }

    /// A copy of the adapter's own totals.
    pub fn snapshot_adapter(&self) -> AdapterSnapshot {
        let slowest = self.slowest_command.load(Relaxed);
        AdapterSnapshot {
            counters: copy(&self.counters),
            slowest_command_microseconds: slowest >> 16,
            slowest_command_opcode: slowest & 0xffff,
        }
    }
}
