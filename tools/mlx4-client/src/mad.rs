//! The MAD service of a port. [`ib_mad::service`] describes its behaviour and limits.

use std::sync::atomic::Ordering;
use std::time::Instant;

use ib_mad::Mad;
use ib_mad::service::{Address, AgentId, Outcome, Registration, SendOptions};
use mlx4_abi::ioctl::mad::{Bind, GetPkeys, LocalMad, Receive, Register, SendMad, Unregister};
use mlx4_abi::ioctl::message::{self, Reply};
use mlx4_abi::ioctl::{self, Request};
use mlx4_abi::mad::{MAD_SIZE, MadSend, PortEvents, RECEIVED_PORT_EVENT, Received};

use crate::{Device, Result};

/// The MADs that one request has room for.
const BATCH: usize = 64;

/// What [`Device::receive`] gives.
#[derive(Clone, Debug)]
pub enum Event {
    /// A received message, or the end of a send.
    Mad(MadEvent),
    /// Something about the port changed.
    Port(PortEvents),
}

impl Event {
    /// The event, unless it is about the port.
    pub fn into_mad(self) -> Option<MadEvent> {
        match self {
            Self::Mad(event) => Some(event),
            Self::Port(_) => None,
        }
    }
}

/// A received message, or the end of a send.
#[derive(Clone)]
pub struct MadEvent {
    /// Whose it is.
    pub agent: AgentId,
    /// What happened.
    pub outcome: Outcome,
    /// The send's [`SendOptions::id`]; 0 with [`Outcome::Received`].
    pub id: u64,
    /// The source of a received message, else the send's destination.
    pub address: Address,
    /// The received message, of any length, else the first 256 bytes of the send.
    pub bytes: Vec<u8>,
}

impl MadEvent {
    /// The first 256 bytes, padded with zeros.
    pub fn mad(&self) -> Mad {
        Mad::padded(&self.bytes)
    }
}

/// Leaves the bytes out, which may hold keys.
impl std::fmt::Debug for MadEvent {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (outcome, length) = (self.outcome, self.bytes.len());
        write!(f, "{outcome:?}: {length} bytes of {:?}", self.mad())
    }
}

impl Device {
    /// Binds the handle to `port`, and replaces its bits in that port's capability mask. Fails as
    /// `IN_USE` if another handle has IsSM.
    pub fn bind(&self, port: u8, capabilities: u32) -> Result<()> {
        self.call(&Bind {
            port,
            capabilities,
            ..Bind::default()
        })
    }

    /// Adds an agent on the bound port. Fails as `IN_USE` if another has one of its methods.
    pub fn register(&self, wanted: &Registration) -> Result<AgentId> {
        let wanted = wanted.into();
        Ok(AgentId(self.call(&Register { wanted })?.agent))
    }

    /// Removes an agent, with its sends and what waits for it.
    pub fn unregister(&self, agent: AgentId) -> Result<()> {
        self.call(&Unregister { agent: agent.0 })
    }

    /// Queues a message, and returns the transaction ID that it has on the wire.
    pub fn send(
        &self,
        agent: AgentId,
        to: &Address,
        message: &[u8],
        options: SendOptions,
    ) -> Result<u64> {
        let send = MadSend::new(agent, to, options);
        Ok(self.list_with(&SendMad { send }, message, 0)?.0.tid)
    }

    /// Waits for events. There are none if `deadline` has come first.
    ///
    /// While the adapter sleeps or restarts this fails as `NOT_READY`; the agents stay.
    pub fn receive(&self, deadline: Option<Instant>) -> Result<Vec<Event>> {
        loop {
            let size = self.needed.swap(0, Ordering::Relaxed);
            let size = size.max(Receive::output_size(BATCH, MAD_SIZE));
            let output = self.ioctl(
                Receive::CODE,
                message::encode(&Receive {}),
                size,
                deadline,
                None,
            );
            let Some(output) = output.map_err(|error| self.explain(error))? else {
                return Ok(Vec::new());
            };
            let reply = Reply::<Receive>::parse(&output)?;
            self.needed
                .store(reply.body.needed as usize, Ordering::Relaxed);
            let events: Vec<_> = reply.entries().filter_map(event).collect::<Result<_>>()?;
            if !events.is_empty() {
                return Ok(events);
            }
        }
    }

    /// Asks the firmware's agents, with no key check. Keys in the reply are masked.
    pub fn local_mad(&self, port: u8, mad: &Mad) -> Result<Mad> {
        let request = LocalMad {
            port,
            mad: mad.0,
            ..LocalMad::default()
        };
        Ok(Mad(self.call(&request)?.mad))
    }

    /// The P_Key table of `port`.
    pub fn pkeys(&self, port: u8) -> Result<Vec<u16>> {
        let request = GetPkeys {
            port,
            ..GetPkeys::default()
        };
        Ok(self.list(&request, GetPkeys::MAX)?.1)
    }
}

/// `None` for a kind that only a later driver knows.
fn event((received, bytes): (Received, &[u8])) -> Option<Result<Event>> {
    if received.kind == RECEIVED_PORT_EVENT {
        return Some(Ok(Event::Port(PortEvents::from_bits_retain(
            received.detail,
        ))));
    }
    let outcome = received.outcome()?;
    let event = Address::try_from(&received.address).map(|address| MadEvent {
        agent: AgentId(received.agent),
        outcome,
        id: received.id,
        address,
        bytes: bytes.to_vec(),
    });
    Some(
        event
            .map(Event::Mad)
            .map_err(|error| ioctl::Error::from(error).into()),
    )
}
