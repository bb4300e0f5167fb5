//! The one thread that takes every adapter's records to the debugger and to ETW.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU64};
use core::time::Duration;

use kmdf::nt::crash_dump::{CrashDump, DumpSource};
use kmdf::nt::debugger::Level;
use kmdf::nt::{guid, time};
use kmdf::sync::WaitLock;
use kmdf::{Arc, Error, Passive, Result, shared};
use mlx4_abi::counters::AdapterCounter;
use mlx4_trace::{Debugger, PrintQueue, Printer, Step};

use crate::etw::{self, Follower};
use crate::host::Adapter;
use crate::log::DEBUGGER;
use crate::wake::ReporterWake;

/// Names ring 0 in a crash dump. Each needs its own, since a debugger reads only a tag's first block.
const FIRST_RING_TAG: u128 = 0x3e8c51d7_0b94_4a26_8f73_d15a9c6e0000;

pub struct Reporter {
    state: WaitLock<State>,
    pub wake: Arc<ReporterWake>,
    stopping: AtomicBool,
}

struct State {
    printer: Printer,
    sources: Vec<Source>,
}

/// One adapter's ring, and those in the driver who read it.
struct Source {
    adapter: Arc<Adapter>,
    /// The lowest that was free when the adapter was added. Unlike a slot, it outlasts sleep.
    number: u32,
    queue: PrintQueue,
    follower: Follower,
    _crash_dump: CrashDump<DumpedRing>,
}

struct DumpedRing(Arc<Adapter>);

impl DumpSource for DumpedRing {
    fn prepare(&self) -> &[AtomicU64] {
        let tracer = &self.0.monitor().tracer;
        tracer.mask_keys();
        tracer.ring_memory()
    }
}

impl Source {
    fn count_losses(&mut self) {
        self.adapter
            .monitor()
            .totals
            .add(AdapterCounter::TraceRecordsLost, self.queue.take_lost());
    }
}

impl Reporter {
    pub fn new() -> Result<Self> {
        let printer = Printer::new().map_err(|_| Error::no_memory("allocating the printer"))?;
        Ok(Self {
            state: WaitLock::new(State {
                printer,
                sources: Vec::new(),
            })
            .ok_or(Error::no_memory("creating a lock"))?,
            wake: shared(ReporterWake::new()?)?,
            stopping: AtomicBool::new(false),
        })
    }

    /// Starts to report an adapter's records, and puts its ring in crash dumps.
    #[inline(never)]
    pub fn add(&self, passive: &Passive, adapter: &Arc<Adapter>) -> Result {
        let no_memory = |_| Error::no_memory("allocating the print queue");
        let tracer = &adapter.monitor().tracer;
        let queue = PrintQueue::new(tracer).map_err(no_memory)?;
        self.state.with(passive, |State { sources, .. }| {
            sources.try_reserve(1).map_err(no_memory)?;
            let is_free = |&number: &u32| sources.iter().all(|source| source.number != number);
            let number = (0..u32::MAX).find(is_free).unwrap_or_default();
            let _crash_dump = CrashDump::register(
                c"mlx4_bus",
                guid(FIRST_RING_TAG + u128::from(number)),
                DumpedRing(adapter.clone()),
            )?;
            let mut follower = Follower::default();
            follower.follow_sessions(tracer);
            sources.push(Source {
                adapter: adapter.clone(),
                number,
                queue,
                follower,
                _crash_dump,
            });
            Ok(())
        })
    }

    /// Reports what is left of an adapter's records, and lets go of it.
    pub fn remove(&self, passive: &Passive, adapter: &Arc<Adapter>) {
        let tracer = &adapter.monitor().tracer;
        self.state.with(passive, |State { printer, sources }| {
            let is_leaving = |source: &Source| Arc::ptr_eq(&source.adapter, adapter);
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

    /// Turns recording on or off as ETW sessions come and go.
    pub fn follow_etw_sessions(&self, passive: &Passive) {
        self.state.with(passive, |state| {
            for source in &mut state.sources {
                source
                    .follower
                    .follow_sessions(&source.adapter.monitor().tracer);
            }
        });
        self.wake.now();
    }

    /// Ends the thread.
    pub fn stop(&self) {
        self.stopping.store(true, SeqCst);
        self.wake.now();
    }

    /// Reports a few records of each adapter, and returns the most urgent `Step` among them.
    fn step(&self, passive: &Passive) -> Step {
        self.state.with(passive, |State { printer, sources }| {
            let mut next = Step::Idle;
            let mut served = None;
            for (index, source) in sources.iter_mut().enumerate() {
                let tracer = &source.adapter.monitor().tracer;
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

    /// The body of the thread.
    pub fn run(&self, passive: &Passive) {
        while !self.stopping.load(SeqCst) {
            let (limit, wants_records) = match self.step(passive) {
                Step::Again => continue,
                // Only the debugger is paced.
                Step::Rest(nanos) => (Some(nanos), etw::has_listeners()),
                Step::IdleFor(nanos) => (Some(nanos), true),
                Step::Idle => (None, true),
            };
            // A record from just before the arming woke nobody, so look once more.
            if wants_records && !self.wake.arm() {
                continue;
            }
            self.wake.wait(passive, limit.map(Duration::from_nanos));
        }
    }
}

struct KernelDebugger;

impl Debugger for KernelDebugger {
    fn uptime_ns(&self) -> u64 {
        time::since_boot().as_nanos() as u64
    }

    fn print(&mut self, text: &str) {
        DEBUGGER.print(Level::Visible, text.as_bytes());
    }
}
