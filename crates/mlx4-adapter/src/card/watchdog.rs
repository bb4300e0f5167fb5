//! Periodic checks. They run under the wait lock, so never during a dump, a start or a stop, and
//! they are driven by the clock, so a late or failed round does not cost the next.

use core::time::Duration;

use connectx::entry::EventType;
use ib_mad::PortState;
use mlx4_stats::{AdapterCounter, LinkCounter, MadCounter, QueueCounter, RateLimit};

use super::{Card, Complaint, of_port};
use crate::{Fault, MAX_PORTS, Platform, Qp, SERVICE_PERIOD, Severity};

/// A little under the service period, so that a timer's jitter skips no glance.
const GLANCE_PERIOD: Duration = SERVICE_PERIOD.saturating_sub(Duration::from_millis(100));
const TICK_PERIOD: Duration = Duration::from_secs(5);
const STALL_LIMIT: Duration = Duration::from_secs(30);
const STORM_PAUSE: Duration = Duration::from_secs(60);

/// A send queue that had work, and when it was first seen at this count.
#[derive(Clone, Copy)]
struct Stall {
    retired: u32,
    since: Duration,
}

#[derive(Default)]
struct PortWatch {
    stalls: [Option<Stall>; 2],
    error_dumps: RateLimit,
    drop_reports: RateLimit,
    /// The receive-queue-full and overflow totals at the last report, or else at the start.
    reported_drops: [u64; 2],
    reported_full_sends: u64,
}

#[derive(Default)]
pub struct Watchdog {
    next_glance: Duration,
    next_tick: Duration,
    /// The event that was waiting at the last look.
    suspect_event: Option<u32>,
    masked_events: u64,
    unmask_at: Duration,
    ports: [PortWatch; MAX_PORTS],
}

impl Watchdog {
    pub fn allows_error_dump(&mut self, port: u8, now: Duration) -> bool {
        of_port(&mut self.ports, port).error_dumps.allows(now)
    }
}

fn event_types(mask: u64) -> impl Iterator<Item = EventType> {
    (0..64)
        .map(EventType)
        .filter(move |kind| mask & kind.mask() != 0)
}

impl<P: Platform> Card<'_, P> {
    pub fn start_watchdog(&mut self) {
        self.control.run.watchdog.next_tick = self.platform().uptime().saturating_add(TICK_PERIOD);
        for port in self.served_ports() {
            let (drops, full_sends) = (self.drops(port), self.full_sends(port));
            let watch = self.watch_of(port);
            (watch.reported_drops, watch.reported_full_sends) = (drops, full_sends);
        }
    }

    /// Does the checks that are due.
    pub fn watch(&mut self) -> Result<(), Fault> {
        let now = self.platform().uptime();
        let watchdog = &mut self.control.run.watchdog;
        if now < watchdog.next_glance {
            return Ok(());
        }
        watchdog.next_glance = now.saturating_add(GLANCE_PERIOD);
        let is_tick = now >= watchdog.next_tick;
        if is_tick {
            // Keeps the beat, but does not make up for ticks missed in the debugger.
            watchdog.next_tick = watchdog
                .next_tick
                .saturating_add(TICK_PERIOD)
                .max(now.saturating_add(TICK_PERIOD / 2));
        }

        self.check_alive("the health check")?;
        self.recover_lost_interrupt();
        for port in self.served_ports() {
            if self.is_running() {
                self.watch_port(port, now, is_tick)?;
            }
        }
        if is_tick {
            self.adapter.events.forget_counts();
            self.unmask_storms(now)?;
            self.summarize_complaints(now);
        }
        Ok(())
    }

    fn watch_port(&mut self, port: u8, now: Duration, is_tick: bool) -> Result<(), Fault> {
        // Some firmware raises no event when the link reaches Init.
        if is_tick || self.adapter.on_port(port, |port| port.link.status.state) == PortState::DOWN.0
        {
            self.attempt(|card| card.read_port_info(port))?;
        }
        if self.adapter.options.clear_counters {
            self.attempt(|card| card.read_and_clear_counters(port))?;
        } else if is_tick {
            self.attempt(|card| card.read_counters(port))?;
        }
        Qp::ALL
            .into_iter()
            .try_for_each(|qp| self.check_progress(port, qp, now))?;
        self.adapter.free_unused_buffers(port);
        if is_tick {
            let totals = self.adapter.statistics.port(port);
            let count = |class| totals.count_mad(MadCounter::Unanswered, class);
            self.adapter
                .on_port(port, |port| port.open_requests.expire(count));
            self.report_drops(port, now);
        }
        Ok(())
    }

    /// An event that is still waiting at the next look has lost its interrupt.
    pub fn recover_lost_interrupt(&mut self) {
        let waiting = self.adapter.events.waiting();
        let suspect = core::mem::replace(&mut self.control.run.watchdog.suspect_event, waiting);
        if waiting.is_some() && waiting == suspect {
            self.adapter
                .statistics
                .add(AdapterCounter::LostInterrupts, 1);
            self.complain(Complaint::LostInterrupt);
            self.adapter.process_events();
        }
    }

    fn check_progress(&mut self, port: u8, qp: Qp, now: Duration) -> Result<(), Fault> {
        let progress = self.adapter.on_port(port, |port| {
            port.pair(qp)
                .filter(|pair| pair.in_flight() != 0)
                .map(|pair| pair.retired)
        });
        let Some(stall) = self.watch_of(port).stalls.get_mut(usize::from(qp.number())) else {
            return Ok(());
        };
        *stall = progress.map(|retired| {
            stall
                .filter(|stall| stall.retired == retired)
                .unwrap_or(Stall {
                    retired,
                    since: now,
                })
        });
        if stall
            .take_if(|stall| now.saturating_sub(stall.since) >= STALL_LIMIT)
            .is_none()
        {
            return Ok(());
        }
        self.complain(Complaint::Stalled { port, qp });
        self.restart_queue_pair(port, qp)
    }

    pub fn mask_storms(&mut self, storms: u64) -> Result<(), Fault> {
        let storms = storms & self.wanted_events() & !self.control.run.watchdog.masked_events;
        if storms == 0
            || self
                .attempt(|card| card.route_events(storms, false))?
                .is_none()
        {
            return Ok(());
        }
        let unmask_at = self.platform().uptime().saturating_add(STORM_PAUSE);
        let watchdog = &mut self.control.run.watchdog;
        (watchdog.masked_events, watchdog.unmask_at) = (watchdog.masked_events | storms, unmask_at);
        for kind in event_types(storms) {
            self.adapter.statistics.add(AdapterCounter::EventStorms, 1);
            let seconds = STORM_PAUSE.as_secs();
            self.platform().log(
                Severity::Notice,
                format_args!("event {kind} is storming; masked for {seconds} s"),
            );
        }
        Ok(())
    }

    fn unmask_storms(&mut self, now: Duration) -> Result<(), Fault> {
        let Watchdog {
            masked_events,
            unmask_at,
            ..
        } = self.control.run.watchdog;
        if masked_events == 0
            || now < unmask_at
            || self
                .attempt(|card| card.route_events(masked_events, true))?
                .is_none()
        {
            return Ok(());
        }
        self.control.run.watchdog.masked_events = 0;
        for kind in event_types(masked_events) {
            self.platform()
                .log(Severity::Notice, format_args!("event {kind} is unmasked"));
        }
        Ok(())
    }

    fn report_drops(&mut self, port: u8, now: Duration) {
        let platform = self.platform();
        let (drops, full_sends) = (self.drops(port), self.full_sends(port));
        let watch = self.watch_of(port);
        if drops != watch.reported_drops && watch.drop_reports.allows(now) {
            let ([full, overflows], [old_full, old_overflows]) =
                (drops, core::mem::replace(&mut watch.reported_drops, drops));
            let (full, overflows) = (full - old_full, overflows - old_overflows);
            platform.log(Severity::Notice, format_args!("port {port}: receive queue full {full}, overflows {overflows} since the last report"));
        }
        let refused = full_sends - core::mem::replace(&mut watch.reported_full_sends, full_sends);
        if refused != 0 {
            platform.log(
                Severity::Debug,
                format_args!("port {port}: {refused} sends found their queue full"),
            );
        }
    }

    /// MADs that found the driver's queues full, and packets that found the card's so.
    fn drops(&self, port: u8) -> [u64; 2] {
        let totals = self.adapter.statistics.port(port);
        let overflows = totals
            .link(LinkCounter::Vl15Dropped)
            .saturating_add(totals.link(LinkCounter::ExcessiveBufferOverruns));
        [totals.queue(QueueCounter::ReceiveQueueFull), overflows]
    }

    fn full_sends(&self, port: u8) -> u64 {
        self.adapter
            .statistics
            .port(port)
            .queue(QueueCounter::SendQueueFull)
    }

    fn watch_of(&mut self, port: u8) -> &mut PortWatch {
        of_port(&mut self.control.run.watchdog.ports, port)
    }
}
