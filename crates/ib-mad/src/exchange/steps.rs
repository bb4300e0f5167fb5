//! What a packet or the passing of time does to one exchange.

use super::message::{Identity, Message};
use super::packet::MadWords;
use super::state::{Exchange, Opener, Outcome, State, TIMEOUT_NS};
use super::transfer::Transfer;
use crate::Rmpp;

/// What a packet did to an exchange.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Progress {
    /// The packet repeats the request.
    Retry,
    /// The packet is the reply, or the first of its segments to be seen.
    Reply,
    /// The packet is a later part of the exchange: a segment, an acknowledgement or a receipt.
    Continued,
    /// The packet repeats a reply.
    Duplicate,
    /// The packet ended the exchange.
    Settled(Outcome),
    /// The exchange had to make room for the packet's, and this is the last word on it.
    Evicted(Outcome),
}

/// What is known of the waiting exchanges without looking at them.
#[derive(Debug)]
pub(super) struct Waiting {
    pub count: usize,
    /// No deadline is earlier.
    pub earliest_ns: u64,
    /// A gap may leave one of them undecided.
    pub is_exposed: bool,
}

impl Waiting {
    /// Makes `exchange` wait until `deadline_ns`.
    #[inline(always)]
    pub fn enter<T>(&mut self, exchange: &mut Exchange<T>, deadline_ns: u64) {
        self.count += usize::from(exchange.state != State::Waiting);
        (exchange.state, exchange.deadline_ns) = (State::Waiting, deadline_ns);
        self.earliest_ns = self.earliest_ns.min(deadline_ns);
        self.is_exposed |= !exchange.is_blind;
    }

    #[inline(always)]
    pub fn leave<T>(&mut self, exchange: &mut Exchange<T>, state: State) {
        self.count -= usize::from(exchange.state == State::Waiting);
        exchange.state = state;
    }

    /// Stops waiting for `exchange`, and returns the outcome unless it was reported before.
    pub fn give_up<T>(&mut self, exchange: &mut Exchange<T>, is_due: bool) -> Option<Outcome> {
        if exchange.state != State::Waiting {
            return None;
        }
        let outcome = exchange.verdict(is_due);
        self.leave(exchange, State::Overdue);
        let outcome = outcome.filter(|&outcome| match outcome {
            Outcome::Undecided => exchange.reported == 0,
            _ => exchange.reported & 1 << outcome as u8 == 0,
        })?;
        exchange.reported |= 1 << outcome as u8;
        Some(outcome)
    }
}

#[inline(always)]
pub(super) fn is_same<T>(exchange: &Exchange<T>, identity: &Identity) -> bool {
    exchange.identity.key == identity.key && exchange.identity.marks.agree(identity.marks)
}

#[inline(always)]
pub(super) fn new_exchange<T, W: MadWords>(
    request: T,
    message: &Message<'_, W>,
    identity: Identity,
    opener: Opener,
) -> Exchange<T> {
    let packet = message.packet;
    let mut transfer = Transfer::default();
    if let Some(rmpp) = message.head.rmpp().filter(|rmpp| rmpp.kind == Rmpp::DATA) {
        transfer.add(rmpp);
    }
    Exchange {
        request,
        identity,
        interface: packet.interface,
        direction: packet.direction,
        method: message.head.method(),
        opener,
        state: State::Overdue,
        is_blind: !packet.covers_reply,
        is_repeat: false,
        reported: 0,
        is_aborted: false,
        tries: 1,
        first_ns: packet.time_ns,
        last_ns: packet.time_ns,
        deadline_ns: packet.time_ns,
        reply: None,
        round_trip_ns: 0,
        transfer,
    }
}

/// A reply, or any segment of one.
pub(super) fn take_reply<T, W: MadWords>(
    exchange: &mut Exchange<T>,
    waiting: &mut Waiting,
    message: &Message<'_, W>,
    report: &mut impl FnMut(Progress, &Exchange<T>),
) {
    let time_ns = message.packet.time_ns;
    let data = message.head.rmpp().filter(|rmpp| rmpp.kind == Rmpp::DATA);
    let is_solicited = exchange.opener != Opener::Unsolicited;
    let progress = if exchange.state == State::Closed {
        Progress::Duplicate
    } else if exchange.reply.is_some() {
        Progress::Continued
    } else {
        exchange.round_trip_ns = time_ns.saturating_sub(exchange.last_ns);
        exchange.transfer = Transfer::default();
        exchange.reply = Some(if time_ns > exchange.deadline_ns {
            Outcome::Late
        } else {
            Outcome::Answered
        });
        Progress::Reply
    };
    if progress != Progress::Duplicate && message.head.is_error() {
        exchange.reply = Some(Outcome::Refused);
    }
    if is_solicited {
        report(progress, exchange);
    }
    match data {
        _ if progress == Progress::Duplicate => {}
        // The sender may yet abort, so the exchange ends with the last acknowledgement.
        Some(data) => {
            exchange.transfer.add(data);
            waiting.enter(exchange, time_ns.saturating_add(TIMEOUT_NS));
        }
        None => close(exchange, waiting, time_ns, report),
    }
}

pub(super) fn close<T>(
    exchange: &mut Exchange<T>,
    waiting: &mut Waiting,
    time_ns: u64,
    report: &mut impl FnMut(Progress, &Exchange<T>),
) {
    waiting.leave(exchange, State::Closed);
    exchange.deadline_ns = time_ns.saturating_add(TIMEOUT_NS);
    if let Some(outcome) = exchange
        .reply
        .filter(|_| exchange.opener != Opener::Unsolicited)
    {
        report(Progress::Settled(outcome), exchange);
    }
}
