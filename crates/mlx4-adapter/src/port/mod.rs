//! One port: everything under its spin lock.

mod buffers;
mod clients;
mod complete;
mod completion_queue;
mod link;
mod mad_service;
mod post;
mod queue_pair;
mod trace;

use alloc::boxed::Box;

use mlx4_stats::OpenRequests;
use zerocopy::FromZeros;

use self::buffers::Buffers;
pub use self::clients::Client;
use self::clients::Clients;
pub use self::complete::{AgentJob, BUDGET as COMPLETION_BUDGET, Task};
pub use self::completion_queue::{CompletionQueue, Ring as CompletionRing};
use self::link::Link;
use self::mad_service::MadService;
use self::queue_pair::PendingSend;
pub use self::queue_pair::{Failure, QueuePair, RECEIVE_ENTRIES, RING_BYTES, SEND_ENTRIES, Sender};
use crate::heap::{Boxed, Fifo};
use crate::{Error, LinkLayer, Platform, PortEvents, Qp, SendStatus};

/// MADs that wait for the agent; later ones are dropped and counted.
const AGENT_DEPTH: usize = 128;

/// Whom to wake once the lock is dropped.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Wakeups {
    /// A bit for each client.
    pub clients: u32,
    pub service: bool,
    pub timer: bool,
    pub trace: bool,
}

/// A port's rings. They are kept from the first start until the hardware is released.
pub struct Queues<P: Platform> {
    pub completions: CompletionQueue<P>,
    pub pairs: [QueuePair<P>; 2],
}

impl<P: Platform> Queues<P> {
    pub fn allocate(platform: &P) -> Option<Boxed<Self>> {
        Boxed::new(Self {
            completions: CompletionQueue::allocate(platform)?,
            pairs: [
                QueuePair::allocate(platform)?,
                QueuePair::allocate(platform)?,
            ],
        })
    }

    #[inline]
    pub fn pair(&mut self, qp: Qp) -> &mut QueuePair<P> {
        let [smi, gsi] = &mut self.pairs;
        match qp {
            Qp::Smi => smi,
            Qp::Gsi => gsi,
        }
    }
}

pub struct Port<P: Platform> {
    number: u8,
    pub link: Link,
    pub lkey: u32,
    pub queues: Option<Boxed<Queues<P>>>,
    /// The card has the queues, and is believed to work.
    pub is_open: bool,
    pub clients: Clients,
    pub mads: Boxed<MadService>,
    pub buffers: Buffers<P>,
    /// Buffers of sends that were cancelled while the card could still be reading them.
    pub quarantined_buffers: u64,
    pub agent_jobs: Fifo<AgentJob>,
    pub open_requests: Box<OpenRequests>,
    pub wakeups: Wakeups,
}

impl<P: Platform> Port<P> {
    pub fn new(number: u8) -> Option<Boxed<Self>> {
        Boxed::new(Self {
            number,
            link: Link::default(),
            lkey: 0,
            queues: None,
            is_open: false,
            clients: Clients::new(number)?,
            mads: Boxed::new(MadService::new(number)?)?,
            buffers: Buffers::new()?,
            quarantined_buffers: 0,
            agent_jobs: Fifo::new(AGENT_DEPTH)?,
            open_requests: OpenRequests::new_box_zeroed().ok()?,
            wakeups: Wakeups::default(),
        })
    }

    #[inline]
    pub fn take_wakeups(&mut self) -> Wakeups {
        Wakeups {
            clients: self.clients.take_news(),
            ..core::mem::take(&mut self.wakeups)
        }
    }

    pub fn check_served(&self) -> Result<(), Error> {
        match self.link.status.link_layer {
            LinkLayer::InfiniBand => Ok(()),
            LinkLayer::Ethernet => Err(Error::EthernetPort),
            LinkLayer::Absent => Err(Error::NoSuchPort),
        }
    }

    pub fn pair(&mut self, qp: Qp) -> Option<&mut QueuePair<P>> {
        self.queues.as_mut().map(|queues| queues.pair(qp))
    }

    /// Completes the sends that a QP still has as cancelled.
    pub fn cancel_sends(&mut self, qp: Qp) {
        while let Some(send) = self.pair(qp).and_then(QueuePair::retire_oldest) {
            self.end_send(&send, qp, SendStatus::Cancelled);
        }
    }

    #[inline]
    fn end_send(&mut self, send: &PendingSend, qp: Qp, status: SendStatus) {
        match send.sender {
            Sender::Service => self.mads.complete(qp, status),
            _ => self.clients.complete(send, qp, status),
        }
    }

    /// Ends all traffic in software, whatever the card is doing.
    pub fn close(&mut self) {
        self.quarantined_buffers |= self.buffers_in_flight();
        Qp::ALL.into_iter().for_each(|qp| self.cancel_sends(qp));
        self.agent_jobs.clear();
        self.mads.engine.stop();
        self.mads.deadline = None;
        if core::mem::take(&mut self.is_open) {
            let events = self.link.go_down();
            self.clients.announce(events | PortEvents::STOPPED);
        }
    }

    /// Takes out a buffer that its client has given up and that the card has finished with.
    pub fn take_unused_buffer(&mut self) -> Option<P::Dma> {
        if !self.buffers.has_given_up() {
            return None;
        }
        self.buffers
            .take_given_up(self.buffers_in_flight() | self.quarantined_buffers)
    }

    fn buffers_in_flight(&self) -> u64 {
        let pairs = self.queues.iter().flat_map(|queues| &queues.pairs);
        pairs.fold(0, |buffers, pair| buffers | pair.buffers_in_flight())
    }
}
