//! Rundown protection.

use core::time::Duration;

use crate::Passive;
use crate::sys::atomic::AtomicUsize;
use crate::sys::atomic::Ordering::{Acquire, Relaxed, Release};

const OPEN: usize = 1;
/// The rest of the word counts users.
const USER: usize = 2;
/// A user at DIRQL could not set an event, so whoever waits for it polls.
pub(super) const POLL_PERIOD: Duration = Duration::from_millis(1);

/// Like an `EX_RUNDOWN_REF`, but usable at any IRQL: any number of users hold it until it is closed.
pub struct Rundown(AtomicUsize);

/// Keeps [`Rundown::close`] from returning until it is dropped.
#[must_use]
pub struct Protection<'a>(&'a Rundown);

impl Rundown {
    const_fn! {
        /// One that refuses users until [`Self::open`].
        pub fn closed() -> Self {
            Self(AtomicUsize::new(0))
        }
    }

    const_fn! {
        /// One that admits users.
        pub fn opened() -> Self {
            Self(AtomicUsize::new(OPEN))
        }
    }

    /// Admits users from now on.
    pub fn open(&self) {
        self.0.fetch_or(OPEN, Release);
    }

    /// Protection, unless it is closed.
    #[inline]
    pub fn acquire(&self) -> Option<Protection<'_>> {
        let admit = |state: usize| state.checked_add(USER).filter(|_| state & OPEN != 0);
        self.0.fetch_update(Acquire, Relaxed, admit).ok()?;
        Some(Protection(self))
    }

    /// Runs `work` under protection, unless it is closed.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        self.acquire().map(|_protection| work())
    }

    /// Refuses new users, and waits for the present ones.
    pub fn close(&self, passive: &Passive) {
        self.0.fetch_and(!OPEN, Relaxed);
        while self.0.load(Acquire) >= USER {
            passive.sleep(POLL_PERIOD);
        }
    }
}

impl Drop for Protection<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.fetch_sub(USER, Release);
    }
}
