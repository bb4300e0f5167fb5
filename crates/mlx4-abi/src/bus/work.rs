//! Raw sends and their completions.

use crate::mad::Address;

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
