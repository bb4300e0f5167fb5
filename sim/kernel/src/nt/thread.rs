//! System threads.

use super::read_timeout;
use crate::error::{Step, broken, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking, status};
use crate::host::{Host, State};
use crate::image::Backtrace;
use crate::scheduler::Signal;
use crate::{Irql, Status, memory};

pub const FUNCTIONS: &[Function] = &[
    Function::new("PsCreateSystemThread", Irql::PASSIVE, create).allocates(),
    Function::new("PsTerminateSystemThread", Irql::PASSIVE, |state, _| {
        let thread = &mut state.scheduler.task().thread;
        ensure!(
            thread.is_system_thread,
            Sequence,
            "this is not one of the driver's threads"
        );
        thread.terminated = true;
        SUCCESS
    }),
    blocking!("ZwWaitForSingleObject", Irql::PASSIVE, join),
    Function::new("ZwClose", Irql::PASSIVE, |state, call| {
        by_handle(state, call.arg(0))?.handle_open = false;
        forget_finished(state);
        SUCCESS
    }),
];

pub struct SystemThread {
    handle: u64,
    handle_open: bool,
    running: bool,
    pub origin: Backtrace,
}

impl SystemThread {
    pub fn describe(&self) -> &'static str {
        if self.running {
            "a running thread"
        } else {
            "a thread's handle"
        }
    }
}

fn by_handle(state: &mut State, handle: u64) -> Step<&mut SystemThread> {
    let thread = state
        .nt
        .threads
        .iter_mut()
        .find(|t| t.handle == handle && t.handle_open);
    thread.ok_or_else(|| broken!(Handle, "{handle:#x} is not an open handle"))
}

fn forget_finished(state: &mut State) {
    state
        .nt
        .threads
        .retain(|thread| thread.running || thread.handle_open);
}

fn create(state: &mut State, call: &Call) -> Step<u64> {
    let (start, context) = (call.arg(5), call.arg(6));
    let handle = state.wdf.new_handle();
    memory::write_u64(call.arg(0), handle)?;
    let origin = state.origin(call);
    state.nt.threads.push(SystemThread {
        handle,
        handle_open: true,
        running: true,
        origin,
    });
    state.spawn(async move |host| {
        host.state().scheduler.task().thread.is_system_thread = true;
        host.call("a system thread", start, &[context]).await?;
        let mut state = host.state();
        state
            .nt
            .threads
            .iter_mut()
            .filter(|t| t.handle == handle)
            .for_each(|t| t.running = false);
        forget_finished(&mut state);
        state.scheduler.wake(Signal::Object(handle));
        Ok(())
    });
    SUCCESS
}

async fn join(host: &Host, call: &Call<'_>) -> Step<u64> {
    let (handle, timeout) = (call.arg(0), read_timeout(call.arg(2))?);
    let running = by_handle(&mut host.state(), handle)?.running;
    let ended = !running
        || host
            .wait_with_timeout(Signal::Object(handle), timeout)
            .await?;
    status(if ended {
        Status::SUCCESS
    } else {
        Status::TIMEOUT
    })
}
