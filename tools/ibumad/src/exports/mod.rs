//! The C functions. Their pointers are as libibumad's manual pages describe them.
#![expect(unsafe_code, reason = "this is the C boundary")]

/// Gives the functions of this module one of rdma-core's symbol versions.
macro_rules! symbol_version {
    ($version:literal: $($name:ident)*) => {
        #[cfg(unix)]
        std::arch::global_asm!($(concat!(
            ".symver ", stringify!($name), ",", stringify!($name), "@@@", $version
        )),*);
    };
}

mod adapters;
mod agents;
mod buffers;
mod device_list;
mod messages;
#[cfg(unix)]
mod names;

use std::borrow::Cow;
use std::ffi::{CStr, c_char, c_int};
use std::sync::atomic::Ordering;

use crate::abi;
use crate::error::{DEBUG_LEVEL, Errno, Result};

/// There is nothing to set up.
#[unsafe(no_mangle)]
extern "C" fn umad_init() -> c_int {
    0
}

/// Open ports stay open.
#[unsafe(no_mangle)]
extern "C" fn umad_done() -> c_int {
    0
}

/// Sets the level unless it is negative, and returns it.
#[unsafe(no_mangle)]
extern "C" fn umad_debug(level: c_int) -> c_int {
    if level >= 0 {
        DEBUG_LEVEL.store(level, Ordering::Relaxed);
    }
    DEBUG_LEVEL.load(Ordering::Relaxed)
}

symbol_version!("IBUMAD_1.0": umad_init umad_done umad_debug);

/// Does the work of a function. A failure sets `errno`, and `failed` gives its result.
fn call_or<T>(failed: impl FnOnce(c_int) -> T, work: impl FnOnce() -> Result<T>) -> T {
    abi::uncancellable(work).unwrap_or_else(|Errno(errno)| {
        abi::set_errno(errno);
        failed(errno)
    })
}

/// The same for a function that returns the negated `errno`.
fn call(work: impl FnOnce() -> Result<c_int>) -> c_int {
    call_or(|errno| -errno, work)
}

/// # Safety
/// `name` must be null, or a C string that outlasts the result.
unsafe fn optional_name<'a>(name: *const c_char) -> Option<Cow<'a, str>> {
    // SAFETY: the caller's promise.
    (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy())
}

/// A C string in an array. Every text of ours fits.
fn c_text<const SIZE: usize>(text: &str) -> [u8; SIZE] {
    let mut bytes = text.bytes().take(SIZE - 1);
    std::array::from_fn(|_| bytes.next().unwrap_or(0))
}
