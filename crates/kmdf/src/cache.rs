//! Hints to the processor's cache.

use core::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};

const LINE_BYTES: usize = 64;

/// Starts to bring `value` into the cache, and does not wait for it. Any IRQL.
#[inline(always)]
pub fn prefetch<T>(value: &T) {
    let start = core::ptr::from_ref(value).cast::<i8>();
    // A value that does not start a line ends in one more.
    for offset in (0..=size_of::<T>()).step_by(LINE_BYTES) {
        // SAFETY: every x86-64 processor has SSE, and a prefetch neither faults nor changes memory.
        unsafe { _mm_prefetch::<_MM_HINT_T0>(start.wrapping_add(offset)) };
    }
}
