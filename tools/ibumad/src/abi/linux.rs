//! rdma-core's ABI, and what a library on Linux must do for its caller.
#![expect(unsafe_code, reason = "errno, malloc and cancellation are C's")]

use std::env;
use std::ffi::{c_int, c_uint, c_void};

use mlx4_client::Driver;
use zerocopy::FromZeros;
use zerocopy::big_endian::{U16, U32, U64};

pub use libc::free;

/// An adapter's name is this and its number.
pub const NAME_PREFIX: &str = "mlx4_";
/// The `link_layer` of an InfiniBand port.
pub const INFINIBAND: &str = "InfiniBand";
/// What a subnet manager opens where the kernel's `issm` file would be.
pub const NULL_DEVICE: &str = "/dev/null";
/// The lowest agent ID.
pub const FIRST_AGENT: usize = 0;
/// Whether the driver does RMPP for an agent that did not ask for it.
pub const ALWAYS_RMPP: bool = false;
/// How much of an unanswered send comes back.
pub const RETURNED_BYTES: usize = ib_mad::MAD_HEADER_SIZE;
/// What a received header's `length` counts besides the message.
pub const LENGTH_BIAS: usize = size_of::<Header>();
/// The error of a `umad_recv` that has waited in vain.
pub const RECV_TIMED_OUT: c_int = libc::ETIMEDOUT;
/// The error of a `umad_recv` whose buffer cannot hold even one MAD.
pub const NO_ROOM_FOR_A_MAD: c_int = libc::EINVAL;

/// `UMAD_CA_NAME_LEN`.
pub const NAME_SIZE: usize = 20;

/// `ib_mad_addr_t`.
#[derive(Clone, Copy, FromZeros)]
#[repr(C, packed)]
pub struct MadAddr {
    pub qpn: U32,
    pub qkey: U32,
    pub lid: U16,
    pub sl: u8,
    pub path_bits: u8,
    pub grh_present: u8,
    pub gid_index: u8,
    pub hop_limit: u8,
    pub traffic_class: u8,
    pub gid: [u8; 16],
    pub flow_label: U32,
    pub pkey_index: u16,
    reserved: [u8; 6],
}

/// `ib_user_mad_t`, which the message follows. Programs keep it in arrays of bytes.
#[derive(Clone, Copy, FromZeros)]
#[repr(C, packed)]
pub struct Header {
    pub agent_id: u32,
    pub status: u32,
    pub timeout_ms: u32,
    pub retries: u32,
    pub length: u32,
    pub addr: MadAddr,
}

/// `umad_port_t`.
#[derive(FromZeros)]
#[repr(C)]
pub struct UmadPort {
    pub ca_name: [u8; NAME_SIZE],
    pub portnum: c_int,
    pub base_lid: c_uint,
    pub lmc: c_uint,
    pub sm_lid: c_uint,
    pub sm_sl: c_uint,
    pub state: c_uint,
    pub phys_state: c_uint,
    pub rate: c_uint,
    pub capmask: U32,
    pub gid_prefix: U64,
    pub port_guid: U64,
    pub pkeys_size: c_uint,
    pub pkeys: *mut u16,
    pub link_layer: [u8; NAME_SIZE],
}

impl MadAddr {
    /// Stores the flow label of a received packet.
    pub fn set_received_flow_label(&mut self, label: u32) {
        self.flow_label = label.into();
    }

    /// The flow label to send with.
    pub fn flow_label(&self) -> u32 {
        self.flow_label.get()
    }
}

impl UmadPort {
    /// Does nothing: rdma-core's structure has no room for these.
    pub fn set_extended_speed(&mut self, _speed: u8, _is_fdr10: bool) {}
}

/// The simulator's driver, or what stands in for it on the node that `SIM_HOST` names.
pub fn driver() -> mlx4_client::Result<Driver> {
    let driver = Driver::new()?;
    Ok(match env::var("SIM_HOST") {
        Ok(node) if !node.is_empty() => driver.on_node(&node),
        _ => driver,
    })
}

/// What `mlx4sim run --mad-timeout` puts in the place of a program's own timeouts.
pub fn forced_timeout_ms() -> Option<u32> {
    env::var("MLX4SIM_MAD_TIMEOUT").ok()?.parse().ok()
}

/// Sets the calling thread's `errno`.
pub fn set_errno(errno: c_int) {
    // SAFETY: the C library gives each thread an `errno` that lives as long as it does.
    unsafe { *libc::__errno_location() = errno };
}

/// C's `calloc`.
pub fn calloc(count: usize, size: usize) -> *mut c_void {
    // SAFETY: any arguments are valid.
    unsafe { libc::calloc(count, size) }
}

const PTHREAD_CANCEL_DISABLE: c_int = 1;

// Cancellation unwinds the thread's stack.
unsafe extern "C-unwind" {
    fn pthread_setcancelstate(state: c_int, previous: *mut c_int) -> c_int;
    fn pthread_testcancel();
}

/// Runs `work` where `pthread_cancel` cannot end the thread. Any read or write is a cancellation
/// point, and unwinding from one through Rust's frames would abort the process.
pub fn uncancellable<T>(work: impl FnOnce() -> T) -> T {
    let (mut callers, mut ours) = (0, 0);
    // SAFETY: `callers` is writable.
    unsafe { pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &mut callers) };
    let result = work();
    // SAFETY: `ours` is writable. Deferred cancellation, the only kind that a thread may have
    // while it calls a library, is not acted on here.
    unsafe { pthread_setcancelstate(callers, &mut ours) };
    result
}

/// Ends the thread if it has been cancelled.
///
/// # Safety
/// Every Rust frame on the stack must be able to unwind, and hold nothing that needs dropping.
pub unsafe fn cancellation_point() {
    // SAFETY: the caller's promise.
    unsafe { pthread_testcancel() }
}
