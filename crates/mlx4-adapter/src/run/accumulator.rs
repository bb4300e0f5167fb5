//! Turns readings of a counter that sticks at its limit into increments.

/// What one reading tells.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Step {
    /// At least this much was counted since the reading before.
    pub increase: u64,
    /// The counter is full, so more may have been.
    pub saturated: bool,
    /// Someone cleared the counter, so more may have been.
    pub cleared: bool,
}

/// Remembers the last reading of one counter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Accumulator {
    last: u64,
}

impl Accumulator {
    /// Takes the next reading.
    pub fn advance(&mut self, reading: u64, limit: u64) -> Step {
        let last = core::mem::replace(&mut self.last, reading);
        let cleared = reading < last;
        Step {
            increase: if cleared { reading } else { reading - last },
            saturated: reading == limit,
            cleared,
        }
    }

    /// Whether the last reading was in the upper half of the counter's range.
    pub fn is_half_full(&self, limit: u64) -> bool {
        self.last > limit / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_full_counter_adds_nothing_more_and_says_so() {
        let mut counter = Accumulator::default();
        let steps = [0xffff_ff00, 0xffff_ffff, 0xffff_ffff]
            .map(|reading| counter.advance(reading, 0xffff_ffff));
        assert_eq!(steps.map(|step| step.increase), [0xffff_ff00, 0xff, 0]);
        assert_eq!(steps.map(|step| step.saturated), [false, true, true]);
    }

    #[test]
    fn a_decrease_is_a_clear_and_not_a_wrap() {
        for limit in [u64::MAX, 0xffff_ffff] {
            let mut counter = Accumulator::default();
            counter.advance(1000, limit);
            assert_eq!(
                counter.advance(7, limit),
                Step {
                    increase: 7,
                    saturated: false,
                    cleared: true
                }
            );
        }
    }

    proptest! {


        #[test]
        fn a_sticky_counter_is_never_overstated(periods in prop::collection::vec((0..200_u64, any::<bool>(), 0..200_u64), 0..50)) {
            let mut counter = Accumulator::default();
            let mut register = 0;
            for (before, clear, after) in periods {
                register = (if clear { 0 } else { register + before } + after).min(255);
                let step = counter.advance(register, 255);
                prop_assert!(step.increase <= before + after);
                prop_assert!(clear || step.saturated || step.increase == before + after);
            }
        }
    }
}
