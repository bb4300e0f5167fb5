//! The one thread that takes every adapter's records to the debugger and to ETW.

use alloc::vec::Vec;
use core::ptr;
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::SeqCst;
use core::time::Duration;

use mlx4_stats::AdapterCounter;
use mlx4_trace::{Debugger, PrintQueue, Printer, Step};

use crate::device::DeviceContext;
use crate::etw::{self, Follower};
use crate::nt::crash_dump::CrashDump;
use crate::nt::debugger::{self, Level};
use crate::nt::event::Event;
use crate::nt::shared::Shared;
use crate::nt::status::{Failure, Result};
use crate::nt::thread::Run;
use crate::nt::time;
use crate::wdf::wait_lock::WaitLock;

pub struct Reporter {
    state: WaitLock<State>,
    event: Event,
    /// The thread wants the event set for the next record.
    armed: AtomicBool,
    stopping: AtomicBool,
}

struct State {
    printer: Printer,
    sources: Vec<Source>,
}

/// One adapter's ring, and those in the driver who read it.
struct Source {
    device: Shared<DeviceContext>,
    queue: PrintQueue,
    follower: Follower,
    _crash_dump: CrashDump<DeviceContext>,
}

impl Source {
    fn count_losses(&mut self) {
        self.device
            .adapter
            .statistics()
            .add(AdapterCounter::TraceRecordsLost, self.queue.take_lost());
    }
}

impl Reporter {
    pub fn new() -> Result<Self> {
        let printer = Printer::new().map_err(|_| Failure::no_memory("allocating the printer"))?;
        Ok(Self {
            state: WaitLock::new(State {
                printer,
                sources: Vec::new(),
            })?,
            event: Event::new()?,
            armed: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
        })
    }

    /// Starts to report an adapter's records, and puts its ring in crash dumps. `PASSIVE_LEVEL`.
    #[inline(never)]
    pub fn add(&self, device: &Shared<DeviceContext>) -> Result {
        let no_memory = |_| Failure::no_memory("allocating the print queue");
        let tracer = device.adapter.tracer();
        let mut source = Source {
            device: device.clone(),
            queue: PrintQueue::new(tracer).map_err(no_memory)?,
            follower: Follower::default(),
            _crash_dump: CrashDump::register(device.clone())?,
        };
        self.state.with(|state| {
            state.sources.try_reserve(1).map_err(no_memory)?;
            source.follower.follow_sessions(tracer);
            state.sources.push(source);
            Ok(())
        })
    }

    /// Reports what is left of an adapter's records, and lets go of it. `PASSIVE_LEVEL`.
    pub fn remove(&self, device: &DeviceContext) {
        let tracer = device.adapter.tracer();
        self.state.with(|State { printer, sources }| {
            let is_leaving = |source: &Source| ptr::eq(&*source.device, device);
            if let Some(source) = sources.iter_mut().find(|source| is_leaving(source)) {
                source.follower.finish(tracer);
                printer.drain(tracer, &mut source.queue, &mut KernelDebugger);
            }
            sources.retain(|source| !is_leaving(source));
            if sources.is_empty() {
                *sources = Vec::new();
            }
        });
    }

    /// Turns recording on or off as ETW sessions come and go. `PASSIVE_LEVEL`.
    pub fn follow_etw_sessions(&self) {
        self.state.with(|state| {
            for source in &mut state.sources {
                source
                    .follower
                    .follow_sessions(source.device.adapter.tracer());
            }
        });
        self.event.set();
    }

    /// Says that a ring has a new record.
    pub fn wake(&self) {
        if self.armed.swap(false, SeqCst) {
            self.event.set();
        }
    }

    /// Ends the thread.
    pub fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.event.set();
    }

    /// Does a little for each adapter, and returns the most urgent of their needs.
    fn step(&self) -> Step {
        self.state.with(|State { printer, sources }| {
            let mut next = Step::Idle;
            for source in sources.iter_mut() {
                let tracer = source.device.adapter.tracer();
                if source.follower.write_some(tracer) {
                    next = Step::Again;
                }
                next = next.min(printer.step(tracer, &mut source.queue, &mut KernelDebugger));
                source.count_losses();
            }
            next
        })
    }
}

impl Run for Reporter {
    fn run(&self) {
        while !self.stopping.load(SeqCst) {
            let (limit, wants_records) = match self.step() {
                Step::Again => continue,
                // Only the debugger is paced.
                Step::Rest(nanos) => (Some(nanos), etw::has_listeners()),
                Step::IdleFor(nanos) => (Some(nanos), true),
                Step::Idle => (None, true),
            };
            // A record from just before the arming woke nobody, so look once more.
            if wants_records && !self.armed.swap(true, SeqCst) {
                continue;
            }
            self.event.wait(limit.map(Duration::from_nanos));
        }
    }
}

struct KernelDebugger;

impl Debugger for KernelDebugger {
    fn uptime_ns(&self) -> u64 {
        time::since_boot().as_nanos() as u64
    }

    fn print(&mut self, text: &str) {
        debugger::print(Level::Visible, text.as_bytes());
    }
}
