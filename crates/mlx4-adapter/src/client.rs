//! What clients, which are child drivers and open handles, exchange with a port.

use ib_mad::Mad;
pub use ib_mad::service::Address;
use ib_mad::service::Owner;
pub use ib_wire::GlobalRoute;
pub use mlx4_abi::mad::PortEvents;

/// Clients that one port serves at a time.
pub const MAX_CLIENTS_PER_PORT: usize = 32;
/// DMA buffers that the clients of one port hold at a time.
pub const MAX_BUFFERS_PER_PORT: usize = 64;
/// Data segments in one work request.
pub const MAX_SEGMENTS: usize = connectx::wqe::MAX_SEGMENTS;
/// Payload bytes in one work request: one MAD.
pub const MAX_PAYLOAD: usize = 256;
/// One client's sends that are in flight or whose completion it has not fetched.
pub const CLIENT_SEND_DEPTH: usize = 256;

/// Names an open client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientId {
    pub(crate) port: u8,
    pub(crate) index: u8,
    pub(crate) generation: u32,
}

impl ClientId {
    /// The port, from 1.
    pub fn port(self) -> u8 {
        self.port
    }

    pub(crate) fn owner(self) -> Owner {
        Owner(self.index.into())
    }

    /// What [`Platform::notify`](crate::Platform::notify) calls this client.
    pub fn slot(self) -> ClientSlot {
        ClientSlot::new(self.port, self.index)
    }
}

/// A client's place among those of the adapter; used again after the client closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientSlot(usize);

impl ClientSlot {
    /// Places on one adapter.
    pub const COUNT: usize = crate::MAX_PORTS * MAX_CLIENTS_PER_PORT;

    pub(crate) fn new(port: u8, index: u8) -> Self {
        Self(usize::from(port.saturating_sub(1)) * MAX_CLIENTS_PER_PORT + usize::from(index))
    }

    /// A number below [`Self::COUNT`].
    pub fn index(self) -> usize {
        self.0
    }
}

/// One of the two management queue pairs of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Qp {
    /// QP0, for subnet management.
    #[default]
    Smi = 0,
    /// QP1, for every other class.
    Gsi = 1,
}

impl Qp {
    /// Both, by number.
    pub const ALL: [Self; 2] = [Self::Smi, Self::Gsi];

    /// The QP that packets call `number`.
    pub fn from_number(number: u32) -> Option<Self> {
        Self::ALL.get(number as usize).copied()
    }

    /// 0 or 1.
    pub fn number(self) -> u8 {
        self as u8
    }

    /// The QP that carries MADs of `class`.
    pub fn for_class(class: u8) -> Self {
        match class {
            ib_mad::class::SUBN_LID_ROUTED | ib_mad::class::SUBN_DIRECTED => Self::Smi,
            _ => Self::Gsi,
        }
    }

    /// The Q_Key that the InfiniBand specification gives this QP.
    pub fn qkey(self) -> u32 {
        match self {
            Self::Smi => 0,
            Self::Gsi => ib_wire::GSI_QKEY,
        }
    }
}

/// A piece of a send's payload, inside one of the client's buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Segment {
    /// Bus address.
    pub address: u64,
    /// Bytes; not 0.
    pub length: u32,
    /// The buffer's L_Key.
    pub lkey: u32,
}

bitflags::bitflags! {
    /// Options of a send, numbered as `ib_send_opt_t` of WinOFED.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct SendOptions: u32 {
        /// The packet carries `immediate`.
        const IMMEDIATE = 0x01;
        /// Wait for earlier work.
        const FENCE = 0x02;
        /// Report success too; failures are always reported.
        const SIGNALED = 0x04;
        /// Set the solicited-event bit.
        const SOLICITED = 0x08;
        /// Loop the packet back, whatever its destination.
        const LOOPBACK = 0x20;
    }
}

/// One raw send. The adapter checks every field, so unchecked values may be put in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SendRequest {
    /// Comes back in the completion.
    pub id: u64,
    /// Must be 0, a send.
    pub kind: u32,
    /// Unknown bits are refused.
    pub options: SendOptions,
    /// In host order.
    pub immediate: u32,
    /// The destination.
    pub address: Address,
    /// How many segments the caller gave; above [`MAX_SEGMENTS`] the request is refused.
    pub segment_count: u32,
    /// The payload.
    pub segments: [Segment; MAX_SEGMENTS],
}

/// A client's DMA buffer. It outlasts sleep and restarts, until it is freed or its client closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    /// For the processor; the pointer's provenance is exposed.
    pub cpu_address: usize,
    /// For the card.
    pub bus_address: u64,
    /// The size asked for, rounded up to whole pages.
    pub length: usize,
    /// For [`Segment::lkey`].
    pub lkey: u32,
}

/// How a send ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SendStatus {
    /// The card sent it.
    Sent,
    /// The card refused it, or flushed it after refusing another.
    Failed(connectx::entry::Syndrome),
    /// The queue was stopped first: power-down, a failed card or a stalled queue.
    Cancelled,
}

/// The end of one send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Completion {
    /// The request's `id`.
    pub id: u64,
    /// Where it was posted.
    pub qp: Qp,
    /// How it ended.
    pub status: SendStatus,
}

/// A MAD that arrived.
#[derive(Clone, Debug)]
pub(crate) struct Received {
    /// Where it arrived.
    pub qp: Qp,
    /// Where it came from.
    pub source: Address,
    /// Immediate data, if the packet had any.
    pub immediate: Option<u32>,
    /// The MAD. A directed route's hop pointer is already advanced.
    pub mad: Mad,
}
