//! Joins a port's MAD service to its two queue pairs, its clients and the timer.

use connectx::number::SpecialQp;
use ib_mad::service::{Address, AgentId, Arrival, Message, Path, SendOptions};
use ib_mad::{Mad, route};
use ib_wire::Qpn;
use mlx4_abi::counters::QueueCounter;
use mlx4_abi::mad::PortEvents;
use mlx4_hca::platform::Platform;

use super::clients::ClientId;
use super::queues::Sender;
use super::state::Port;
use crate::error::Error;
use crate::monitor::Work;

/// The send entries of a QP that the service may fill. The rest are kept for the firmware's replies
/// and for raw posts, which cannot wait.
const SHARE: u32 = 96;

impl<P: Platform> Port<P> {
    /// Queues a client's message, and returns its transaction ID.
    pub fn send_message(
        &mut self,
        client: ClientId,
        agent: AgentId,
        to: &Address,
        message: Message,
        options: SendOptions,
    ) -> Result<u64, Error> {
        self.clients.get(client)?;
        if !self.is_started {
            return Err(Error::NotRunning);
        }
        let is_smp = route::queue_pair(message.mad()) == Qpn::SMI;
        self.check_address(
            if is_smp {
                SpecialQp::Smi
            } else {
                SpecialQp::Gsi
            },
            to,
        )?;
        let tid = self
            .service
            .send(client.owner(), agent, to, message, options)?;
        self.run_service();
        Ok(tid)
    }

    /// Gives the service a MAD that the firmware does not answer. Returns whether it was of use.
    pub fn deliver(&mut self, mad: &Mad, source: &Address) -> bool {
        self.service.set_lmc(self.link.status.lmc);
        match self.service.receive(mad, source, self.monitor.now()) {
            Arrival::Accepted => true,
            Arrival::Unclaimed => route::is_get_or_set(mad),
            Arrival::Overrun => {
                self.monitor
                    .port_totals(self.number)
                    .add(QueueCounter::ReceiveQueueFull, 1);
                false
            }
        }
    }

    /// Repeats or ends the sends that have timed out.
    pub fn timer_expired(&mut self) {
        self.deadline = None;
        self.service.expire(self.monitor.now());
        self.run_service();
    }

    /// Follows every call into the service: posts its packets, and wakes whom it asks for.
    #[inline(never)]
    pub fn run_service(&mut self) {
        self.post_packets(SpecialQp::Smi, Path::Smi);
        self.post_packets(SpecialQp::Gsi, Path::Gsi);
        if self.service.has_packet(Path::Local) {
            self.monitor.schedule(Work::Agent);
        }
        while let Some(owner) = self.service.next_woken() {
            let mut events = PortEvents::empty();
            events.set(PortEvents::OVERRUN, self.service.take_overrun(owner));
            self.clients.wake(owner, events);
        }
        if let Some(next) = self.service.next_deadline()
            && self.deadline.is_none_or(|deadline| next < deadline)
        {
            self.deadline = Some(next);
            self.monitor.set_timer(next);
        }
    }

    fn post_packets(&mut self, qp: SpecialQp, path: Path) {
        if !(self.is_started && self.service.has_packet(path)) {
            return;
        }
        let (mut mad, mut has_posted) = (Mad::ZERO, false);
        while (self.queues.as_ref().map(|queues| &queues.qps[qp]))
            .is_some_and(|queue| queue.is_ready && queue.rings.sends.in_flight() < SHARE)
            && let Some(packet) = self.service.next_packet(path, self.monitor.now(), &mut mad)
        {
            let sender = packet.origin.map_or(Sender::Driver, Sender::Service);
            match (
                self.post_mad(qp, sender, &packet.address, &mad),
                packet.origin,
            ) {
                (Ok(()), _) => has_posted = true,
                (Err(_), Some(origin)) => self.service.packet_failed(origin, None),
                (Err(_), None) => {}
            }
        }
        if has_posted {
            self.ring_doorbell(qp);
        }
    }
}
