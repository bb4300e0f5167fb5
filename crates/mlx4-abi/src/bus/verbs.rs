//! Verbs for unreliable datagrams: what the routines take and give.

use core::ffi::c_void;

use crate::bus::Segment;

/// Names one of a client's objects. It is never 0, and never names another object later.
///
/// At `EVENT_STOPPED` every object is gone, and its handle gives `BAD_HANDLE`.
pub type Handle = u64;

/// Protection domains of one client.
pub const MAX_PDS: u32 = 16;
/// Regions of one client.
pub const MAX_REGIONS: u32 = 64;
/// Completion queues of one client.
pub const MAX_CQS: u32 = 16;
/// Queue pairs of one client.
pub const MAX_QPS: u32 = 16;
/// Multicast groups that one client's queue pairs are attached to.
pub const MAX_GROUPS: u32 = 160;
/// Entries in a completion queue.
pub const MAX_CQ_ENTRIES: u32 = 4096;
/// Outstanding sends of a queue pair.
pub const MAX_SENDS: u32 = 1000;
/// Outstanding receives of a queue pair.
pub const MAX_RECEIVES: u32 = 4096;
/// Every receive buffer starts with this much room for a global route header.
pub const GRH_BYTES: u32 = 40;

/// The completion is of a receive.
pub const WORK_RECEIVE: u8 = 0x1;
/// The packet had a global route header, which is at the start of the buffer.
pub const WORK_HAS_GRH: u8 = 0x2;

/// Tells a client that an armed completion queue has an entry.
///
/// It runs at `DISPATCH_LEVEL`, never twice at once for one queue, and sometimes with nothing to
/// fetch. It may call every routine that works at that level.
pub type CqCallback = Option<unsafe extern "C" fn(callback_context: *mut c_void)>;

/// A registered DMA buffer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Region {
    /// For `destroy`.
    pub handle: Handle,
    /// For the segments of datagram sends and receives.
    pub lkey: u32,
    /// Zero.
    pub reserved: u32,
}

/// What a new queue pair is to be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct QpRequest {
    /// The protection domain of its buffers.
    pub pd: Handle,
    /// Where its sends complete. Every send does.
    pub send_cq: Handle,
    /// Where its receives complete. It may be the same queue.
    pub receive_cq: Handle,
    /// Room for at least this many sends, from 1 to `MAX_SENDS`.
    pub sends: u32,
    /// Room for at least this many receives, from 1 to `MAX_RECEIVES`.
    pub receives: u32,
    /// The key that arriving packets must have.
    pub qkey: u32,
    /// The entry of the port's P_Key table that it uses.
    pub pkey_index: u16,
    /// Must be 0, unreliable datagrams.
    pub transport: u16,
}

/// A queue pair that is ready to send.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct QueuePair {
    /// For the other routines.
    pub handle: Handle,
    /// Its number on the fabric.
    pub qpn: u32,
    /// Zero.
    pub reserved: u32,
}

/// A checked destination in the card's own form. It is a value, which is copied and never destroyed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Destination {
    /// Only the bus driver reads these.
    pub words: [u32; 10],
}

/// One datagram. This is read only during the call, the payload until its completion is fetched.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct DatagramSend {
    /// Comes back in the completion.
    pub id: u64,
    /// The payload, in a region of the queue pair's protection domain.
    pub payload: Segment,
    /// From `make_destination`.
    pub to: Destination,
}

/// A buffer for one datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct DatagramReceive {
    /// Comes back in the completion.
    pub id: u64,
    /// A packet that does not fit fails the queue pair, so give it `GRH_BYTES` and the port's MTU.
    pub buffer: Segment,
}

/// The end of one datagram send or receive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct WorkCompletion {
    /// The request's `id`.
    pub id: u64,
    /// The local queue pair.
    pub qpn: u32,
    /// Bytes received, with `GRH_BYTES`.
    pub length: u32,
    /// The sender's queue pair.
    pub source_qpn: u32,
    /// The sender's LID.
    pub source_lid: u16,
    /// The packet's service level.
    pub service_level: u8,
    /// The low 7 bits of its destination LID.
    pub path_bits: u8,
    /// `WORK_` bits.
    pub flags: u8,
    /// 0, or the card's reason for a failure. After one, only `id`, `qpn` and `flags` are set.
    pub syndrome: u8,
    /// Zero.
    pub reserved: [u8; 6],
}
