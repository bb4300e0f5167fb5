//! What clients, which are child drivers and open handles, exchange with a port.

use ib_mad::Mad;
pub use ib_wire::GlobalRoute;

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
/// Received MADs that wait for one client; later ones are dropped and counted.
pub const CLIENT_RECEIVE_DEPTH: usize = 256;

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

/// Which received MADs a client gets. A new client gets none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Listen {
    /// Bit `c % 8` of byte `c / 8` claims the requests of class `c` that firmware does not
    /// answer. Several clients may claim a class; each gets a copy.
    pub request_classes: [u8; 32],
    /// Which responses it gets, if any.
    pub responses: Option<TidMatch>,
    /// The client is a subnet manager: the port's capability mask says IsSM while one is open.
    pub subnet_manager: bool,
}

/// Selects the transaction IDs for which `tid & mask == value`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TidMatch {
    /// The bits that count; 0 selects every response.
    pub mask: u64,
    /// What they must be.
    pub value: u64,
}

/// The other end of a packet: where a send goes, or where a received MAD came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Address {
    /// The remote LID; 0xffff is the permissive LID.
    pub lid: u16,
    /// The remote QP, 24 bits.
    pub qpn: u32,
    /// In a send, a value with bit 31 set stands for the sending QP's own key.
    pub qkey: u32,
    /// Service level, 4 bits.
    pub service_level: u8,
    /// The low bits of the local LID, 7 bits.
    pub path_bits: u8,
    /// Index into the port's P_Key table. QP0 always uses 0.
    pub pkey_index: u16,
    /// The GRH, if the packet has one. In a send, a source GID of zeros stands for the port's own.
    pub route: Option<GlobalRoute>,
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
    /// The request's `id`, or the transaction ID of a MAD given to `send_mad`.
    pub id: u64,
    /// Where it was posted.
    pub qp: Qp,
    /// How it ended.
    pub status: SendStatus,
}

/// A MAD that arrived.
#[derive(Clone, Debug)]
pub struct Received {
    /// Where it arrived.
    pub qp: Qp,
    /// Where it came from.
    pub source: Address,
    /// Immediate data, if the packet had any.
    pub immediate: Option<u32>,
    /// The MAD. A directed route's hop pointer is already advanced.
    pub mad: Mad,
}

bitflags::bitflags! {
    /// What has happened to a port since a client last asked.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct PortEvents: u32 {
        /// The logical state changed.
        const STATE = 0x01;
        /// The LID or LMC changed.
        const LID = 0x02;
        /// The subnet manager's LID or SL changed.
        const MANAGER = 0x04;
        /// The P_Key table changed.
        const PKEY = 0x08;
        /// The GID prefix or port GUID changed.
        const GID = 0x10;
        /// The subnet manager asked clients to register again.
        const REREGISTER = 0x20;
        /// The adapter powered down or failed; every send has been completed.
        const STOPPED = 0x40;
        /// The adapter is running again.
        const STARTED = 0x80;
        /// MADs were dropped because the client's queue was full.
        const OVERRUN = 0x100;
    }
}
