//! All of a port's sends, and the order in which their packets leave.

use alloc::collections::VecDeque;
use core::time::Duration;

use super::agents::Agents;
use super::owners::Owners;
use super::send::{Send, SendKey};
use super::timers::{Stamp, Timer, Timers};
use super::{Address, AgentId, Error, Event, Map, Message, Origin, Outcome, Packet, Path, limits};
use crate::{MAD_SIZE, Mad};

/// Packets of no agent that wait for one path. Beyond that they are lost, as on the wire.
const UNOWNED_PACKETS: usize = 1024;

#[derive(Default)]
struct Queue {
    unowned: VecDeque<(Address, Message)>,
    /// Has room for every send. It may name some that have ended.
    ready: VecDeque<u64>,
}

impl Queue {
    fn push_unowned(&mut self, to: Address, message: Message) {
        if self.unowned.len() < UNOWNED_PACKETS && self.unowned.try_reserve(1).is_ok() {
            self.unowned.push_back((to, message));
        }
    }

    fn push_if_ready(&mut self, serial: u64, send: &mut Send) {
        if send.has_packet() && !send.is_queued {
            (send.is_queued, send.timer) = (true, None);
            self.ready.push_back(serial);
        }
    }
}

#[derive(Default)]
struct Queues {
    smi: Queue,
    gsi: Queue,
    local: Queue,
}

impl Queues {
    fn of(&mut self, path: Path) -> &mut Queue {
        match path {
            Path::Smi => &mut self.smi,
            Path::Gsi => &mut self.gsi,
            Path::Local => &mut self.local,
        }
    }
}

/// Each send has a serial number that is never used again.
#[derive(Default)]
pub struct Sends {
    all: Map<u64, Send>,
    by_key: Map<SendKey, u64>,
    queues: Queues,
    last_serial: u64,
    /// The path bits that the port's LMC gives a meaning.
    pub path_mask: u8,
}

impl Sends {
    pub fn len(&self) -> usize {
        self.all.len()
    }

    pub fn is_empty(&self) -> bool {
        self.all.is_empty()
    }

    pub fn get(&mut self, serial: u64) -> Option<&mut Send> {
        self.all.get_mut(&serial)
    }

    pub fn timer(&self, serial: u64) -> Option<Stamp> {
        self.all.get(&serial)?.timer
    }

    pub fn add(&mut self, mut send: Send, owners: &mut Owners) -> Result<(), Error> {
        let key = send.key();
        if key.is_some_and(|key| self.by_key.contains_key(&key)) {
            return Err(Error::Invalid("this transaction is already outstanding"));
        }
        if send.is_transfer() && !self.peer_has_room_for(&send) {
            return Err(Error::Busy);
        }
        let queue = self.queues.of(send.path);
        self.all.try_reserve(1)?;
        self.by_key.try_reserve(1)?;
        queue.ready.try_reserve(self.all.len() + 1)?;
        owners.begin_send(send.owner, send.message.footprint(), send.is_transfer())?;
        self.last_serial += 1;
        if let Some(key) = key {
            self.by_key.insert(key, self.last_serial);
        }
        queue.push_if_ready(self.last_serial, &mut send);
        self.all.insert(self.last_serial, send);
        Ok(())
    }

    /// A peer that does not acknowledge must not hold all that its owner may send.
    fn peer_has_room_for(&self, new: &Send) -> bool {
        let held = self.all.values().filter(|send| {
            send.is_transfer() && (send.owner, send.to.lid) == (new.owner, new.to.lid)
        });
        let (count, bytes) = held.fold((0, new.message.len()), |(count, bytes), send| {
            (count + 1, bytes + send.message.len())
        });
        count < limits::PEER_TRANSFERS && bytes <= limits::MESSAGE_BYTES
    }

    /// Queues a packet of the service's own.
    pub fn add_unowned(&mut self, path: Path, to: Address, message: Message) {
        self.queues.of(path).push_unowned(to, message);
    }

    /// The send that `mad` answers or acknowledges.
    pub fn answered_by(&self, mad: &Mad, source: &Address) -> Option<u64> {
        let serial = *self.by_key.get(&SendKey::answered_by(mad, source.lid))?;
        let send = self.all.get(&serial)?;
        (send.started.is_some() && send.is_answered_from(source, self.path_mask)).then_some(serial)
    }

    /// Queues the send if it has a packet to give.
    pub fn resume(&mut self, serial: u64) {
        if let Some(send) = self.all.get_mut(&serial) {
            self.queues.of(send.path).push_if_ready(serial, send);
        }
    }

    /// Starts the send's wait again, unless it has a packet to give first.
    pub fn restart_timer(&mut self, serial: u64, now: Duration, timers: &mut Timers) {
        if let Some(send) = self.get(serial).filter(|send| !send.has_packet()) {
            send.timer = Some(timers.set(Timer::Send(serial), now.saturating_add(send.timeout())));
        }
    }

    #[inline]
    pub fn has_packet(&self, path: Path) -> bool {
        let queue = match path {
            Path::Smi => &self.queues.smi,
            Path::Gsi => &self.queues.gsi,
            Path::Local => &self.queues.local,
        };
        !(queue.unowned.is_empty() && queue.ready.is_empty())
    }

    pub fn next_unowned(&mut self, path: Path, mad: &mut Mad) -> Option<Packet> {
        let (address, message) = self.queues.of(path).unowned.pop_front()?;
        mad.clone_from(message.mad());
        Some(Packet {
            address,
            origin: None,
        })
    }

    /// Gives the next send in the queue its turn, in which it may have nothing left to send.
    pub fn take_turn(
        &mut self,
        path: Path,
        now: Duration,
        mad: &mut Mad,
        owners: &mut Owners,
        timers: &mut Timers,
    ) -> Option<Packet> {
        let serial = self.queues.of(path).ready.pop_front()?;
        let send = self.all.get_mut(&serial)?;
        send.is_queued = false;
        let packet = send.has_packet().then(|| {
            send.write_packet(mad, now);
            Packet {
                address: send.to,
                origin: Some(Origin {
                    serial,
                    agent: send.agent,
                    id: send.options.id,
                    tid: mad.tid(),
                    is_whole_send: send.key().is_none(),
                }),
            }
        });
        if send.key().is_none() {
            self.end(serial, Outcome::Sent, owners);
        } else {
            self.resume(serial);
            self.restart_timer(serial, now, timers);
        }
        packet
    }

    pub fn expire(&mut self, serial: u64, owners: &mut Owners) {
        match self.get(serial).is_some_and(Send::retry) {
            true => self.resume(serial),
            false => self.end(serial, Outcome::TimedOut, owners),
        }
    }

    fn remove(&mut self, serial: u64) -> Option<Send> {
        let send = self.all.remove(&serial)?;
        if let Some(key) = send.key() {
            self.by_key.remove(&key);
        }
        Some(send)
    }

    pub fn end(&mut self, serial: u64, outcome: Outcome, owners: &mut Owners) {
        if let Some(send) = self.remove(serial) {
            report(send, outcome, owners);
        }
    }

    pub fn end_with_response(
        &mut self,
        serial: u64,
        source: &Address,
        message: Message,
        owners: &mut Owners,
    ) {
        if let Some(send) = self.remove(serial) {
            let event = Event {
                agent: send.agent,
                outcome: Outcome::Response,
                id: send.options.id,
                address: *source,
                message,
            };
            owners.end_send(send.owner, send.message.footprint(), Some(event));
        }
    }

    pub fn fail(&mut self, origin: Origin, outcome: Outcome, agents: &Agents, owners: &mut Owners) {
        if self.all.contains_key(&origin.serial) {
            return self.end(origin.serial, outcome, owners);
        }
        // A send that waits for an answer has been reported already, whichever way it ended.
        let Some(agent) = agents.get(origin.agent).filter(|_| origin.is_whole_send) else {
            return;
        };
        let Ok(mut message) = Message::new(&Mad::ZERO.0) else {
            return owners.note_overrun(agent.owner);
        };
        message.mad_mut().set_tid(origin.tid);
        let event = Event {
            agent: agent.id,
            outcome,
            id: origin.id,
            address: Address::default(),
            message,
        };
        owners.deliver(agent.owner, event);
    }

    pub fn remove_agent(&mut self, agent: AgentId, owners: &mut Owners) {
        for path in [Path::Smi, Path::Gsi, Path::Local] {
            let mut ready = core::mem::take(&mut self.queues.of(path).ready);
            ready.retain(|serial| {
                let Some(send) = self.all.get(serial) else {
                    return false;
                };
                let stays = send.agent != agent;
                // A program may well exit as soon as it has handed over its last MAD.
                if !stays && let Some(send) = self.remove(*serial) {
                    owners.end_send(send.owner, send.message.footprint(), None);
                    if send.key().is_none() {
                        self.add_unowned(path, send.to, send.message);
                    }
                }
                stays
            });
            self.queues.of(path).ready = ready;
        }
        for (_, send) in self.all.extract_if(|_, send| send.agent == agent) {
            owners.end_send(send.owner, send.message.footprint(), None);
        }
        self.by_key
            .retain(|_, serial| self.all.contains_key(serial));
        if self.all.is_empty() {
            (self.all, self.by_key) = Default::default();
            for path in [Path::Smi, Path::Gsi, Path::Local] {
                let queue = self.queues.of(path);
                queue.ready = VecDeque::new();
                if queue.unowned.is_empty() {
                    queue.unowned = VecDeque::new();
                }
            }
        }
    }

    pub fn stop(&mut self, owners: &mut Owners) {
        (self.by_key, self.queues) = Default::default();
        for send in core::mem::take(&mut self.all).into_values() {
            report(send, Outcome::Stopped, owners);
        }
    }
}

fn report(mut send: Send, outcome: Outcome, owners: &mut Owners) {
    let bytes = send.message.footprint();
    send.message.truncate(MAD_SIZE);
    let event = (outcome != Outcome::Sent || send.options.report_sent).then_some(Event {
        agent: send.agent,
        outcome,
        id: send.options.id,
        address: send.to,
        message: send.message,
    });
    owners.end_send(send.owner, bytes, event);
}
