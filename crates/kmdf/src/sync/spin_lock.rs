//! Spin locks.

use core::cell::UnsafeCell;

use crate::{irql, sys};

/// Data that is reached only at `DISPATCH_LEVEL`, by one processor at a time. Not recursive.
pub struct SpinLock<T> {
    lock: sys::SpinLock,
    data: UnsafeCell<T>,
}

// SAFETY: the lock gives the data to one thread at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

/// Releases the lock when it is dropped, so that a test which panics does not also hang.
struct Held<'a>(&'a sys::SpinLock, u8);

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it is made only from the result of `acquire`, on this processor.
        unsafe { self.0.release(self.1) };
    }
}

impl<T: Send> SpinLock<T> {
    /// Puts `data` under a lock.
    pub const fn new(data: T) -> Self {
        Self {
            lock: sys::SpinLock::new(),
            data: UnsafeCell::new(data),
        }
    }

    /// Runs `work` with the lock held. Being `Send`, it cannot capture a [`Passive`](crate::Passive).
    #[inline]
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R + Send) -> R {
        // SAFETY: what is `Send` reaches no `Passive`.
        unsafe { self.with_unchecked(work) }
    }

    /// [`Self::with`] for a closure that is not `Send`.
    ///
    /// # Safety
    /// `work` uses no [`Passive`](crate::Passive) that was made outside it.
    #[inline]
    pub unsafe fn with_unchecked<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        irql::assert_at_most_dispatch();
        // SAFETY: the IRQL was checked above.
        let _held = Held(&self.lock, unsafe { self.lock.acquire() });
        // SAFETY: the lock is held, so this is the only reference.
        work(unsafe { &mut *self.data.get() })
    }
}
