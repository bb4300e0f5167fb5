//! Simulated time.

use std::time::{Duration, Instant, SystemTime};

use crate::Clock;

/// The period of Windows' clock interrupt. Timeouts and timers expire only on it.
const TICK: Duration = Duration::from_micros(15_625);
/// Its period while a high-resolution timer is about to expire.
const FAST_TICK: Duration = Duration::from_millis(1);
/// The system time at which a manual clock boots, as seconds since 1970: the start of 2025.
const MANUAL_BOOT: Duration = Duration::from_secs(1_735_689_600);
/// From 1601, where Windows counts from, to 1970.
const UNIX_EPOCH: Duration = Duration::from_secs(11_644_473_600);

pub struct SimulatedClock {
    now: Duration,
    /// No deadline is earlier than this.
    next_due: Duration,
    /// When a real-time clock started.
    real_start: Option<Instant>,
    /// How much a real-time clock has skipped.
    skipped: Duration,
    /// No real program is left to notice a freeze.
    pub skips_freezes: bool,
    /// When a device last sent something that takes real time to answer.
    pub last_exchange: Option<Instant>,
    boot: Duration,
}

impl SimulatedClock {
    pub fn new(kind: Clock) -> Self {
        let real = kind == Clock::RealTime;
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().ok().filter(|_| real);
        Self {
            now: Duration::ZERO,
            next_due: Duration::MAX,
            real_start: real.then(Instant::now),
            skipped: Duration::ZERO,
            skips_freezes: false,
            last_exchange: None,
            boot: UNIX_EPOCH + since_1970.unwrap_or(MANUAL_BOOT),
        }
    }

    pub fn now(&self) -> Duration {
        self.now
    }

    /// The time since 1601.
    pub fn system_time(&self) -> Duration {
        self.boot + self.now
    }

    /// The first clock interrupt that is at least `time` away.
    pub fn tick_after(&self, time: Duration) -> Duration {
        self.round_up(time, TICK)
    }

    /// The same for a high-resolution timer.
    pub fn fast_tick_after(&self, time: Duration) -> Duration {
        self.round_up(time, FAST_TICK)
    }

    fn round_up(&self, time: Duration, tick: Duration) -> Duration {
        let due = (self.now + time)
            .as_nanos()
            .next_multiple_of(tick.as_nanos());
        Duration::from_nanos(due.try_into().unwrap_or(u64::MAX))
    }

    /// Accounts for work that takes `time`.
    pub fn charge(&mut self, time: Duration) {
        self.now += time;
    }

    /// Notes a new deadline.
    pub fn wake_by(&mut self, deadline: Option<Duration>) {
        self.next_due = self.next_due.min(deadline.unwrap_or(Duration::MAX));
    }

    /// Forgets the deadlines, which are about to be collected again.
    pub fn clear_deadlines(&mut self) {
        self.next_due = Duration::MAX;
    }

    pub fn next_due(&self) -> Option<Duration> {
        Some(self.next_due).filter(|&due| due != Duration::MAX)
    }

    pub fn is_due(&self) -> bool {
        self.next_due <= self.now
    }

    /// What the time is by the wall clock, if that counts.
    pub fn wall(&self) -> Option<Duration> {
        self.real_start.map(|start| start.elapsed() + self.skipped)
    }

    pub fn catch_up_with_wall(&mut self) {
        self.run_ahead_to(self.wall().unwrap_or_default());
    }

    /// Moves to `time`, and leaves the wall clock to catch up.
    pub fn run_ahead_to(&mut self, time: Duration) {
        self.now = self.now.max(time);
    }

    /// Moves to `time`, and takes the wall clock along.
    pub fn skip_to(&mut self, time: Duration) {
        self.run_ahead_to(time);
        self.skipped += self
            .wall()
            .map_or(Duration::ZERO, |wall| self.now.saturating_sub(wall));
    }

    /// Stops the whole machine for `time`, in real time too if that counts.
    pub fn freeze(&mut self, time: Duration) {
        self.catch_up_with_wall();
        self.now += time;
        if self.skips_freezes {
            self.skip_to(self.now);
        } else if let Some(wall) = self.wall() {
            std::thread::sleep(self.now.saturating_sub(wall));
        }
    }
}

/// A time in Windows' unit of 100 ns.
pub fn to_units(time: Duration) -> u64 {
    (time.as_nanos() / 100) as u64
}

pub fn from_units(units: u64) -> Duration {
    Duration::from_nanos(units.saturating_mul(100))
}
