//! How long ISRs and DPCs run.

use std::collections::BTreeMap;
use std::time::Duration;

use crate::Longest;

/// The cost of one run of a callback.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub time: Duration,
    pub register_accesses: u64,
    pub kernel_calls: u64,
}

#[derive(Default)]
pub struct Timings {
    pub isr: Histogram,
    pub dpc: Histogram,
}

#[derive(Default)]
pub struct Histogram {
    longest: Longest,
    /// Runs by their time in nanoseconds, rounded up to five significant bits.
    runs: BTreeMap<u64, u64>,
}

impl Histogram {
    pub fn record(&mut self, cost: Cost) {
        let longest = &mut self.longest;
        longest.runs += 1;
        longest.time = longest.time.max(cost.time);
        longest.register_accesses = longest.register_accesses.max(cost.register_accesses);
        longest.kernel_calls = longest.kernel_calls.max(cost.kernel_calls);
        let nanoseconds = cost.time.as_nanos() as u64;
        let step = 1 << nanoseconds.max(1).ilog2().saturating_sub(4);
        *self
            .runs
            .entry(nanoseconds.next_multiple_of(step))
            .or_default() += 1;
    }

    pub fn summary(&self) -> Longest {
        let mut slower = 0;
        let bucket = self.runs.iter().rev().find(|(_, runs)| {
            slower += **runs;
            slower > self.longest.runs / 1000
        });
        let time = Duration::from_nanos(bucket.map_or(0, |(&time, _)| time));
        Longest {
            time_p999: time.min(self.longest.time),
            ..self.longest
        }
    }
}
