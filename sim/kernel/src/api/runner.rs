//! Runs the machine on whichever thread calls, and decides when time may be skipped.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use super::Kernel;
use crate::error::{Step, broken};
use crate::host::{Host, State};
use crate::{Clock, Config, Error, Image, Irql, Result, Violation};

/// How long ago a device must have last asked the outside world for something, before a real-time
/// clock skips: longer than a subnet manager waits for a reply.
const QUIET_TIME: Duration = Duration::from_millis(250);
/// How long a caller that may not skip sleeps before it looks again.
const NAP: Duration = Duration::from_millis(2);

pub struct Machine {
    pub host: Host,
    pub violation: Option<Box<Violation>>,
    /// The simulated time for which the pacer has set its alarm.
    pacer_alarm: Duration,
    closing: bool,
}

// SAFETY: every `Rc` and future of a machine is reachable only through this value, which moves
// between threads as a whole, under its mutex. What callers hand in is `Send`, and no task keeps
// anything of a thread's own across a wait.
unsafe impl Send for Machine {}

impl Drop for Machine {
    fn drop(&mut self) {
        let tasks = self.host.state().scheduler.abandon();
        drop(tasks);
    }
}

impl Machine {
    /// Stops the machine if `result` is a violation, and fails if it has stopped.
    pub fn judge(&mut self, result: Step<()>) -> Result<()> {
        if let (Err(violation), None) = (result, &self.violation) {
            self.violation = Some(violation);
            self.host.state().abandon_requests();
        }
        self.violation
            .clone()
            .map_or(Ok(()), |violation| Err(Error::Stopped(violation)))
    }

    /// Runs whatever can run at the present time.
    pub fn run(&mut self) -> Result<()> {
        self.judge(Ok(()))?;
        self.host.state().clock.catch_up_with_wall();
        let result = self.host.run_until_idle();
        self.judge(result)
    }

    /// Runs until nothing is due for a while.
    pub fn settle(&mut self) -> Result<()> {
        self.run()?;
        let horizon = {
            let State { clock, config, .. } = &*self.host.state();
            clock.wall().unwrap_or(clock.now()) + config.settling_time
        };
        while let Some(due) = self.next_due().filter(|&due| due <= horizon) {
            self.host.state().clock.run_ahead_to(due);
            self.run()?;
        }
        Ok(())
    }

    fn next_due(&self) -> Option<Duration> {
        self.host.state().clock.next_due()
    }
}

struct Shared {
    machine: Mutex<Machine>,
    pacer: Condvar,
}

/// Owns a machine and, with a real-time clock, the thread that keeps it going between calls.
pub struct Runner {
    shared: Arc<Shared>,
    pacer: Option<JoinHandle<()>>,
}

/// When a waiting caller may move the clock ahead.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Skip {
    Always,
    /// Not while real programs may be waiting for replies.
    WhenQuiet,
}

impl Runner {
    pub fn new(image: &Image, config: Config) -> Self {
        let real_time = config.clock == Clock::RealTime;
        let machine = Machine {
            host: Host::new(image, config),
            violation: None,
            pacer_alarm: Duration::ZERO,
            closing: false,
        };
        let shared = Arc::new(Shared {
            machine: Mutex::new(machine),
            pacer: Condvar::new(),
        });
        let for_pacer = shared.clone();
        Self {
            shared,
            pacer: real_time.then(|| std::thread::spawn(move || pace(&for_pacer))),
        }
    }

    pub fn is_real_time(&self) -> bool {
        self.pacer.is_some()
    }

    /// Has the machine to itself for `action`, and wakes the pacer if that leaves it work.
    pub fn with<R>(&self, action: impl FnOnce(&mut Machine) -> R) -> R {
        let mut machine = lock(&self.shared.machine);
        let result = action(&mut machine);
        if self.is_real_time() {
            let sooner = machine
                .next_due()
                .is_some_and(|due| due < machine.pacer_alarm);
            if sooner || machine.host.state().scheduler.has_runnable_tasks() {
                self.shared.pacer.notify_one();
            }
        }
        result
    }

    /// Runs the machine and moves its clock until `done`, or until `limit` since boot.
    pub fn run_until(
        &self,
        skip: Skip,
        limit: Option<Duration>,
        mut done: impl FnMut() -> bool,
    ) -> Result<bool> {
        loop {
            self.with(Machine::run)?;
            if done() {
                return self.with(Machine::settle).and(Ok(true));
            }
            let moved = self.with(|machine| {
                let now = machine.host.state().clock.now();
                if limit.is_some_and(|limit| now >= limit) {
                    return Ok(None);
                }
                let target = machine.next_due().into_iter().chain(limit).min();
                let mut state = machine.host.state();
                let quiet = !self.is_real_time()
                    || (state.clock.last_exchange).is_none_or(|at| at.elapsed() >= QUIET_TIME);
                match target {
                    // Another thread has queued work since the machine last ran.
                    _ if state.scheduler.has_runnable_tasks() => {}
                    Some(target) if quiet || skip == Skip::Always => state.clock.skip_to(target),
                    Some(target)
                        if Some(target)
                            <= state
                                .clock
                                .wall()
                                .map(|wall| wall + state.config.settling_time) =>
                    {
                        state.clock.run_ahead_to(target);
                    }
                    Some(_) => return Ok(Some(NAP)),
                    None => return Err(broken!(Hang, "every thread waits, and nothing is due")),
                }
                Ok(Some(Duration::ZERO))
            });
            match moved {
                Ok(Some(nap)) => std::thread::sleep(nap),
                Ok(None) => return Ok(false),
                // Unless another thread has done the work meanwhile.
                Err(hang) if !done() => self.with(|machine| machine.judge(Err(hang)))?,
                Err(_) => {}
            }
        }
    }
}

impl Drop for Runner {
    fn drop(&mut self) {
        lock(&self.shared.machine).closing = true;
        self.shared.pacer.notify_one();
        if let Some(pacer) = self.pacer.take() {
            // A panic on that thread has been reported there.
            let _ = pacer.join();
        }
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Sleeps until the next deadline by the wall clock, runs the machine, and so on.
fn pace(shared: &Shared) {
    let mut machine = lock(&shared.machine);
    while !machine.closing && machine.run().is_ok() {
        machine.pacer_alarm = machine.next_due().unwrap_or(Duration::MAX);
        let wall = machine.host.state().clock.wall().unwrap_or_default();
        // Even with work due it sleeps a little, so that callers get the lock.
        let time = machine
            .pacer_alarm
            .saturating_sub(wall)
            .max(Duration::from_micros(50));
        machine = shared
            .pacer
            .wait_timeout(machine, time)
            .unwrap_or_else(PoisonError::into_inner)
            .0;
    }
}

/// Work that has been queued. It runs during any later call that runs the machine.
#[must_use]
pub struct Pending<T> {
    kernel: Kernel,
    result: Arc<Mutex<Option<Result<T>>>>,
}

impl<T> Pending<T> {
    /// Whether the work has been done.
    pub fn is_done(&self) -> bool {
        lock(&self.result).is_some()
    }

    /// Runs the machine, skipping waits, until the work is done.
    pub fn wait(self) -> Result<T> {
        self.finish(Skip::WhenQuiet)
    }

    pub(super) fn finish(self, skip: Skip) -> Result<T> {
        self.kernel
            .runner
            .run_until(skip, None, || self.is_done())?;
        lock(&self.result).take().expect("the work is done")
    }
}

impl Kernel {
    /// Queues `work` as a task of its own.
    pub(super) fn begin<T: Send + 'static>(
        &self,
        irql: Irql,
        work: impl AsyncFnOnce(Host) -> Result<T> + Send + 'static,
    ) -> Pending<T> {
        let pending = Pending {
            kernel: self.clone(),
            result: Arc::default(),
        };
        let result = pending.result.clone();
        self.state(|state| {
            state.spawn_on(irql, u64::MAX, async move |host| {
                match work(host).await {
                    Err(Error::Stopped(violation)) => return Err(violation),
                    outcome => *lock(&result) = Some(outcome),
                }
                Ok(())
            });
        });
        pending
    }

    /// Looks at the state, or changes it, without running the machine.
    pub(super) fn state<R>(&self, action: impl FnOnce(&mut State) -> R) -> R {
        self.runner
            .with(|machine| action(&mut machine.host.state()))
    }
}
