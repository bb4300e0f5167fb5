//! Kernel events.

use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::ptr;
use core::time::Duration;

use wdk_sys::_EVENT_TYPE::SynchronizationEvent;
use wdk_sys::_KWAIT_REASON::Executive;
use wdk_sys::KEVENT;
use wdk_sys::ntddk::{KeInitializeEvent, KeSetEvent, KeWaitForSingleObject};

use super::shared::try_box;
use super::status::Result;
use super::time::{KERNEL_MODE, relative};

/// An event that wakes one waiter and then clears itself.
///
/// It is boxed because its wait list points to itself.
pub struct Event(Box<UnsafeCell<KEVENT>>);

// SAFETY: only the kernel touches the event, under its own lock.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    pub fn new() -> Result<Self> {
        let event = try_box(UnsafeCell::new(KEVENT::default()))?;
        // SAFETY: the event is in non-paged pool, where it stays.
        unsafe { KeInitializeEvent(event.get(), SynchronizationEvent, 0) };
        Ok(Self(event))
    }

    pub fn set(&self) {
        // SAFETY: `new` initialised the event.
        unsafe { KeSetEvent(self.0.get(), 0, 0) };
    }

    /// Waits until the event is set or `timeout` has passed. `PASSIVE_LEVEL`.
    pub fn wait(&self, timeout: Option<Duration>) {
        let mut timeout = timeout.map(relative);
        let timeout = timeout.as_mut().map_or(ptr::null_mut(), ptr::from_mut);
        // SAFETY: `new` initialised the event, and the timeout outlives the call.
        let _set_or_timed_out = unsafe {
            KeWaitForSingleObject(self.0.get().cast(), Executive, KERNEL_MODE, 0, timeout)
        };
    }
}
