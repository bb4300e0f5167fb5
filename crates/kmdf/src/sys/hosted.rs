//! The twin of `kernel.rs` on `std`. Each thread has an IRQL of its own.

#![allow(
    clippy::missing_safety_doc,
    reason = "the contracts are those of `kernel.rs`"
)]

use std::cell::Cell;
use std::collections::VecDeque;
pub use std::sync::atomic;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::Duration;

const DISPATCH_LEVEL: u8 = 2;
const DEVICE_LEVEL: u8 = 8;

thread_local! {
    static IRQL: Cell<u8> = const { Cell::new(0) };
}

#[inline]
pub fn current_irql() -> u8 {
    IRQL.get()
}

#[inline]
pub fn at_device_irql<R>(body: impl FnOnce() -> R) -> R {
    let irql = IRQL.replace(DEVICE_LEVEL);
    let result = body();
    IRQL.set(irql);
    result
}

pub unsafe fn sleep(duration: Duration) {
    thread::sleep(duration);
}

pub unsafe fn in_critical_region<R>(body: impl FnOnce() -> R) -> R {
    body()
}

pub struct SpinLock(AtomicBool);

impl SpinLock {
    pub const fn new() -> Self {
        Self(AtomicBool::new(false))
    }

    // Out of line, as the kernel's routines are.
    #[inline(never)]
    pub unsafe fn acquire(&self) -> u8 {
        let irql = IRQL.replace(DISPATCH_LEVEL);
        while self.0.swap(true, Acquire) {
            thread::yield_now();
        }
        irql
    }

    #[inline(never)]
    pub unsafe fn release(&self, irql: u8) {
        self.0.store(false, Release);
        IRQL.set(irql);
    }
}

/// Like the kernel's, it goes to the thread that has waited longest.
pub struct Event {
    state: Mutex<State>,
    changed: Condvar,
}

struct State {
    set: bool,
    waiters: VecDeque<ThreadId>,
}

impl Event {
    pub fn new(set: bool) -> Option<Self> {
        let waiters = VecDeque::new();
        Some(Self {
            state: Mutex::new(State { set, waiters }),
            changed: Condvar::new(),
        })
    }

    pub unsafe fn set(&self) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.set = state.waiters.pop_front().is_none();
        if !state.set {
            self.changed.notify_all();
        }
    }

    pub unsafe fn wait(&self, timeout: Option<Duration>) -> bool {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        if std::mem::take(&mut state.set) {
            return true;
        }
        let this = thread::current().id();
        state.waiters.push_back(this);
        let is_waiting = |state: &mut State| state.waiters.contains(&this);
        let (mut state, outcome) = self
            .changed
            .wait_timeout_while(state, timeout.unwrap_or(Duration::MAX), is_waiting)
            .unwrap_or_else(PoisonError::into_inner);
        state.waiters.retain(|&waiter| waiter != this);
        !outcome.timed_out()
    }
}
