//! Clocks and delays.

use core::time::Duration;

use wdk_sys::ntddk::{
    KeDelayExecutionThread, KeQueryInterruptTimePrecise, KeQuerySystemTimePrecise,
    KeStallExecutionProcessor,
};
use wdk_sys::{_MODE, KPROCESSOR_MODE, LARGE_INTEGER};

/// The wait mode in which the stack stays resident and no user APC is delivered.
pub(super) const KERNEL_MODE: KPROCESSOR_MODE = _MODE::KernelMode as KPROCESSOR_MODE;

const NANOS_PER_TICK: u64 = 100;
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

/// Gives up the processor until the first clock tick after `duration`. `PASSIVE_LEVEL`.
pub fn sleep(duration: Duration) {
    // SAFETY: the interval outlives the call. A wait that is not alertable cannot fail.
    let _ = unsafe { KeDelayExecutionThread(KERNEL_MODE, 0, &mut relative(duration)) };
}

/// Spins for `duration`, which Microsoft limits to 50 microseconds.
pub fn stall(duration: Duration) {
    // SAFETY: it has no preconditions.
    unsafe { KeStallExecutionProcessor(duration.subsec_nanos().div_ceil(1000)) };
}

/// `duration` as a relative due time: negative, in ticks, rounded up.
pub fn relative_ticks(duration: Duration) -> i64 {
    -i64::try_from(duration.as_nanos().div_ceil(NANOS_PER_TICK.into())).unwrap_or(i64::MAX)
}

pub(super) fn relative(duration: Duration) -> LARGE_INTEGER {
    LARGE_INTEGER {
        QuadPart: relative_ticks(duration),
    }
}
