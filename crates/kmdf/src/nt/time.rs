//! Clocks and delays.

use core::time::Duration;

use wdk_sys::LARGE_INTEGER;
use wdk_sys::ntddk::{
    KeQueryInterruptTimePrecise, KeQuerySystemTimePrecise, KeStallExecutionProcessor,
};

use crate::sys::NANOS_PER_TICK;

/// From 1601, where system time starts, to 1970.
const UNIX_EPOCH_TICKS: u64 = 116_444_736_000_000_000;

/// Time since boot, sleep included. Any IRQL.
pub fn since_boot() -> Duration {
    let mut performance_counter = 0;
    // SAFETY: the pointer is valid for the call.
    let ticks = unsafe { KeQueryInterruptTimePrecise(&raw mut performance_counter) };
    Duration::from_nanos(ticks.saturating_mul(NANOS_PER_TICK))
}

/// Time since the start of 1970, UTC. Any IRQL.
pub fn since_unix_epoch() -> Duration {
    let mut time = LARGE_INTEGER::default();
    // SAFETY: the pointer is valid for the call, and every bit pattern is a `QuadPart`.
    let ticks = unsafe {
        KeQuerySystemTimePrecise(&raw mut time);
        time.QuadPart.cast_unsigned()
    };
    Duration::from_nanos(
        ticks
            .saturating_sub(UNIX_EPOCH_TICKS)
            .saturating_mul(NANOS_PER_TICK),
    )
}

/// Spins for `duration`, which Microsoft limits to 50 microseconds. Any IRQL.
pub fn stall(duration: Duration) {
    // SAFETY: it has no preconditions.
    unsafe {
        KeStallExecutionProcessor(
            u32::try_from(duration.as_nanos().div_ceil(1000)).unwrap_or(u32::MAX),
        )
    };
}
