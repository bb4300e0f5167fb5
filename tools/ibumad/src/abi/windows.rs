//! WinOFED's ABI, and what a library on Windows must do for its caller.
//!
//! Each C runtime has its own `errno` and heap. This library is linked with the UCRT, but WinOFED's
//! programs, its own libibumad and mingw-w64's programs use `msvcrt.dll`.
#![expect(unsafe_code, reason = "errno and malloc are C's")]

use std::ffi::{c_int, c_uint, c_void};
use std::mem::transmute;
use std::ptr;
use std::sync::LazyLock;

use mlx4_client::Driver;
use windows_sys::Win32::System::LibraryLoader::{
    GetProcAddress, LOAD_LIBRARY_SEARCH_SYSTEM32, LoadLibraryExW,
};
use windows_sys::{s, w};
use zerocopy::FromZeros;
use zerocopy::big_endian::{U16, U32, U64};

/// An adapter's name is this and its number.
pub const NAME_PREFIX: &str = "ibv_device";
/// The `link_layer` of an InfiniBand port.
pub const INFINIBAND: &str = "IB";
/// What a subnet manager opens where Linux's `issm` file would be.
pub const NULL_DEVICE: &str = "NUL";
/// The lowest agent ID.
pub const FIRST_AGENT: usize = 1;
/// Whether the driver does RMPP for an agent that did not ask for it.
pub const ALWAYS_RMPP: bool = true;
/// How much of an unanswered send comes back.
pub const RETURNED_BYTES: usize = ib_mad::MAD_SIZE;
/// What a received header's `length` counts besides the message.
pub const LENGTH_BIAS: usize = 0;
/// The error of a `umad_recv` that has waited in vain. OpenSM logs any other.
pub const RECV_TIMED_OUT: c_int = libc::EWOULDBLOCK;
/// The error of a `umad_recv` whose buffer cannot hold even one MAD.
pub const NO_ROOM_FOR_A_MAD: c_int = libc::ENOSPC;

/// `UMAD_CA_NAME_LEN`.
pub const NAME_SIZE: usize = 64;

/// `ib_mad_addr_t`.
#[derive(Clone, Copy, FromZeros)]
#[repr(C, packed)]
pub struct MadAddr {
    pub qpn: U32,
    pub qkey: U32,
    pub flow_label: U32,
    pub pkey_index: u16,
    pub hop_limit: u8,
    pub gid_index: u8,
    pub gid: [u8; 16],
    pub traffic_class: u8,
    reserved_grh: u8,
    pub lid: U16,
    pub sl: u8,
    pub path_bits: u8,
    reserved_rate: u8,
    pub grh_present: u8,
}

/// `ib_user_mad_t`, which the message follows. Programs keep it in arrays of bytes.
#[derive(Clone, Copy, FromZeros)]
#[repr(C, packed)]
pub struct Header {
    pub agent_id: u32,
    reserved_id: u32,
    pub addr: MadAddr,
    pub status: u32,
    pub timeout_ms: u32,
    pub retries: u32,
    pub length: u32,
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
    /// The C compiler aligns the prefix, which `U64` would not be.
    padding: u32,
    pub gid_prefix: U64,
    pub port_guid: U64,
    pub pkeys_size: c_uint,
    pub pkeys: *mut u16,
    pub link_layer: [u8; NAME_SIZE],
    pub transport: u8,
    pub ext_active_speed: u8,
    /// 1 on an FDR10 link.
    pub link_encoding: u8,
}

impl MadAddr {
    /// Stores the flow label of a received packet: in host order, unlike that of a send.
    pub fn set_received_flow_label(&mut self, label: u32) {
        self.flow_label = U32::from_bytes(label.to_ne_bytes());
    }

    /// The flow label to send with. A reply that is built in its request's buffer has it in host
    /// order still, which shows in bits beyond the label's twenty.
    pub fn flow_label(&self) -> u32 {
        match self.flow_label.get() {
            label @ ..0x10_0000 => label,
            swapped => swapped.swap_bytes(),
        }
    }
}

impl UmadPort {
    /// Stores what PortInfo's plain speed does not say.
    pub fn set_extended_speed(&mut self, speed: u8, is_fdr10: bool) {
        self.ext_active_speed = speed;
        self.link_encoding = is_fdr10.into();
    }
}

/// The driver on this machine.
pub fn driver() -> mlx4_client::Result<Driver> {
    Driver::new()
}

/// Programs keep their own timeouts.
pub fn forced_timeout_ms() -> Option<u32> {
    None
}

type Export = unsafe extern "system" fn() -> isize;
type Errno = unsafe extern "C" fn() -> *mut c_int;
type Calloc = unsafe extern "C" fn(usize, usize) -> *mut c_void;
type Free = unsafe extern "C" fn(*mut c_void);

struct Msvcrt {
    errno: Errno,
    calloc: Calloc,
    free: Free,
}

/// Found by name, since the linker would bind these names to the UCRT.
static MSVCRT: LazyLock<Option<Msvcrt>> = LazyLock::new(|| {
    // SAFETY: the name ends in a zero. The module is never unloaded.
    let module = unsafe {
        LoadLibraryExW(
            w!("msvcrt.dll"),
            ptr::null_mut(),
            LOAD_LIBRARY_SEARCH_SYSTEM32,
        )
    };
    // SAFETY: the names end in a zero, and the types are those of the C functions.
    unsafe {
        Some(Msvcrt {
            errno: transmute::<Export, Errno>(GetProcAddress(module, s!("_errno"))?),
            calloc: transmute::<Export, Calloc>(GetProcAddress(module, s!("calloc"))?),
            free: transmute::<Export, Free>(GetProcAddress(module, s!("free"))?),
        })
    }
});

unsafe extern "C" {
    safe fn _errno() -> *mut c_int;
}

/// Sets the calling thread's `errno`, in both runtimes.
pub fn set_errno(errno: c_int) {
    // SAFETY: a runtime gives each thread an `errno` that lives as long as it does.
    unsafe {
        if let Some(msvcrt) = &*MSVCRT {
            *(msvcrt.errno)() = errno;
        }
        *_errno() = errno;
    }
}

/// `calloc` of `msvcrt.dll`: programs give what `umad_alloc` returns to their own `realloc` and `free`.
pub fn calloc(count: usize, size: usize) -> *mut c_void {
    // SAFETY: any arguments are valid.
    let allocate = |msvcrt: &Msvcrt| unsafe { (msvcrt.calloc)(count, size) };
    MSVCRT.as_ref().map_or(ptr::null_mut(), allocate)
}

/// `free` of `msvcrt.dll`.
///
/// # Safety
/// `block` must be null, or come from that runtime's heap.
pub unsafe fn free(block: *mut c_void) {
    if let Some(msvcrt) = &*MSVCRT {
        // SAFETY: the caller's promise.
        unsafe { (msvcrt.free)(block) }
    }
}

/// Runs `work`. Windows cancels no threads.
pub fn uncancellable<T>(work: impl FnOnce() -> T) -> T {
    work()
}

/// Does nothing.
///
/// # Safety
/// As on Linux.
pub unsafe fn cancellation_point() {}
