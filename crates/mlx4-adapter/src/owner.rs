//! An open handle or a child driver, as the user of one port.

use connectx::PAGE;
use connectx::number::{PortNumber, SpecialQp};
use ib_mad::Mad;
use ib_mad::service::{self, Address, AgentId, Event, Message, Registration, SendOptions, Service};
use ib_wire::PkeyIndex;
use kmdf::Passive;
use mlx4_abi::bus::{Completion, DmaBuffer as BufferInfo, Handle, PortState};
use mlx4_abi::counters::PortSnapshot;
use mlx4_abi::mad::PortEvents;
use mlx4_hca::dma::Access;
use mlx4_hca::platform::{DmaBuffer, MAX_DMA_BYTES, Platform};
use mlx4_hca::{Arc, passive};

use crate::adapter::Adapter;
use crate::error::{Error, PostError, require};
use crate::lifecycle::State;
use crate::monitor::Work;
use crate::port::{self, Client, ClientId, Port, RawSend, SharedPort, Wake};
use crate::verbs::{CqCallback, Verbs};

/// What waits for an owner in the MAD service.
pub enum Next {
    /// Nothing.
    Empty,
    /// A message of this length, which is more than the caller has room for.
    TooLong(usize),
    /// This, which no longer waits.
    Event(Event),
}

/// One user of a port: its MAD agents, DMA buffers and verbs objects. All but the verbs objects
/// outlast sleep and restarts. Methods work at up to `DISPATCH_LEVEL` unless they say otherwise.
pub struct Owner<P: Platform> {
    adapter: Arc<Adapter<P>>,
    port: SharedPort<P>,
    id: ClientId,
    verbs: Arc<Verbs<P>>,
}

impl<P: Platform> Owner<P> {
    /// Joins an InfiniBand port of a card that has started at least once. It must be closed.
    pub fn open(
        _: &Passive,
        adapter: &Arc<Adapter<P>>,
        number: PortNumber,
        name: &'static str,
        wake: Wake,
    ) -> Result<Arc<Self>, Error> {
        let (port, events) = (adapter.served_port(number)?, &adapter.events);
        let id = port.with(|port| port.clients.insert(wake))?;
        let verbs = Verbs::new(events.verbs.next_serial(), name, port, id, &events.monitor);
        let owner = verbs.map(|verbs| Self {
            adapter: adapter.clone(),
            port: port.clone(),
            id,
            verbs,
        });
        (owner.and_then(|owner| Arc::try_new(owner).map_err(|_| Error::NoMemory)))
            .inspect_err(|_| drop(port.with(|port| port.clients.remove(id))))
    }

    /// Gives back all that it has. Its sends go on unreported, and its buffers are freed after them.
    /// Later calls fail, and it is not woken again.
    pub fn close(&self, passive: &Passive) {
        let (client, had_capabilities) = self.port.with(|port| {
            let before = port.service.capabilities();
            port.service.close(self.id.owner());
            (
                port.clients.remove(self.id),
                port.service.capabilities() != before,
            )
        });
        drop(client);
        if had_capabilities {
            self.adapter.monitor().schedule(Work::Health);
        }
        self.verbs.destroy_all(passive);
        self.adapter.events.verbs.remove(&self.verbs);
        self.port.with(|port| port.give_up_buffers(self.id, None));
        port::free_unused_buffers(&self.port);
    }

    /// Its port.
    pub fn port(&self) -> PortNumber {
        self.verbs.number
    }

    /// Zeroed memory that the card can reach, of at most 256 KiB. `PASSIVE_LEVEL`.
    pub fn allocate_buffer(&self, bytes: usize) -> Result<BufferInfo, Error> {
        require(
            (1..=MAX_DMA_BYTES).contains(&bytes),
            "a buffer holds from 1 byte to 256 KiB",
        )?;
        let monitor = self.adapter.monitor();
        let memory = monitor
            .platform
            .allocate_dma(&passive()?, bytes.next_multiple_of(PAGE));
        let memory = memory
            .and_then(|memory| Arc::try_new(memory).ok())
            .ok_or(Error::NoMemory)?;
        memory.zero(0, memory.length())?;
        self.with_port(|port| port.buffers.insert(self.id, &memory))?;
        Ok(BufferInfo {
            cpu_address: memory.words().as_ptr().cast_mut().cast(),
            bus_address: memory.bus_address(),
            length: memory.length() as u32,
            lkey: monitor.identity().lkey,
        })
    }

    /// Gives a buffer back. It is freed once no raw send can be reading it. `PASSIVE_LEVEL`.
    pub fn free_buffer(&self, bus_address: u64) -> Result<(), Error> {
        self.verbs.unless_registered(bus_address, || {
            let count = self
                .port
                .with(|port| port.give_up_buffers(self.id, Some(bus_address)));
            require(count != 0, "no buffer of this client starts there")
        })?;
        port::free_unused_buffers(&self.port);
        Ok(())
    }

    /// Posts a chain of sends as they are, whatever the port's state, and rings the doorbell once.
    /// `sends` is read under a spin lock. Returns how many there were.
    #[inline(always)]
    pub fn post<'a>(
        &self,
        qp: SpecialQp,
        mut sends: impl Iterator<Item = Result<RawSend<'a>, Error>> + Send,
    ) -> Result<usize, PostError> {
        self.port.with(move |port| {
            let mut position = 0;
            let result = sends
                .try_for_each(|send| port.post_raw(self.id, qp, &send?).map(|()| position += 1));
            if position != 0 {
                port.ring_doorbell(qp);
            }
            result
                .map(|()| position)
                .map_err(|error| PostError { position, error })
        })
    }

    /// The oldest completion of a raw send that has not been fetched.
    pub fn next_completion(&self) -> Result<Option<Completion>, Error> {
        self.with_client(|client| client.completions.pop_front())
    }

    /// What has happened to the port since the last call.
    pub fn take_events(&self) -> Result<PortEvents, Error> {
        self.with_client(|client| core::mem::take(&mut client.events))
    }

    /// Wakes the owner if it has a completion, a message or an event to fetch.
    pub fn wake_if_anything_waits(&self) {
        let _ = self.port.with(|port| {
            let has_message = port.service.peek_event(self.id.owner()).is_some();
            port.clients.get(self.id).map(|client| {
                if has_message || !client.completions.is_empty() || !client.events.is_empty() {
                    client.signal(PortEvents::empty());
                }
            })
        });
    }

    /// Adds a MAD agent.
    pub fn register(&self, wanted: &Registration) -> Result<AgentId, Error> {
        self.with_service(|service, owner| service.register(owner, wanted))
    }

    /// Removes a MAD agent.
    pub fn unregister(&self, agent: AgentId) -> Result<(), Error> {
        self.with_service(|service, owner| service.unregister(owner, agent))
    }

    /// Replaces the owner's bits in the port's capability mask. `PASSIVE_LEVEL`.
    pub fn set_capabilities(&self, bits: u32) -> Result<(), Error> {
        let set = |bits| self.with_service(|service, owner| service.set_capabilities(owner, bits));
        let earlier = set(bits)?;
        match self
            .adapter
            .with_run(|run| Ok(run.port(self.port())?.announce_capabilities()?))
        {
            // The next start announces them.
            Err(Error::NotRunning) => Ok(()),
            // Or a manager that could not start would keep the next one from it.
            result => result.inspect_err(|_| _ = set(earlier)),
        }
    }

    /// Queues a copy of `bytes`, and returns its transaction ID.
    pub fn send_mad(
        &self,
        agent: AgentId,
        to: &Address,
        bytes: &[u8],
        options: SendOptions,
    ) -> Result<u64, Error> {
        let message = Message::new(bytes)?;
        self.port
            .with(|port| port.send_message(self.id, agent, to, message, options))
    }

    /// Takes the oldest message or end of a send, if it has at most `room` bytes.
    pub fn next_received(&self, room: usize) -> Result<Next, Error> {
        self.with_service(|service, owner| {
            Ok(
                match service.peek_event(owner).map(|event| event.message.len()) {
                    Some(length) if length > room => Next::TooLong(length),
                    _ => service.next_event(owner).map_or(Next::Empty, Next::Event),
                },
            )
        })
    }

    /// Replaces a Get or Set with the answer of the port's firmware. `PASSIVE_LEVEL`.
    pub fn local_mad(&self, mad: &mut Mad) -> Result<(), Error> {
        self.adapter
            .with_run(|run| run.agent(run.port(self.port())?).answer_local(mad))
    }

    /// The port, as of the last PortInfo that passed through the driver.
    pub fn port_state(&self) -> PortState {
        let (status, is_started) = self.port.with(|port| (port.link.status, port.is_started()));
        PortState {
            node_guid: self.adapter.monitor().identity().node_guid,
            port_guid: status.guid,
            gid_prefix: status.gid_prefix,
            capability_mask: status.capability_mask,
            lid: status.lid,
            sm_lid: status.sm_lid,
            port: status.port,
            running: (is_started && self.adapter.state() == State::Running).into(),
            state: status.state,
            physical_state: status.physical_state,
            lmc: status.lmc,
            sm_sl: status.sm_sl,
            width: status.width,
            speed: status.speed,
            extended_speed: status.extended_speed,
            mtu: status.mtu,
            reserved: [0; _],
        }
    }

    /// An entry of the port's P_Key table.
    pub fn pkey(&self, index: PkeyIndex) -> Result<u16, Error> {
        self.port.with(|port| port.link.pkey(index))
    }

    /// Reads the card's counters if it is running, and gives the port's totals. `PASSIVE_LEVEL`.
    pub fn counters(&self) -> Result<PortSnapshot, Error> {
        match self.adapter.with_run(|run| Ok(run.read_counters()?)) {
            Ok(()) | Err(Error::NotRunning) => {
                Ok(self.adapter.monitor().port_totals(self.port()).snapshot())
            }
            Err(error) => Err(error),
        }
    }

    /// Its verbs objects.
    #[inline(always)]
    pub fn verbs(&self) -> &Verbs<P> {
        &self.verbs
    }

    /// Creates a protection domain. `PASSIVE_LEVEL`.
    pub fn create_pd(&self) -> Result<Handle, Error> {
        self.create(|hca| self.verbs.create_pd(hca))
    }

    /// Creates a completion queue with room for `entries`. `PASSIVE_LEVEL`.
    pub fn create_cq(&self, entries: u32, callback: Option<CqCallback>) -> Result<Handle, Error> {
        self.create(|hca| self.verbs.create_cq(hca, entries, callback))
    }

    /// For the objects that refer to no other, and so to no firmware yet.
    fn create(
        &self,
        make: impl FnOnce(&Arc<mlx4_hca::Hca<P>>) -> Result<Handle, Error>,
    ) -> Result<Handle, Error> {
        self.adapter.with_run(|run| {
            run.port(self.port())?;
            self.with_port(|_| self.adapter.events.verbs.insert(&self.verbs))?;
            make(&run.hca)
        })
    }

    /// Runs `action` under the port's lock, unless the owner has closed.
    fn with_port<R>(
        &self,
        action: impl FnOnce(&mut Port<P>) -> Result<R, Error> + Send,
    ) -> Result<R, Error> {
        self.port.with(|port| {
            port.clients
                .get(self.id)
                .map(drop)
                .and_then(|()| action(port))
        })
    }

    fn with_client<R>(&self, action: impl FnOnce(&mut Client) -> R + Send) -> Result<R, Error> {
        self.port.with(|port| port.clients.get(self.id).map(action))
    }

    fn with_service<R>(
        &self,
        call: impl FnOnce(&mut Service, service::Owner) -> Result<R, service::Error> + Send,
    ) -> Result<R, Error> {
        self.with_port(|port| Ok(call(&mut port.service, self.id.owner())?))
    }
}
