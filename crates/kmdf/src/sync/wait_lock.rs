//! Locks whose holder may wait.

use core::cell::UnsafeCell;

use crate::{Passive, sys};

/// Data that one thread reaches at a time, in the order of their arrival. Not recursive.
///
/// It is a kernel event, not a `WDFWAITLOCK`: the framework deletes those with the driver object,
/// which can be before a device's context is destroyed.
pub struct WaitLock<T> {
    /// Set while the lock is free.
    free: sys::Event,
    data: UnsafeCell<T>,
}

// SAFETY: the lock gives the data to one thread at a time.
unsafe impl<T: Send> Sync for WaitLock<T> {}

/// Releases the lock when it is dropped, so that a test which panics does not also hang.
struct Held<'a>(&'a sys::Event);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        // SAFETY: it lives only inside `with`, at `PASSIVE_LEVEL`.
        unsafe { self.0.set() };
    }
}

impl<T> WaitLock<T> {
    /// Puts `data` under a lock, or returns `None` if memory is short.
    #[inline]
    pub fn new(data: T) -> Option<Self> {
        Some(Self {
            free: sys::Event::new(true)?,
            data: UnsafeCell::new(data),
        })
    }

    /// Runs `work` with the lock held.
    pub fn with<R>(&self, _: &Passive, work: impl FnOnce(&mut T) -> R) -> R {
        let locked = || {
            // SAFETY: the `Passive` proves the IRQL.
            while !unsafe { self.free.wait(None) } {}
            let _held = Held(&self.free);
            // SAFETY: the wait cleared the event, so this is the only reference.
            work(unsafe { &mut *self.data.get() })
        };
        // SAFETY: the `Passive` proves the IRQL.
        unsafe { sys::in_critical_region(locked) }
    }
}
