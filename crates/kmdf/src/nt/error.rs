//! Failed kernel calls and allocations.

use alloc::boxed::Box;
use core::fmt;

use triomphe::Arc;
use wdk_sys::{NTSTATUS, STATUS_INSUFFICIENT_RESOURCES, STATUS_SUCCESS};

/// A step that failed, and its status.
#[derive(Clone, Copy)]
pub struct Error {
    /// The routine that was called, or what was being done.
    pub step: &'static str,
    /// Why it failed.
    pub status: NTSTATUS,
}

/// The result of a step.
pub type Result<T = ()> = core::result::Result<T, Error>;

impl Error {
    /// `step` failed with `status`.
    pub const fn new(step: &'static str, status: NTSTATUS) -> Self {
        Self { step, status }
    }

    /// `step` found no memory.
    pub const fn no_memory(step: &'static str) -> Self {
        Self::new(step, STATUS_INSUFFICIENT_RESOURCES)
    }
}

/// Turns the status of `step` into a result.
pub fn check(step: &'static str, status: NTSTATUS) -> Result {
    if wdk::nt_success(status) {
        Ok(())
    } else {
        Err(Error::new(step, status))
    }
}

/// The status that a callback returns for `result`.
pub fn status_of(result: Result) -> NTSTATUS {
    result.map_or_else(|error| error.status, |()| STATUS_SUCCESS)
}

/// `Box::new`, which would bug check if memory is short.
#[inline]
pub fn boxed<T>(value: T) -> Result<Box<T>> {
    trybox::new(value).map_err(|_| NO_POOL)
}

/// `Arc::new`, which would bug check if memory is short.
#[inline]
pub fn shared<T>(value: T) -> Result<Arc<T>> {
    Arc::try_new(value).map_err(|_| NO_POOL)
}

const NO_POOL: Error = Error::no_memory("ExAllocatePool2");

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} failed: ", self.step)?;
        match name(self.status) {
            Some(name) => f.write_str(name),
            None => write!(f, "status {:#010x}", self.status),
        }
    }
}

fn name(status: NTSTATUS) -> Option<&'static str> {
    macro_rules! named {
        ($($name:ident)*) => {
            match status {
                $(wdk_sys::$name => Some(stringify!($name)),)*
                _ => None,
            }
        };
    }
    named! {
        STATUS_ACCESS_DENIED STATUS_DELETE_PENDING STATUS_DEVICE_CONFIGURATION_ERROR
        STATUS_DEVICE_HARDWARE_ERROR STATUS_INFO_LENGTH_MISMATCH STATUS_INSUFFICIENT_RESOURCES
        STATUS_INVALID_DEVICE_REQUEST STATUS_INVALID_DEVICE_STATE STATUS_INVALID_PARAMETER
        STATUS_IO_TIMEOUT STATUS_NO_MEMORY STATUS_NO_SUCH_DEVICE STATUS_NOT_SUPPORTED
        STATUS_OBJECT_NAME_COLLISION STATUS_OBJECT_NAME_NOT_FOUND STATUS_UNSUCCESSFUL
    }
}
