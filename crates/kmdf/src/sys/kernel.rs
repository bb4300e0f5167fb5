//! The kernel routines under `sync`. `hosted.rs` is their twin.

use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::ptr;
pub use core::sync::atomic;
use core::time::Duration;

use wdk_sys::_EVENT_TYPE::SynchronizationEvent;
use wdk_sys::_KWAIT_REASON::Executive;
use wdk_sys::ntddk::{
    KeAcquireSpinLockRaiseToDpc, KeDelayExecutionThread, KeEnterCriticalRegion, KeInitializeEvent,
    KeLeaveCriticalRegion, KeReleaseSpinLock, KeSetEvent, KeWaitForSingleObject,
};
use wdk_sys::{_MODE, KEVENT, KPROCESSOR_MODE, KSPIN_LOCK, LARGE_INTEGER, STATUS_SUCCESS};

/// The wait mode in which the stack stays resident and no user APC is delivered.
const KERNEL_MODE: KPROCESSOR_MODE = _MODE::KernelMode as KPROCESSOR_MODE;
/// The kernel counts time in these.
pub const NANOS_PER_TICK: u64 = 100;

// Some headers define it inline, and bindgen then leaves it out.
unsafe extern "C" {
    safe fn KeGetCurrentIrql() -> u8;
}

#[inline]
pub fn current_irql() -> u8 {
    KeGetCurrentIrql()
}

/// The kernel has raised the IRQL already.
#[inline]
pub fn at_device_irql<R>(body: impl FnOnce() -> R) -> R {
    body()
}

/// `duration` as a relative due time: negative, in ticks, rounded up.
pub fn relative_ticks(duration: Duration) -> i64 {
    -i64::try_from(duration.as_nanos().div_ceil(NANOS_PER_TICK.into())).unwrap_or(i64::MAX)
}

fn relative(duration: Duration) -> LARGE_INTEGER {
    LARGE_INTEGER {
        QuadPart: relative_ticks(duration),
    }
}

/// # Safety
/// `PASSIVE_LEVEL`.
pub unsafe fn sleep(duration: Duration) {
    // SAFETY: the caller keeps the IRQL. A wait that is not alertable cannot fail.
    let _ = unsafe { KeDelayExecutionThread(KERNEL_MODE, 0, &mut relative(duration)) };
}

/// Runs `body` with normal kernel APCs held back, so that the thread cannot be suspended in it.
///
/// # Safety
/// `PASSIVE_LEVEL`.
pub unsafe fn in_critical_region<R>(body: impl FnOnce() -> R) -> R {
    // SAFETY: the caller keeps the IRQL.
    unsafe { KeEnterCriticalRegion() };
    let result = body();
    // SAFETY: this thread entered the region above.
    unsafe { KeLeaveCriticalRegion() };
    result
}

pub struct SpinLock(UnsafeCell<KSPIN_LOCK>);

// SAFETY: only the kernel touches the word, with atomic operations.
unsafe impl Sync for SpinLock {}

impl SpinLock {
    pub const fn new() -> Self {
        // Storing zero is all that `KeInitializeSpinLock` does.
        Self(UnsafeCell::new(0))
    }

    /// Returns the IRQL to go back to.
    ///
    /// # Safety
    /// At most `DISPATCH_LEVEL`.
    #[inline]
    pub unsafe fn acquire(&self) -> u8 {
        // SAFETY: the caller keeps the IRQL, and a driver's memory is not paged.
        unsafe { KeAcquireSpinLockRaiseToDpc(self.0.get()) }
    }

    /// # Safety
    /// This processor holds the lock, and `irql` is what `acquire` returned.
    #[inline]
    pub unsafe fn release(&self, irql: u8) {
        // SAFETY: the caller holds the lock.
        unsafe { KeReleaseSpinLock(self.0.get(), irql) };
    }
}

/// A synchronization event. It is boxed because its wait list points to itself.
pub struct Event(Box<UnsafeCell<KEVENT>>);

// SAFETY: only the kernel touches the event, under its own lock.
unsafe impl Send for Event {}
// SAFETY: as for `Send`.
unsafe impl Sync for Event {}

impl Event {
    pub fn new(set: bool) -> Option<Self> {
        let event = trybox::new(UnsafeCell::new(KEVENT::default())).ok()?;
        // SAFETY: the event is in non-paged pool, where it stays.
        unsafe { KeInitializeEvent(event.get(), SynchronizationEvent, set.into()) };
        Some(Self(event))
    }

    /// # Safety
    /// At most `DISPATCH_LEVEL`.
    pub unsafe fn set(&self) {
        // SAFETY: the caller keeps the IRQL, and `new` initialised the event.
        unsafe { KeSetEvent(self.0.get(), 0, 0) };
    }

    /// Returns whether the event was set in time.
    ///
    /// # Safety
    /// `PASSIVE_LEVEL`.
    pub unsafe fn wait(&self, timeout: Option<Duration>) -> bool {
        let mut timeout = timeout.map(relative);
        let timeout = timeout.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
        let event = self.0.get().cast();
        // SAFETY: the caller keeps the IRQL, and `new` initialised the event.
        STATUS_SUCCESS
            == unsafe { KeWaitForSingleObject(event, Executive, KERNEL_MODE, 0, timeout) }
    }
}
