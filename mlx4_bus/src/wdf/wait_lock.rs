//! Locks whose holder may wait. `PASSIVE_LEVEL`.

use core::cell::UnsafeCell;
use core::ptr::null_mut;

use wdk_sys::{WDF_NO_OBJECT_ATTRIBUTES, WDFWAITLOCK};

use super::object::Handle;
use crate::nt::status::Result;

/// Data that one thread reaches at a time.
///
/// The lock's parent is the driver, so it may outlive the device that it serves.
pub struct WaitLock<T> {
    lock: Handle<WDFWAITLOCK>,
    data: UnsafeCell<T>,
}

// SAFETY: the lock gives the data to one thread at a time.
unsafe impl<T: Send> Sync for WaitLock<T> {}

impl<T> WaitLock<T> {
    #[inline]
    pub fn new(data: T) -> Result<Self> {
        let mut lock = null_mut();
        // SAFETY: the pointer is valid for the call.
        unsafe { try_wdf!(WdfWaitLockCreate, WDF_NO_OBJECT_ATTRIBUTES, &raw mut lock) }?;
        Ok(Self {
            lock: Handle(lock),
            data: UnsafeCell::new(data),
        })
    }

    /// Runs `work` with the lock held.
    pub fn with<R>(&self, work: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: the lock is alive. Without a timeout the call cannot fail.
        let _ = unsafe { wdf!(WdfWaitLockAcquire, self.lock.0, null_mut()) };
        // SAFETY: the lock is held, so this is the only reference.
        let result = work(unsafe { &mut *self.data.get() });
        // SAFETY: this thread took the lock above.
        unsafe { wdf!(WdfWaitLockRelease, self.lock.0) };
        result
    }
}

impl<T> Drop for WaitLock<T> {
    fn drop(&mut self) {
        // SAFETY: the lock is alive and free, and is not used again.
        unsafe { wdf!(WdfObjectDelete, self.lock.0.cast()) };
    }
}
