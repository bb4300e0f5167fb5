//! The MAD service, as a port's clients call it. Up to `DISPATCH_LEVEL`, unless said otherwise.

use ib_mad::service::{self, AgentId, Event, Message, Owner, Registration, Service};

use crate::{Adapter, Address, ClientId, Error, Lock, MAX_PORTS, Platform, Qp, State};

/// What waits for a client.
pub enum Next {
    /// Nothing.
    Empty,
    /// A message of this length, which is more than the caller has room for.
    TooLong(usize),
    /// This, which no longer waits.
    Event(Event),
}

impl<P: Platform> Adapter<P> {
    /// Adds an agent.
    pub fn register(&self, client: ClientId, wanted: &Registration) -> Result<AgentId, Error> {
        self.with_service(client, |service, owner| service.register(owner, wanted))
    }

    /// Removes an agent.
    pub fn unregister(&self, client: ClientId, agent: AgentId) -> Result<(), Error> {
        self.with_service(client, |service, owner| service.unregister(owner, agent))
    }

    /// Replaces the client's bits in the port's capability mask. `PASSIVE_LEVEL`.
    pub fn set_capabilities(&self, client: ClientId, bits: u32) -> Result<(), Error> {
        let has_changed = self.with_service(client, |service, owner| {
            let before = service.capabilities();
            service.set_capabilities(owner, bits)?;
            Ok(service.capabilities() != before)
        })?;
        if !has_changed {
            return Ok(());
        }
        match self.with_running_card(|card| Ok(card.announce_capabilities(client.port)?)) {
            // The next start announces them.
            Err(Error::NotRunning) => Ok(()),
            result => result,
        }
    }

    /// Queues a copy of `bytes`, and returns its transaction ID.
    pub fn send_mad(
        &self,
        client: ClientId,
        agent: AgentId,
        to: &Address,
        bytes: &[u8],
        options: service::SendOptions,
    ) -> Result<u64, Error> {
        let message = Message::new(bytes)?;
        self.with_port(client.port, |port| {
            port.clients.get(client)?;
            if !port.is_open || self.state() != State::Running {
                return Err(Error::NotRunning);
            }
            port.lane_and_pkey(Qp::for_class(message.mad().class()), to)?;
            let tid = (port.mads.engine).send(client.owner(), agent, to, message, options)?;
            port.run_mad_service(self);
            Ok(tid)
        })
    }

    /// Takes the client's oldest event, if its message has at most `room` bytes.
    pub fn next_received(&self, client: ClientId, room: usize) -> Result<Next, Error> {
        self.with_port(client.port, |port| {
            port.clients.get(client)?;
            let (service, owner) = (&mut port.mads.engine, client.owner());
            Ok(
                match service.peek_event(owner).map(|event| event.message.len()) {
                    Some(length) if length > room => Next::TooLong(length),
                    _ => service.next_event(owner).map_or(Next::Empty, Next::Event),
                },
            )
        })
    }

    /// The host calls this when the time given to [`Platform::set_timer`] has passed.
    pub fn timer_expired(&self) {
        self.timer.with(|deadline| *deadline = None);
        for number in 1..=MAX_PORTS as u8 {
            self.on_port(number, |port| {
                port.mads.deadline = None;
                port.mads.engine.expire(self.platform.uptime());
                port.run_mad_service(self);
            });
        }
    }

    /// Brings the timer forward to the deadline of `port`.
    #[cold]
    pub(crate) fn arm_timer(&self, port: u8) {
        let Some(wanted) = self.on_port(port, |port| port.mads.deadline) else {
            return;
        };
        self.timer.with(|deadline| {
            if deadline.is_none_or(|deadline| wanted < deadline) {
                *deadline = Some(wanted);
                (self.platform).set_timer(wanted.saturating_sub(self.platform.uptime()));
            }
        });
    }

    fn with_service<R>(
        &self,
        client: ClientId,
        call: impl FnOnce(&mut Service, Owner) -> Result<R, service::Error>,
    ) -> Result<R, Error> {
        self.with_port(client.port, |port| {
            port.clients.get(client)?;
            Ok(call(&mut port.mads.engine, client.owner())?)
        })
    }
}
