//! Wait locks.

use super::object::Kind;
use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking};
use crate::host::{Host, State};
use crate::scheduler::Signal;
use crate::{Irql, memory};

pub const FUNCTIONS: &[Function] = &[
    Function::new("WdfWaitLockCreate", Irql::DISPATCH, |state, call| {
        let handle = state.create_loose_object(WaitLock { held: false }, call, call.arg(0))?;
        memory::write_u64(call.arg(1), handle).and(SUCCESS)
    })
    .wdf(312)
    .allocates(),
    blocking!("WdfWaitLockAcquire", Irql::PASSIVE, acquire).wdf(313),
    Function::new("WdfWaitLockRelease", Irql::DISPATCH, |state, call| {
        state.wdf.get::<WaitLock>(call.arg(0))?.held = false;
        state.note_release(call.arg(0)).and(SUCCESS)
    })
    .wdf(314),
];

struct WaitLock {
    held: bool,
}

impl Kind for WaitLock {
    const NAME: &'static str = "WDFWAITLOCK";
    const DELETABLE: bool = true;

    fn dispose(state: &mut State, handle: u64) -> Step<()> {
        ensure!(
            !state.wdf.get::<Self>(handle)?.held,
            Lock,
            "a wait lock is deleted while it is held"
        );
        Ok(())
    }
}

async fn acquire(host: &Host, call: &Call<'_>) -> Step<u64> {
    let handle = call.arg(0);
    ensure!(
        call.arg(1) == 0,
        Unimplemented,
        "the host lacks timeouts on wait locks"
    );
    host.state().check_not_held(handle)?;
    let take = |state: &mut State| {
        Ok(!std::mem::replace(
            &mut state.wdf.get::<WaitLock>(handle)?.held,
            true,
        ))
    };
    host.wait_until(Signal::Object(handle), "a wait lock", take)
        .await?;
    host.state()
        .scheduler
        .task()
        .thread
        .locks
        .push((handle, Irql::PASSIVE));
    SUCCESS
}
