//! Address space.

use std::ffi::{c_int, c_void};
use std::io;
use std::ops::Range;

pub const PAGE: usize = 4096;

/// What may be done with a page.
#[derive(Clone, Copy)]
pub struct Protection(c_int);

impl Protection {
    pub const NONE: Self = Self(libc::PROT_NONE);
    pub const READ: Self = Self(libc::PROT_READ);
    pub const READ_WRITE: Self = Self(libc::PROT_READ | libc::PROT_WRITE);
    pub const READ_EXECUTE: Self = Self(libc::PROT_READ | libc::PROT_EXEC);
}

/// Pages that are handed out by address only, never as Rust references.
pub struct Mapping {
    base: u64,
    length: usize,
}

impl Mapping {
    /// Reserves inaccessible pages.
    pub fn reserve(length: usize) -> Self {
        let length = length.next_multiple_of(PAGE);
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new anonymous mapping disturbs nothing.
        let base = unsafe { libc::mmap(std::ptr::null_mut(), length, 0, flags, -1, 0) };
        assert!(
            base != libc::MAP_FAILED,
            "mmap: {}",
            io::Error::last_os_error()
        );
        Self {
            base: base as u64,
            length,
        }
    }

    pub fn base(&self) -> u64 {
        self.base
    }

    pub fn length(&self) -> usize {
        self.length
    }

    pub fn contains(&self, address: u64) -> bool {
        address.wrapping_sub(self.base) < self.length as u64
    }

    /// Protects the pages of `range`, which starts on a page boundary.
    pub fn protect(&self, range: Range<usize>, protection: Protection) {
        assert!(range.end <= self.length);
        let start = (self.base as usize + range.start) as *mut c_void;
        // SAFETY: the pages are ours, and no reference points into them.
        let result = unsafe { libc::mprotect(start, range.len(), protection.0) };
        assert!(result == 0, "mprotect: {}", io::Error::last_os_error());
    }

    /// Asks for the first `length` bytes at once, which is faster than a fault for each page.
    pub fn populate(&self, length: usize) {
        // SAFETY: this changes no contents. An older Linux refuses it, and faults pages in instead.
        unsafe { libc::madvise(self.base as *mut c_void, length, libc::MADV_POPULATE_WRITE) };
    }

    /// Gives the memory back to Linux, and keeps the addresses.
    pub fn discard(&self) {
        // SAFETY: the pages are ours, and no reference points into them.
        unsafe { libc::madvise(self.base as *mut c_void, self.length, libc::MADV_DONTNEED) };
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and no reference points into them.
        unsafe { libc::munmap(self.base as *mut c_void, self.length) };
    }
}
