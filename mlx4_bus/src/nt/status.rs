//! Failed kernel calls.

use core::fmt;

use wdk_sys::{NTSTATUS, STATUS_INSUFFICIENT_RESOURCES, STATUS_SUCCESS};

/// A step that failed, and its status.
#[derive(Clone, Copy)]
pub struct Failure {
    pub step: &'static str,
    pub status: NTSTATUS,
}

pub type Result<T = ()> = core::result::Result<T, Failure>;

impl Failure {
    pub const fn new(step: &'static str, status: NTSTATUS) -> Self {
        Self { step, status }
    }

    pub const fn no_memory(step: &'static str) -> Self {
        Self::new(step, STATUS_INSUFFICIENT_RESOURCES)
    }
}

/// Turns the status of `step` into a result.
pub fn check(step: &'static str, status: NTSTATUS) -> Result {
    if wdk::nt_success(status) {
        Ok(())
    } else {
        Err(Failure::new(step, status))
    }
}

/// The status that a callback returns for `result`.
pub fn status_of(result: Result) -> NTSTATUS {
    result.map_or_else(|failure| failure.status, |()| STATUS_SUCCESS)
}

impl fmt::Display for Failure {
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
