//! Finds a send queue that has work and makes no progress.

use core::time::Duration;

use mlx4_hca::SendQueue;
use mlx4_hca::platform::Platform;

const LIMIT: Duration = Duration::from_secs(30);

/// A queue's count of retired sends, and when it was first seen with work at that count.
#[derive(Clone, Copy, Default)]
pub struct Stall(Option<(u32, Duration)>);

impl Stall {
    /// How many sends have been retired, if others wait.
    pub fn progress<P: Platform, T: Copy + Default, const WORDS: usize>(
        queue: &SendQueue<P, T, WORDS>,
    ) -> Option<u32> {
        (queue.in_flight() != 0).then(|| queue.retired())
    }

    /// Takes the next reading of [`Self::progress`]. True once it has not changed for 30 s.
    pub fn has_expired(&mut self, progress: Option<u32>, now: Duration) -> bool {
        self.0 = progress.map(|retired| {
            self.0
                .filter(|(earlier, _)| *earlier == retired)
                .unwrap_or((retired, now))
        });
        self.0
            .take_if(|(_, since)| now.saturating_sub(*since) >= LIMIT)
            .is_some()
    }
}
