//! The driver's image in memory.

use wdk_sys::{PDRIVER_OBJECT, STATUS_DELETE_PENDING};

use super::error::{Error, Result};
use super::event_log::EventLog;
use crate::sync::{Protection, Rundown};

/// Held by whatever can still run the image's code or use its driver object. Unloading waits for it.
pub(crate) static LOADED: Rundown = Rundown::closed();

/// Keeps the driver from unloading, on behalf of `step`.
pub(crate) fn hold(step: &'static str) -> Result<Protection<'static>> {
    LOADED
        .acquire()
        .ok_or(Error::new(step, STATUS_DELETE_PENDING))
}

/// The `DRIVER_OBJECT`, which outlives the image's code.
#[derive(Clone, Copy)]
pub struct DriverObject(pub(crate) PDRIVER_OBJECT);

// SAFETY: only fields that never change are read, and the I/O manager takes it from any thread.
unsafe impl Send for DriverObject {}
// SAFETY: as for `Send`.
unsafe impl Sync for DriverObject {}

/// What tells one build from another. A symbol server files an image under these two numbers.
#[derive(Clone, Copy)]
pub struct ImageId {
    /// The PE header's `TimeDateStamp`.
    pub time_stamp: u32,
    /// Its `SizeOfImage`.
    pub size: u32,
}

impl DriverObject {
    /// For entries that belong to no device.
    pub fn event_log(self) -> EventLog<'static> {
        // SAFETY: the driver object outlives the image's code.
        unsafe { EventLog::new(self.0.cast()) }
    }

    /// The identity of the running image.
    pub fn image_id(self) -> ImageId {
        const E_LFANEW: usize = 0x3c;
        const TIME_DATE_STAMP: usize = 8;
        const SIZE_OF_IMAGE: usize = 80;
        // SAFETY: the loader checked the headers, and keeps them mapped at the start of the image.
        let field = |offset| unsafe {
            let start = (*self.0).DriverStart;
            start.byte_add(offset).cast::<u32>().read_unaligned()
        };
        let nt_headers = field(E_LFANEW) as usize;
        ImageId {
            time_stamp: field(nt_headers + TIME_DATE_STAMP),
            size: field(nt_headers + SIZE_OF_IMAGE),
        }
    }
}
