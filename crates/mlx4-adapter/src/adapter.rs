//! The adapter: its parts, its life cycle and what it tells about itself.

use alloc::boxed::Box;
use core::sync::atomic::{AtomicU8, Ordering};
use core::time::Duration;

use connectx::dump::{Extent, Kind, Request};
use ib_mad::Mad;
use ib_wire::PkeyIndex;
use mlx4_stats::Statistics;
use mlx4_trace::Tracer;
use zerocopy::FromZeros;

use crate::card::{Card, Control};
use crate::events::Events;
use crate::heap::Boxed;
use crate::port::{Port, Wakeups};
use crate::{ClientSlot, Error, Fault, Identity, LinkLayer, Lock, Platform, PortStatus, State};

/// Ports on one card.
pub const MAX_PORTS: usize = 2;
/// How often the host calls [`Adapter::service`] unasked.
pub const SERVICE_PERIOD: Duration = Duration::from_millis(500);

/// How the card's one interrupt arrives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InterruptKind {
    /// INTx, perhaps shared with other devices.
    Line,
    /// MSI-X, the first entry of the table.
    Message,
}

/// Settings that hold for an adapter's life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Options {
    /// Clear the card's port counters before they fill, which other observers will notice.
    pub clear_counters: bool,
}

/// One card, from device add to cleanup. Clients, totals and the trace outlast stops and starts.
///
/// The host calls [`start`](Self::start), [`enable_events`](Self::enable_events),
/// [`quiesce`](Self::quiesce) and [`stop`](Self::stop) in that order, as often as it likes, then
/// [`release`](Self::release). Methods run at `PASSIVE_LEVEL` unless they say otherwise.
pub struct Adapter<P: Platform> {
    pub(crate) options: Options,
    pub(crate) tracer: Tracer,
    pub(crate) statistics: Box<Statistics>,
    pub(crate) identity: P::SpinLock<Identity>,
    pub(crate) events: Events<P>,
    /// When the host's timer is set to expire.
    pub(crate) timer: P::SpinLock<Option<Duration>>,
    state: AtomicU8,
    control: P::WaitLock<Boxed<Control<P>>>,
    ports: [P::SpinLock<Boxed<Port<P>>>; MAX_PORTS],
    /// Last, so that it outlives the buffers and locks that it made.
    pub(crate) platform: P,
}

impl<P: Platform> Adapter<P> {
    /// Allocates the adapter's own memory, and touches no register.
    pub fn new(platform: P, tracer: Tracer, options: Options) -> Result<Self, Error> {
        let port = |number| platform.spin_lock(Port::new(number)?);
        let control = || platform.wait_lock(Boxed::new(Control::default())?);
        Ok(Self {
            options,
            tracer,
            statistics: Statistics::new_box_zeroed().map_err(|_| Error::NoMemory)?,
            identity: platform
                .spin_lock(Identity::default())
                .ok_or(Error::NoMemory)?,
            events: Events::new(&platform).ok_or(Error::NoMemory)?,
            timer: platform.spin_lock(None).ok_or(Error::NoMemory)?,
            state: AtomicU8::new(State::Stopped as u8),
            control: control().ok_or(Error::NoMemory)?,
            ports: [
                port(1).ok_or(Error::NoMemory)?,
                port(2).ok_or(Error::NoMemory)?,
            ],
            platform,
        })
    }

    /// Resets the card and starts its firmware, with polled commands, while its interrupt is not
    /// connected. A failure is logged and unwound. Afterwards each port's link layer is known.
    pub fn start(&self, interrupt: InterruptKind) -> Result<(), Fault> {
        self.with_card(|card| card.start(interrupt))
    }

    /// Proves that interrupts arrive, then opens the ports. A failure is logged, and is unwound
    /// by [`stop`](Self::stop).
    pub fn enable_events(&self) -> Result<(), Fault> {
        self.with_card(|card| card.open())
    }

    /// Closes the ports and completes every send, while the interrupt is still connected. Does
    /// nothing if they are closed.
    pub fn quiesce(&self) {
        // Before the lock, so that its holder starts nothing new.
        self.leave_running(State::Stopped);
        self.with_card(|card| card.close());
        // The host may now stop its timer.
        self.timer.with(|deadline| *deadline = None);
    }

    /// Shuts the firmware down, or else resets the card, once the interrupt is disconnected.
    /// Afterwards the card reaches no memory. Does nothing if it is stopped.
    pub fn stop(&self) {
        self.quiesce();
        self.with_card(|card| card.stop());
    }

    /// Frees the card's DMA memory, before the registers are unmapped. Clients keep their buffers.
    pub fn release(&self) {
        self.stop();
        self.with_card(|card| card.release());
    }

    /// Does the work that needs firmware commands: the MAD agent, link polling and the watchdog.
    /// Safe at any time and from several threads; one call does a bounded amount.
    pub fn service(&self) {
        if self.state() == State::Running {
            self.with_card(|card| card.serve());
        }
    }

    /// The host.
    pub fn platform(&self) -> &P {
        &self.platform
    }

    /// The trace ring.
    pub fn tracer(&self) -> &Tracer {
        &self.tracer
    }

    /// The totals, at an address that does not change.
    pub fn statistics(&self) -> &Statistics {
        &self.statistics
    }

    /// Any IRQL.
    pub fn state(&self) -> State {
        match self.state.load(Ordering::Acquire) {
            1 => State::Running,
            2 => State::Failed,
            _ => State::Stopped,
        }
    }

    /// Up to `DISPATCH_LEVEL`.
    pub fn identity(&self) -> Identity {
        self.identity.with(|identity| *identity)
    }

    /// What is known of a port of either link layer. Up to `DISPATCH_LEVEL`.
    pub fn port_status(&self, port: u8) -> Result<PortStatus, Error> {
        let status = self.with_port(port, |port| Ok(port.link.status))?;
        if status.link_layer == LinkLayer::Absent {
            Err(Error::NoSuchPort)
        } else {
            Ok(status)
        }
    }

    /// An entry of a port's P_Key table. Up to `DISPATCH_LEVEL`.
    pub fn pkey(&self, port: u8, index: u16) -> Result<u16, Error> {
        self.with_port(port, |port| {
            port.check_served()
                .and_then(|()| port.link.pkey(PkeyIndex(index)))
        })
    }

    /// Reads a port's PortInfo now, for [`port_status`](Self::port_status).
    pub fn refresh_port(&self, port: u8) -> Result<(), Error> {
        self.with_port(port, |port| port.check_served())?;
        self.with_running_card(|card| Ok(card.read_port_info(port)?))
    }

    /// Reads the card's counters into the totals now.
    pub fn refresh_counters(&self) -> Result<(), Error> {
        self.with_running_card(|card| Ok(card.read_all_counters()?))
    }

    /// Replaces a Get or Set with the answer of the port's own firmware. No key is checked.
    pub fn local_mad(&self, port: u8, mad: &mut Mad) -> Result<(), Error> {
        self.with_port(port, |port| port.check_served())?;
        self.with_running_card(|card| card.answer_local(port, mad))
    }

    /// Copies one of the driver's objects to `out`, which needs at most
    /// [`MAX_BYTES`](connectx::dump::MAX_BYTES).
    pub fn dump(&self, request: &Request, out: &mut [u8]) -> Result<Extent, Error> {
        self.with_running_card(|card| card.dump(request, out))
    }

    /// Prints a dump to the debugger.
    pub fn print_dump(&self, kind: Kind, address: u64, bytes: &[u8]) {
        crate::card::print_dump(&self.platform, kind, address, bytes);
    }

    pub(crate) fn set_state(&self, state: State) {
        self.state.store(state as u8, Ordering::Release);
    }

    /// Returns whether it was running, so that of a stop and a failure only the first counts.
    pub(crate) fn leave_running(&self, next: State) -> bool {
        let running = State::Running as u8;
        self.state
            .compare_exchange(running, next as u8, Ordering::AcqRel, Ordering::Acquire)
            .is_ok()
    }

    fn with_card<R>(&self, action: impl FnOnce(&mut Card<'_, P>) -> R) -> R {
        self.control.with(|control| {
            action(&mut Card {
                adapter: self,
                control,
            })
        })
    }

    pub(crate) fn with_running_card<R>(
        &self,
        action: impl FnOnce(&mut Card<'_, P>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let check_running = || {
            if self.state() == State::Running {
                Ok(())
            } else {
                Err(Error::NotRunning)
            }
        };
        check_running()?;
        self.with_card(|card| {
            check_running()?;
            let result = action(card);
            if card.control.fault.is_some() {
                self.platform.request_service();
            }
            result
        })
    }

    /// Runs `action` under a port's lock, then wakes whomever it gave something to do.
    #[inline]
    pub(crate) fn with_port<R>(
        &self,
        number: u8,
        action: impl FnOnce(&mut Port<P>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let lock = self
            .ports
            .get(usize::from(number).wrapping_sub(1))
            .ok_or(Error::NoSuchPort)?;
        let (result, wakeups) = lock.with(|port| (action(port), port.take_wakeups()));
        if wakeups != Wakeups::default() {
            self.wake(number, wakeups);
        }
        result
    }

    /// [`with_port`](Self::with_port) for a number that is known to be good.
    pub(crate) fn on_port<R: Default>(
        &self,
        number: u8,
        action: impl FnOnce(&mut Port<P>) -> R,
    ) -> R {
        self.with_port(number, |port| Ok(action(port)))
            .unwrap_or_default()
    }

    fn wake(&self, port: u8, wakeups: Wakeups) {
        if wakeups.trace {
            self.platform.trace_recorded(self.tracer.readers() != 0);
        }
        if wakeups.service {
            self.platform.request_service();
        }
        if wakeups.timer {
            self.arm_timer(port);
        }
        let mut clients = wakeups.clients;
        while clients != 0 {
            self.platform
                .notify(ClientSlot::new(port, clients.trailing_zeros() as u8));
            clients &= clients - 1;
        }
    }
}
