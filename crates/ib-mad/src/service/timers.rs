//! Deadlines, earliest first.
//!
//! A timer is cancelled by forgetting its [`Stamp`]: the entry stays in the heap until it reaches
//! the top or the heap is full.

use alloc::collections::BinaryHeap;
use core::cmp::Reverse;
use core::time::Duration;

use ib_wire::{Lid, Qpn};

use super::Error;

/// What Linux knows an arriving transfer by.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TransferKey {
    pub tid: u64,
    pub lid: Lid,
    pub qpn: Qpn,
    pub class: u8,
    pub class_version: u8,
    pub method: u8,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timer {
    Send(u64),
    Transfer(TransferKey),
}

/// Tells one setting of a timer from the others.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(u64);

#[derive(Default)]
pub struct Timers {
    heap: BinaryHeap<Reverse<(Duration, Stamp, Timer)>>,
    last: Stamp,
}

impl Timers {
    /// Twice the room that `timers` need, so that pruning frees at least half of it.
    pub fn reserve(&mut self, timers: usize) -> Result<(), Error> {
        let missing = (2 * timers + 2).saturating_sub(self.heap.len());
        Ok(self.heap.try_reserve(missing)?)
    }

    /// Leaves room for two timers, the most that one packet sets.
    pub fn prune(&mut self, current: impl Fn(Timer) -> Option<Stamp>) {
        if self.heap.len() + 2 > self.heap.capacity() {
            self.heap
                .retain(|&Reverse((_, stamp, timer))| current(timer) == Some(stamp));
        }
    }

    pub fn set(&mut self, timer: Timer, deadline: Duration) -> Stamp {
        self.last.0 += 1;
        self.heap.push(Reverse((deadline, self.last, timer)));
        self.last
    }

    pub fn next(&mut self, current: impl Fn(Timer) -> Option<Stamp>) -> Option<Duration> {
        loop {
            let &Reverse((deadline, stamp, timer)) = self.heap.peek()?;
            if current(timer) == Some(stamp) {
                return Some(deadline);
            }
            self.heap.pop();
        }
    }

    pub fn pop(&mut self) -> Option<Timer> {
        self.heap.pop().map(|Reverse((_, _, timer))| timer)
    }
}
