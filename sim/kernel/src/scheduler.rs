//! Simulated threads and processors.
//!
//! A thread, DPC or ISR is a [`Task`]: a future that the scheduler polls. One runs at a time, and
//! a seeded generator picks the next whenever the running one waits or is preempted.

use std::future::Future;
use std::pin::Pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use crate::error::{Step, broken, ensure};
use crate::host::{Host, State};
use crate::{Irql, cpu};

/// How long anything but a system thread may wait. KMDF's verifier allows a callback 60 s.
pub const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// How many turns the tasks may take without the machine once falling idle.
const MOST_TURNS: u64 = if cfg!(test) { 100_000 } else { 20_000_000 };

pub type Boxed<'a, T> = Pin<Box<dyn Future<Output = Step<T>> + 'a>>;

/// What a task can wait for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Signal {
    /// Only its deadline.
    Never,
    /// A change of the object at this address, or with this handle.
    Object(u64),
    /// A change of this slot's PnP state, handles or interrupt.
    Slot(usize),
    /// The end of a load, an unload or a call from another driver.
    Driver,
}

#[derive(Clone, Copy)]
struct Wait {
    signal: Signal,
    deadline: Option<Duration>,
}

pub struct Task {
    pub id: u64,
    future: Option<Boxed<'static, ()>>,
    wait: Option<Wait>,
    signalled: bool,
    started: bool,
    /// The processors on which it may start.
    affinity: u64,
    pub processor: u32,
    pub irql: Irql,
    pub thread: crate::execute::Thread,
}

pub struct Scheduler {
    tasks: Vec<Task>,
    running: usize,
    next_id: u64,
    /// The mask of all processors.
    pub processors: u64,
    pub random: fastrand::Rng,
    /// How many tasks are not waiting.
    ready: usize,
}

impl Scheduler {
    pub fn new(processors: u32, seed: u64) -> Self {
        Self {
            tasks: Vec::new(),
            running: 0,
            next_id: 1,
            processors: u64::MAX >> (64 - processors),
            random: fastrand::Rng::with_seed(seed),
            ready: 0,
        }
    }

    /// The running task.
    pub fn task(&mut self) -> &mut Task {
        &mut self.tasks[self.running]
    }

    /// Wakes up to `most` of the tasks that wait for `signal`, and says how many it woke.
    pub fn wake_some(&mut self, signal: Signal, most: usize) -> usize {
        let waiting = |task: &&mut Task| task.wait.is_some_and(|wait| wait.signal == signal);
        let mut woken = 0;
        for task in self.tasks.iter_mut().filter(waiting).take(most) {
            (task.wait, task.signalled) = (None, true);
            woken += 1;
        }
        self.ready += woken;
        woken
    }

    pub fn wake(&mut self, signal: Signal) {
        self.wake_some(signal, usize::MAX);
    }

    /// Wakes the tasks whose deadlines have come, and returns the earliest that has not.
    pub fn expire(&mut self, now: Duration) -> Option<Duration> {
        let deadline = |task: &Task| task.wait?.deadline;
        for task in &mut self.tasks {
            if deadline(task).is_some_and(|deadline| deadline <= now) {
                task.wait = None;
                self.ready += 1;
            }
        }
        self.tasks.iter().filter_map(deadline).min()
    }

    /// Whether a task waits on an object in this memory.
    pub fn is_waiting_in(&self, memory: &std::ops::Range<u64>) -> bool {
        let mut signals = self.tasks.iter().filter_map(|task| Some(task.wait?.signal));
        signals.any(|signal| matches!(signal, Signal::Object(address) if memory.contains(&address)))
    }

    /// A function that gives the processors on which a task could run now.
    fn choices(&self) -> impl Fn(&Task) -> u64 + use<> {
        let all = self.processors;
        // A task at DISPATCH_LEVEL or above keeps its processor, unless an interrupt takes it.
        let (mut raised, mut interrupted) = (0, 0);
        for task in self
            .tasks
            .iter()
            .filter(|task| task.started && task.irql >= Irql::DISPATCH)
        {
            raised |= 1 << task.processor;
            interrupted |= u64::from(task.irql > Irql::DISPATCH) << task.processor;
        }
        move |task| match (task.started, task.irql) {
            _ if task.wait.is_some() => 0,
            (_, Irql::PASSIVE | Irql::APC) => all & !raised,
            (false, Irql::DISPATCH) => task.affinity & !raised,
            (false, _) => task.affinity & !interrupted,
            (true, Irql::DISPATCH) => 1 << task.processor & !interrupted,
            (true, _) => 1 << task.processor,
        }
    }

    pub fn has_runnable_tasks(&self) -> bool {
        let choices = self.choices();
        self.ready > 0 && self.tasks.iter().any(|task| choices(task) != 0)
    }

    /// Chooses a task that some processor can run, and puts it there.
    fn pick(&mut self) -> Option<Boxed<'static, ()>> {
        if self.ready == 0 {
            return None;
        }
        let choices = self.choices();
        let count = self.tasks.len();
        let first = self.random.usize(..count.max(1));
        let index = (first..count)
            .chain(0..first)
            .find(|&i| choices(&self.tasks[i]) != 0)?;
        let mut mask = choices(&self.tasks[index]);
        for _ in 0..self.random.u32(..mask.count_ones()) {
            mask &= mask - 1;
        }
        self.running = index;
        let task = self.task();
        (task.processor, task.started) = (mask.trailing_zeros(), true);
        task.future.take()
    }

    /// Removes every task. They hold the host, so it cannot be dropped before them.
    pub fn abandon(&mut self) -> Vec<Task> {
        self.ready = 0;
        std::mem::take(&mut self.tasks)
    }
}

impl State {
    /// Starts a task at `irql` on one of the processors in `affinity`.
    pub fn spawn_on<F>(&mut self, irql: Irql, affinity: u64, body: impl FnOnce(Host) -> F)
    where
        F: Future<Output = Step<()>> + 'static,
    {
        let future = Box::pin(body(self.host()));
        let scheduler = &mut self.scheduler;
        scheduler.tasks.push(Task {
            id: scheduler.next_id,
            future: Some(future),
            wait: None,
            signalled: false,
            started: false,
            affinity: affinity & scheduler.processors,
            processor: 0,
            irql,
            thread: Default::default(),
        });
        scheduler.next_id += 1;
        scheduler.ready += 1;
    }

    /// Starts a thread at `PASSIVE_LEVEL`.
    pub fn spawn<F>(&mut self, body: impl FnOnce(Host) -> F)
    where
        F: Future<Output = Step<()>> + 'static,
    {
        self.spawn_on(Irql::PASSIVE, u64::MAX, body);
    }

    /// Whether the running task should hand over now.
    pub fn should_yield(&mut self) -> bool {
        (self.scheduler.ready > 1 || self.clock.is_due()) && self.scheduler.random.u8(..) < 96
    }
}

impl Host {
    /// Runs tasks, timers and devices until nothing can run at the present time.
    pub fn run_until_idle(&self) -> Step<()> {
        let mut watchdog = None;
        for _ in 0..MOST_TURNS {
            let picked = {
                let mut state = self.state();
                state.fire_due()?;
                state.scheduler.pick()
            };
            let Some(mut future) = picked else {
                return Ok(());
            };
            watchdog.get_or_insert_with(cpu::Watchdog::start);
            let poll = future
                .as_mut()
                .poll(&mut Context::from_waker(Waker::noop()));
            let state = &mut *self.state();
            match poll {
                Poll::Pending => state.scheduler.task().future = Some(future),
                Poll::Ready(result) => {
                    result?;
                    let task = state.scheduler.tasks.remove(state.scheduler.running);
                    state.scheduler.ready -= 1;
                    state.stacks.release(task.thread);
                }
            }
        }
        Err(broken!(
            Hang,
            "the driver keeps the machine busy and never waits"
        ))
    }

    /// Lets another task run.
    pub async fn yield_now(&self) {
        let mut yielded = false;
        let once = |_: &mut Context| {
            if std::mem::replace(&mut yielded, true) {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        };
        std::future::poll_fn(once).await;
    }

    /// Waits for `signal` or `deadline`, and says whether it was the signal.
    pub async fn wait(&self, signal: Signal, deadline: Option<Duration>) -> bool {
        {
            let mut state = self.state();
            state.clock.wake_by(deadline);
            state.scheduler.ready -= 1;
            let task = state.scheduler.task();
            (task.wait, task.signalled) = (Some(Wait { signal, deadline }), false);
            task.thread.exits_since_wait = 0;
        }
        self.yield_now().await;
        self.state().scheduler.task().signalled
    }

    pub async fn sleep(&self, time: Duration) {
        let deadline = self.state().clock.now() + time;
        self.wait(Signal::Never, Some(deadline)).await;
    }

    /// Waits until `done`, which can change only with `signal`. Waiting too long is a hang.
    pub async fn wait_until(
        &self,
        signal: Signal,
        what: &str,
        mut done: impl FnMut(&mut State) -> Step<bool>,
    ) -> Step<()> {
        let deadline = self.state().clock.now() + LONGEST_WAIT;
        while !done(&mut self.state())? {
            let signalled = self.wait(signal, Some(deadline)).await;
            ensure!(
                signalled,
                Hang,
                "still waiting for {what} after {LONGEST_WAIT:?}"
            );
        }
        Ok(())
    }

    /// Waits until `done` for as long as it takes: the driver is not to blame for this wait.
    pub async fn wait_unbounded(&self, signal: Signal, mut done: impl FnMut(&mut State) -> bool) {
        while !done(&mut self.state()) {
            self.wait(signal, None).await;
        }
    }
}
