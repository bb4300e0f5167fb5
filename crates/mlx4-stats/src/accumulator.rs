//! Turns readings of a hardware counter into increments.

/// How a hardware counter behaves at its limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    /// 64 bits wide, so it never gets there.
    Native,
    /// This many bits wide; it starts again from zero, and nobody clears it.
    Wrapping(u32),
    /// This many bits wide; it stays at all ones until it is cleared.
    Sticky(u32),
}

impl Source {
    /// The highest reading.
    pub fn limit(self) -> u64 {
        match self {
            Self::Native => u64::MAX,
            Self::Wrapping(bits) | Self::Sticky(bits) => u64::MAX >> (64 - bits.clamp(1, 64)),
        }
    }
}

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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Accumulator {
    source: Source,
    last: u64,
}

impl Accumulator {
    /// For a counter that stands at zero.
    pub const fn new(source: Source) -> Self {
        Self { source, last: 0 }
    }

    /// Takes the next reading.
    pub fn advance(&mut self, reading: u64) -> Step {
        let limit = self.source.limit();
        let reading = reading & limit;
        let last = core::mem::replace(&mut self.last, reading);
        if let Source::Wrapping(_) = self.source {
            return Step {
                increase: reading.wrapping_sub(last) & limit,
                ..Step::default()
            };
        }
        let cleared = reading < last;
        Step {
            increase: if cleared { reading } else { reading - last },
            saturated: reading == limit,
            cleared,
        }
    }

    /// Whether the last reading was in the upper half of the counter's range.
    pub fn is_half_full(&self) -> bool {
        self.last > self.source.limit() / 2
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn a_full_counter_adds_nothing_more_and_says_so() {
        let mut counter = Accumulator::new(Source::Sticky(32));
        let steps = [0xffff_ff00, 0xffff_ffff, 0xffff_ffff].map(|reading| counter.advance(reading));
        assert_eq!(steps.map(|step| step.increase), [0xffff_ff00, 0xff, 0]);
        assert_eq!(steps.map(|step| step.saturated), [false, true, true]);
    }

    #[test]
    fn a_decrease_is_a_clear_and_not_a_wrap() {
        for source in [Source::Native, Source::Sticky(32)] {
            let mut counter = Accumulator::new(source);
            counter.advance(1000);
            assert_eq!(
                counter.advance(7),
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
        fn a_wrapping_counter_is_followed_exactly(bits in prop::sample::select(&[16_u32, 24][..]), rises in prop::collection::vec(0..0x1_0000_u64, 0..2000)) {
            let mut counter = Accumulator::new(Source::Wrapping(bits));
            let mut truth = 0;
            for rise in rises {
                truth += rise;
                prop_assert_eq!(counter.advance(truth % (1 << bits)).increase, rise);
            }
        }

        #[test]
        fn a_sticky_counter_is_never_overstated(periods in prop::collection::vec((0..200_u64, any::<bool>(), 0..200_u64), 0..50)) {
            let mut counter = Accumulator::new(Source::Sticky(8));
            let mut register = 0;
            for (before, clear, after) in periods {
                register = (if clear { 0 } else { register + before } + after).min(255);
                let step = counter.advance(register);
                prop_assert!(step.increase <= before + after);
                prop_assert!(clear || step.saturated || step.increase == before + after);
            }
        }
    }
}
