//! Keeps a repeating condition from flooding the log.

use core::time::Duration;

/// Lets something happen at most once a minute.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimit {
    next: Duration,
}

impl RateLimit {
    /// The shortest time between two.
    pub const PERIOD: Duration = Duration::from_secs(60);

    /// True at most once a minute.
    pub fn allows(&mut self, now: Duration) -> bool {
        let allowed = now >= self.next;
        if allowed {
            self.next = now.saturating_add(Self::PERIOD);
        }
        allowed
    }
}

#[derive(Clone, Copy, Debug)]
struct Watched<K> {
    error: K,
    limit: RateLimit,
    suppressed: u64,
}

/// Shows the first of each error, and then only a count each minute while it goes on.
#[derive(Clone, Copy, Debug)]
pub struct Repeats<K> {
    watched: [Option<Watched<K>>; 8],
    /// Shared by the errors that find no place above.
    others: RateLimit,
}

impl<K: Copy> Default for Repeats<K> {
    fn default() -> Self {
        Self {
            watched: [None; 8],
            others: RateLimit::default(),
        }
    }
}

impl<K: Copy + PartialEq> Repeats<K> {
    /// Notes an error, and says whether to show it.
    pub fn admit(&mut self, error: K, now: Duration) -> bool {
        if let Some(watched) = self
            .watched
            .iter_mut()
            .flatten()
            .find(|watched| watched.error == error)
        {
            watched.suppressed += 1;
            return false;
        }
        let Some(place) = self.watched.iter_mut().find(|place| place.is_none()) else {
            return self.others.allows(now);
        };
        place
            .insert(Watched {
                error,
                limit: RateLimit::default(),
                suppressed: 0,
            })
            .limit
            .allows(now)
    }

    /// Gives the errors whose minute is over with their counts, and forgets those that stopped.
    pub fn summarize(&mut self, now: Duration, mut show: impl FnMut(K, u64)) {
        for place in &mut self.watched {
            let Some(watched) = place else { continue };
            if watched.limit.allows(now) {
                match core::mem::take(&mut watched.suppressed) {
                    0 => *place = None,
                    count => show(watched.error, count),
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn summary(repeats: &mut Repeats<u8>, seconds: u64) -> Option<(u8, u64)> {
        let mut shown = None;
        repeats.summarize(Duration::from_secs(seconds), |error, count| {
            shown = Some((error, count))
        });
        shown
    }

    #[test]
    fn repeats_become_a_count_and_a_quiet_minute_starts_afresh() {
        let mut repeats = Repeats::default();
        assert_eq!(
            [1, 1, 2, 1].map(|error| repeats.admit(error, Duration::ZERO)),
            [true, false, true, false]
        );
        assert_eq!(
            [59, 60, 120].map(|seconds| summary(&mut repeats, seconds)),
            [None, Some((1, 2)), None]
        );
        assert!(repeats.admit(1, Duration::from_secs(121)));
    }

    #[test]
    fn many_different_errors_are_limited_too() {
        let mut repeats = Repeats::default();
        assert_eq!(
            (0..100_u8)
                .filter(|error| repeats.admit(*error, Duration::ZERO))
                .count(),
            9
        );
    }
}
