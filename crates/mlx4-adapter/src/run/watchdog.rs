//! Periodic checks. The clock drives them, so a late or failed round does not cost the next.

use core::time::Duration;

use connectx::entry::EventType;
use connectx::number::{PerPort, PerQp, PortNumber, SpecialQp};
use mlx4_abi::counters::{AdapterCounter, LinkCounter, QueueCounter};
use mlx4_abi::mad::PortEvents;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Fault, Hca};

use super::open_port::OpenPort;
use crate::events::Events;
use crate::monitor::{Monitor, RateLimit, Severity, Warning};
use crate::port::{self, Port};
use crate::stall::Stall;

/// How often the host asks for [`Work::Health`](crate::Work::Health) unasked.
pub const CHECK_PERIOD: Duration = Duration::from_millis(500);
/// A timer that fires this much early still gets its check.
const JITTER: Duration = Duration::from_millis(100);
const SLOW_PERIOD: Duration = Duration::from_secs(5);
const STORM_PAUSE: Duration = Duration::from_secs(60);

/// The totals whose growth is reported.
#[derive(Clone, Copy, Default)]
struct Trouble {
    /// MADs dropped because a queue of the driver's was full, and packets because one of the card's was.
    drops: [u64; 2],
    full_sends: u64,
    link_downs: u32,
}

#[derive(Default)]
struct PortWatch {
    stalls: PerQp<Stall>,
    /// As of the last report of each, or else of the start.
    reported: Trouble,
    drop_reports: RateLimit,
    link_reports: RateLimit,
}

#[derive(Default)]
pub struct Watchdog {
    clears_counters: bool,
    next_check: Duration,
    next_slow_check: Duration,
    /// The event that was waiting at the last check.
    waiting_event: Option<u32>,
    masked_events: u64,
    unmask_at: Duration,
    ports: PerPort<PortWatch>,
}

impl Watchdog {
    pub fn new<'a, P: Platform>(
        now: Duration,
        clears_counters: bool,
        ports: impl Iterator<Item = &'a OpenPort<P>>,
    ) -> Self {
        let mut this = Self {
            clears_counters,
            next_slow_check: now.saturating_add(SLOW_PERIOD),
            ..Self::default()
        };
        ports.for_each(|port| this.ports[port.sma.number].reported = trouble(port));
        this
    }

    /// Does the checks that are due.
    pub fn check<'a, P: Platform>(
        &mut self,
        hca: &Hca<P>,
        events: &Events<P>,
        ports: impl Iterator<Item = &'a OpenPort<P>>,
    ) -> Result<(), Fault> {
        let (monitor, now) = (&events.monitor, events.monitor.now());
        if now < self.next_check {
            return Ok(());
        }
        self.next_check = now.saturating_add(CHECK_PERIOD - JITTER);
        let is_slow_check = now >= self.next_slow_check;
        if is_slow_check {
            // Keeps to the period, but does not make up for checks missed in the debugger.
            self.next_slow_check = (self.next_slow_check.saturating_add(SLOW_PERIOD))
                .max(now.saturating_add(SLOW_PERIOD / 2));
        }
        hca.commands().check_alive("the health check")?;
        // An event that is still waiting at the next check has lost its interrupt.
        let waiting = hca.events().oldest_waiting();
        if core::mem::replace(&mut self.waiting_event, waiting) == waiting && waiting.is_some() {
            monitor.totals.add(AdapterCounter::LostInterrupts, 1);
            monitor.warn(Warning::LostInterrupt);
            events.process();
        }
        for port in ports.take_while(|_| !hca.function().is_leaving()) {
            self.check_port(port, now, is_slow_check)?;
        }
        if is_slow_check {
            events.forget_counts();
            self.unmask_storms(hca, monitor, now)?;
            monitor.summarize_warnings(now);
        }
        Ok(())
    }

    /// Keeps the event types in `storms` from the queue for a while.
    pub fn mask_storms<P: Platform>(
        &mut self,
        hca: &Hca<P>,
        monitor: &Monitor<P>,
        storms: u64,
    ) -> Result<(), Fault> {
        let storms = storms & hca.wanted_events() & !self.masked_events;
        if storms == 0 || monitor.tolerate(hca.route_events(storms, false))?.is_none() {
            return Ok(());
        }
        self.masked_events |= storms;
        self.unmask_at = monitor.now().saturating_add(STORM_PAUSE);
        for kind in event_types(storms) {
            monitor.totals.add(AdapterCounter::EventStorms, 1);
            monitor.notice(format_args!(
                "event {kind} is storming; masked for {} s",
                STORM_PAUSE.as_secs()
            ));
        }
        Ok(())
    }

    fn unmask_storms<P: Platform>(
        &mut self,
        hca: &Hca<P>,
        monitor: &Monitor<P>,
        now: Duration,
    ) -> Result<(), Fault> {
        let is_due = self.masked_events != 0 && now >= self.unmask_at;
        if is_due
            && monitor
                .tolerate(hca.route_events(self.masked_events, true))?
                .is_some()
        {
            for kind in event_types(core::mem::take(&mut self.masked_events)) {
                monitor.notice(format_args!("event {kind} is unmasked"));
            }
        }
        Ok(())
    }

    fn check_port<P: Platform>(
        &mut self,
        open: &OpenPort<P>,
        now: Duration,
        is_slow_check: bool,
    ) -> Result<(), Fault> {
        let (sma, monitor) = (&open.sma, &open.sma.monitor);
        // Some firmware raises no event when the link reaches Init.
        if is_slow_check || sma.port.with(|port| port.link.is_down()) {
            monitor.tolerate(sma.read_port_info(PortEvents::empty()))?;
        }
        if self.clears_counters {
            monitor.tolerate(open.counters.read_and_clear(sma))?;
        } else if is_slow_check {
            monitor.tolerate(open.counters.read(sma))?;
        }
        let watch = &mut self.ports[sma.number];
        for qp in SpecialQp::ALL {
            let progress = |port: &mut Port<P>| {
                port.queues
                    .as_ref()
                    .and_then(|queues| Stall::progress(&queues.qps[qp].rings.sends))
            };
            if watch.stalls[qp].has_expired(sma.port.with(progress), now) {
                monitor.warn(Warning::Stalled(sma.number, qp));
                open.with_queues(|queues| queues.restart(sma, qp))?;
            }
        }
        port::free_unused_buffers(&sma.port);
        sma.port.with(|port| port.count_unanswered(now));
        let trouble = trouble(open);
        watch.report_link(monitor, sma.number, trouble.link_downs, now);
        if is_slow_check {
            watch.report_drops(monitor, sma.number, trouble, now);
        }
        Ok(())
    }
}

impl PortWatch {
    fn report_link<P: Platform>(
        &mut self,
        monitor: &Monitor<P>,
        port: PortNumber,
        link_downs: u32,
        now: Duration,
    ) {
        if link_downs != self.reported.link_downs && self.link_reports.allows(now) {
            let times = link_downs - core::mem::replace(&mut self.reported.link_downs, link_downs);
            let plural = if times == 1 { "" } else { "s" };
            monitor.log(
                Severity::Warning,
                format_args!(
                    "port {port}: the link went down {times} time{plural} since the last report"
                ),
            );
        }
    }

    fn report_drops<P: Platform>(
        &mut self,
        monitor: &Monitor<P>,
        port: PortNumber,
        trouble: Trouble,
        now: Duration,
    ) {
        if trouble.drops != self.reported.drops && self.drop_reports.allows(now) {
            let [old_full, old_overflows] =
                core::mem::replace(&mut self.reported.drops, trouble.drops);
            let (full, overflows) = (
                trouble.drops[0] - old_full,
                trouble.drops[1] - old_overflows,
            );
            monitor.notice(format_args!("port {port}: receive queue full {full}, overflows {overflows} since the last report"));
        }
        let refused = trouble.full_sends
            - core::mem::replace(&mut self.reported.full_sends, trouble.full_sends);
        if refused != 0 {
            monitor.log(
                Severity::Debug,
                format_args!("port {port}: {refused} sends found their queue full"),
            );
        }
    }
}

fn trouble<P: Platform>(OpenPort { sma, .. }: &OpenPort<P>) -> Trouble {
    let totals = sma.monitor.port_totals(sma.number);
    let overflows = (totals.link(LinkCounter::Vl15Dropped))
        .saturating_add(totals.link(LinkCounter::ExcessiveBufferOverruns));
    Trouble {
        drops: [totals.queue(QueueCounter::ReceiveQueueFull), overflows],
        full_sends: totals.queue(QueueCounter::SendQueueFull),
        link_downs: sma.port.with(|port| port.link.status.link_downs),
    }
}

fn event_types(mask: u64) -> impl Iterator<Item = EventType> {
    (0..64)
        .map(EventType)
        .filter(move |kind| mask & kind.mask() != 0)
}
