//! Spin locks, critical regions and rundown protection.

use crate::error::{Step, ensure};
use crate::functions::{Call, Function, SUCCESS, blocking};
use crate::host::{Host, State};
use crate::scheduler::Signal;
use crate::{Irql, memory};

/// An `EX_RUNDOWN_REF` holds twice its count, and this bit once rundown has begun.
const RUNDOWN_ACTIVE: u64 = 1;

/// Stands for a critical region among the locks that a thread holds.
const CRITICAL_REGION: (u64, Irql) = (0, Irql::PASSIVE);

pub const FUNCTIONS: &[Function] = &[
    Function::new("KeGetCurrentIrql", Irql::HIGH, |state, _| {
        Ok(state.scheduler.task().irql.0.into())
    }),
    Function::new("KeEnterCriticalRegion", Irql::APC, |state, _| {
        state.scheduler.task().thread.locks.push(CRITICAL_REGION);
        SUCCESS
    }),
    Function::new("KeLeaveCriticalRegion", Irql::APC, |state, _| {
        let locks = &mut state.scheduler.task().thread.locks;
        let entered = locks
            .extract_if(.., |&mut held| held == CRITICAL_REGION)
            .next();
        ensure!(
            entered.is_some(),
            Lock,
            "this thread is in no critical region"
        );
        SUCCESS
    }),
    blocking!(
        "KeAcquireSpinLockRaiseToDpc",
        Irql::DISPATCH,
        acquire_spin_lock
    ),
    Function::new("KeReleaseSpinLock", Irql::DISPATCH, release_spin_lock),
    Function::new(
        "ExInitializeRundownProtection",
        Irql::DISPATCH,
        |_, call| memory::write_u64(call.arg(0), 0).and(SUCCESS),
    ),
    Function::new(
        "ExAcquireRundownProtection",
        Irql::DISPATCH,
        acquire_rundown,
    ),
    Function::new(
        "ExReleaseRundownProtection",
        Irql::DISPATCH,
        release_rundown,
    ),
    blocking!(
        "ExWaitForRundownProtectionRelease",
        Irql::APC,
        wait_for_rundown
    ),
];

impl State {
    /// Checks that the running task may go on to wait for `lock`.
    pub fn check_not_held(&mut self, lock: u64) -> Step<()> {
        let held = self
            .scheduler
            .task()
            .thread
            .locks
            .iter()
            .any(|&(held, _)| held == lock);
        ensure!(!held, Lock, "this thread already holds the lock");
        Ok(())
    }

    /// Notes that the running task no longer holds `lock`, and wakes those that want it.
    pub fn note_release(&mut self, lock: u64) -> Step<()> {
        let locks = &mut self.scheduler.task().thread.locks;
        let before = locks.len();
        locks.retain(|&(held, _)| held != lock);
        ensure!(
            locks.len() < before,
            Lock,
            "this thread does not hold the lock"
        );
        self.scheduler.wake(Signal::Object(lock));
        Ok(())
    }
}

async fn acquire_spin_lock(host: &Host, call: &Call<'_>) -> Step<u64> {
    let lock = call.arg(0);
    host.state().check_not_held(lock)?;
    let previous = std::mem::replace(&mut host.state().scheduler.task().irql, Irql::DISPATCH);
    host.wait_until(Signal::Object(lock), "a spin lock", |_| {
        Ok(memory::read_u64(lock)? == 0)
    })
    .await?;
    memory::write_u64(lock, 1)?;
    host.state()
        .scheduler
        .task()
        .thread
        .locks
        .push((lock, Irql::DISPATCH));
    Ok(previous.0.into())
}

fn release_spin_lock(state: &mut State, call: &Call) -> Step<u64> {
    let (lock, irql) = (call.arg(0), Irql(call.u8(1)));
    ensure!(
        irql <= Irql::DISPATCH,
        Irql,
        "{irql} cannot be the level that the lock was taken at"
    );
    state.note_release(lock)?;
    memory::write_u64(lock, 0)?;
    state.set_irql(irql).and(SUCCESS)
}

fn acquire_rundown(_: &mut State, call: &Call) -> Step<u64> {
    let word = memory::read_u64(call.arg(0))?;
    let granted = word & RUNDOWN_ACTIVE == 0;
    if granted {
        memory::write_u64(call.arg(0), word + 2)?;
    }
    Ok(granted.into())
}

fn release_rundown(state: &mut State, call: &Call) -> Step<u64> {
    let word = memory::read_u64(call.arg(0))?;
    ensure!(word >= 2, Lock, "the protection is not held");
    state.scheduler.wake(Signal::Object(call.arg(0)));
    memory::write_u64(call.arg(0), word - 2).and(SUCCESS)
}

async fn wait_for_rundown(host: &Host, call: &Call<'_>) -> Step<u64> {
    let rundown = call.arg(0);
    memory::write_u64(rundown, memory::read_u64(rundown)? | RUNDOWN_ACTIVE)?;
    let released = |_: &mut State| Ok(memory::read_u64(rundown)? == RUNDOWN_ACTIVE);
    host.wait_until(Signal::Object(rundown), "rundown protection", released)
        .await
        .and(SUCCESS)
}
