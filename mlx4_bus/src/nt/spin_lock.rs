//! Spin locks.

use core::cell::UnsafeCell;

use wdk_sys::KSPIN_LOCK;
use wdk_sys::ntddk::{KeAcquireSpinLockRaiseToDpc, KeReleaseSpinLock};

/// Data that is reached only at `DISPATCH_LEVEL`, by one processor at a time.
///
/// Unlike a framework lock it needs no allocation and has no parent to outlive.
pub struct SpinLock<T> {
    lock: UnsafeCell<KSPIN_LOCK>,
    data: UnsafeCell<T>,
}

// SAFETY: the lock gives the data to one thread at a time.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub const fn new(data: T) -> Self {
        // Storing zero is all that `KeInitializeSpinLock` does.
        Self {
            lock: UnsafeCell::new(0),
            data: UnsafeCell::new(data),
        }
    }

    /// Runs `work` with the lock held.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the lock is initialised and in non-paged memory.
        let irql = unsafe { KeAcquireSpinLockRaiseToDpc(self.lock.get()) };
        // SAFETY: the lock is held, so this is the only reference.
        let result = work(unsafe { &mut *self.data.get() });
        // SAFETY: this processor took the lock above.
        unsafe { KeReleaseSpinLock(self.lock.get(), irql) };
        result
    }
}
