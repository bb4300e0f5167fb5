//! A file's entries, as the exchange model of `ib-mad` takes them.

use std::collections::TryReserveError;
use std::fmt;

use ib_mad::exchange::{Address, Exchange, Outcome, Packet, Progress, Tracker};
use ib_mad::{Direction, Mad, Summary};
use mlx4_trace::{Answer, Observed};

use super::consumer::End;
use super::entry::{Datagram, Endpoint, Place};
use super::output::Microseconds;

/// Exchanges that are kept. OpenSM has 4 on the wire by default.
const CAPACITY: u16 = 8192;

/// What is kept of an exchange's first packet. Only its one line is ever shown, which has no key.
#[derive(Clone)]
pub struct Request {
    pub place: Place,
    pub ends: [Endpoint; 2],
    pub mad: Mad,
    length: usize,
    covers_reply: Option<bool>,
}

impl Request {
    pub fn lids(&self) -> (u16, u16) {
        self.ends.map(|end| end.lid().unwrap_or(0)).into()
    }

    pub fn summary(&self) -> Summary<'_> {
        self.place.summary(&self.mad, self.length, self.lids())
    }
}

/// How an exchange ended.
pub struct Verdict<'a> {
    pub outcome: Outcome,
    pub exchange: &'a Exchange<Request>,
    /// The input ended before the exchange's deadline.
    pub is_cut_short: bool,
    /// It is undecided because replies were not being recorded.
    pub lacks_replies: bool,
}

/// `frame 2 to LID 4, 1 try: PerfMgt Get ...`
impl fmt::Display for Verdict<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (exchange, request) = (self.exchange, &self.exchange.request);
        let [from, to] = request.ends;
        write!(f, "frame {}", request.place.frame)?;
        match request.place.direction {
            _ if request.mad.is_directed() => {}
            Some(Direction::Send) => write!(f, " to {to}")?,
            Some(Direction::Receive) => write!(f, " from {from}")?,
            None => write!(f, " from {from} to {to}")?,
        }
        match exchange.tries() {
            1 => f.write_str(", 1 try")?,
            tries => write!(f, ", {tries} tries")?,
        }
        match (self.outcome, exchange.transfer(), exchange.round_trip_ns()) {
            (Outcome::Incomplete, Some(transfer), _) => write!(f, ", {transfer}")?,
            (Outcome::Late, _, Some(time_ns)) => write!(f, ", after {}", Microseconds(time_ns))?,
            _ => {}
        }
        if self.is_cut_short {
            f.write_str(", then the input ends")?;
        }
        write!(f, ": {}", request.summary())
    }
}

/// What the input as a whole has shown so far.
#[derive(Default)]
struct Evidence {
    has_received: bool,
    longest_round_trip_ns: u64,
}

impl Evidence {
    fn verdict<'a>(&self, outcome: Outcome, exchange: &'a Exchange<Request>) -> Verdict<'a> {
        let request = &exchange.request;
        // A capture of ours that does not say what it recorded may hold only sends.
        let covers_reply =
            (request.covers_reply).unwrap_or(request.place.origin.is_none() || self.has_received);
        let lacks_replies =
            !covers_reply && matches!(outcome, Outcome::Unanswered | Outcome::Undecided);
        Verdict {
            outcome: if lacks_replies {
                Outcome::Undecided
            } else {
                outcome
            },
            exchange,
            is_cut_short: false,
            lacks_replies,
        }
    }
}

pub struct Exchanges {
    tracker: Tracker<Request>,
    evidence: Evidence,
    /// The time of the last MAD of each adapter, and under `UNPLACED` of any.
    seen_ns: [u64; UNPLACED + 1],
}

/// Adapters with higher numbers share the place of the captures that name none.
const UNPLACED: usize = 64;

fn index_of(adapter: Option<u32>) -> usize {
    adapter.map_or(UNPLACED, |adapter| UNPLACED.min(adapter as usize))
}

fn address(end: Endpoint) -> Address {
    match end {
        Endpoint::Lid(lid) => Address::lid(lid),
        Endpoint::Gid(gid) => Address::gid(&gid.octets()),
    }
}

impl Exchanges {
    pub fn new() -> Result<Self, TryReserveError> {
        Ok(Self {
            tracker: Tracker::new(CAPACITY)?,
            evidence: Evidence::default(),
            seen_ns: [0; _],
        })
    }

    /// Takes one MAD. `report` hears of each exchange that ends with it.
    pub fn observe(
        &mut self,
        place: &Place,
        datagram: &Datagram<'_>,
        mut report: impl FnMut(Verdict<'_>),
    ) -> Observed {
        let (ends, evidence) = (datagram.ends(), &mut self.evidence);
        evidence.has_received |= place.direction == Some(Direction::Receive);
        self.seen_ns[index_of(place.origin.map(|origin| origin.adapter))] = place.time_ns;
        let packet = Packet {
            // A port keeps its name, but not its number, through the files of a rotated capture.
            interface: (place.origin).map_or(place.interface, |it| {
                !(it.adapter << 8 | u32::from(it.port))
            }),
            direction: place.direction,
            covers_reply: datagram.covers_reply != Some(false),
            ..Packet::between(address(ends[0]), address(ends[1]), place.time_ns)
        };
        let keep = || Request {
            place: *place,
            ends,
            mad: datagram.mad.clone(),
            length: datagram.length,
            covers_reply: datagram.covers_reply,
        };
        let mut observed = Observed::default();
        self.tracker.observe(
            &packet,
            datagram.mad,
            keep,
            |progress, exchange| match progress {
                Progress::Retry => observed.is_retry = true,
                Progress::Reply => {
                    observed.answer = Answer::of(exchange, exchange.request.place.frame);
                    let time_ns = exchange.round_trip_ns().unwrap_or(0);
                    evidence.longest_round_trip_ns = evidence.longest_round_trip_ns.max(time_ns);
                }
                Progress::Settled(outcome) | Progress::Evicted(outcome) => {
                    report(evidence.verdict(outcome, exchange))
                }
                Progress::Continued | Progress::Duplicate => {}
            },
        );
        observed
    }

    pub fn gap(&mut self, adapter: Option<u32>) {
        let is_affected = |request: &Request| {
            adapter.is_none() || adapter == request.place.origin.map(|origin| origin.adapter)
        };
        self.tracker
            .gap(self.seen_ns[index_of(adapter)], is_affected);
    }

    /// Gives up the exchanges that were due at `time_ns`.
    pub fn expire(&mut self, time_ns: u64, mut report: impl FnMut(Verdict<'_>)) {
        while let Some((outcome, exchange)) = self.tracker.pop_overdue(time_ns) {
            report(self.evidence.verdict(outcome, exchange));
        }
    }

    /// Reports the exchanges that still wait, in the order of the input, whose last entry was at `last_ns`.
    pub fn finish(&mut self, end: End, last_ns: u64, mut report: impl FnMut(Verdict<'_>)) {
        let (end_ns, known_ns) = match end {
            End::At(end_ns) => (end_ns.max(last_ns), end_ns.max(last_ns)),
            End::Unread => (last_ns, last_ns),
            End::Unstated | End::Lossy => (u64::MAX, last_ns),
        };
        if end == End::Lossy {
            self.tracker.gap(0, |_| true);
        }
        let mut left = Vec::new();
        while let Some((outcome, exchange)) = self.tracker.finish(end_ns) {
            left.push((outcome, exchange.clone()));
        }
        left.sort_unstable_by_key(|(_, exchange)| exchange.request.place.frame);
        let longest_ns = self.evidence.longest_round_trip_ns;
        for (outcome, exchange) in &left {
            let is_failure = matches!(outcome, Outcome::Unanswered | Outcome::Incomplete);
            let is_cut_short = is_failure && exchange.deadline_ns() > known_ns;
            // Other replies of this input took longer than this request has had.
            let is_in_flight = (*outcome, exchange.tries(), is_cut_short)
                == (Outcome::Unanswered, 1, true)
                && known_ns.saturating_sub(exchange.request.place.time_ns) < longest_ns;
            let outcome = if is_in_flight {
                Outcome::Undecided
            } else {
                *outcome
            };
            report(Verdict {
                is_cut_short,
                ..self.evidence.verdict(outcome, exchange)
            });
        }
    }
}
