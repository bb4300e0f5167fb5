//! The exchanges in progress, and those that ended lately.

use alloc::collections::TryReserveError;

use super::message::{Message, Sender};
use super::packet::{MadWords, Packet};
use super::state::{Exchange, Opener, Outcome, State, TIMEOUT_NS};
use super::steps::{Progress, Waiting, close, is_same, new_exchange, take_reply};
use super::table::Table;
use crate::{Rmpp, Role};

/// In a crowded table, this many exchanges are passed over in search of one that is overdue.
const MAX_SPARED: usize = 8;

/// Follows exchanges in fixed memory. `T` is what the caller keeps of each request.
///
/// A live observer calls [`Self::pop_overdue`] as time passes. A reader of a file does not, and so
/// hears only final outcomes: from [`Self::observe`], and at the end from [`Self::finish`].
#[derive(Debug)]
pub struct Tracker<T> {
    table: Table<Exchange<T>>,
    waiting: Waiting,
    /// Where [`Self::pop_overdue`] goes on, in the middle of a pass.
    pass: Option<u64>,
    /// Where [`Self::finish`] goes on.
    finished: u64,
}

impl<T> Tracker<T> {
    /// Allocates room for `capacity` exchanges, rounded up to a power of two. Seven eighths of
    /// them can wait at once; the rest of the room keeps those that have ended.
    pub fn new(capacity: u16) -> Result<Self, TryReserveError> {
        Ok(Self {
            table: Table::new(capacity.max(16))?,
            waiting: Waiting {
                count: 0,
                earliest_ns: u64::MAX,
                is_exposed: false,
            },
            pass: None,
            finished: 0,
        })
    }

    /// Takes one MAD. `keep` is called if it opens an exchange, and `report` for what it does to any.
    #[inline(always)]
    pub fn observe(
        &mut self,
        packet: &Packet,
        mad: &impl MadWords,
        mut keep: impl FnMut() -> T,
        mut report: impl FnMut(Progress, &Exchange<T>),
    ) {
        let message = Message::new(packet, mad);
        match message.head.role() {
            Role::Request => self.open(&message, Opener::Request, &mut keep, &mut report),
            _ => self.observe_other(packet, mad, &mut keep, &mut report),
        }
    }

    /// Out of line, since only a request is on the path of a post.
    #[inline(never)]
    fn observe_other<W: MadWords>(
        &mut self,
        packet: &Packet,
        mad: &W,
        keep: &mut impl FnMut() -> T,
        report: &mut impl FnMut(Progress, &Exchange<T>),
    ) {
        let message = &Message::new(packet, mad);
        let (role, rmpp) = (message.head.role(), message.head.rmpp());
        if matches!(role, Role::Reply | Role::ReplyAndRequest) {
            self.answer(message, keep, report);
        }
        let opener = match (role, rmpp) {
            (Role::Request | Role::ReplyAndRequest, _) => Opener::Request,
            (Role::Trap, _) => Opener::Trap,
            (Role::Message, Some(_)) => Opener::Unsolicited,
            (Role::Segment | Role::Overhead, Some(rmpp)) => {
                return self.transfer(message, rmpp, report);
            }
            (Role::Receipt, _) => return self.postpone(message, report),
            _ => return,
        };
        self.open(message, opener, keep, report);
    }

    #[inline(always)]
    fn open<W: MadWords>(
        &mut self,
        message: &Message<'_, W>,
        opener: Opener,
        keep: &mut impl FnMut() -> T,
        report: &mut impl FnMut(Progress, &Exchange<T>),
    ) {
        let (packet, method) = (message.packet, message.head.method());
        let identity = message.identity(Sender::Requester);
        let deadline_ns = packet
            .time_ns
            .saturating_add(TIMEOUT_NS + message.announced_ns());
        let hash = identity.key.hash();
        let earlier = self.table.chain(hash).find(|(_, earlier)| {
            is_same(earlier, &identity)
                && earlier.identity.subject == identity.subject
                && (earlier.method == method || earlier.opener == Opener::Unsolicited)
        });
        let (mut is_repeat, earlier) = (false, earlier.map(|(serial, _)| serial));
        if let Some(earlier) = earlier.and_then(|serial| self.table.get_mut(serial)) {
            let is_current = earlier.is_current(packet.time_ns);
            if is_current && earlier.method == method {
                if earlier.interface != packet.interface {
                    return;
                }
                if !earlier.has_ended() {
                    earlier.tries = earlier.tries.saturating_add(1);
                    (earlier.last_ns, earlier.is_blind) = (packet.time_ns, !packet.covers_reply);
                    self.waiting.enter(earlier, deadline_ns);
                    return report(Progress::Retry, earlier);
                }
            }
            is_repeat = is_current;
            if let Some(outcome) = self
                .waiting
                .give_up(earlier, earlier.deadline_ns <= packet.time_ns)
            {
                report(Progress::Evicted(outcome), earlier);
            }
        }
        let mut exchange = new_exchange(keep(), message, identity, opener);
        exchange.is_repeat = is_repeat;
        self.waiting.enter(&mut exchange, deadline_ns);
        match earlier.and_then(|serial| self.table.get_mut(serial)) {
            // In its place, or one TID that is used over and over would make a long chain.
            Some(earlier) => *earlier = exchange,
            None => {
                self.make_room(packet.time_ns, report);
                self.table.push(hash, exchange);
            }
        }
    }

    /// Passes over the exchanges that wait, unless they are too many. Each call may take many
    /// steps, but on average there are fewer than eight.
    #[inline(always)]
    fn make_room(&mut self, now_ns: u64, report: &mut impl FnMut(Progress, &Exchange<T>)) {
        if self
            .table
            .next_to_go()
            .is_some_and(|oldest| oldest.state == State::Waiting)
        {
            self.pass_over_waiting(now_ns, report);
        }
    }

    #[cold]
    fn pass_over_waiting(&mut self, now_ns: u64, report: &mut impl FnMut(Progress, &Exchange<T>)) {
        let is_crowded = self.waiting.count > self.table.capacity() / 8 * 7;
        for spared in 0.. {
            let Some(oldest) = self
                .table
                .next_to_go()
                .filter(|it| it.state == State::Waiting)
            else {
                return;
            };
            let is_due = oldest.deadline_ns <= now_ns;
            let must_go = match is_due {
                true => is_crowded || oldest.opener != Opener::Request,
                false => is_crowded && spared >= MAX_SPARED,
            };
            if must_go {
                if let Some(outcome) = self.waiting.give_up(oldest, is_due) {
                    report(Progress::Evicted(outcome), oldest);
                }
                return;
            }
            self.table.renew();
        }
    }

    /// The exchange that a packet other than a request belongs to. Of those that still expect
    /// packets, one about the same attribute comes first, then one that is not closed, and then
    /// the oldest.
    fn find(&self, message: &Message<'_, impl MadWords>, sender: Sender) -> Option<u64> {
        let identity = &message.identity(sender);
        let chain = self.table.chain(identity.key.hash());
        let candidates = chain.filter(|(_, exchange)| is_same(exchange, identity));
        let best = candidates.min_by_key(|(_, exchange)| {
            let is_closed = exchange.state == State::Closed;
            let is_about_another = exchange.identity.subject != identity.subject;
            let is_stray = is_closed
                && (exchange.opener == Opener::Unsolicited
                    || !exchange.is_current(message.packet.time_ns));
            (is_stray, is_about_another, is_closed, exchange.first_ns)
        });
        best.map(|(serial, _)| serial)
    }

    fn answer<W: MadWords>(
        &mut self,
        message: &Message<'_, W>,
        keep: &mut impl FnMut() -> T,
        report: &mut impl FnMut(Progress, &Exchange<T>),
    ) {
        let found = self.find(message, Sender::Responder);
        if let Some(exchange) = found.and_then(|serial| self.table.get_mut(serial)) {
            return take_reply(exchange, &mut self.waiting, message, report);
        }
        let identity = message.identity(Sender::Responder);
        // It is kept in case its request follows out of order, or its transfer stalls.
        self.make_room(message.packet.time_ns, report);
        let mut exchange = new_exchange(keep(), message, identity, Opener::Unsolicited);
        take_reply(&mut exchange, &mut self.waiting, message, report);
        self.table.push(identity.key.hash(), exchange);
    }

    /// A segment after the first, an acknowledgement, a Stop or an Abort.
    fn transfer<W: MadWords>(
        &mut self,
        message: &Message<'_, W>,
        rmpp: Rmpp,
        report: &mut impl FnMut(Progress, &Exchange<T>),
    ) {
        let (sender, other) = match message.head.is_response() {
            true => (Sender::Responder, Sender::Requester),
            false => (Sender::Requester, Sender::Responder),
        };
        // Not every receiver flips the response bit of an Abort.
        let found = (self.find(message, sender))
            .or_else(|| self.find(message, other).filter(|_| rmpp.kind > Rmpp::ACK));
        let Some(exchange) = found.and_then(|serial| self.table.get_mut(serial)) else {
            return;
        };
        if rmpp.kind == Rmpp::DATA && sender == Sender::Responder {
            return take_reply(exchange, &mut self.waiting, message, report);
        }
        report(Progress::Continued, exchange);
        if exchange.state == State::Closed {
            return;
        }
        let (time_ns, is_replying) = (message.packet.time_ns, exchange.reply.is_some());
        match (rmpp.kind, sender, is_replying) {
            (Rmpp::DATA, _, false) => {
                exchange.transfer.add(rmpp);
                exchange.last_ns = time_ns;
                self.waiting
                    .enter(exchange, time_ns.saturating_add(TIMEOUT_NS));
            }
            (Rmpp::ACK, Sender::Responder, false) => {
                _ = exchange.transfer.acknowledge(rmpp.segment)
            }
            (Rmpp::ACK, Sender::Requester, true) if exchange.transfer.acknowledge(rmpp.segment) => {
                close(exchange, &mut self.waiting, time_ns, report);
            }
            (Rmpp::DATA | Rmpp::ACK, ..) => {}
            _ => {
                (exchange.reply, exchange.is_aborted) = (Some(Outcome::Refused), true);
                close(exchange, &mut self.waiting, time_ns, report);
            }
        }
    }

    /// CM's receipt: the reply will take longer.
    fn postpone<W: MadWords>(
        &mut self,
        message: &Message<'_, W>,
        report: &mut impl FnMut(Progress, &Exchange<T>),
    ) {
        let found = self.find(message, Sender::Responder);
        if let Some(exchange) = found.and_then(|serial| self.table.get_mut(serial)) {
            if exchange.state != State::Closed {
                let wait_ns = TIMEOUT_NS + message.announced_ns();
                self.waiting
                    .enter(exchange, message.packet.time_ns.saturating_add(wait_ns));
            }
            report(Progress::Continued, exchange);
        }
    }

    /// Says that packets after `since_ns` went unseen, for the requests that `is_affected` picks.
    /// Those that were not yet due then cannot be called unanswered, unless they are tried again.
    pub fn gap(&mut self, since_ns: u64, is_affected: impl Fn(&T) -> bool) {
        if !core::mem::take(&mut self.waiting.is_exposed) || self.waiting.count == 0 {
            return;
        }
        for serial in self.table.serials() {
            let Some(exchange) = self.table.get_mut(serial) else {
                continue;
            };
            if exchange.state == State::Waiting && !exchange.is_blind {
                match is_affected(&exchange.request) {
                    // A reply that was never acknowledged may be aborted at any time.
                    true => {
                        exchange.is_blind = exchange.deadline_ns > since_ns || exchange.has_ended()
                    }
                    false => self.waiting.is_exposed = true,
                }
            }
        }
    }

    /// An exchange whose time was up at `now_ns`. Each outcome is given once, and a reply may
    /// yet come late.
    pub fn pop_overdue(&mut self, now_ns: u64) -> Option<(Outcome, &Exchange<T>)> {
        if self.pass.is_none() {
            self.next_deadline_ns().filter(|&due_ns| due_ns <= now_ns)?;
            self.waiting.earliest_ns = u64::MAX;
        }
        let serials = self.table.serials();
        for serial in self.pass.take().unwrap_or(0).max(serials.start)..serials.end {
            let exchange = self.table.get_mut(serial)?;
            if exchange.state != State::Waiting {
                continue;
            }
            if exchange.deadline_ns > now_ns {
                self.waiting.earliest_ns = self.waiting.earliest_ns.min(exchange.deadline_ns);
            } else if let Some(outcome) = self.waiting.give_up(exchange, true) {
                self.pass = Some(serial + 1);
                return Some((outcome, self.table.get_mut(serial)?));
            }
        }
        None
    }

    /// When to call [`Self::pop_overdue`] at the latest. `None` if nothing waits.
    pub fn next_deadline_ns(&self) -> Option<u64> {
        let next_ns = if self.pass.is_some() {
            0
        } else {
            self.waiting.earliest_ns
        };
        (self.waiting.count != 0).then_some(next_ns)
    }

    /// An exchange that still waits when the observer stops, at `end_ns`. Call it until it gives
    /// `None`. An observer that cannot tell when it stopped passes `u64::MAX`.
    pub fn finish(&mut self, end_ns: u64) -> Option<(Outcome, &Exchange<T>)> {
        let serials = self.table.serials();
        for serial in self.finished.max(serials.start)..serials.end {
            let exchange = self.table.get_mut(serial)?;
            let is_due = exchange.deadline_ns <= end_ns || exchange.has_outwaited_retries(end_ns);
            if let Some(outcome) = self.waiting.give_up(exchange, is_due) {
                self.finished = serial + 1;
                return Some((outcome, self.table.get_mut(serial)?));
            }
        }
        self.finished = 0;
        None
    }
}
