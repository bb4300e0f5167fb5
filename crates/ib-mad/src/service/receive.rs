//! What happens to a MAD that arrives.

use core::time::Duration;

use super::agents::Agent;
use super::reassembly::Step;
use super::send::Ack;
use super::timers::{Timer, TransferKey};
use super::{Address, AgentId, Arrival, Event, Message, Outcome, Owner, Path, Service, limits};
use crate::route::{self, Outgoing};
use crate::{Mad, Rmpp, Role, Segmentation, method, status};

/// A MAD that has arrived.
#[derive(Clone, Copy)]
struct Incoming<'a> {
    mad: &'a Mad,
    source: &'a Address,
    now: Duration,
}

impl Service {
    /// Takes a MAD that has passed [`route::incoming`] and that the firmware did not answer.
    pub fn receive(&mut self, mad: &Mad, source: &Address, now: Duration) -> Arrival {
        self.prune_timers();
        let incoming = Incoming { mad, source, now };
        let answered = self.sends.answered_by(mad, source);
        // The acknowledgement of a response looks like a request, whose method the sender of that
        // response need not have registered.
        let sender = answered
            .filter(|_| mad.role() == Role::Overhead)
            .and_then(|serial| self.sends.get(serial))
            .filter(|send| send.is_transfer())
            .and_then(|send| self.agents.get(send.agent));
        let Some(&agent) = sender.or_else(|| self.agents.addressee(mad)) else {
            self.refuse(mad, source);
            return Arrival::Unclaimed;
        };
        if let Some(rmpp) = mad.rmpp().filter(|_| agent.wants.rmpp) {
            return self.receive_rmpp(incoming, rmpp, &agent, answered);
        }
        let answered = answered.filter(|_| mad.is_response());
        // An agent that does RMPP by itself needs the segments after the first too.
        let wants_any = agent.wants.all_responses || mad.rmpp().is_some();
        if mad.is_response() && answered.is_none() && !wants_any {
            return Arrival::Unclaimed;
        }
        match Message::new(&mad.0) {
            Ok(message) => self.deliver((agent.id, agent.owner), answered, source, message),
            Err(_) => {
                self.owners.note_overrun(agent.owner);
                Arrival::Overrun
            }
        }
    }

    fn deliver(
        &mut self,
        (agent, owner): (AgentId, Owner),
        answered: Option<u64>,
        source: &Address,
        message: Message,
    ) -> Arrival {
        if let Some(serial) = answered {
            self.sends
                .end_with_response(serial, source, message, &mut self.owners);
            return Arrival::Accepted;
        }
        let event = Event {
            agent,
            outcome: Outcome::Received,
            id: 0,
            address: *source,
            message,
        };
        match self.owners.deliver(owner, event) {
            true => Arrival::Accepted,
            false => Arrival::Overrun,
        }
    }

    /// Tells the sender of a Get or Set that nobody serves it.
    fn refuse(&mut self, request: &Mad, source: &Address) {
        if !route::is_get_or_set(request) || request.role() != Role::Request {
            return;
        }
        let Ok(mut message) = Message::new(&request.0) else {
            return;
        };
        let reply = message.mad_mut();
        reply.set_method(method::GET_RESP);
        reply.set_status(status::UNSUPPORTED_ATTRIBUTE);
        if reply.is_directed() {
            reply.set_returning(true);
        }
        if reply.rmpp().is_some() {
            reply.clear_rmpp();
        }
        let path = match route::outgoing(reply, self.port) {
            Ok(Outgoing::Local) => Path::Local,
            Ok(Outgoing::Wire) if reply.is_smp() => Path::Smi,
            Ok(Outgoing::Wire) => Path::Gsi,
            Err(_) => return,
        };
        self.sends.add_unowned(path, source.reversed(), message);
    }

    fn receive_rmpp(
        &mut self,
        incoming: Incoming,
        rmpp: Rmpp,
        agent: &Agent,
        answered: Option<u64>,
    ) -> Arrival {
        let violation = match rmpp.kind {
            _ if incoming.mad.rmpp_version() != Rmpp::VERSION => Some(Rmpp::BAD_VERSION),
            Rmpp::DATA | Rmpp::ACK if rmpp.status != 0 => Some(Rmpp::BAD_STATUS),
            Rmpp::DATA if rmpp.first != (rmpp.segment == 1) => Some(Rmpp::BAD_FIRST_SEGMENT),
            Rmpp::DATA => {
                let answered = answered.filter(|_| incoming.mad.is_response());
                return self.receive_data(incoming, rmpp, agent, answered);
            }
            Rmpp::ACK if rmpp.length_or_window < rmpp.segment => Some(Rmpp::WINDOW_TOO_SMALL),
            Rmpp::ACK => match self.receive_ack(incoming, rmpp, answered) {
                Ok(()) => return Arrival::Accepted,
                Err(status) => Some(status),
            },
            Rmpp::STOP if rmpp.status == Rmpp::RESOURCES_EXHAUSTED => None,
            Rmpp::ABORT
                if (Rmpp::TOTAL_TIME_TOO_LONG..=Rmpp::UNSPECIFIED).contains(&rmpp.status) =>
            {
                None
            }
            Rmpp::STOP | Rmpp::ABORT => Some(Rmpp::BAD_STATUS),
            _ => Some(Rmpp::BAD_TYPE),
        };
        if let Some(status) = violation {
            self.answer_with_status(incoming.mad, incoming.source, status);
        }
        self.end_exchange(incoming, answered, violation.unwrap_or(rmpp.status));
        Arrival::Accepted
    }

    /// Drops the transfer that the MAD is part of, and ends the send that it answers.
    fn end_exchange(&mut self, incoming: Incoming, answered: Option<u64>, status: u8) {
        let key = TransferKey::of(incoming.mad, incoming.source);
        self.transfers.remove(&key, &mut self.owners);
        if let Some(serial) = answered {
            self.sends
                .end(serial, Outcome::Aborted(status), &mut self.owners);
        }
    }

    /// An error is the status to abort with.
    fn receive_ack(&mut self, ack: Incoming, rmpp: Rmpp, answered: Option<u64>) -> Result<(), u8> {
        let Incoming { mad, source, now } = ack;
        let send = answered.and_then(|serial| Some((serial, self.sends.get(serial)?)));
        let Some((serial, send)) = send.filter(|(_, send)| send.is_transfer()) else {
            // The sender of a double-sided request opens the window for the response.
            if rmpp.segment == 0
                && let Some(request) = self.transfers.finished(&TransferKey::of(mad, source), now)
            {
                request.reply_window = rmpp.length_or_window;
            }
            return Ok(());
        };
        match send.acknowledge(rmpp.segment, rmpp.length_or_window) {
            Ack::Old => {}
            Ack::BeyondWindow => return Err(Rmpp::SEGMENT_TOO_BIG),
            Ack::Progress if send.is_out_of_time(now) => return Err(Rmpp::TOTAL_TIME_TOO_LONG),
            Ack::Progress => self.sends.resume(serial),
            Ack::Complete { .. } if !send.expects_response() => {
                self.sends.end(serial, Outcome::Sent, &mut self.owners);
            }
            Ack::Complete { is_new } => {
                if is_new {
                    self.sends.restart_timer(serial, now, &mut self.timers);
                }
                self.acknowledge(mad, source, 0, 1);
            }
        }
        Ok(())
    }

    fn receive_data(
        &mut self,
        data: Incoming,
        rmpp: Rmpp,
        agent: &Agent,
        answered: Option<u64>,
    ) -> Arrival {
        let Incoming { mad, source, now } = data;
        let key = TransferKey::of(mad, source);
        let is_arriving = self.transfers.get(&key).is_some();
        let answered = answered.filter(|&serial| self.claim_response(serial, key));
        // If a send waits for it, its ID has been used again and this is a new transfer.
        if !is_arriving
            && answered.is_none()
            && let Some(finished) = self.transfers.finished(&key, now)
        {
            let (segments, window) = (finished.segments, finished.window);
            self.acknowledge(mad, source, segments, window);
            return Arrival::Accepted;
        }
        if !is_arriving && !rmpp.first {
            return Arrival::Unclaimed;
        }
        if mad.is_response() && answered.is_none() && !agent.wants.all_responses {
            self.answer_with_status(mad, source, Rmpp::UNSPECIFIED);
            self.end_exchange(data, None, Rmpp::UNSPECIFIED);
            return Arrival::Unclaimed;
        }
        let begun = if is_arriving {
            Ok(())
        } else {
            self.begin_transfer(data, agent, answered.is_none())
        };
        let step = begun.and_then(|()| self.transfers.store(&key, mad, rmpp, &mut self.owners));
        let Ok(step) = step else {
            self.answer_with_status(mad, source, Rmpp::RESOURCES_EXHAUSTED);
            self.end_exchange(data, answered, Rmpp::RESOURCES_EXHAUSTED);
            if answered.is_none() {
                self.owners.note_overrun(agent.owner);
            }
            return Arrival::Overrun;
        };
        if step == Step::Complete {
            return self.finish_transfer(data, answered);
        }
        if matches!(step, Step::Repeat | Step::NewWindow)
            && let Some(transfer) = self.transfers.get(&key)
        {
            let (segment, window) = (transfer.contiguous, transfer.window);
            self.acknowledge(mad, source, segment, window);
        }
        // A request does not time out while its response makes progress, however large that is.
        if matches!(step, Step::Stored | Step::NewWindow)
            && let Some(serial) = answered
        {
            if let Some(send) = self.sends.get(serial) {
                send.restore_retries();
            }
            self.sends.restart_timer(serial, now, &mut self.timers);
        }
        Arrival::Accepted
    }

    /// A send has one response at a time. Were it to vouch for more, a peer could get round its limits
    /// by varying a field that the transfer's key has and the send's lacks.
    fn claim_response(&mut self, serial: u64, key: TransferKey) -> bool {
        let Some(send) = self.sends.get(serial) else {
            return false;
        };
        let is_taken = send
            .response
            .is_some_and(|other| other != key && self.transfers.get(&other).is_some());
        if !is_taken {
            send.response = Some(key);
        }
        !is_taken
    }

    fn begin_transfer(
        &mut self,
        Incoming { mad, source, now }: Incoming,
        agent: &Agent,
        is_unasked: bool,
    ) -> Result<(), super::Error> {
        self.reserve_timer()?;
        let transfer = (self.transfers).begin((agent.id, agent.owner), mad, source, is_unasked)?;
        let timer = Timer::Transfer(TransferKey::of(mad, source));
        let deadline = now.saturating_add(limits::TRANSFER_TIME);
        transfer.timer = Some(self.timers.set(timer, deadline));
        Ok(())
    }

    fn finish_transfer(&mut self, last: Incoming, answered: Option<u64>) -> Arrival {
        let Incoming { mad, source, now } = last;
        let key = TransferKey::of(mad, source);
        let Some(transfer) = self.transfers.remove(&key, &mut self.owners) else {
            return Arrival::Unclaimed;
        };
        let finished = transfer.finished(now);
        let (segments, window) = (finished.segments, finished.window);
        let to = (transfer.agent, transfer.owner);
        let arrival = self.deliver(to, answered, &transfer.source, transfer.message);
        if arrival == Arrival::Accepted {
            self.transfers.remember(key, finished);
            self.acknowledge(mad, source, segments, window);
        } else {
            self.answer_with_status(mad, source, Rmpp::RESOURCES_EXHAUSTED);
        }
        arrival
    }

    pub(super) fn expire_transfer(&mut self, key: &TransferKey) {
        let Some(transfer) = self.transfers.remove(key, &mut self.owners) else {
            return;
        };
        let (first, status) = (transfer.message.mad(), Rmpp::TOTAL_TIME_TOO_LONG);
        self.answer_with_status(first, &transfer.source, status);
        if first.is_response()
            && let Some(serial) = self.sends.answered_by(first, &transfer.source)
        {
            self.sends
                .end(serial, Outcome::Aborted(status), &mut self.owners);
        }
    }

    fn acknowledge(&mut self, mad: &Mad, source: &Address, segment: u32, window: u32) {
        let ack = Rmpp {
            kind: Rmpp::ACK,
            segment,
            length_or_window: window,
            ..Rmpp::default()
        };
        self.answer(mad, source, ack);
    }

    /// Sends a Stop or an Abort.
    fn answer_with_status(&mut self, mad: &Mad, source: &Address, status: u8) {
        let kind = match status {
            Rmpp::RESOURCES_EXHAUSTED => Rmpp::STOP,
            _ => Rmpp::ABORT,
        };
        let rmpp = Rmpp {
            kind,
            status,
            ..Rmpp::default()
        };
        self.answer(mad, source, rmpp);
    }

    /// Sends the headers of `mad` back with `rmpp`. Without memory the packet is lost, which the
    /// other end's timer mends.
    fn answer(&mut self, mad: &Mad, source: &Address, rmpp: Rmpp) {
        let headers = Segmentation::of(mad.class()).and_then(|it| mad.0.get(..it.header()));
        if let Some(Ok(mut message)) = headers.map(Message::new) {
            message
                .mad_mut()
                .set_method(mad.method() ^ method::RESPONSE);
            message.mad_mut().set_rmpp(rmpp);
            self.sends
                .add_unowned(Path::Gsi, source.reversed(), message);
        }
    }
}
