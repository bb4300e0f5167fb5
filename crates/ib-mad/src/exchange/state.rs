//! One exchange, and what may be said of it.

use super::message::Identity;
use super::transfer::Transfer;
use crate::Direction;

/// A reply is due this long after a request's last try, and a segment after the one before. The
/// InfiniBand tools retry after one second, and OpenSM sooner. CM adds the time that it announces.
pub const TIMEOUT_NS: u64 = 2_000_000_000;

/// A request that comes again later than this after its deadline is a new one with the same TID.
const LATEST_RETRY_NS: u64 = 60_000_000_000;
/// Tries that follow each other faster than this may be copies of one.
const EARLIEST_RETRY_NS: u64 = 50_000_000;

/// How an exchange ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The whole reply came, and began in time.
    Answered,
    /// The whole reply came, and began after the deadline.
    Late,
    /// The reply [is an error](crate::Mad::is_error), or either end aborted the transfer.
    Refused,
    /// A transfer began and did not finish.
    Incomplete,
    /// No reply came, and one would have been seen.
    Unanswered,
    /// No whole reply was seen, but one may have come.
    Undecided,
}

impl Outcome {
    /// The outcome in lower case.
    pub fn name(self) -> &'static str {
        match self {
            Self::Answered => "answered",
            Self::Late => "late",
            Self::Refused => "refused",
            Self::Incomplete => "incomplete",
            Self::Unanswered => "unanswered",
            Self::Undecided => "undecided",
        }
    }
}

/// What opened an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Opener {
    Request,
    /// It may be answered, and need not be.
    Trap,
    /// A reply whose request was not seen, or a transfer that needs no reply.
    Unsolicited,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum State {
    Waiting,
    /// Its deadline was reported. It is kept for a slow retry or a late reply.
    Overdue,
    /// It is kept to recognise duplicates.
    Closed,
}

/// A request and what has come of it.
#[derive(Clone, Debug)]
pub struct Exchange<T> {
    /// What the caller kept of the first packet.
    pub request: T,
    pub(super) identity: Identity,
    pub(super) interface: u32,
    pub(super) direction: Option<Direction>,
    pub(super) method: u8,
    pub(super) opener: Opener,
    pub(super) state: State,
    /// A reply to the last try may have gone unseen.
    pub(super) is_blind: bool,
    /// The same request had just been answered, so this may be a stray copy.
    pub(super) is_repeat: bool,
    /// A bit for each outcome that was reported when its time was up.
    pub(super) reported: u8,
    pub(super) is_aborted: bool,
    pub(super) tries: u32,
    pub(super) first_ns: u64,
    pub(super) last_ns: u64,
    pub(super) deadline_ns: u64,
    /// The outcome if the reply that has begun is whole.
    pub(super) reply: Option<Outcome>,
    pub(super) round_trip_ns: u64,
    /// The reply's once that has begun, and until then the request's.
    pub(super) transfer: Transfer,
}

impl<T> Exchange<T> {
    /// The way that the request went, if that is known.
    pub fn direction(&self) -> Option<Direction> {
        self.direction
    }

    /// How often the request was seen.
    pub fn tries(&self) -> u32 {
        self.tries
    }

    /// When the next packet is or was due.
    pub fn deadline_ns(&self) -> u64 {
        self.deadline_ns
    }

    /// The time from the last try to the start of the reply. An aborted exchange has none.
    pub fn round_trip_ns(&self) -> Option<u64> {
        (self.reply.is_some() && !self.is_aborted).then_some(self.round_trip_ns)
    }

    /// Whether the reply began after the deadline, and was no error.
    pub fn is_late(&self) -> bool {
        self.reply == Some(Outcome::Late)
    }

    /// The RMPP transfer, if one has begun.
    pub fn transfer(&self) -> Option<&Transfer> {
        self.transfer.is_started().then_some(&self.transfer)
    }

    /// Whether it is closed, or lacks only the last acknowledgement of its reply.
    #[inline]
    pub(super) fn has_ended(&self) -> bool {
        self.state == State::Closed || (self.reply.is_some() && self.transfer.is_complete())
    }

    /// Whether a packet at `time_ns` is near enough to be another try, or a copy of one.
    #[inline]
    pub(super) fn is_current(&self, time_ns: u64) -> bool {
        match self.has_ended() {
            true => time_ns.abs_diff(self.deadline_ns.saturating_sub(TIMEOUT_NS)) < TIMEOUT_NS,
            false => time_ns.saturating_sub(self.deadline_ns) < LATEST_RETRY_NS,
        }
    }

    /// Whether the last try has waited half as long as the requester did before it tried again.
    /// A requester's timeout is many times the round trip that it expects.
    pub(super) fn has_outwaited_retries(&self, now_ns: u64) -> bool {
        let span_ns = self.last_ns.saturating_sub(self.first_ns);
        let interval_ns = span_ns.checked_div(u64::from(self.tries) - 1).unwrap_or(0);
        interval_ns >= EARLIEST_RETRY_NS
            && self.transfer().is_none()
            && now_ns.saturating_sub(self.last_ns) >= interval_ns / 2
    }

    /// The outcome if nothing more comes. `is_due` says that enough time has passed.
    #[cold]
    pub(super) fn verdict(&self, is_due: bool) -> Option<Outcome> {
        let is_certain = is_due && !self.is_blind;
        let is_cut_short = self.transfer.is_started() && !self.transfer.is_complete();
        let may_be_copy =
            self.is_repeat && self.last_ns.saturating_sub(self.first_ns) < EARLIEST_RETRY_NS;
        match (self.opener, self.reply) {
            _ if is_cut_short && is_certain => Some(Outcome::Incomplete),
            (Opener::Trap | Opener::Unsolicited, _) => None,
            (_, Some(Outcome::Refused)) => Some(Outcome::Refused),
            // Only the last acknowledgement is missing, unless an Abort went unseen.
            (_, Some(outcome)) if !is_cut_short && !self.is_blind => Some(outcome),
            _ if is_certain && !may_be_copy => Some(Outcome::Unanswered),
            _ => Some(Outcome::Undecided),
        }
    }
}
