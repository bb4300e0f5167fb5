//! The adapter's life cycle: start, stop, and the restart after a fatal error.

use alloc::boxed::Box;

use connectx::number::{PerPort, PortNumber, SpecialQp};
use kmdf::Passive;
use kmdf::sync::{Revocable, WaitLock};
use mlx4_abi::counters::AdapterCounter;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Arc, Fault, Function, Hca, InterruptKind};
use mlx4_trace::{Cause, Event, Tracer};

use crate::error::Error;
use crate::events::Events;
use crate::lifecycle::{AtomicState, RestartLimit, State};
use crate::monitor::{CardSink, Monitor, Sink, Work};
use crate::port::{self, Port, SharedPort};
use crate::run::{Options, Run};

/// What only the holder of the life-cycle lock changes.
struct Cycle<P: Platform> {
    hca: Option<Arc<Hca<P>>>,
    options: Options,
    restarts: RestartLimit,
}

/// One card, from device add to cleanup. Owners, totals and the trace outlast stops and starts.
///
/// After [`attach`](Self::attach) the host calls [`start`](Self::start), [`open`](Self::open),
/// [`close`](Self::close) and [`stop`](Self::stop) in that order, as often as it likes, and in the
/// end [`detach`](Self::detach).
pub struct Adapter<P: Platform> {
    pub(crate) events: Events<P>,
    state: AtomicState,
    function: Revocable<Arc<Function<P>>>,
    run: Revocable<Box<Run<P>>>,
    cycle: WaitLock<Cycle<P>>,
}

impl<P: Platform> Adapter<P> {
    /// Allocates the adapter's own memory, and touches no register.
    #[inline(never)]
    pub fn new(platform: Arc<P>, sink: Box<dyn Sink>, tracer: Tracer) -> Result<Arc<Self>, Error> {
        let monitor = Monitor::new(platform, sink, tracer)?;
        let ports = PerPort::try_from_fn(|number| Port::new(number, &monitor))?;
        let cycle = Cycle {
            hca: None,
            options: Options::default(),
            restarts: RestartLimit::default(),
        };
        let adapter = Self {
            events: Events::new(monitor, ports),
            state: AtomicState::stopped(),
            function: Revocable::empty(),
            run: Revocable::empty(),
            cycle: WaitLock::new(cycle).ok_or(Error::NoMemory)?,
        };
        Arc::try_new(adapter).map_err(|_| Error::NoMemory)
    }

    /// The trace, the totals and the log.
    #[inline]
    pub fn monitor(&self) -> &Monitor<P> {
        &self.events.monitor
    }

    /// Any IRQL.
    pub fn state(&self) -> State {
        self.state.get()
    }

    /// Takes the card's registers.
    pub fn attach(
        &self,
        passive: &Passive,
        pci: P::Pci,
        interrupt: InterruptKind,
    ) -> Result<(), Fault> {
        let monitor = &self.events.monitor;
        let sink = trybox::or_drop(CardSink(monitor.clone()))
            .map_err(|_| Fault::NoMemory("the PCI function"));
        let function =
            sink.and_then(|sink| Function::new(monitor.platform.clone(), pci, interrupt, sink));
        self.function.replace(
            passive,
            Some(function.inspect_err(|fault| monitor.log_failure(fault))?),
        );
        Ok(())
    }

    /// Resets the card and starts its firmware, while its interrupt is not connected. A failure is
    /// logged and unwound.
    pub fn start(&self, passive: &Passive, options: &Options) -> Result<(), Fault> {
        self.function.with(|function| function.set_leaving(false));
        self.cycle.with(passive, |cycle| {
            self.state.set(State::Stopped);
            cycle.options = *options;
            self.start_firmware(passive, cycle)
        })
    }

    /// Proves that interrupts arrive, then opens the ports. A failure is logged, and is unwound by
    /// [`stop`](Self::stop).
    pub fn open(&self, passive: &Passive) -> Result<(), Fault> {
        self.cycle
            .with(passive, |cycle| self.open_ports(passive, cycle))
    }

    /// Closes the ports and completes every send, while the interrupt is still connected. Does
    /// nothing if they are closed.
    pub fn close(&self, passive: &Passive) {
        // Before the lock, so that its holder starts nothing new and gives a hung command less time.
        self.function.with(|function| function.set_leaving(true));
        self.state.leave_running(State::Stopped);
        self.cycle.with(passive, |_| {
            self.state.leave_running(State::Stopped);
            self.close_ports(passive);
        });
    }

    /// Shuts the firmware down, or else resets the card. Afterwards the card reaches no memory that
    /// is ever freed. Does nothing if it is stopped.
    pub fn stop(&self, passive: &Passive) {
        self.close(passive);
        self.cycle
            .with(passive, |cycle| self.stop_firmware(passive, cycle));
    }

    /// Gives up the registers and the card's DMA memory. Owners keep their buffers.
    pub fn detach(&self, passive: &Passive) {
        self.stop(passive);
        self.function.replace(passive, None);
    }

    /// The ISR. Returns whether the interrupt was this card's; queue the DPC either way, because an
    /// interrupt can arrive ahead of its entry. Any IRQL.
    pub fn interrupt(&self) -> bool {
        let is_ours = self
            .events
            .source
            .with(|hca| hca.events().acknowledge_interrupt());
        if is_ours.is_none() {
            // A failed card may raise its line until it is reset.
            self.function.with(|function| function.lower_line());
        }
        let is_ours = is_ours == Some(true);
        self.monitor()
            .totals
            .add(AdapterCounter::Interrupts, is_ours.into());
        is_ours
    }

    /// The DPC. Handles a bounded number of events and completions.
    pub fn process_events(&self) {
        self.events.process();
    }

    /// The host calls this when the time given to [`Sink::set_timer`] has passed. `DISPATCH_LEVEL`.
    pub fn timer_expired(&self) {
        self.monitor().clear_timer();
        self.events
            .ports
            .0
            .iter()
            .for_each(|port| port.with(Port::timer_expired));
    }

    /// Does a bounded amount of one kind of work, on one thread at a time for each kind.
    pub fn work(&self, passive: &Passive, work: Work) {
        match work {
            Work::Agent => {
                if let Some(Err(_)) = self
                    .monitor()
                    .as_agent(|| self.run.with(|run| run.serve_agents()))
                {
                    self.monitor().schedule(Work::Health);
                }
                self.events.verbs.call_postponed();
            }
            Work::Health => {
                let check = |run: &Run<P>| {
                    run.check_health(&self.events)
                        .map(|()| self.events.verbs.maintain(passive))
                };
                if let Some(Err(fault)) = self.run.with(|run| check(run)) {
                    self.cycle
                        .with(passive, |cycle| self.recover(passive, cycle, fault));
                }
            }
        }
    }

    /// The ports that are InfiniBand, as of the last start.
    pub fn infiniband_ports(&self) -> impl Iterator<Item = PortNumber> {
        PortNumber::ALL
            .into_iter()
            .filter(|number| self.served_port(*number).is_ok())
    }

    pub(crate) fn served_port(&self, number: PortNumber) -> Result<&SharedPort<P>, Error> {
        let port = &self.events.ports[number];
        port.with(|port| port.link.check_served()).map(|()| port)
    }

    /// Runs `action` if the adapter is running. A stop waits for it.
    pub(crate) fn with_run<R>(
        &self,
        action: impl FnOnce(&Run<P>) -> Result<R, Error>,
    ) -> Result<R, Error> {
        let result = self
            .run
            .with(|run| action(run))
            .unwrap_or(Err(Error::NotRunning));
        if matches!(result, Err(Error::Card(fault)) if fault.is_fatal()) {
            self.monitor().schedule(Work::Health);
        }
        result
    }

    fn start_firmware(&self, passive: &Passive, cycle: &mut Cycle<P>) -> Result<(), Fault> {
        self.stop_firmware(passive, cycle);
        let function = self
            .function
            .with(Arc::clone)
            .ok_or(Fault::Reset("the registers are not mapped"))?;
        let hca = cycle.hca.insert(Hca::start(passive, &function)?);
        self.monitor().update_identity(|identity| {
            (identity.device_id, identity.board_id) =
                (hca.description().device_id, hca.description().board_id);
            identity.message_interrupt = function.interrupt_kind() == InterruptKind::Message;
            identity.eqn = hca.events().number().get();
            identity.static_rates = hca.description().capabilities.static_rates;
        });
        self.events.take_pending();
        self.events.forget_counts();
        self.events.source.replace(passive, Some(hca.clone()));
        Ok(())
    }

    fn open_ports(&self, passive: &Passive, cycle: &Cycle<P>) -> Result<(), Fault> {
        let hca = cycle
            .hca
            .as_ref()
            .ok_or(Fault::Reset("the card has not been started"))?;
        let run = Run::open(hca, &self.events, &cycle.options).inspect_err(|fault| {
            hca.commands().fail(*fault);
            hca.commands().report(*fault);
            self.stop_ports();
        })?;
        hca.function().free_spare_memory();
        self.run.replace(passive, Some(run));
        self.state.set(State::Running);
        self.run.with(|run| run.start_ports());
        // For whatever arrived before there was a run to serve it.
        self.monitor().schedule(Work::Health);
        Ok(())
    }

    /// Without working firmware, this ends the traffic in software only.
    fn close_ports(&self, passive: &Passive) {
        self.events
            .ports
            .0
            .iter()
            .for_each(|port| port.with(Port::refuse_sends));
        let Some(run) = self.run.replace(passive, None) else {
            return;
        };
        let hca = run.hca.clone();
        let (commands, had_failed) = (hca.commands(), self.state() == State::Failed);
        let is_alive = hca.begin_stop().inspect_err(|fault| commands.fail(*fault));
        self.events.verbs.destroy_all(passive);
        if let Err(fault) = is_alive.and_then(|()| run.close()) {
            commands.fail(fault);
            if !had_failed {
                commands.report(fault);
            }
            // Without a final reading, the totals are only lower bounds.
            self.infiniband_ports()
                .for_each(|port| self.monitor().port_totals(port).mark_all());
        }
        self.stop_ports();
    }

    fn stop_ports(&self) {
        self.events
            .ports
            .0
            .iter()
            .for_each(|port| drop(port.with(Port::stop)));
        self.monitor().clear_timer();
    }

    fn stop_firmware(&self, passive: &Passive, cycle: &mut Cycle<P>) {
        let Some(hca) = cycle.hca.take() else { return };
        self.events.source.replace(passive, None);
        let release = hca.stop(passive);
        for port in &self.events.ports.0 {
            port.with(|port| {
                SpecialQp::ALL
                    .into_iter()
                    .for_each(|qp| port.sends_released(qp, release))
            });
            port::free_unused_buffers(port);
        }
    }

    /// Resets the failed card and starts it again. If a stop has begun, that deals with it instead.
    #[inline(never)]
    fn recover(&self, passive: &Passive, cycle: &mut Cycle<P>, fault: Fault) {
        let (Some(hca), monitor) = (cycle.hca.clone(), self.monitor()) else {
            return;
        };
        hca.commands().fail(fault);
        if !self.state.leave_running(State::Failed) {
            return;
        }
        self.report_failure(&hca, fault);
        self.close_ports(passive);
        // Only Windows can bring back a card that has left the bus.
        let is_in_place = !matches!(fault, Fault::Gone(_)) && cycle.restarts.allows(monitor.now());
        if is_in_place {
            monitor.notice(format_args!("restarting the adapter"));
            let _ = hca.mask_interrupt();
        }
        // Its memory is used again only if nothing refers to it any more.
        drop(hca);
        self.stop_firmware(passive, cycle);
        let is_leaving = || self.function.with(|function| function.is_leaving()) != Some(false);
        if is_in_place
            && !is_leaving()
            && self
                .start_firmware(passive, cycle)
                .and_then(|()| self.open_ports(passive, cycle))
                .is_ok()
        {
            monitor.totals.add(AdapterCounter::Restarts, 1);
            monitor.record(&Event::Restarted);
        } else if !is_leaving() {
            self.stop_firmware(passive, cycle);
            monitor.notice(format_args!("asking Windows to restart the adapter"));
            monitor.sink.request_restart();
        }
    }

    #[inline(never)]
    fn report_failure(&self, hca: &Hca<P>, fault: Fault) {
        let (monitor, now) = (self.monitor(), self.monitor().now());
        monitor.totals.add(AdapterCounter::FatalErrors, 1);
        monitor.update_identity(|identity| identity.last_failure = Some((now, fault)));
        hca.commands().report(fault);
        monitor.record(&Event::Failed(Cause::new(fault)));
        monitor.tracer.request_report();
        monitor.wake_readers();
    }
}
