//! Matches replies to requests, in bounded memory.

use alloc::collections::{TryReserveError, VecDeque};

use ib_mad::{MAX_HOPS, Mad, class};

use crate::record::MAD_HEADER_LEN;
use crate::{Direction, Record};

/// Where and when a MAD was seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sighting {
    /// The caller's name for the packet: a sequence or frame number.
    pub id: u64,
    /// Nanoseconds, on any one clock.
    pub time_ns: u64,
    /// The adapter's slot.
    pub slot: u8,
    /// The port.
    pub port: u8,
    /// The QP.
    pub qp: u8,
    /// A capture may not say.
    pub direction: Option<Direction>,
    /// The LID at the other end. Without a direction: the source of a request,
    /// and the destination of a reply.
    pub peer_lid: u16,
}

impl Sighting {
    /// The sighting that a record stands for, timed by uptime.
    pub fn of(record: &Record) -> Self {
        let origin = record.origin();
        Self {
            id: record.sequence(),
            time_ns: origin.uptime_ns,
            slot: record.slot(),
            port: origin.port,
            qp: origin.qp,
            direction: Some(record.direction()),
            peer_lid: record.peer_lid().unwrap_or(0),
        }
    }
}

/// A request that waits, or waited, for its reply.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The first try.
    pub first: Sighting,
    /// When the last try was seen.
    pub last_time_ns: u64,
    /// How often the request was seen.
    pub tries: u32,
    tid: u64,
    class: u8,
    /// Attribute and modifier.
    subject: (u16, u32),
    header: [u8; MAD_HEADER_LEN],
    path: [u8; MAX_HOPS + 1],
}

impl Request {
    fn new(seen: &Sighting, mad: &Mad) -> Self {
        Self {
            first: *seen,
            last_time_ns: seen.time_ns,
            tries: 1,
            tid: mad.tid(),
            class: mad.class(),
            subject: (mad.attribute(), mad.modifier()),
            header: mad.0.first_chunk().copied().unwrap_or_default(),
            path: *mad.initial_path(),
        }
    }

    /// The request's common header and directed route, in a MAD that holds nothing else.
    pub fn mad(&self) -> Mad {
        let mut mad = Mad::padded(&self.header);
        if mad.is_directed() {
            *mad.initial_path_mut() = self.path;
            mad.set_dr_slid(ib_mad::PERMISSIVE_LID);
            mad.set_dr_dlid(ib_mad::PERMISSIVE_LID);
        }
        mad
    }

    /// The time from the last try to `reply`.
    pub fn round_trip_ns(&self, reply: &Sighting) -> u64 {
        reply.time_ns.saturating_sub(self.last_time_ns)
    }

    fn is_transaction_of(&self, seen: &Sighting, mad: &Mad) -> bool {
        self.tid == mad.tid()
            && self.class == mad.class()
            && (self.first.slot, self.first.port) == (seen.slot, seen.port)
    }
}

/// What a MAD meant for pairing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It needs no reply, or answers a request that was not seen.
    Unrelated,
    /// It is a new request.
    Waiting,
    /// It is a new request, and the oldest one, given here, had to make room.
    /// That one may still be answered.
    Displaced(Request),
    /// It repeats a waiting request.
    Retry,
    /// It answers this request.
    Answered(Request),
}

/// The requests that wait for replies, in the order of their last tries.
#[derive(Debug)]
pub struct Pairing {
    waiting: VecDeque<Request>,
    limit: usize,
}

impl Pairing {
    /// A request counts as unanswered this long after its last try. The
    /// InfiniBand tools retry after one second, and OpenSM sooner.
    pub const TIMEOUT_NS: u64 = 2_000_000_000;

    /// Allocates room for `limit` waiting requests.
    pub fn new(limit: usize) -> Result<Self, TryReserveError> {
        let limit = limit.max(1);
        let mut waiting = VecDeque::new();
        waiting.try_reserve_exact(limit)?;
        Ok(Self { waiting, limit })
    }

    /// Takes note of one MAD. Call [`Self::pop_unanswered`] with its time first.
    pub fn observe(&mut self, seen: &Sighting, mad: &Mad) -> Outcome {
        if is_transfer_overhead(mad) {
            Outcome::Unrelated
        } else if mad.is_response() {
            self.answer(seen, mad)
        } else if mad.expects_response() {
            self.ask(seen, mad)
        } else {
            Outcome::Unrelated
        }
    }

    fn ask(&mut self, seen: &Sighting, mad: &Mad) -> Outcome {
        let earlier = self.waiting.iter().rposition(|request| {
            request.is_transaction_of(seen, mad)
                && (request.first.direction, request.first.peer_lid)
                    == (seen.direction, seen.peer_lid)
                && request.subject == (mad.attribute(), mad.modifier())
        });
        if let Some(mut request) = earlier.and_then(|index| self.waiting.remove(index)) {
            request.tries = request.tries.saturating_add(1);
            request.last_time_ns = seen.time_ns;
            self.waiting.push_back(request);
            return Outcome::Retry;
        }
        let full = self.waiting.len() == self.limit;
        let displaced = self.waiting.pop_front_if(|_| full);
        self.waiting.push_back(Request::new(seen, mad));
        displaced.map_or(Outcome::Waiting, Outcome::Displaced)
    }

    fn answer(&mut self, seen: &Sighting, mad: &Mad) -> Outcome {
        let candidate = |request: &Request| {
            request.is_transaction_of(seen, mad)
                && (seen.direction.is_none() || request.first.direction != seen.direction)
        };
        // Two hosts may choose one TID. But a reply may also come from another
        // LID than was asked, as a directed route's does.
        let same_peer = |request: &Request| request.first.peer_lid == seen.peer_lid;
        let exact = (self.waiting.iter()).rposition(|it| candidate(it) && same_peer(it));
        exact
            .or_else(|| self.waiting.iter().position(candidate))
            .and_then(|index| self.waiting.remove(index))
            .map_or(Outcome::Unrelated, Outcome::Answered)
    }

    /// Removes a request whose time was up at `now_ns`. At the end of a trace, pass `u64::MAX`.
    pub fn pop_unanswered(&mut self, now_ns: u64) -> Option<Request> {
        let due = self.next_deadline_ns()? <= now_ns;
        self.waiting.pop_front_if(|_| due)
    }

    /// When the next request's time will be up.
    pub fn next_deadline_ns(&self) -> Option<u64> {
        let oldest = self.waiting.front()?;
        Some(oldest.last_time_ns.saturating_add(Self::TIMEOUT_NS))
    }

    /// Forgets every request. Call it after a loss, since their replies may be among the lost.
    pub fn forget(&mut self) {
        self.waiting.clear();
    }
}

/// Whether this is part of an RMPP transfer, other than its first segment. An
/// acknowledgement has the opposite response bit, and would pass for a request.
fn is_transfer_overhead(mad: &Mad) -> bool {
    const ACTIVE: u8 = 1;
    const FIRST: u8 = 2;
    const DATA: u8 = 1;
    let uses_rmpp = matches!(
        mad.class(),
        class::SUBN_ADM | 0x06 | 0x10 | 0x12 | 0x30..=0x4f
    );
    match mad.0.get(MAD_HEADER_LEN..) {
        Some(&[_version, kind, flags, ..]) if uses_rmpp && flags & ACTIVE != 0 => {
            kind != DATA || flags & FIRST == 0
        }
        _ => false,
    }
}
