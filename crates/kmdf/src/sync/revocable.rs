//! A value that comes and goes while other processors use it.

use super::cell::UnsafeCell;
use super::rundown::{POLL_PERIOD, Rundown};
use crate::Passive;
use crate::sys::atomic::AtomicBool;
use crate::sys::atomic::Ordering::{Acquire, Release};

/// An optional value behind rundown protection.
pub struct Revocable<T> {
    /// Open exactly while there is a value.
    users: Rundown,
    replacing: AtomicBool,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: users share the value, and `replace` moves it only while there are none.
unsafe impl<T: Send + Sync> Sync for Revocable<T> {}

impl<T> Revocable<T> {
    const_fn! {
        /// One without a value.
        pub fn empty() -> Self {
            Self {
                users: Rundown::closed(),
                replacing: AtomicBool::new(false),
                value: UnsafeCell::new(None),
            }
        }
    }

    const_fn! {
        /// One with a value.
        pub fn new(value: T) -> Self {
            Self {
                users: Rundown::opened(),
                replacing: AtomicBool::new(false),
                value: UnsafeCell::new(Some(value)),
            }
        }
    }

    /// Runs `work` if there is a value. There is none during a [`Self::replace`]. Any IRQL.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&T) -> R) -> Option<R> {
        let _protection = self.users.acquire()?;
        // SAFETY: `replace` leaves the value alone while the protection is held.
        self.value
            .with(|value| unsafe { &*value }.as_ref().map(work))
    }

    /// Waits for the users of the old value, and returns it.
    pub fn replace(&self, passive: &Passive, value: Option<T>) -> Option<T> {
        while self.replacing.swap(true, Acquire) {
            passive.sleep(POLL_PERIOD);
        }
        self.users.close(passive);
        let is_present = value.is_some();
        // SAFETY: the last user has left, and neither a user nor another writer can enter.
        let old = self.value.with_mut(|old| unsafe { old.replace(value) });
        if is_present {
            self.users.open();
        }
        self.replacing.swap(false, Release);
        old
    }
}
