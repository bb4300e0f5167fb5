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
use crate::nt::{guid, time};
use crate::wdf::wait_lock::WaitLock;

/// Names ring 0 in a crash dump. Each needs its own, since a debugger reads only a tag's first block.
const FIRST_RING_TAG: u128 = 0x3e8c51d7_0b94_4a26_8f73_d15a9c6e0000;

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
    /// The lowest that was free when the adapter was added. Unlike a slot, it outlasts sleep.
    number: u32,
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
        let queue = PrintQueue::new(tracer).map_err(no_memory)?;
        self.state.with(|State { sources, .. }| {
            sources.try_reserve(1).map_err(no_memory)?;
            let is_free = |&number: &u32| sources.iter().all(|source| source.number != number);
            let number = (0..u32::MAX).find(is_free).unwrap_or_default();
            let _crash_dump =
                CrashDump::register(device.clone(), guid(FIRST_RING_TAG + u128::from(number)))?;
            let mut follower = Follower::default();
            follower.follow_sessions(tracer);
            sources.push(Source {
                device: device.clone(),
                number,
                queue,
                follower,
                _crash_dump,
            });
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

    /// Says that a ring has a new record. A full barrier must lie between the two.
    pub fn wake(&self) {
        // All adapters share the flag, so they write it only when the thread is waiting.
        if self.armed.load(SeqCst) && self.armed.swap(false, SeqCst) {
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
            let mut served = None;
            for (index, source) in sources.iter_mut().enumerate() {
                let tracer = source.device.adapter.tracer();
                if source.follower.write_some(tracer) {
                    next = Step::Again;
                }
                let is_between_packets = !printer.has_calls();
                let step = printer.step(tracer, &mut source.queue, &mut KernelDebugger);
                if is_between_packets && step == Step::Again {
                    served = Some(index);
                }
                next = next.min(step);
                source.count_losses();
            }
            // It goes to the back, or on a slow debugger the first adapter would get every turn.
            if let Some(rest) = served.and_then(|index| sources.get_mut(index..)) {
                (1..rest.len()).for_each(|index| rest.swap(index - 1, index));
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
