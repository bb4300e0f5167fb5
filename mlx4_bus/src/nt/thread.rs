//! System threads.

use core::ptr::null_mut;

use wdk_sys::ntddk::{
    PsCreateSystemThread, PsTerminateSystemThread, ZwClose, ZwWaitForSingleObject,
};
use wdk_sys::{HANDLE, OBJ_KERNEL_HANDLE, OBJECT_ATTRIBUTES, PVOID, STATUS_SUCCESS, SYNCHRONIZE};

use super::shared::Shared;
use super::status::{Result, check};

/// The body of a thread.
pub trait Run: Send + Sync + 'static {
    fn run(&self);
}

/// A system thread. Dropping it waits until it has left the driver's code. `PASSIVE_LEVEL`.
pub struct Thread(HANDLE);

// SAFETY: a kernel handle is valid in every thread.
unsafe impl Send for Thread {}
// SAFETY: a shared `Thread` offers no operation.
unsafe impl Sync for Thread {}

impl Thread {
    pub fn spawn<T: Run>(body: Shared<T>) -> Result<Self> {
        let mut attributes = OBJECT_ATTRIBUTES {
            Length: size_of::<OBJECT_ATTRIBUTES>() as u32,
            Attributes: OBJ_KERNEL_HANDLE,
            ..Default::default()
        };
        let mut handle = null_mut();
        let body = Shared::into_raw(body);
        // SAFETY: the pointers are valid for the call, and `start::<T>` expects this context.
        let status = unsafe {
            PsCreateSystemThread(
                &raw mut handle,
                SYNCHRONIZE,
                &raw mut attributes,
                null_mut(),
                null_mut(),
                Some(start::<T>),
                body.cast(),
            )
        };
        check("PsCreateSystemThread", status)
            .map(|()| Self(handle))
            .inspect_err(|_| {
                // SAFETY: no thread took the reference.
                drop(unsafe { Shared::from_raw(body) });
            })
    }
}

unsafe extern "C" fn start<T: Run>(body: PVOID) {
    // SAFETY: `spawn` passed this reference.
    unsafe { Shared::<T>::from_raw(body.cast()) }.run();
    // SAFETY: this is a system thread, and nothing is left to drop on its stack.
    let _ = unsafe { PsTerminateSystemThread(STATUS_SUCCESS) };
}

impl Drop for Thread {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again. Neither call fails on such a handle.
        unsafe {
            let _ = ZwWaitForSingleObject(self.0, 0, null_mut());
            let _ = ZwClose(self.0);
        }
    }
}
