//! Control requests.

use core::marker::PhantomData;
use core::mem::ManuallyDrop;
use core::ptr::null_mut;

use triomphe::Arc;
use wdk_sys::{
    METHOD_BUFFERED, NTSTATUS, PVOID, STATUS_CANCELLED, STATUS_INTERNAL_ERROR,
    STATUS_INVALID_DEVICE_REQUEST, STATUS_SUCCESS, WDFREQUEST,
};

use super::file::Context;
use super::object::context;
use crate::{Error, Result};

/// A request that the driver owns until it completes or parks it. Dropping it cancels it.
///
/// `F` is the state of the device's open handles.
#[must_use]
pub struct Request<F> {
    pub(super) handle: WDFREQUEST,
    /// How much output has been initialised, and fits in the caller's buffer.
    returnable: usize,
    _file: PhantomData<Arc<F>>,
}

/// The contents of a `METHOD_BUFFERED` request.
pub struct Buffered<'a> {
    /// The control code.
    pub code: u32,
    /// The one system buffer. It starts with the input, and the output overwrites it.
    pub buffer: &'a mut [u8],
    /// The bytes of input.
    pub input_length: usize,
    /// The room for output.
    pub output_length: usize,
}

impl<F> Request<F> {
    /// # Safety
    /// The driver owns `handle`, whose device keeps a `Context<F>` for its file objects. Unless it is a
    /// control request, `buffered` is not called.
    pub(super) unsafe fn new(handle: WDFREQUEST) -> Self {
        Self {
            handle,
            returnable: 0,
            _file: PhantomData,
        }
    }

    /// The state of the handle that sent the request. A driver's request may have none.
    pub fn file(&self) -> Option<Arc<F>> {
        // SAFETY: the request is alive, and keeps its file object alive.
        let file = unsafe { wdf!(WdfRequestGetFileObject, self.handle) };
        if file.is_null() {
            return None;
        }
        // SAFETY: the file object has this type of context, by the contract of `new`.
        unsafe { context::<Context<F>>(file.cast()) }.map(|context| context.value.clone())
    }

    /// The code and buffer. Any other transfer method is refused.
    pub fn buffered(&mut self) -> Result<Buffered<'_>> {
        let mut parameters = sized!(WDF_REQUEST_PARAMETERS {});
        // SAFETY: the request is alive. It is a control request, so that arm is set.
        let control = unsafe {
            wdf!(WdfRequestGetParameters, self.handle, &raw mut parameters);
            parameters.Parameters.DeviceIoControl
        };
        let code = control.IoControlCode;
        if code & 3 != METHOD_BUFFERED {
            return Err(Error::new(
                "an unbuffered request",
                STATUS_INVALID_DEVICE_REQUEST,
            ));
        }
        let (input_length, output_length) = (control.InputBufferLength, control.OutputBufferLength);
        Ok(Buffered {
            code,
            buffer: self.system_buffer(input_length, output_length)?,
            input_length,
            output_length,
        })
    }

    fn system_buffer(&mut self, input_length: usize, output_length: usize) -> Result<&mut [u8]> {
        let length = input_length.max(output_length);
        if length == 0 {
            return Ok(&mut []);
        }
        let (request, mut start): (_, PVOID) = (self.handle, null_mut());
        // SAFETY: the request is alive. The framework checks that its buffer is that long.
        unsafe {
            if length == input_length {
                try_wdf!(
                    WdfRequestRetrieveInputBuffer,
                    request,
                    length,
                    &raw mut start,
                    null_mut()
                )
            } else {
                try_wdf!(
                    WdfRequestRetrieveOutputBuffer,
                    request,
                    length,
                    &raw mut start,
                    null_mut()
                )
            }
        }?;
        self.returnable = output_length;
        // SAFETY: the buffer is the request's alone until it completes. The I/O manager filled in
        // the input, and the rest is cleared first, which also keeps old pool from the caller.
        unsafe {
            start
                .byte_add(input_length)
                .cast::<u8>()
                .write_bytes(0, length - input_length);
            Ok(core::slice::from_raw_parts_mut(start.cast(), length))
        }
    }

    /// Completes the request with the first `length` bytes of [`Buffered::buffer`].
    ///
    /// Windows would copy any length. One beyond [`Buffered::output_length`] fails the request with
    /// `STATUS_INTERNAL_ERROR` instead.
    pub fn complete(self, length: usize) {
        if length > self.returnable {
            return self.fail(STATUS_INTERNAL_ERROR);
        }
        ManuallyDrop::new(self).finish(STATUS_SUCCESS, length);
    }

    /// Fails the request. A `status` that is no failure becomes `STATUS_INTERNAL_ERROR`.
    pub fn fail(self, status: NTSTATUS) {
        let status = if wdk::nt_success(status) {
            STATUS_INTERNAL_ERROR
        } else {
            status
        };
        ManuallyDrop::new(self).finish(status, 0);
    }

    fn finish(&mut self, status: NTSTATUS, length: usize) {
        // SAFETY: the driver owns the request, and each caller is the last to use it.
        unsafe {
            wdf!(
                WdfRequestCompleteWithInformation,
                self.handle,
                status,
                length as u64
            )
        };
    }
}

impl<F> Drop for Request<F> {
    fn drop(&mut self) {
        self.finish(STATUS_CANCELLED, 0);
    }
}
