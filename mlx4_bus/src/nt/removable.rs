//! A value that comes and goes while other processors use it.

use core::cell::UnsafeCell;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::time::Duration;

use super::time;

/// The value may be used.
const PRESENT: usize = 1;
/// One thread is replacing the value.
const CHANGING: usize = 2;
/// The rest of the word counts users.
const USER: usize = 4;

/// Like run-down protection, but usable from an interrupt service routine.
pub struct Removable<T> {
    state: AtomicUsize,
    value: UnsafeCell<Option<T>>,
}

// SAFETY: users share the value, and `replace` moves it only while there are none.
unsafe impl<T: Send + Sync> Sync for Removable<T> {}

impl<T> Removable<T> {
    pub const fn empty() -> Self {
        Self {
            state: AtomicUsize::new(0),
            value: UnsafeCell::new(None),
        }
    }

    /// Runs `work`, which must be brief, if there is a value. Any IRQL.
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&T) -> R) -> Option<R> {
        let enter = |state| (state & PRESENT != 0).then_some(state + USER);
        self.state.fetch_update(Acquire, Relaxed, enter).ok()?;
        // SAFETY: `replace` leaves the value alone until this user has left.
        let result = unsafe { &*self.value.get() }.as_ref().map(work);
        self.state.fetch_sub(USER, Release);
        result
    }

    /// Waits for the users of the old value, and drops it. `PASSIVE_LEVEL`.
    pub fn replace(&self, value: Option<T>) {
        let begin = |state| (state & CHANGING == 0).then_some(state & !PRESENT | CHANGING);
        wait_until(|| self.state.fetch_update(Acquire, Relaxed, begin).is_ok());
        wait_until(|| self.state.load(Acquire) == CHANGING);
        // SAFETY: the last user has left, and neither a user nor a writer can enter.
        unsafe { *self.value.get() = value };
        self.state.store(PRESENT, Release);
    }
}

fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        time::sleep(Duration::from_millis(1));
    }
}
