//! A port's parts, and its changes between stopped and started.

use alloc::collections::VecDeque;
use core::time::Duration;

use connectx::entry::PortChange;
use connectx::number::{PerQp, PortNumber, SpecialQp};
use ib_mad::Mad;
use ib_mad::service::Service;
use kmdf::sync::SpinLock;
use mlx4_abi::ioctl::objects::Object;
use mlx4_abi::mad::PortEvents;
use mlx4_hca::platform::{DmaBuffer, Platform};
use mlx4_hca::{Arc, Release};
use mlx4_trace::{Changed, Event};

use super::buffers::{Buffers, SendCounts};
use super::clients::{ClientId, Clients, SendEnd};
use super::link::Link;
use super::queues::{MadQueue, PendingSend, Queues, Sender, Traffic};
use super::trace::Received;
use super::unanswered::Unanswered;
use crate::error::Error;
use crate::monitor::Monitor;

/// MADs that wait for the firmware; later ones are dropped and counted.
pub const AGENT_DEPTH: usize = 128;

/// What the agent is to do with a MAD.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Task {
    AskFirmware,
    /// The card's own trap, for the subnet manager.
    ForwardTrap,
}

pub struct AgentJob {
    pub task: Task,
    pub received: Received,
}

/// What the card's events have left to be read from the firmware.
#[derive(Clone, Copy, Default)]
pub struct Outdated {
    pub info: bool,
    pub tables: bool,
    /// The manager has asked for re-registration, which clients hear of with the new PortInfo.
    pub reregister: bool,
}

pub type SharedPort<P> = Arc<SpinLock<Port<P>>>;

/// Frees the buffers that their clients have given up and that the card has finished with. One at a
/// time, because DMA memory cannot be freed under a spin lock.
pub fn free_unused_buffers<P: Platform>(port: &SharedPort<P>) {
    while port
        .with(|port| port.buffers.take_unused(&port.counts))
        .is_some()
    {}
}

pub struct Port<P: Platform> {
    pub number: PortNumber,
    pub link: Link,
    pub clients: Clients,
    pub buffers: Buffers<P>,
    pub service: Service,
    /// The host's ends of the CQ and the QPs, while the card has those.
    pub queues: Option<Queues<P>>,
    pub agent_jobs: VecDeque<AgentJob>,
    pub outdated: Outdated,
    pub(super) unanswered: Unanswered,
    /// Sends are taken, and changes of the link are recorded.
    pub(super) is_started: bool,
    pub(super) counts: PerQp<SendCounts>,
    /// When the timer is to call for this port.
    pub(super) deadline: Option<Duration>,
    pub(super) monitor: Arc<Monitor<P>>,
}

impl<P: Platform> Port<P> {
    #[inline(never)]
    pub fn new(number: PortNumber, monitor: &Arc<Monitor<P>>) -> Result<SharedPort<P>, Error> {
        let mut agent_jobs = VecDeque::new();
        agent_jobs.try_reserve_exact(AGENT_DEPTH)?;
        let port = Self {
            number,
            link: Link::new(number),
            clients: Clients::new()?,
            buffers: Buffers::default(),
            service: Service::new(number.get()),
            queues: None,
            agent_jobs,
            outdated: Outdated::default(),
            unanswered: Unanswered::new()?,
            is_started: false,
            counts: PerQp::default(),
            deadline: None,
            monitor: monitor.clone(),
        };
        Arc::try_new(SpinLock::new(port)).map_err(|_| Error::NoMemory)
    }

    pub fn is_started(&self) -> bool {
        self.is_started
    }

    /// Starts to take sends, once the queues are open.
    pub fn start(&mut self) {
        self.is_started = true;
        self.unanswered.set_time(self.monitor.now());
        self.clients.announce(PortEvents::STARTED);
        self.poll();
    }

    /// Refuses new sends. Those in flight still complete.
    pub fn refuse_sends(&mut self) {
        self.is_started = false;
    }

    /// Ends all traffic in software, whatever the card is doing. The caller drops the queues,
    /// because DMA memory cannot be freed under a spin lock.
    pub fn stop(&mut self) -> Option<Queues<P>> {
        self.is_started = false;
        SpecialQp::ALL
            .into_iter()
            .for_each(|qp| self.cancel_sends(qp));
        self.agent_jobs.clear();
        self.service.stop();
        self.run_service();
        self.unanswered.interrupt();
        (self.deadline, self.outdated) = (None, Outdated::default());
        let events = self.link.go_down();
        self.clients.announce(events | PortEvents::STOPPED);
        self.queues.take()
    }

    /// Completes a QP's sends as cancelled. Their buffers stay until [`Self::sends_released`].
    pub fn cancel_sends(&mut self, qp: SpecialQp) {
        self.track_sends();
        while let Some(send) =
            (self.queues.as_mut()).and_then(|queues| queues.qps[qp].rings.sends.retire())
        {
            self.end_send(&send, qp, SendEnd::Cancelled);
        }
    }

    /// Notes that the card has let go of a QP's cancelled sends, or never will.
    pub fn sends_released(&mut self, qp: SpecialQp, release: Release) {
        let counts = &mut self.counts[qp];
        if release == Release::Failed && counts.finished != counts.posted {
            self.buffers.leak_all();
        }
        counts.finished = counts.posted;
    }

    /// Gives up the client's buffer at `bus_address`, or else all of them.
    pub fn give_up_buffers(&mut self, client: ClientId, bus_address: Option<u64>) -> usize {
        self.buffers.give_up(client, bus_address, &self.counts)
    }

    /// Adds what the host's end knows of the port's CQ or one of its QPs.
    pub fn describe(&self, object: &mut Object) {
        let Some(queues) = &self.queues else { return };
        object.failed = queues.has_failed.into();
        let is_meant = |queue: &&MadQueue<P>| {
            object.kind == Object::QP && queue.rings.sends.qpn().get() == object.number
        };
        if let Some(queue) = queues.qps.0.iter().find(is_meant) {
            object.failed = (!queue.is_ready).into();
            object.outstanding = [
                queue.rings.sends.in_flight(),
                queue.rings.receives.in_flight(),
            ];
            Traffic {
                sent: object.sent,
                received: object.received,
                errors: object.errors,
            } = queue.traffic;
        }
    }

    /// Counts the requests whose time is up.
    pub fn count_unanswered(&mut self, now: Duration) {
        self.track_sends();
        self.unanswered
            .expire(now, self.monitor.port_totals(self.number));
    }

    /// Shows the table of exchanges the MADs that have been posted since the last call. That is too
    /// slow for the post itself, and only has to come before their replies and their completions.
    #[inline(never)]
    pub(super) fn track_sends(&mut self) {
        for queue in self.queues.iter_mut().flat_map(|queues| &mut queues.qps.0) {
            while let Some(send) = queue.next_untracked() {
                let Some((address, to)) = send.mad else {
                    continue;
                };
                let found = core::iter::once(&queue.staging)
                    .chain(self.buffers.all())
                    .find_map(|memory| {
                        let offset =
                            usize::try_from(address.checked_sub(memory.bus_address())?).ok()?;
                        memory.words().get(offset / 4..)?.first_chunk()
                    });
                if let Some(words) = found {
                    self.unanswered
                        .sent(words, to, self.monitor.port_totals(self.number));
                }
            }
        }
    }

    /// Takes in an event of the card.
    pub fn note_change(&mut self, change: PortChange) {
        self.outdated.info = true;
        self.outdated.tables |= change == PortChange::Tables;
        self.outdated.reregister |= change == PortChange::Reregister;
        if change == PortChange::LinkDown && self.is_started {
            let events = self.link.note_link_down(self.monitor.now());
            self.announce(events);
        }
    }

    /// Takes in a successful reply of the port's subnet management agent.
    pub fn absorb(&mut self, reply: &Mad, further: PortEvents) {
        let events = self.link.absorb(reply, self.monitor.now());
        self.announce(events | further);
    }

    /// Tells the clients and the trace what has changed.
    fn announce(&mut self, events: PortEvents) {
        self.clients.announce(events);
        // The trace's bits are the low ones of the clients' events.
        const _: () = assert!(Changed::REREGISTER.bits() as u32 == PortEvents::REREGISTER.bits());
        let changed = Changed::from_bits_truncate(events.bits() as u8);
        if self.is_started && !changed.is_empty() {
            let status = &self.link.status;
            self.monitor.record(&Event::Port(mlx4_trace::PortChange {
                port: status.port,
                changed,
                state: ib_mad::PortState(status.state),
                lid: status.lid,
                sm_lid: status.sm_lid,
            }));
        }
    }

    #[inline]
    pub(super) fn end_send(&mut self, send: &PendingSend, qp: SpecialQp, end: SendEnd) {
        match (send.sender, end) {
            (Sender::Client { id, signaled }, _) => {
                self.clients.complete(id, send.id, signaled, qp, end)
            }
            (Sender::Service(origin), SendEnd::Failed(syndrome)) => {
                self.service.packet_failed(origin, Some(syndrome.0))
            }
            (Sender::Service(origin), SendEnd::Cancelled) => {
                self.service.packet_failed(origin, None)
            }
            (Sender::Service(_), SendEnd::Sent) | (Sender::Driver, _) => {}
        }
    }
}
