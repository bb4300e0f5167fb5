//! Where an adapter is in its life, and how often it may restart in place.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use core::time::Duration;

use mlx4_abi::ioctl::status::Status;

/// Where an adapter is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum State {
    /// Not started, powered down or on the way there.
    Stopped = Status::STOPPED,
    /// Carrying MADs.
    Running = Status::RUNNING,
    /// The firmware died or hung, or the card vanished; a restart follows.
    Failed = Status::FAILED,
}

pub struct AtomicState(AtomicU8);

impl AtomicState {
    pub fn stopped() -> Self {
        Self(AtomicU8::new(State::Stopped as u8))
    }

    pub fn get(&self) -> State {
        match self.0.load(Acquire) {
            Status::RUNNING => State::Running,
            Status::FAILED => State::Failed,
            _ => State::Stopped,
        }
    }

    pub fn set(&self, state: State) {
        self.0.store(state as u8, Release);
    }

    /// Returns whether it was running, so that of a stop and a failure only the first counts.
    pub fn leave_running(&self, next: State) -> bool {
        self.0
            .compare_exchange(State::Running as u8, next as u8, AcqRel, Acquire)
            .is_ok()
    }
}

/// Allows three restarts in place within ten minutes. A card that needs more is left to Windows,
/// which can also reset its slot.
#[derive(Default)]
pub struct RestartLimit([Option<Duration>; 3]);

impl RestartLimit {
    const WINDOW: Duration = Duration::from_secs(600);

    /// Whether a restart may begin at `now`. If so, it is counted.
    pub fn allows(&mut self, now: Duration) -> bool {
        let [oldest, second, third] = self.0;
        let is_allowed = oldest.is_none_or(|oldest| now.saturating_sub(oldest) >= Self::WINDOW);
        if is_allowed {
            self.0 = [second, third, Some(now)];
        }
        is_allowed
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fourth_restart_must_come_ten_minutes_after_the_first() {
        let mut limit = RestartLimit::default();
        let allowed = [0, 10, 20, 599, 600, 609, 610]
            .map(|seconds| limit.allows(Duration::from_secs(seconds)));
        assert_eq!(allowed, [true, true, true, false, true, false, true]);
    }
}
