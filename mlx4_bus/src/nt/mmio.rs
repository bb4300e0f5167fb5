//! Device registers.

use core::ptr::NonNull;
use core::sync::atomic::{Ordering, compiler_fence, fence};

use wdk_sys::ntddk::{MmMapIoSpaceEx, MmUnmapIoSpace};
use wdk_sys::{PAGE_NOCACHE, PAGE_READWRITE, PHYSICAL_ADDRESS};

/// A range of device memory that Plug and Play assigned to this driver.
#[derive(Clone, Copy)]
pub struct DeviceMemory {
    start: PHYSICAL_ADDRESS,
    length: u64,
}

impl DeviceMemory {
    /// # Safety
    /// The range is a translated memory resource of the caller's device.
    pub unsafe fn new(start: u64, length: u64) -> Self {
        Self {
            start: PHYSICAL_ADDRESS {
                QuadPart: start.cast_signed(),
            },
            length,
        }
    }

    /// Maps the start of the range, uncached: all of it, or `limit` bytes if that is less.
    pub fn map(self, limit: usize) -> Option<Mapping> {
        let length = self.length.min(limit as u64);
        // SAFETY: the range is the device's, by the contract of `new`.
        let base = unsafe { MmMapIoSpaceEx(self.start, length, PAGE_READWRITE | PAGE_NOCACHE) };
        Some(Mapping {
            base: NonNull::new(base.cast())?,
            length: length as usize,
        })
    }
}

/// Mapped registers, in the processor's byte order. Accesses work at any IRQL.
///
/// An access outside the mapping acts like one to a missing device: it reads ones or is dropped.
pub struct Mapping {
    base: NonNull<u8>,
    length: usize,
}

// SAFETY: a system mapping is valid on every processor, and each access is one instruction.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn length(&self) -> usize {
        self.length
    }

    pub fn read32(&self, offset: usize) -> u32 {
        let Some(register) = self.register::<u32>(offset) else {
            return u32::MAX;
        };
        compiler_fence(Ordering::SeqCst);
        // SAFETY: the register is aligned and inside the mapping.
        let value = unsafe { register.read_volatile() };
        compiler_fence(Ordering::SeqCst);
        value
    }

    pub fn write32(&self, offset: usize, value: u32) {
        self.write(offset, value);
    }

    pub fn write64(&self, offset: usize, value: u64) {
        self.write(offset, value);
    }

    /// As `WRITE_REGISTER_ULONG` does, keeps the write in order with every other access.
    fn write<T>(&self, offset: usize, value: T) {
        let Some(register) = self.register::<T>(offset) else {
            return;
        };
        compiler_fence(Ordering::SeqCst);
        // SAFETY: the register is aligned and inside the mapping.
        unsafe { register.write_volatile(value) };
        fence(Ordering::SeqCst);
    }

    fn register<T>(&self, offset: usize) -> Option<*mut T> {
        let inside = offset.checked_add(size_of::<T>())? <= self.length;
        let register = self.base.as_ptr().wrapping_add(offset).cast::<T>();
        (inside && register.is_aligned()).then_some(register)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is what `map` returned, and nothing borrows it any more.
        unsafe { MmUnmapIoSpace(self.base.as_ptr().cast(), self.length as u64) };
    }
}
