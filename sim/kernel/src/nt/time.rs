//! Time, delays and processors.

use std::time::Duration;

use crate::clock::{from_units, to_units};
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking};
use crate::host::Host;
use crate::scheduler::Signal;
use crate::{Irql, memory};

/// Microsoft asks drivers to stall for less than this.
const LONGEST_STALL: Duration = Duration::from_micros(50);

pub const FUNCTIONS: &[Function] = &[
    Function::new("KeQueryInterruptTimePrecise", Irql::HIGH, |state, call| {
        // The performance counter runs at 10 MHz, so it reads the same.
        let now = to_units(state.clock.now());
        memory::write_u64(call.arg(0), now).and(Ok(now))
    }),
    Function::new("KeQuerySystemTimePrecise", Irql::HIGH, |state, call| {
        memory::write_u64(call.arg(0), to_units(state.clock.system_time())).and(SUCCESS)
    }),
    Function::new("KeQueryGroupAffinity", Irql::HIGH, |state, call| {
        Ok(if call.arg(0) as u16 == 0 {
            state.scheduler.processors
        } else {
            0
        })
    }),
    blocking!("KeDelayExecutionThread", Irql::APC, delay),
    blocking!("KeStallExecutionProcessor", Irql::HIGH, stall).exported_by("hal.dll"),
];

/// A relative time, which Windows takes as a negative count of 100 ns.
pub fn timeout_from_units(units: i64) -> Step<Duration> {
    ensure!(
        units <= 0,
        Unimplemented,
        "the host lacks absolute times; a relative one is negative"
    );
    Ok(from_units(units.unsigned_abs()))
}

/// Reads an optional `PLARGE_INTEGER Timeout`.
pub fn read_timeout(address: u64) -> Step<Option<Duration>> {
    (address != 0)
        .then(|| timeout_from_units(memory::read_u64(address)? as i64))
        .transpose()
}

async fn delay(host: &Host, call: &Call<'_>) -> Step<u64> {
    let time = timeout_from_units(memory::read_u64(call.arg(2))? as i64)?;
    if !time.is_zero() {
        host.wait_with_timeout(Signal::Never, Some(time)).await?;
    }
    SUCCESS
}

async fn stall(host: &Host, call: &Call<'_>) -> Step<u64> {
    let time = Duration::from_micros(call.u32(0).into());
    ensure!(
        time <= LONGEST_STALL,
        Parameter,
        "a stall of {time:?} is over {LONGEST_STALL:?}"
    );
    host.sleep(time).await;
    SUCCESS
}
