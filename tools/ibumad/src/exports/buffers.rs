//! A program's MAD buffers: a [`Header`], then the message.

use std::ffi::c_int;
#[cfg(windows)]
use std::ffi::c_void;

use crate::abi::{self, Header, MadAddr};
use crate::error::warn;

/// The size of the header.
#[unsafe(no_mangle)]
extern "C" fn umad_size() -> usize {
    size_of::<Header>()
}

/// The message that follows a header.
#[unsafe(no_mangle)]
extern "C" fn umad_get_mad(umad: *mut Header) -> *mut u8 {
    umad.wrapping_add(1).cast()
}

/// The address in a header.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_get_mad_addr(umad: *mut Header) -> *mut MadAddr {
    // SAFETY: `umad` points to a header.
    unsafe { &raw mut (*umad).addr }
}

/// Zero for a message that arrived, or `ETIMEDOUT` for a send that was not answered.
#[unsafe(no_mangle)]
extern "C" fn umad_status(umad: &Header) -> c_int {
    umad.status.cast_signed()
}

/// Sets the destination, from numbers in host order.
#[unsafe(no_mangle)]
extern "C" fn umad_set_addr(umad: &mut Header, lid: c_int, qp: u32, sl: c_int, qkey: u32) -> c_int {
    umad.addr.lid = (lid as u16).into();
    umad.addr.qpn = qp.into();
    umad.addr.sl = sl as u8;
    umad.addr.qkey = qkey.into();
    0
}

/// Sets the destination, from numbers in network order.
#[unsafe(no_mangle)]
extern "C" fn umad_set_addr_net(
    umad: &mut Header,
    lid: c_int,
    qp: u32,
    sl: c_int,
    qkey: u32,
) -> c_int {
    let lid = u16::from_be(lid as u16);
    umad_set_addr(umad, lid.into(), u32::from_be(qp), sl, u32::from_be(qkey))
}

/// Sets the GRH from an address whose flow label is in host order. Null means no GRH.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_set_grh(umad: *mut Header, from: *const MadAddr) -> c_int {
    // SAFETY: `umad` points to a header, and `from` to an address or nowhere.
    unsafe { set_grh(umad, from, u32::from_ne_bytes) }
}

/// Sets the index in the port's P_Key table.
#[unsafe(no_mangle)]
extern "C" fn umad_set_pkey(umad: &mut Header, index: c_int) -> c_int {
    umad.addr.pkey_index = index as u16;
    0
}

/// The index in the port's P_Key table.
#[unsafe(no_mangle)]
extern "C" fn umad_get_pkey(umad: &Header) -> c_int {
    umad.addr.pkey_index.into()
}

/// Prints an address on standard error.
#[unsafe(no_mangle)]
extern "C" fn umad_addr_dump(addr: &MadAddr) {
    abi::uncancellable(|| warn(describe(addr)));
}

/// Prints a header on standard error.
#[unsafe(no_mangle)]
extern "C" fn umad_dump(umad: &Header) {
    let Header {
        agent_id,
        status,
        timeout_ms,
        addr,
        ..
    } = *umad;
    abi::uncancellable(|| {
        let addr = describe(&addr);
        warn(format_args!(
            "agent {agent_id} status {status} timeout {timeout_ms} {addr}"
        ));
    });
}

symbol_version!("IBUMAD_1.0": umad_size umad_get_mad umad_get_mad_addr umad_status umad_set_addr umad_set_addr_net umad_set_grh umad_set_pkey umad_get_pkey umad_addr_dump umad_dump);

// rdma-core has the next two in its header, and declares the third without defining it.

/// Allocates zeroed buffers.
#[cfg(windows)]
#[unsafe(no_mangle)]
extern "C" fn umad_alloc(count: c_int, size: usize) -> *mut c_void {
    // A negative count is too large, and gives null.
    abi::calloc(count as usize, size)
}

/// Frees what `umad_alloc` gave.
#[cfg(windows)]
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_free(umad: *mut c_void) {
    // SAFETY: `umad` is null or comes from `umad_alloc`.
    unsafe { abi::free(umad) }
}

/// As `umad_set_grh`, with the flow label in network order.
#[cfg(windows)]
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_set_grh_net(umad: *mut Header, from: *const MadAddr) -> c_int {
    // SAFETY: `umad` points to a header, and `from` to an address or nowhere.
    unsafe { set_grh(umad, from, u32::from_be_bytes) }
}

/// # Safety
/// `umad` must point to a header, and `from` be null or point to an address. That may be the
/// header's own, and need have only its GRH fields set.
unsafe fn set_grh(
    umad: *mut Header,
    from: *const MadAddr,
    read_label: fn([u8; 4]) -> u32,
) -> c_int {
    // SAFETY: the caller's promise. No reference is made, so the two may overlap.
    unsafe {
        let to = &raw mut (*umad).addr;
        (*to).grh_present = (!from.is_null()).into();
        if !from.is_null() {
            (*to).gid = (*from).gid;
            (*to).hop_limit = (*from).hop_limit;
            (*to).traffic_class = (*from).traffic_class;
            (*to).flow_label = read_label((*from).flow_label.to_bytes()).into();
        }
    }
    0
}

fn describe(addr: &MadAddr) -> String {
    let MadAddr {
        lid,
        qpn,
        qkey,
        sl,
        path_bits,
        pkey_index,
        ..
    } = *addr;
    let local = format!(
        "lid {lid} qpn {qpn} qkey {:#x} sl {sl} path_bits {path_bits} pkey_index {pkey_index}",
        qkey.get()
    );
    if addr.grh_present == 0 {
        return local;
    }
    format!(
        "{local} gid {} gid_index {} hop_limit {} traffic_class {} flow_label {:#x}",
        std::net::Ipv6Addr::from(addr.gid),
        addr.gid_index,
        addr.hop_limit,
        addr.traffic_class,
        addr.flow_label()
    )
}
