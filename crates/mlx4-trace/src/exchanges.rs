//! One adapter's records, as the exchange model of `ib-mad` takes them.

use alloc::collections::TryReserveError;

use ib_mad::exchange::{Address, Exchange, Outcome, Packet, Progress, Tracker};
use ib_mad::{Direction, Mad, Summary};

use crate::Record;

/// Where and when a record was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heading {
    /// The record's number.
    pub sequence: u64,
    /// Nanoseconds since boot.
    pub uptime_ns: u64,
    /// The adapter's slot.
    pub slot: u8,
    /// The port.
    pub port: u8,
    /// The QP.
    pub qp: u8,
    /// The way that the packet went.
    pub direction: Direction,
}

impl Heading {
    /// That of `record`.
    pub fn of(record: &Record) -> Self {
        let origin = record.origin();
        Self {
            sequence: record.sequence(),
            uptime_ns: origin.uptime_ns,
            slot: record.slot(),
            port: origin.port,
            qp: origin.qp,
            direction: record.direction(),
        }
    }

    /// The line for `mad`, which went from and to `lids`.
    pub fn summary(self, mad: &Mad, lids: (u16, u16)) -> Summary<'_> {
        let port = (self.direction == Direction::Receive).then_some(self.port);
        mad.summary().between(lids.0, lids.1).received_at(port)
    }
}

/// What is kept of a request's first try.
#[derive(Clone, Debug)]
pub struct Request {
    /// Its record.
    pub heading: Heading,
    /// The source and the destination.
    pub lids: (u16, u16),
    /// [`Record::covers_reply`].
    pub covers_reply: bool,
    /// The MAD, with its keys masked.
    pub mad: Mad,
}

impl Request {
    /// The LID at the other end.
    pub fn peer_lid(&self) -> u16 {
        match self.heading.direction {
            Direction::Send => self.lids.1,
            Direction::Receive => self.lids.0,
        }
    }
}

/// What a reply answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    /// The record of the request's first try.
    pub request: u64,
    /// The time since its last try.
    pub round_trip_ns: u64,
    /// How often it was seen.
    pub tries: u32,
    /// The reply came after its deadline.
    pub is_late: bool,
}

impl Answer {
    /// What the reply to `exchange` answers, if one has begun. `request` numbers the first try.
    pub fn of<T>(exchange: &Exchange<T>, request: u64) -> Option<Self> {
        Some(Self {
            request,
            round_trip_ns: exchange.round_trip_ns()?,
            tries: exchange.tries(),
            is_late: exchange.is_late(),
        })
    }
}

/// What a record is to those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Observed {
    /// It is a reply.
    pub answer: Option<Answer>,
    /// It repeats a request.
    pub is_retry: bool,
}

/// The exchanges of one adapter, followed as time passes.
#[derive(Debug)]
pub struct Exchanges {
    tracker: Tracker<Request>,
    /// Nothing went unseen up to this uptime.
    seen_ns: u64,
}

impl Exchanges {
    /// See [`Tracker::new`].
    pub fn new(capacity: u16) -> Result<Self, TryReserveError> {
        Ok(Self {
            tracker: Tracker::new(capacity)?,
            seen_ns: 0,
        })
    }

    /// Says that packets have gone unseen since the clock was last moved.
    pub fn gap(&mut self) {
        self.tracker.gap(self.seen_ns, |_| true);
    }

    /// Moves the clock to the time of `record`. Call it before [`Self::observe`].
    pub fn advance_to(&mut self, record: &Record) {
        if record.follows_gap() {
            self.gap();
        }
        self.advance(record.origin().uptime_ns);
    }

    /// Moves the clock to `uptime_ns`, up to which every record has been observed.
    pub fn advance(&mut self, uptime_ns: u64) {
        self.seen_ns = uptime_ns;
    }

    /// An exchange whose time is up. Each is given once, and may yet be answered late.
    pub fn pop_overdue(&mut self) -> Option<(Outcome, &Exchange<Request>)> {
        self.tracker.pop_overdue(self.seen_ns)
    }

    /// An exchange that still waits when there will be no more records.
    pub fn pop_at_end(&mut self) -> Option<(Outcome, &Exchange<Request>)> {
        self.tracker.finish(self.seen_ns)
    }

    /// When to call [`Self::pop_overdue`] at the latest. `None` if nothing waits.
    pub fn next_deadline_ns(&self) -> Option<u64> {
        self.tracker.next_deadline_ns()
    }

    /// Takes one record. `evicted` hears of an exchange that had to make room for it.
    #[inline(never)]
    pub fn observe(
        &mut self,
        record: &Record,
        evicted: &mut dyn FnMut(Outcome, &Exchange<Request>),
    ) -> Observed {
        let mut observed = Observed::default();
        if let Some((mad, lids)) = record.mad().zip(record.lids()) {
            let heading = Heading::of(record);
            let packet = Packet {
                interface: heading.port.into(),
                direction: Some(heading.direction),
                covers_reply: record.covers_reply(),
                ..Packet::between(
                    Address::lid(lids.0),
                    Address::lid(lids.1),
                    heading.uptime_ns,
                )
            };
            let keep = || {
                let mut mad = mad.clone();
                mad.mask_keys();
                Request {
                    heading,
                    lids,
                    covers_reply: packet.covers_reply,
                    mad,
                }
            };
            self.tracker
                .observe(&packet, mad, keep, |progress, exchange| match progress {
                    Progress::Retry => observed.is_retry = true,
                    Progress::Reply => {
                        observed.answer = Answer::of(exchange, exchange.request.heading.sequence)
                    }
                    Progress::Evicted(outcome) => evicted(outcome, exchange),
                    Progress::Continued | Progress::Duplicate | Progress::Settled(_) => {}
                });
        }
        if record.precedes_gap() {
            self.gap();
        }
        observed
    }
}
