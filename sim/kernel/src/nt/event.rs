//! Events.

use std::time::Duration;

use super::read_timeout;
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking, status};
use crate::host::{Host, State};
use crate::scheduler::{LONGEST_WAIT, Signal};
use crate::{Irql, Status, memory};

const SYNCHRONIZATION_EVENT: u8 = 1;
// Offsets in a DISPATCHER_HEADER.
const SIGNAL_STATE: u64 = 4;
const WAIT_LIST: u64 = 8;

pub const FUNCTIONS: &[Function] = &[
    Function::new("KeInitializeEvent", Irql::HIGH, initialize),
    Function::new("KeSetEvent", Irql::DISPATCH, set),
    Function::new("KeClearEvent", Irql::DISPATCH, |_, call| {
        check(call.arg(0))?;
        memory::write_u32(call.arg(0) + SIGNAL_STATE, 0).and(SUCCESS)
    }),
    blocking!("KeWaitForSingleObject", Irql::DISPATCH, wait),
];

fn initialize(_: &mut State, call: &Call) -> Step<u64> {
    let (event, kind) = (call.arg(0), call.u8(1));
    ensure!(
        kind <= SYNCHRONIZATION_EVENT,
        Parameter,
        "there is no event type {kind}"
    );
    let list = (event + WAIT_LIST).to_le_bytes();
    let header = [kind, 0, 6, 0, u8::from(call.u8(2) != 0), 0, 0, 0];
    memory::write(event, &[header, list, list].concat()).and(SUCCESS)
}

/// Returns whether the event resets itself. An event points at itself, so it must not be moved.
fn check(event: u64) -> Step<bool> {
    let intact = memory::read_u64(event + WAIT_LIST)? == event + WAIT_LIST;
    ensure!(
        intact,
        Parameter,
        "{event:#x} is not an event, or has moved since it was initialized"
    );
    Ok(memory::read_u8(event)? == SYNCHRONIZATION_EVENT)
}

fn set(state: &mut State, call: &Call) -> Step<u64> {
    let event = call.arg(0);
    ensure!(call.u8(2) == 0, Unimplemented, "the host lacks Wait = TRUE");
    let resets = check(event)?;
    let previous = memory::read_u32(event + SIGNAL_STATE)?;
    let woken = state
        .scheduler
        .wake_some(Signal::Object(event), if resets { 1 } else { usize::MAX });
    memory::write_u32(event + SIGNAL_STATE, u32::from(!resets || woken == 0))?;
    Ok(previous.into())
}

async fn wait(host: &Host, call: &Call<'_>) -> Step<u64> {
    let event = call.arg(0);
    let timeout = read_timeout(call.arg(4))?;
    let may_wait = timeout != Some(Duration::ZERO);
    let irql = host.state().scheduler.task().irql;
    ensure!(!may_wait || irql < Irql::DISPATCH, Irql, "a wait at {irql}");
    let resets = check(event)?;
    if memory::read_u32(event + SIGNAL_STATE)? != 0 {
        return memory::write_u32(event + SIGNAL_STATE, u32::from(!resets)).and(SUCCESS);
    }
    let signalled = may_wait
        && host
            .wait_with_timeout(Signal::Object(event), timeout)
            .await?;
    status(if signalled {
        Status::SUCCESS
    } else {
        Status::TIMEOUT
    })
}

impl Host {
    /// Waits as the dispatcher does, and says whether the signal came.
    pub async fn wait_with_timeout(&self, signal: Signal, timeout: Option<Duration>) -> Step<bool> {
        let (deadline, limited) = {
            let mut state = self.state();
            let limit = (!state.scheduler.task().thread.is_system_thread).then_some(LONGEST_WAIT);
            let time = timeout.into_iter().chain(limit).min();
            (
                time.map(|time| state.clock.tick_after(time)),
                time != timeout,
            )
        };
        let signalled = self.wait(signal, deadline).await;
        ensure!(
            signalled || !limited,
            Hang,
            "still waiting after {LONGEST_WAIT:?}"
        );
        Ok(signalled)
    }
}
