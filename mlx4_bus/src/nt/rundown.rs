//! Run-down protection.

use alloc::boxed::Box;
use core::cell::UnsafeCell;

use wdk_sys::EX_RUNDOWN_REF;
use wdk_sys::ntddk::{
    ExAcquireRundownProtection, ExInitializeRundownProtection, ExReleaseRundownProtection,
    ExWaitForRundownProtectionRelease,
};

use super::shared::try_box;
use super::status::Result;

/// A door that any number of threads pass through until it is closed for good.
pub struct Rundown(Box<UnsafeCell<EX_RUNDOWN_REF>>);

// SAFETY: only the kernel touches the reference, with atomic operations.
unsafe impl Send for Rundown {}
// SAFETY: as above.
unsafe impl Sync for Rundown {}

impl Rundown {
    /// `PASSIVE_LEVEL`.
    pub fn new() -> Result<Self> {
        let reference = try_box(UnsafeCell::new(EX_RUNDOWN_REF::default()))?;
        // SAFETY: the reference is in non-paged pool, where it stays.
        unsafe { ExInitializeRundownProtection(reference.get()) };
        Ok(Self(reference))
    }

    /// Runs `work`, unless the door is closed.
    pub fn enter<R>(&self, work: impl FnOnce() -> R) -> Option<R> {
        // SAFETY: `new` initialised the reference.
        if unsafe { ExAcquireRundownProtection(self.0.get()) } == 0 {
            return None;
        }
        let result = work();
        // SAFETY: protection was acquired above.
        unsafe { ExReleaseRundownProtection(self.0.get()) };
        Some(result)
    }

    /// Closes the door and waits for those inside. `PASSIVE_LEVEL`.
    pub fn close(&self) {
        // SAFETY: `new` initialised the reference.
        unsafe { ExWaitForRundownProtectionRelease(self.0.get()) };
    }
}
