//! Sends, completions and received MADs. Numbers are in the processor's byte order; GIDs and
//! MADs are as on the wire.

/// Bytes in a MAD, which is also the longest payload of a send.
pub const MAD_SIZE: usize = 256;
/// Data segments in one send.
pub const MAX_SEGMENTS: u32 = 4;

/// The packet carries the request's immediate data.
pub const SEND_IMMEDIATE: u32 = 0x01;
/// Wait for earlier sends.
pub const SEND_FENCE: u32 = 0x02;
/// Report success too. A failure is always reported.
pub const SEND_SIGNALED: u32 = 0x04;
/// Set the solicited-event bit.
pub const SEND_SOLICITED: u32 = 0x08;
/// Loop the packet back, whatever its destination.
pub const SEND_LOOPBACK: u32 = 0x20;

/// The card sent the packet.
pub const COMPLETION_SENT: u8 = 0;
/// The card refused the send, or flushed it after refusing another.
pub const COMPLETION_FAILED: u8 = 1;
/// The queue stopped first: power-down, a failed card or a stalled queue.
pub const COMPLETION_CANCELLED: u8 = 2;

/// Memory that the card can read. It starts a page and is contiguous on the bus.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct DmaBuffer {
    /// For the processor.
    pub cpu_address: *mut u8,
    /// For segments.
    pub bus_address: u64,
    /// The size asked for, rounded up to whole pages.
    pub length: u32,
    /// For segments.
    pub lkey: u32,
}

/// A piece of a payload, inside one of the caller's DMA buffers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Segment {
    /// Where it starts.
    pub bus_address: u64,
    /// Bytes, at least 1.
    pub length: u32,
    /// The buffer's L_Key.
    pub lkey: u32,
}

/// The fields of a global route header that its sender chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct GlobalRoute {
    /// In a send, all zeros stand for the port's first GID.
    pub source_gid: [u8; 16],
    /// The destination.
    pub destination_gid: [u8; 16],
    /// 20 bits.
    pub flow_label: u32,
    /// The traffic class.
    pub traffic_class: u8,
    /// The hop limit.
    pub hop_limit: u8,
    /// Zero.
    pub reserved: u16,
}

/// Where a send goes, or where a MAD came from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Address {
    /// The remote QP, 24 bits.
    pub qpn: u32,
    /// In a send, a value with bit 31 set stands for the sending QP's own key.
    pub qkey: u32,
    /// The remote LID. 0xffff is the permissive LID.
    pub lid: u16,
    /// An index into the port's P_Key table. QP0 always uses 0.
    pub pkey_index: u16,
    /// 4 bits.
    pub service_level: u8,
    /// The low 7 bits of the local LID.
    pub path_bits: u8,
    /// 1 if the packet has a global route header, else 0.
    pub has_route: u8,
    /// Zero.
    pub reserved: u8,
    /// That header, if there is one.
    pub route: GlobalRoute,
}

/// One send. It and its segments are read only during the call, the payload until it completes.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct SendRequest {
    /// The next send of the chain, or null.
    pub next: *const SendRequest,
    /// Comes back in the completion.
    pub id: u64,
    /// The payload. It may be null if there are no segments.
    pub segments: *const Segment,
    /// From 0 to `MAX_SEGMENTS`.
    pub segment_count: u32,
    /// Must be 0, a send.
    pub kind: u32,
    /// `SEND_` bits.
    pub options: u32,
    /// Sent with `SEND_IMMEDIATE`.
    pub immediate: u32,
    /// The destination.
    pub to: Address,
}

/// The end of one send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Completion {
    /// The request's `id`.
    pub id: u64,
    /// 0 or 1.
    pub qp: u8,
    /// A `COMPLETION_` value.
    pub outcome: u8,
    /// The card's reason for `COMPLETION_FAILED`, else 0.
    pub syndrome: u8,
    /// Zero.
    pub reserved: [u8; 5],
}

/// Which received MADs a client gets. A new client gets none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Listen {
    /// Bit `c % 8` of byte `c / 8` asks for the requests of class `c` that firmware leaves.
    pub request_classes: [u8; 32],
    /// The bits of a response's transaction ID that count.
    pub tid_mask: u64,
    /// What those bits must be.
    pub tid_value: u64,
    /// 1 to get the responses that match, else 0.
    pub responses: u8,
    /// 1 to have the port say IsSM, else 0.
    pub subnet_manager: u8,
    /// Zero.
    pub reserved: [u8; 6],
}

/// A MAD that arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Received {
    /// The sender.
    pub from: Address,
    /// The immediate data, if there is any.
    pub immediate: u32,
    /// 1 if the packet had immediate data, else 0.
    pub has_immediate: u8,
    /// 0 or 1.
    pub qp: u8,
    /// Zero.
    pub reserved: u16,
    /// A directed route's hop pointer is already advanced.
    pub mad: [u8; MAD_SIZE],
}
