//! The ordering of register accesses against those to memory.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{compiler_fence, fence};

/// Keeps `load` in order with every other access, as `READ_REGISTER_ULONG` does on x64. Any IRQL.
#[inline]
pub fn ordered_read<R>(load: impl FnOnce() -> R) -> R {
    compiler_fence(SeqCst);
    let value = load();
    compiler_fence(SeqCst);
    value
}

/// Keeps `store` in order with every other access, as `WRITE_REGISTER_ULONG` does on x64. Any IRQL.
#[inline]
pub fn ordered_write(store: impl FnOnce()) {
    compiler_fence(SeqCst);
    store();
    fence(SeqCst);
}
