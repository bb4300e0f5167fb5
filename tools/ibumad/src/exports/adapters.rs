//! Describing adapters and their ports.

use std::ffi::{c_char, c_int, c_uint};
use std::{mem, ptr};

use mlx4_abi::ioctl::status::Port;
use zerocopy::FromZeros;
use zerocopy::big_endian::U64;

use super::{c_text, call, optional_name};
use crate::abi::{self, NAME_SIZE, UmadPort};
use crate::adapter::{self, Adapter};
use crate::error::{INVALID, NO_MEMORY, Result};

const CHANNEL_ADAPTER: c_uint = 1;

/// `umad_ca_t`.
#[derive(FromZeros)]
#[repr(C)]
struct UmadCa {
    ca_name: [u8; NAME_SIZE],
    node_type: c_uint,
    numports: c_int,
    fw_ver: [u8; 20],
    ca_type: [u8; 40],
    hw_ver: [u8; 20],
    /// The GUIDs are big-endian.
    node_guid: u64,
    system_guid: u64,
    /// By port number.
    ports: [*mut UmadPort; 10],
}

/// Lists up to `max` adapters, and returns how many that is.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_get_cas_names(names: *mut [u8; NAME_SIZE], max: c_int) -> c_int {
    call(|| {
        let mut count = 0;
        for name in adapter::names()?.iter().take(max.max(0) as usize) {
            // SAFETY: `names` has room for `max`.
            unsafe { names.offset(count as isize).write(c_text(name)) };
            count += 1;
        }
        Ok(count)
    })
}

/// Lists the GUIDs by port number, from a zero for port 0, and returns how many that is.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_get_ca_portguids(
    name: *const c_char,
    guids: *mut U64,
    max: c_int,
) -> c_int {
    call(|| {
        // SAFETY: `name` is null or a string.
        let ports = unsafe { find(name, 0) }?.0.ports;
        let count = ports.len() as c_int + 1;
        if guids.is_null() {
            return Ok(count);
        } else if count > max {
            return Err(NO_MEMORY);
        }
        for (index, guid) in [0]
            .into_iter()
            .chain(ports.iter().map(|port| port.guid))
            .enumerate()
        {
            // SAFETY: `guids` has room for `max`.
            unsafe { guids.add(index).write(guid.into()) };
        }
        Ok(count)
    })
}

/// Describes an adapter and its ports, until `umad_release_ca`.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_get_ca(name: *const c_char, out: *mut UmadCa) -> c_int {
    call(|| {
        // SAFETY: `name` is null or a string.
        let adapter = unsafe { find(name, 0) }?.0;
        let [major, minor, patch] = adapter.status.firmware;
        let mut ca = UmadCa {
            ca_name: c_text(&adapter.name()),
            node_type: CHANNEL_ADAPTER,
            numports: adapter.ports.len() as c_int,
            fw_ver: c_text(&format!("{major}.{minor}.{patch}")),
            ca_type: c_text(&format!("MT{}", adapter.status.device_id)),
            hw_ver: c_text(&format!("{:x}", adapter.status.revision)),
            node_guid: adapter.status.node_guid.to_be(),
            system_guid: adapter.status.system_guid.to_be(),
            ..FromZeros::new_zeroed()
        };
        let described: Result<()> = adapter.ports.iter().try_for_each(|port| {
            let place = ca.ports.get_mut(usize::from(port.port)).ok_or(INVALID)?;
            *place = Box::into_raw(Box::new(describe(&adapter, port)?));
            Ok(())
        });
        // SAFETY: `out` points to room for the structure, which is whole before it is released.
        unsafe {
            out.write(ca);
            described.inspect_err(|_| _ = umad_release_ca(out.as_mut()))?;
        }
        Ok(0)
    })
}

/// Frees what `umad_get_ca` allocated.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_release_ca(ca: Option<&mut UmadCa>) -> c_int {
    let Some(ca) = ca else { return -libc::ENODEV };
    for port in &mut ca.ports {
        if !port.is_null() {
            // SAFETY: `umad_get_ca` boxed the port, and the pointer is cleared here.
            unsafe { umad_release_port(Some(&mut Box::from_raw(mem::take(port)))) };
        }
    }
    0
}

/// Describes a port, until `umad_release_port`.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_get_port(
    name: *const c_char,
    number: c_int,
    out: *mut UmadPort,
) -> c_int {
    call(|| {
        // SAFETY: `name` is null or a string.
        let (adapter, port) = unsafe { find(name, number) }?;
        let described = describe(&adapter, &port)?;
        // SAFETY: `out` points to room for the structure.
        unsafe { out.write(described) };
        Ok(0)
    })
}

/// Frees what `umad_get_port` allocated.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_release_port(port: Option<&mut UmadPort>) -> c_int {
    let Some(port) = port else {
        return -libc::ENODEV;
    };
    // SAFETY: the table is null or from `calloc`, and the pointer is cleared here.
    unsafe { abi::free(mem::take(&mut port.pkeys).cast()) };
    0
}

/// Names a file that a subnet manager can open. IsSM follows its agent, not this file.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_get_issm_path(
    name: *const c_char,
    number: c_int,
    path: *mut u8,
    max: c_int,
) -> c_int {
    call(|| {
        // SAFETY: `name` is null or a string.
        unsafe { find(name, number) }?;
        let text = c_text::<{ abi::NULL_DEVICE.len() + 1 }>(abi::NULL_DEVICE);
        if max < text.len() as c_int {
            return Err(NO_MEMORY);
        }
        // SAFETY: `path` has room for `max` bytes.
        unsafe { ptr::write(path.cast(), text) };
        Ok(0)
    })
}

symbol_version!("IBUMAD_1.0":
    umad_get_cas_names umad_get_ca_portguids umad_get_ca umad_release_ca umad_get_port
    umad_release_port umad_get_issm_path
);

/// `struct umad_ca_pair`: the device that has QP0, then the one that has QP1. Here they are one.
#[cfg(unix)]
#[derive(Clone, Copy)]
#[repr(C)]
struct PairHalf {
    name: [u8; NAME_SIZE],
    preferred_port: u32,
}

#[cfg(unix)]
fn pair((adapter, port): (Adapter, Port)) -> [PairHalf; 2] {
    let name = c_text(&adapter.name());
    [PairHalf {
        name,
        preferred_port: port.port.into(),
    }; 2]
}

/// Finds the pair for a port. Debian 13's libibmad asks for it.
#[cfg(unix)]
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_get_smi_gsi_pair_by_ca_name(
    name: *const c_char,
    number: u8,
    out: *mut [PairHalf; 2],
    _needs_smi: c_uint,
) -> c_int {
    call(|| {
        // SAFETY: `name` is null or a string, and `out` points to room for a pair.
        unsafe { out.write(pair(find(name, number.into())?)) };
        Ok(0)
    })
}

/// Lists up to `max` pairs, and returns how many that is.
#[cfg(unix)]
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_get_smi_gsi_pairs(pairs: *mut [PairHalf; 2], max: usize) -> c_int {
    call(|| {
        let mut count = 0;
        for name in adapter::names()?.iter().take(max) {
            let pair = pair(adapter::find(Some(name), 0)?);
            // SAFETY: `pairs` has room for `max`.
            unsafe { pairs.offset(count as isize).write(pair) };
            count += 1;
        }
        Ok(count)
    })
}

symbol_version!("IBUMAD_1.4": umad_get_smi_gsi_pair_by_ca_name umad_get_smi_gsi_pairs);

/// # Safety
/// `name` must be null or a C string.
pub unsafe fn find(name: *const c_char, number: c_int) -> Result<(Adapter, Port)> {
    // SAFETY: the caller's promise.
    adapter::find(unsafe { optional_name(name) }.as_deref(), number)
}

fn describe(adapter: &Adapter, port: &Port) -> Result<UmadPort> {
    let table = adapter.pkeys(port)?;
    // Programs read the first key without looking at the table's size.
    let pkeys = abi::calloc(table.len().max(1), size_of::<u16>()).cast::<u16>();
    if pkeys.is_null() {
        return Err(NO_MEMORY);
    }
    // SAFETY: the block is new, and long enough.
    unsafe { pkeys.copy_from_nonoverlapping(table.as_ptr(), table.len()) };

    let mut out = UmadPort::new_zeroed();
    out.ca_name = c_text(&adapter.name());
    out.portnum = port.port.into();
    out.base_lid = port.lid.into();
    out.lmc = port.lmc.into();
    out.sm_lid = port.sm_lid.into();
    out.sm_sl = port.sm_sl.into();
    out.state = port.state.into();
    out.phys_state = port.physical_state.into();
    out.rate = adapter::rate(port);
    out.capmask = port.capability_mask.into();
    out.gid_prefix = port.gid_prefix.into();
    out.port_guid = port.guid.into();
    out.pkeys_size = table.len() as c_uint;
    out.pkeys = pkeys;
    out.link_layer = c_text(match port.link_layer {
        Port::INFINIBAND => abi::INFINIBAND,
        _ => "Ethernet",
    });
    out.set_extended_speed(port.extended_speed, port.is_fdr10 != 0);
    Ok(out)
}
