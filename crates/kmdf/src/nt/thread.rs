//! System threads.

use alloc::boxed::Box;
use core::ptr::null_mut;

use wdk_sys::ntddk::{
    PsCreateSystemThread, PsTerminateSystemThread, ZwClose, ZwWaitForSingleObject,
};
use wdk_sys::{HANDLE, OBJ_KERNEL_HANDLE, OBJECT_ATTRIBUTES, PVOID, STATUS_SUCCESS, SYNCHRONIZE};

use super::error::{Result, boxed, check};
use super::image;
use crate::Passive;
use crate::sync::Protection;

/// A system thread. Dropping it waits for its end, and the driver's unloading waits for that.
///
/// Dropped above `PASSIVE_LEVEL`, it is leaked.
pub struct Thread {
    handle: HANDLE,
    image: Option<Protection<'static>>,
}

// SAFETY: a kernel handle is valid in every thread.
unsafe impl Send for Thread {}
// SAFETY: a shared `Thread` offers no operation.
unsafe impl Sync for Thread {}

impl Thread {
    /// Runs `body` on a new thread.
    pub fn spawn<F: FnOnce(&Passive) + Send + 'static>(_: &Passive, body: F) -> Result<Self> {
        let image = Some(image::hold("PsCreateSystemThread")?);
        let mut attributes = OBJECT_ATTRIBUTES {
            Length: size_of::<OBJECT_ATTRIBUTES>() as u32,
            Attributes: OBJ_KERNEL_HANDLE,
            ..Default::default()
        };
        let mut handle = null_mut();
        let body = Box::into_raw(boxed(body)?);
        // SAFETY: the pointers are valid for the call, and `start::<F>` expects this context.
        let status = unsafe {
            PsCreateSystemThread(
                &raw mut handle,
                SYNCHRONIZE,
                &raw mut attributes,
                null_mut(),
                null_mut(),
                Some(start::<F>),
                body.cast(),
            )
        };
        check("PsCreateSystemThread", status)
            .map(|()| Self { handle, image })
            // SAFETY: no thread took the box.
            .inspect_err(|_| drop(unsafe { Box::from_raw(body) }))
    }
}

unsafe extern "C" fn start<F: FnOnce(&Passive)>(body: PVOID) {
    // SAFETY: `spawn` passed this box, and a system thread starts at `PASSIVE_LEVEL`.
    unsafe { Box::from_raw(body.cast::<F>())(&Passive::assume()) };
    // SAFETY: this is a system thread, and nothing is left to drop on its stack.
    let _ = unsafe { PsTerminateSystemThread(STATUS_SUCCESS) };
}

impl Drop for Thread {
    fn drop(&mut self) {
        if Passive::current().is_none() {
            return core::mem::forget(self.image.take());
        }
        // SAFETY: the handle is open, and is not used again. Neither call fails on such a handle.
        unsafe {
            let _ = ZwWaitForSingleObject(self.handle, 0, null_mut());
            let _ = ZwClose(self.handle);
        }
    }
}
