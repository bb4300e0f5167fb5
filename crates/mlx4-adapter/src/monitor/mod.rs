//! What is observed of an adapter and outlasts the card's resets: its trace, totals and log.

mod limit;
mod totals;

use alloc::boxed::Box;
use core::fmt::{self, Arguments};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use connectx::command::Opcode;
use connectx::dump::{self, Kind};
use connectx::entry::{EventType, Syndrome};
use connectx::number::{PortNumber, SpecialQp};
use connectx::query::FirmwareVersion;
use kmdf::sync::{SpinLock, StaticRef};
use mlx4_hca::platform::Platform;
use mlx4_hca::{Arc, Fault};

use mlx4_trace::{Event, StatFlags, Tracer};
use zerocopy::FromZeros;

pub use self::limit::RateLimit;
use self::limit::Repeats;
pub use self::totals::{PortTotals, Statistics};
use crate::error::Error;

/// The flags of an adapter without a slot.
static NO_FLAGS: AtomicU32 = AtomicU32::new(0);

/// How much a message matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    /// An error in the event log and the debugger. Only logged at `PASSIVE_LEVEL`.
    Failure,
    /// A warning in both. Only logged at `PASSIVE_LEVEL`.
    Warning,
    /// Goes to the debugger, visible with the default filter masks.
    Notice,
    /// Goes to the debugger, hidden by the default filter masks.
    Debug,
}

/// Work that needs `PASSIVE_LEVEL`. Each kind has a thread to itself, so that the subnet manager
/// never waits for the watchdog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// Carrying MADs to the firmware and back.
    Agent,
    /// Events, recovery and the watchdog.
    Health,
}

/// Where an adapter reports to its driver. Calls come with spin locks held, and must only signal.
pub trait Sink: Send + Sync {
    /// Prints one line; the sink adds the adapter's name and the line end.
    fn log(&self, severity: Severity, message: Arguments<'_>);
    /// Prints whole lines of trace text, at most 511 bytes, at once and unpaced.
    fn print(&self, text: &str);
    /// Tells the printer, and the readers if there are any, that the ring has new records.
    fn recorded(&self, has_readers: bool);
    /// Asks for a call of `Adapter::work` that begins after this one.
    fn schedule(&self, work: Work);
    /// Asks for `Adapter::timer_expired` after `delay`, in place of any earlier request.
    fn set_timer(&self, delay: Duration);
    /// Asks for the failed adapter to be removed and started anew. `PASSIVE_LEVEL`.
    fn request_restart(&self);
}

/// Facts from the card's last start that got far enough to learn them.
#[derive(Clone, Copy, Debug, Default)]
pub struct Identity {
    /// Firmware version.
    pub firmware: FirmwareVersion,
    /// PCI device ID.
    pub device_id: u16,
    /// The board's PSID, padded with zeros.
    pub board_id: [u8; 16],
    /// Node GUID.
    pub node_guid: u64,
    /// System image GUID.
    pub system_guid: u64,
    /// The hardware's revision.
    pub revision: u32,
    /// Whether interrupts are messages (MSI-X) and not a line.
    pub message_interrupt: bool,
    /// The firmware keeps QP0's traffic to itself.
    pub secure_host: bool,
    /// The L_Key of the driver's own region.
    pub lkey: u32,
    /// The number of the event queue.
    pub eqn: u32,
    /// Bit n: the card has static rate code n.
    pub static_rates: u16,
    /// When the card last died, hung or vanished, and how.
    pub last_failure: Option<(Duration, Fault)>,
}

/// Something wrong that the adapter lives with, and that may happen again and again.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
pub enum Warning {
    #[error(transparent)]
    Fault(Fault),
    #[error("the card reported event {0}")]
    Event(EventType),
    #[error("an interrupt was lost; its events have been handled")]
    LostInterrupt,
    #[error("port {0} {1}: no send has completed for 30 s; restarting the queue")]
    Stalled(PortNumber, SpecialQp),
    #[error("port {0} {1}: error completion: {name} ({code:#04x})", name = .2.name(), code = .2.0)]
    ErrorCompletion(PortNumber, SpecialQp, Syndrome),
    #[error("port {0}: the completion queue has failed; making the port's queues anew")]
    CqFailed(PortNumber),
    #[error("port {0}: a queue of {1} has failed or stalled, and its owner has been told")]
    ObjectFailed(PortNumber, &'static str),
}

/// An adapter's trace, totals and log. Up to `DISPATCH_LEVEL`.
pub struct Monitor<P> {
    /// The trace ring.
    pub tracer: Tracer,
    /// The totals, at an address that does not change.
    pub totals: Box<Statistics>,
    pub(crate) sink: Box<dyn Sink>,
    pub(crate) platform: Arc<P>,
    /// The word in the adapter's `g_stat` slot, which a debugger may edit at any time.
    flags: StaticRef<AtomicU32>,
    identity: SpinLock<Identity>,
    warnings: SpinLock<Repeats<Warning>>,
    /// When the sink's timer is set to expire.
    timer: SpinLock<Option<Duration>>,
    /// 0 if the agent's thread is idle; else 1 + the data callbacks that have run since it was scheduled.
    agent_wait: AtomicU32,
}

impl<P: Platform> Monitor<P> {
    #[inline(never)]
    pub(crate) fn new(
        platform: Arc<P>,
        sink: Box<dyn Sink>,
        tracer: Tracer,
    ) -> Result<Arc<Self>, Error> {
        let monitor = Self {
            tracer,
            totals: Statistics::new_box_zeroed().map_err(|_| Error::NoMemory)?,
            sink,
            platform,
            flags: StaticRef::new(&NO_FLAGS),
            identity: SpinLock::new(Identity::default()),
            warnings: SpinLock::new(Repeats::default()),
            timer: SpinLock::new(None),
            agent_wait: AtomicU32::new(0),
        };
        Arc::try_new(monitor).map_err(|_| Error::NoMemory)
    }

    /// Names the adapter's slot in `g_stat` and the flags in it. Without one nothing is recorded.
    pub fn set_slot(&self, slot: Option<(u8, &'static AtomicU32)>) {
        self.flags.set(slot.map_or(&NO_FLAGS, |(_, flags)| flags));
        self.tracer.set_slot(slot.map(|(index, _)| index));
    }

    /// The flags in the slot.
    #[inline(always)]
    pub fn flags(&self) -> StatFlags {
        StatFlags::from_bits_retain(self.flags.get().load(Relaxed))
    }

    /// The one test that a post makes while tracing is off.
    #[inline(always)]
    pub fn is_tracing(&self) -> bool {
        self.tracer.is_on(self.flags())
    }

    /// Time since boot.
    #[inline]
    pub fn now(&self) -> Duration {
        self.platform.uptime()
    }

    /// What the card is.
    pub fn identity(&self) -> Identity {
        self.identity.with(|identity| *identity)
    }

    /// Prints one line.
    pub fn log(&self, severity: Severity, message: Arguments<'_>) {
        self.sink.log(severity, message);
    }

    /// Prints an object to the debugger, as rows of hex and then field by field.
    pub fn print_dump(&self, kind: Kind, address: u64, bytes: &[u8]) {
        let name = kind.name();
        for row in dump::rows(address, bytes) {
            self.notice(format_args!("{name} {row}"));
        }
        dump::decode(kind, bytes, &mut |value| {
            self.notice(format_args!("{name} {value}"))
        });
    }

    pub(crate) fn update_identity(&self, change: impl FnOnce(&mut Identity) + Send) {
        self.identity.with(change);
    }

    /// The totals of one port.
    #[inline(always)]
    pub fn port_totals(&self, port: PortNumber) -> &PortTotals {
        self.totals.port(port)
    }

    /// Follows a record for which the tracer asked that its readers be woken.
    #[inline]
    pub(crate) fn wake_readers(&self) {
        self.sink.recorded(self.tracer.readers() != 0);
    }

    pub(crate) fn record(&self, event: &Event) {
        if self
            .tracer
            .push_event(self.flags(), self.now().as_nanos() as u64, event)
        {
            self.wake_readers();
        }
    }

    pub(crate) fn notice(&self, message: Arguments<'_>) {
        self.log(Severity::Notice, message);
    }

    /// Logs a failed step with the firmware's version. `PASSIVE_LEVEL`.
    pub(crate) fn log_failure(&self, what: &dyn fmt::Display) {
        let firmware = self.identity.with(|identity| identity.firmware);
        self.log(
            Severity::Failure,
            format_args!("{what}; firmware {firmware}"),
        );
    }

    /// Logs the first of a kind; repeats are counted and summed up once a minute. `PASSIVE_LEVEL`.
    pub(crate) fn warn(&self, warning: Warning) {
        let now = self.now();
        match (
            self.warnings.with(|warnings| warnings.admit(warning, now)),
            warning,
        ) {
            (false, _) => {}
            (true, Warning::Fault(fault)) => self.log_failure(&fault),
            (true, _) => self.notice(format_args!("{warning}")),
        }
    }

    pub(crate) fn summarize_warnings(&self, now: Duration) {
        let show = |warning, count| self.notice(format_args!("repeated {count} times: {warning}"));
        self.warnings.with(|warnings| warnings.summarize(now, show));
    }

    /// Turns the failure of a step that the adapter can do without into a warning and `None`.
    pub(crate) fn tolerate<T>(&self, result: Result<T, Fault>) -> Result<Option<T>, Fault> {
        match result {
            Err(fault) if !fault.is_fatal() => {
                self.warn(Warning::Fault(fault));
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    pub(crate) fn static_rates(&self) -> u16 {
        self.identity.with(|identity| identity.static_rates)
    }

    pub(crate) fn schedule(&self, work: Work) {
        if work == Work::Agent {
            self.agent_wait.fetch_max(1, Relaxed);
        }
        self.sink.schedule(work);
    }

    /// Runs one turn of the agent's thread.
    pub(crate) fn as_agent<R>(&self, turn: impl FnOnce() -> R) -> R {
        self.agent_wait.store(1, Relaxed);
        let result = turn();
        self.agent_wait.store(0, Relaxed);
        result
    }

    /// Counts a data callback, and says whether to postpone it. Under a flood, DPCs could otherwise
    /// keep the agent's thread off its processor, and the subnet manager would drop the port.
    pub(crate) fn is_agent_starved(&self) -> bool {
        const CALLBACKS: u32 = 32;
        let count = |waited: u32| (waited != 0).then(|| waited.saturating_add(1));
        self.agent_wait
            .fetch_update(Relaxed, Relaxed, count)
            .is_ok_and(|waited| waited > CALLBACKS)
    }

    /// Brings the timer forward to `wanted`.
    pub(crate) fn set_timer(&self, wanted: Duration) {
        self.timer.with(|deadline| {
            if deadline.is_none_or(|deadline| wanted < deadline) {
                *deadline = Some(wanted);
                self.sink.set_timer(wanted.saturating_sub(self.now()));
            }
        });
    }

    /// Notes that the timer has expired or was stopped.
    pub(crate) fn clear_timer(&self) {
        self.timer.with(|deadline| *deadline = None);
    }
}

/// The monitor, as the card's objects report to it.
pub struct CardSink<P>(pub Arc<Monitor<P>>);

impl<P: Platform> mlx4_hca::Sink for CardSink<P> {
    fn firmware_found(&self, version: FirmwareVersion) {
        self.0
            .update_identity(|identity| identity.firmware = version);
    }

    fn command_ended(&self, opcode: Opcode, time: Duration, has_failed: bool) {
        self.0.totals.count_command(opcode.0, time, has_failed);
    }

    fn step_failed(&self, fault: Fault) {
        self.0.log_failure(&fault);
    }

    fn notice(&self, message: Arguments<'_>) {
        self.0.notice(message);
    }
}
