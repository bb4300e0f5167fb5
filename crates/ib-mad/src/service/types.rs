//! What goes into a service and what comes out.

use ib_wire::{GlobalRoute, Lid, PkeyIndex, QKey, Qpn, ServiceLevel};

use super::Message;

/// A handle or a child driver, by a number of the host's choice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Owner(pub u32);

/// An agent's number, which is also the high half of its transaction IDs. It is never 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct AgentId(pub u32);

/// The other end of a packet: where a send goes, or where a received MAD came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// The remote LID.
    pub lid: Lid,
    /// The remote QP.
    pub qpn: Qpn,
    /// In a send, a value with bit 31 set stands for the sending QP's own key.
    pub qkey: QKey,
    /// Service level.
    pub service_level: ServiceLevel,
    /// The low bits of the local LID, 7 bits.
    pub path_bits: u8,
    /// Index into the port's P_Key table. QP0 always uses 0.
    pub pkey_index: PkeyIndex,
    /// The GRH as on the wire, if there is one. In a send, a source GID of zeros stands for the
    /// port's own.
    pub route: Option<GlobalRoute>,
}

impl Address {
    /// QP0 of `lid`.
    pub fn smi(lid: Lid) -> Self {
        Self {
            lid,
            ..Self::default()
        }
    }

    /// For a route that is directed from its start.
    pub fn directed() -> Self {
        Self::smi(Lid::PERMISSIVE)
    }

    /// QP1 of `lid`.
    pub fn gsi(lid: Lid) -> Self {
        Self {
            qpn: Qpn::GSI,
            qkey: QKey::GSI,
            ..Self::smi(lid)
        }
    }

    /// Where to answer a MAD that came from here.
    pub fn reversed(&self) -> Self {
        let route = self.route.map(|route| GlobalRoute {
            // A multicast GID cannot be a source.
            source_gid: match route.destination_gid {
                [0xff, ..] => [0; 16],
                own => own,
            },
            destination_gid: route.source_gid,
            hop_limit: u8::MAX,
            ..route
        });
        let qkey = match self.qpn {
            Qpn::SMI => QKey(0),
            _ => QKey::GSI,
        };
        Self {
            route,
            qkey,
            ..*self
        }
    }
}

/// What an agent receives. The default one only sends, and gets the responses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registration {
    /// The management class: below 0x50, or 0x81. With 0, no request is received.
    pub class: u8,
    /// The class's version, below 0x83.
    pub class_version: u8,
    /// The vendor, for classes 0x30 to 0x4f: 24 bits, and not 0.
    pub oui: u32,
    /// Bit `n` asks for the requests of method `n`.
    pub methods: u128,
    /// The service segments and reassembles. The agent can then send only in classes with RMPP.
    pub rmpp: bool,
    /// The agent gets every response with its prefix, also to requests that it posted by itself.
    pub all_responses: bool,
}

/// How a message is sent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendOptions {
    /// Comes back in the [`Event`] that ends the send.
    pub id: u64,
    /// How long each try waits for a response; 0 if none is expected.
    pub timeout_ms: u32,
    /// Tries after the first. In a transfer, progress restores them.
    pub retries: u32,
    /// A send that expects no response ends with [`Outcome::Sent`], instead of silently.
    pub report_sent: bool,
}

/// What an [`Event`] reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A message that ends no send.
    Received,
    /// The response that ends a send.
    Response,
    /// The MAD is with the card, or the transfer is acknowledged.
    Sent,
    /// No response or acknowledgement came.
    TimedOut,
    /// Either end gave up the transfer, or that of its response, with this RMPP status.
    Aborted(u8),
    /// The host could not send it, and gave this code.
    Failed(u8),
    /// The port stopped.
    Stopped,
}

/// A received message, or the end of a send.
#[derive(Debug)]
pub struct Event {
    /// Whose it is.
    pub agent: AgentId,
    /// What happened.
    pub outcome: Outcome,
    /// The send's [`SendOptions::id`]; 0 with [`Outcome::Received`].
    pub id: u64,
    /// The source of a received message, else the send's destination.
    pub address: Address,
    /// The received message, else the first 256 bytes of the send. Of a MAD that failed after
    /// its send had ended, only the transaction ID is left.
    pub message: Message,
}

/// The way by which a packet leaves.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Path {
    /// QP0.
    Smi,
    /// QP1.
    Gsi,
    /// A directed route that ends at this port: the host treats the MAD as one that has arrived.
    Local,
}

/// Goes with a MAD from [`Service::next_packet`](super::Service::next_packet).
#[derive(Clone, Copy, Debug)]
pub struct Packet {
    /// The destination.
    pub address: Address,
    /// The send that it is part of; `None` for the service's own acknowledgements and refusals.
    pub origin: Option<Origin>,
}

/// Names a packet's send to [`Service::packet_failed`](super::Service::packet_failed).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    pub(super) serial: u64,
    pub(super) agent: AgentId,
    pub(super) id: u64,
    pub(super) tid: u64,
    /// The send ended when this packet was given out.
    pub(super) is_whole_send: bool,
}

/// What became of a MAD that arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arrival {
    /// It went to an agent, or it is part of a transfer.
    Accepted,
    /// Nobody wants it. A Get or Set is answered with status 0x000c.
    Unclaimed,
    /// There is no room for it.
    Overrun,
}

/// Why a call failed. It had no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// An argument is wrong.
    #[error("{0}")]
    Invalid(&'static str),
    /// Another agent or owner has it.
    #[error("{0}")]
    InUse(&'static str),
    /// One of the [`limits`](super::limits).
    #[error("too many {0}")]
    Limit(&'static str),
    /// The owner has as many sends as it may; try again when some have ended.
    #[error("too many sends are outstanding")]
    Busy,
    /// An allocation failed.
    #[error("out of memory")]
    NoMemory,
}

impl From<alloc::collections::TryReserveError> for Error {
    fn from(_: alloc::collections::TryReserveError) -> Self {
        Self::NoMemory
    }
}

impl From<hashbrown::TryReserveError> for Error {
    fn from(_: hashbrown::TryReserveError) -> Self {
        Self::NoMemory
    }
}
