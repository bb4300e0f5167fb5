//! Copies the bus interface's structures to and from kernel memory.
#![expect(
    unsafe_code,
    reason = "the structures hold pointers, which zerocopy refuses"
)]

use mlx4_abi::bus::{Completion, Counters, DmaBuffer, PortState, Segment, SendRequest};
use mlx4_abi::mad::{MAD_SIZE, MadSend, Received, Registration};

/// A type that is just its bytes.
///
/// # Safety
///
/// The type has no padding, and every bit pattern is a value of it.
pub unsafe trait Plain: Copy {}

macro_rules! plain {
    ($($name:ty),*) => {$(
        // SAFETY: integers, arrays of them, and repr(C) structures of those and raw pointers in
        // which the interface names every reserved byte.
        unsafe impl Plain for $name {}
    )*};
}

plain!(u16, u32, u64, [u8; MAD_SIZE]);
plain!(
    Completion,
    Counters,
    DmaBuffer,
    MadSend,
    Registration,
    PortState,
    Received,
    Segment,
    SendRequest
);

pub fn as_bytes<T: Plain>(value: &T) -> &[u8] {
    // SAFETY: without padding, every byte of the value is initialised.
    unsafe { std::slice::from_raw_parts(std::ptr::from_ref(value).cast(), size_of::<T>()) }
}

/// Reads a value from the start of `bytes`. Panics if they are too few.
pub fn from_bytes<T: Plain>(bytes: &[u8]) -> T {
    let bytes = &bytes[..size_of::<T>()];
    // SAFETY: the bytes are enough, and any pattern is a value.
    unsafe { bytes.as_ptr().cast::<T>().read_unaligned() }
}
