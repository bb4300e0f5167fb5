//! The table of routines.

use core::ffi::c_void;

use crate::bus::{
    Completion, Counters, CqCallback, DatagramReceive, DatagramSend, Destination, DmaBuffer,
    Handle, PortState, QpRequest, QueuePair, Region, SendRequest, Status, WorkCompletion,
};
use crate::mad::{Address, MadSend, Received, Registration};

/// The interface's GUID, `{b7d3f0a4-6c52-4e19-9a8b-41e5c2d7f360}`, as the number that its digits spell.
/// cbindgen:ignore
pub const INTERFACE_GUID: u128 = 0xb7d3f0a4_6c52_4e19_9a8b_41e5c2d7f360;
/// The device ID and hardware ID of a port's child. Its instance ID is the port's number.
/// cbindgen:ignore
pub const HARDWARE_ID: &str = r"MLX4_BUS\IB_PORT";
/// The same for the child that `mlx4_ipoib.sys` drives, which gives the same interface.
/// cbindgen:ignore
pub const IPOIB_HARDWARE_ID: &str = r"MLX4_BUS\IPOIB";

/// The version that this file describes. A later one only adds routines at the end.
pub const INTERFACE_VERSION: u16 = 2;

/// Tells a client that it has a completion, a message or an event to fetch.
///
/// It runs at `PASSIVE_LEVEL`, never twice at once, and sometimes with nothing to fetch. It may
/// call every routine but `set_notify` and `dereference`.
pub type Notify = Option<unsafe extern "C" fn(notify_context: *mut c_void)>;

/// One client's connection to a port. Each query makes a new client.
///
/// The first five fields are an `INTERFACE`. Every routine takes `context` first. A routine works
/// at up to `DISPATCH_LEVEL`, with its arguments in non-paged memory, unless it says otherwise.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct PortInterface {
    /// The size of this structure.
    pub size: u16,
    /// The version that the bus driver filled in.
    pub version: u16,
    /// Names the client.
    pub context: *mut c_void,
    /// Adds a reference. The query takes the first.
    pub reference: unsafe extern "C" fn(context: *mut c_void),
    /// Drops a reference. The last one frees the client and its buffers. `PASSIVE_LEVEL`.
    pub dereference: unsafe extern "C" fn(context: *mut c_void),

    /// Allocates from 1 byte to 256 KiB. The buffer outlasts sleep. `PASSIVE_LEVEL`.
    pub allocate_buffer:
        unsafe extern "C" fn(context: *mut c_void, length: u32, buffer: *mut DmaBuffer) -> Status,
    /// Frees a buffer that no send uses. `PASSIVE_LEVEL`.
    pub free_buffer: unsafe extern "C" fn(context: *mut c_void, bus_address: u64) -> Status,

    /// Posts a chain to QP 0 or 1, payloads unchanged, whatever the port's state.
    ///
    /// `posted`, unless null, gets the number of sends that were posted. After a failure that is
    /// the position of the one that was refused, from 0.
    pub post_send: unsafe extern "C" fn(
        context: *mut c_void,
        qp: u32,
        first: *const SendRequest,
        posted: *mut u32,
    ) -> Status,
    /// Fetches the oldest completion, or returns `EMPTY`.
    pub next_completion:
        unsafe extern "C" fn(context: *mut c_void, completion: *mut Completion) -> Status,

    /// Adds an agent. Its number is also the high half of its transaction IDs.
    pub register_agent: unsafe extern "C" fn(
        context: *mut c_void,
        wanted: *const Registration,
        agent: *mut u32,
    ) -> Status,
    /// Removes an agent, with its sends and what waits for it.
    pub unregister_agent: unsafe extern "C" fn(context: *mut c_void, agent: u32) -> Status,
    /// Replaces the client's bits in the port's CapabilityMask. IsSM has one holder.
    /// `PASSIVE_LEVEL`.
    pub set_capabilities: unsafe extern "C" fn(context: *mut c_void, bits: u32) -> Status,
    /// Queues a copy of a message, with timeouts, retries and RMPP. `next_received` reports how it
    /// ends. `tid`, unless null, gets its transaction ID on the wire.
    pub send_mad: unsafe extern "C" fn(
        context: *mut c_void,
        send: *const MadSend,
        message: *const u8,
        length: u32,
        tid: *mut u64,
    ) -> Status,
    /// Fetches the oldest received message or end of a send, or returns `EMPTY`. With `TOO_SMALL`,
    /// `received->length` says what `capacity` must be.
    pub next_received: unsafe extern "C" fn(
        context: *mut c_void,
        received: *mut Received,
        message: *mut u8,
        capacity: u32,
    ) -> Status,
    /// Gives `MAD_SIZE` bytes to the port's firmware, with no key check, and replaces them with
    /// its reply. `PASSIVE_LEVEL`.
    pub local_mad: unsafe extern "C" fn(context: *mut c_void, mad: *mut u8) -> Status,

    /// Describes the port.
    pub query_port: unsafe extern "C" fn(context: *mut c_void, state: *mut PortState) -> Status,
    /// Reads one entry of the port's P_Key table.
    pub query_pkey:
        unsafe extern "C" fn(context: *mut c_void, index: u16, pkey: *mut u16) -> Status,
    /// Fetches and clears the `EVENT_` bits.
    pub take_events: unsafe extern "C" fn(context: *mut c_void, events: *mut u32) -> Status,
    /// Reads the card's counters if it is running, and gives the totals. `PASSIVE_LEVEL`.
    pub query_counters:
        unsafe extern "C" fn(context: *mut c_void, counters: *mut Counters) -> Status,

    /// Replaces the callback, or removes it if `notify` is null. On return the old one is not
    /// running and is not called again. `PASSIVE_LEVEL`.
    pub set_notify: unsafe extern "C" fn(
        context: *mut c_void,
        notify: Notify,
        notify_context: *mut c_void,
    ) -> Status,

    /// Creates a protection domain. `PASSIVE_LEVEL`.
    pub create_pd: unsafe extern "C" fn(context: *mut c_void, pd: *mut Handle) -> Status,
    /// Registers the whole DMA buffer at `bus_address`, for local access only. `PASSIVE_LEVEL`.
    pub create_region: unsafe extern "C" fn(
        context: *mut c_void,
        pd: Handle,
        bus_address: u64,
        region: *mut Region,
    ) -> Status,
    /// Creates a completion queue that is not armed. It must have room for all outstanding work of
    /// its queue pairs: one entry too many fails it and them. `PASSIVE_LEVEL`.
    pub create_cq: unsafe extern "C" fn(
        context: *mut c_void,
        entries: u32,
        callback: CqCallback,
        callback_context: *mut c_void,
        cq: *mut Handle,
    ) -> Status,
    /// Creates a queue pair on the client's port. `PASSIVE_LEVEL`.
    pub create_qp: unsafe extern "C" fn(
        context: *mut c_void,
        request: *const QpRequest,
        qp: *mut QueuePair,
    ) -> Status,
    /// Destroys an object that no other refers to. A queue pair leaves its groups, and its
    /// outstanding work never completes. A completion queue's callback has ended for good when
    /// this returns. `PASSIVE_LEVEL`.
    pub destroy: unsafe extern "C" fn(context: *mut c_void, object: Handle) -> Status,
    /// Changes a queue pair's Q_Key. `PASSIVE_LEVEL`.
    pub set_qkey: unsafe extern "C" fn(context: *mut c_void, qp: Handle, qkey: u32) -> Status,
    /// Has the card give a queue pair the packets of the group with these 16 bytes as its GID, but
    /// for its own. Joining the group at the subnet administrator is the caller's job.
    /// `PASSIVE_LEVEL`.
    pub attach_group:
        unsafe extern "C" fn(context: *mut c_void, qp: Handle, gid: *const u8) -> Status,
    /// Undoes `attach_group`. `PASSIVE_LEVEL`.
    pub detach_group:
        unsafe extern "C" fn(context: *mut c_void, qp: Handle, gid: *const u8) -> Status,
    /// Checks an address for datagrams. `rate` is a path record's code, or 0 for the link's own.
    /// The P_Key index and the source GID must be zeros: the queue pair's P_Key and the port's
    /// first GID are used.
    pub make_destination: unsafe extern "C" fn(
        context: *mut c_void,
        address: *const Address,
        rate: u8,
        destination: *mut Destination,
    ) -> Status,
    /// Posts `count` datagrams with one doorbell. `posted`, unless null, gets how many were posted.
    pub post_datagrams: unsafe extern "C" fn(
        context: *mut c_void,
        qp: Handle,
        sends: *const DatagramSend,
        count: u32,
        posted: *mut u32,
    ) -> Status,
    /// Posts `count` receive buffers. `posted`, unless null, gets how many were posted.
    pub post_receives: unsafe extern "C" fn(
        context: *mut c_void,
        qp: Handle,
        receives: *const DatagramReceive,
        count: u32,
        posted: *mut u32,
    ) -> Status,
    /// Fetches up to `capacity` completions, oldest first. `count` gets how many, which can be 0.
    pub poll_cq: unsafe extern "C" fn(
        context: *mut c_void,
        cq: Handle,
        completions: *mut WorkCompletion,
        capacity: u32,
        count: *mut u32,
    ) -> Status,
    /// Asks for one callback, as soon as the queue has an entry: also one that is there already.
    pub arm_cq: unsafe extern "C" fn(context: *mut c_void, cq: Handle) -> Status,
}
