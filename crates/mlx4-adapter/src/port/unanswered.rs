//! Counts a port's requests that get no response.

use core::sync::atomic::AtomicU32;
use core::time::Duration;

use ib_mad::exchange::{Exchange, MadWords, Outcome, Packet, Progress, TIMEOUT_NS, Tracker};
use ib_mad::{Direction, MAD_SIZE, Mad, Role};
use ib_wire::Lid;
use mlx4_abi::counters::MadCounter;

use crate::error::Error;
use crate::monitor::PortTotals;

/// Seven eighths of these can wait at once. Beyond that the count is marked as a lower bound.
const EXCHANGES: u16 = 4096;
/// A request is counted after 5 s. The rest allows for a clock that lags by one health check.
const WAIT_NS: u64 = 5_500_000_000;

pub struct Unanswered {
    /// It keeps each request's class.
    tracker: Tracker<u8>,
    /// The time of the last health check, so that a packet costs no reading of the clock.
    now_ns: u64,
}

impl Unanswered {
    pub fn new() -> Result<Self, Error> {
        Ok(Self {
            tracker: Tracker::new(EXCHANGES)?,
            now_ns: 0,
        })
    }

    pub fn set_time(&mut self, now: Duration) {
        self.now_ns = now.as_nanos() as u64;
    }

    #[inline(never)]
    pub fn sent(&mut self, mad: &[AtomicU32; MAD_SIZE / 4], to: Lid, totals: &PortTotals) {
        self.observe(Direction::Send, to, mad, totals);
    }

    pub fn received(&mut self, mad: &Mad, from: Lid, totals: &PortTotals) {
        // Other ports' requests would only take room from ours.
        if mad.role() != Role::Request {
            self.observe(Direction::Receive, from, mad, totals);
        }
    }

    /// Counts the requests whose time is up.
    pub fn expire(&mut self, now: Duration, totals: &PortTotals) {
        self.set_time(now);
        let due_ns = (self.now_ns + TIMEOUT_NS).saturating_sub(WAIT_NS);
        while let Some((outcome, exchange)) = self.tracker.pop_overdue(due_ns) {
            if outcome == Outcome::Unanswered {
                count(exchange, totals);
            }
        }
    }

    /// Notes that the port has stopped: a response that comes now is not seen.
    pub fn interrupt(&mut self) {
        self.tracker.gap(self.now_ns, |_| true);
    }

    #[inline(always)]
    fn observe(
        &mut self,
        direction: Direction,
        peer: Lid,
        mad: &impl MadWords,
        totals: &PortTotals,
    ) {
        let packet = Packet::at_port(direction, peer.0, self.now_ns);
        let class = || mad.word(0)[1];
        self.tracker
            .observe(&packet, mad, class, |progress, exchange| match progress {
                Progress::Evicted(Outcome::Unanswered) => count(exchange, totals),
                Progress::Evicted(Outcome::Undecided) => totals.mark_unanswered(),
                _ => {}
            });
    }
}

fn count(exchange: &Exchange<u8>, totals: &PortTotals) {
    if exchange.direction() == Some(Direction::Send) {
        totals.count_mad(MadCounter::Unanswered, exchange.request);
    }
}
