//! Joins a port's MAD service to its two queue pairs, its clients and the timer.

use core::time::Duration;

use ib_mad::Mad;
use ib_mad::service::{Arrival, Origin, Path, Service};
use mlx4_stats::QueueCounter;

use super::{Port, SEND_ENTRIES, Sender};
use crate::heap::Fifo;
use crate::{Adapter, Address, Platform, PortEvents, Qp, SendStatus};

/// The send entries of a QP that the service may fill. The rest are kept for the firmware's
/// replies and for raw posts, which cannot wait.
const SHARE: u32 = 96;

pub struct MadService {
    pub engine: Service,
    /// The origins of the packets that each QP has, oldest first.
    posted: [Fifo<Option<Origin>>; 2],
    /// When the timer is to call for this port.
    pub deadline: Option<Duration>,
}

impl MadService {
    pub fn new(port: u8) -> Option<Self> {
        let posted = || Fifo::new(SEND_ENTRIES as usize);
        Some(Self {
            engine: Service::new(port),
            posted: [posted()?, posted()?],
            deadline: None,
        })
    }

    fn posted(&mut self, qp: Qp) -> &mut Fifo<Option<Origin>> {
        let [smi, gsi] = &mut self.posted;
        match qp {
            Qp::Smi => smi,
            Qp::Gsi => gsi,
        }
    }

    /// The oldest packet of `qp` has ended.
    pub fn complete(&mut self, qp: Qp, status: SendStatus) {
        match (self.posted(qp).pop().flatten(), status) {
            (None, _) | (_, SendStatus::Sent) => {}
            (Some(origin), SendStatus::Failed(syndrome)) => {
                self.engine.packet_failed(origin, Some(syndrome.0));
            }
            (Some(origin), SendStatus::Cancelled) => self.engine.packet_failed(origin, None),
        }
    }
}

impl<P: Platform> Port<P> {
    /// Gives the service a MAD that the firmware does not answer. Returns whether it was of use.
    pub fn deliver(&mut self, adapter: &Adapter<P>, mad: &Mad, source: &Address) -> bool {
        self.mads.engine.set_lmc(self.link.status.lmc);
        match self
            .mads
            .engine
            .receive(mad, source, adapter.platform.uptime())
        {
            Arrival::Accepted => true,
            Arrival::Unclaimed => ib_mad::route::is_get_or_set(mad),
            Arrival::Overrun => {
                let totals = adapter.statistics.port(self.number);
                totals.add(QueueCounter::ReceiveQueueFull, 1);
                false
            }
        }
    }

    /// Follows every call into the service: posts its packets, and wakes whom it asks for.
    #[inline(never)]
    pub fn run_mad_service(&mut self, adapter: &Adapter<P>) {
        self.post_packets(adapter, Qp::Smi, Path::Smi);
        self.post_packets(adapter, Qp::Gsi, Path::Gsi);
        let MadService {
            engine, deadline, ..
        } = &mut *self.mads;
        self.wakeups.service |= engine.has_packet(Path::Local);
        while let Some(owner) = engine.next_woken() {
            let mut events = PortEvents::empty();
            events.set(PortEvents::OVERRUN, engine.take_overrun(owner));
            self.clients.wake(owner, events);
        }
        if let Some(next) = engine.next_deadline()
            && deadline.is_none_or(|deadline| next < deadline)
        {
            (*deadline, self.wakeups.timer) = (Some(next), true);
        }
    }

    fn post_packets(&mut self, adapter: &Adapter<P>, qp: Qp, path: Path) {
        if !(self.is_open && self.mads.engine.has_packet(path)) {
            return;
        }
        let (mut mad, mut any) = (Mad::ZERO, false);
        while (self.pair(qp)).is_some_and(|pair| pair.is_ready && pair.in_flight() < SHARE)
            && let Some(packet) =
                (self.mads.engine).next_packet(path, adapter.platform.uptime(), &mut mad)
        {
            if self
                .post_mad(adapter, Sender::Service, &packet.address, &mad)
                .is_ok()
            {
                any |= self.mads.posted(qp).push(packet.origin);
            } else if let Some(origin) = packet.origin {
                self.mads.engine.packet_failed(origin, None);
            }
        }
        if any {
            self.ring_doorbell(&adapter.platform, qp);
        }
    }
}
