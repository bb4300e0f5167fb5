//! Device registers.

use core::ptr::NonNull;

use wdk_sys::ntddk::{MmMapIoSpaceEx, MmUnmapIoSpace};
use wdk_sys::{PAGE_NOCACHE, PAGE_READWRITE, PHYSICAL_ADDRESS};

use super::device::{Device, Hold};
use crate::sync::{ordered_read, ordered_write};
use crate::{Error, Result, irql};

/// A range of device memory that Plug and Play has assigned, during `EvtDevicePrepareHardware`.
pub struct DeviceMemory<'a> {
    pub(super) start: u64,
    pub(super) length: u64,
    pub(super) device: &'a Device,
}

impl DeviceMemory<'_> {
    /// Maps the start of the range, uncached: all of it, or `limit` bytes if that is less.
    pub fn map(&self, limit: usize) -> Result<Mapping> {
        irql::assert_at_most_dispatch();
        let length = self.length.min(limit.max(1) as u64);
        let start = PHYSICAL_ADDRESS {
            QuadPart: self.start.cast_signed(),
        };
        let _hold = self.device.hold(|state| &state.hardware)?;
        // SAFETY: the range is the device's until the hold is dropped.
        let base = unsafe { MmMapIoSpaceEx(start, length, PAGE_READWRITE | PAGE_NOCACHE) };
        Ok(Mapping {
            base: NonNull::new(base.cast()).ok_or(Error::no_memory("MmMapIoSpaceEx"))?,
            length: length as usize,
            _hold,
        })
    }
}

/// Mapped registers, in the processor's byte order. Accesses work at any IRQL.
///
/// An access outside the mapping acts like one to a missing device: it reads ones or is dropped.
/// `EvtDeviceReleaseHardware` waits until the mapping is dropped.
pub struct Mapping {
    base: NonNull<u8>,
    length: usize,
    _hold: Hold,
}

// SAFETY: a system mapping is valid on every processor, and each access is one instruction.
unsafe impl Send for Mapping {}
// SAFETY: as for `Send`.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// How many bytes are mapped.
    pub fn length(&self) -> usize {
        self.length
    }

    /// One 32-bit load.
    #[inline]
    pub fn read32(&self, offset: usize) -> u32 {
        let Some(register) = self.register::<u32>(offset) else {
            return u32::MAX;
        };
        // SAFETY: the register is aligned and inside the mapping.
        ordered_read(|| unsafe { register.read_volatile() })
    }

    /// One 32-bit store.
    #[inline]
    pub fn write32(&self, offset: usize, value: u32) {
        self.write(offset, value);
    }

    /// One 64-bit store.
    #[inline]
    pub fn write64(&self, offset: usize, value: u64) {
        self.write(offset, value);
    }

    fn write<T>(&self, offset: usize, value: T) {
        if let Some(register) = self.register::<T>(offset) {
            // SAFETY: the register is aligned and inside the mapping.
            ordered_write(|| unsafe { register.write_volatile(value) });
        }
    }

    fn register<T>(&self, offset: usize) -> Option<*mut T> {
        let inside = offset.checked_add(size_of::<T>())? <= self.length;
        let register = self.base.as_ptr().wrapping_add(offset).cast::<T>();
        (inside && register.is_aligned()).then_some(register)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        irql::assert_at_most_dispatch();
        // SAFETY: this is what `map` returned, and nothing borrows it any more.
        unsafe { MmUnmapIoSpace(self.base.as_ptr().cast(), self.length as u64) };
    }
}
