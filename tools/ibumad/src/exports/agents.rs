//! Opening ports, and registering agents on them.

use std::ffi::{c_char, c_int};
use std::sync::{Arc, Mutex};

use ib_mad::service::Registration;
use ib_mad::{Segmentation, class};

use super::adapters::find;
use super::{call, call_or};
use crate::abi;
use crate::error::{Errno, INVALID, Result};
use crate::port::{OpenPort, lock};

/// By port ID. The length is `UMAD_MAX_PORTS`.
static PORTS: Mutex<[Option<Arc<OpenPort>>; 64]> = Mutex::new([const { None }; 64]);

/// The OpenIB Alliance's OUI, which `umad_register` supplies.
const OPENIB_OUI: u32 = 0x00_1405;

/// Bit `n` is method `n`. A `long` has 32 bits on Windows, but the bytes are the same.
type MethodMask = [u8; 16];

pub fn port(id: c_int) -> Result<Arc<OpenPort>> {
    lock(&PORTS)
        .get(id as usize)
        .cloned()
        .flatten()
        .ok_or(INVALID)
}

/// Opens a port, and returns its ID.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_open_port(name: *const c_char, number: c_int) -> c_int {
    call(|| {
        // SAFETY: `name` is null or a string.
        let (adapter, port) = unsafe { find(name, number) }?;
        let port = OpenPort::open(adapter.device, port.port)?;
        let mut ports = lock(&PORTS);
        let id = ports
            .iter()
            .position(Option::is_none)
            .ok_or(Errno(libc::EMFILE))?;
        ports[id] = Some(Arc::new(port));
        Ok(id as c_int)
    })
}

/// Closes a port, with its agents.
#[unsafe(no_mangle)]
extern "C" fn umad_close_port(id: c_int) -> c_int {
    call(|| {
        let port = lock(&PORTS).get_mut(id as usize).and_then(Option::take);
        port.ok_or(INVALID)?.close();
        Ok(0)
    })
}

/// Adds an agent, and returns its ID. Without methods it gets only responses.
#[unsafe(no_mangle)]
extern "C" fn umad_register(
    id: c_int,
    class: c_int,
    version: c_int,
    rmpp_version: u8,
    methods: Option<&MethodMask>,
) -> c_int {
    call_or(
        |_| -libc::EPERM,
        || {
            let byte = |number| u8::try_from(number).map_err(|_| INVALID);
            let wanted = registration(byte(class)?, byte(version)?, rmpp_version, methods)?;
            port(id)?.register(&wanted)
        },
    )
}

/// The same for version 1 of a class that has an OUI.
#[unsafe(no_mangle)]
extern "C" fn umad_register_oui(
    id: c_int,
    class: c_int,
    rmpp_version: u8,
    &[high, middle, low]: &[u8; 3],
    methods: Option<&MethodMask>,
) -> c_int {
    let Ok(class @ class::VENDOR_OUI_FIRST..=class::VENDOR_OUI_LAST) = class.try_into() else {
        return call(|| Err(INVALID));
    };
    call_or(
        |_| -libc::EPERM,
        || {
            port(id)?.register(&Registration {
                oui: u32::from_be_bytes([0, high, middle, low]),
                ..registration(class, 1, rmpp_version, methods)?
            })
        },
    )
}

/// Removes an agent.
#[unsafe(no_mangle)]
extern "C" fn umad_unregister(id: c_int, agent: c_int) -> c_int {
    call_or(|_| -1, || port(id)?.unregister(agent).map(|()| 0))
}

symbol_version!("IBUMAD_1.0":
    umad_open_port umad_close_port umad_register umad_register_oui umad_unregister umad_register2
    umad_get_fd
);

/// Every port here has QP0.
#[cfg(unix)]
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_open_smi_port(name: *const c_char, number: c_int) -> c_int {
    // SAFETY: the arguments are the same.
    unsafe { umad_open_port(name, number) }
}

symbol_version!("IBUMAD_1.3": umad_open_smi_port);

/// Fails: no descriptor says when `umad_recv` has something. `umad_poll` does.
#[cfg(unix)]
#[unsafe(no_mangle)]
extern "C" fn umad_get_fd(_id: c_int) -> c_int {
    call(|| Err(Errno(libc::EOPNOTSUPP)))
}

/// `struct umad_reg_attr`.
#[cfg(unix)]
#[repr(C)]
struct RegisterAttributes {
    class: u8,
    version: u8,
    flags: u32,
    methods: MethodMask,
    oui: u32,
    rmpp_version: u8,
}

/// Adds an agent. It returns a positive `errno`, and answers unknown flags with the known ones.
#[cfg(unix)]
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_register2(
    id: c_int,
    attributes: Option<&mut RegisterAttributes>,
    agent: *mut c_int,
) -> c_int {
    /// The program does RMPP itself, and so needs every segment.
    const USER_RMPP: u32 = 1;
    call_or(
        |errno| errno,
        || {
            let it = attributes.filter(|_| !agent.is_null()).ok_or(INVALID)?;
            if it.flags & !USER_RMPP != 0 {
                it.flags = USER_RMPP;
                return Err(INVALID);
            }
            let mut wanted =
                registration(it.class, it.version, it.rmpp_version, Some(&it.methods))?;
            wanted.oui = it.oui;
            wanted.all_responses = it.flags == USER_RMPP;
            wanted.rmpp &= !wanted.all_responses;
            let number = port(id)?.register(&wanted)?;
            // SAFETY: `agent` points to room for the ID.
            unsafe { agent.write(number) };
            Ok(0)
        },
    )
}

fn registration(
    class: u8,
    class_version: u8,
    rmpp_version: u8,
    methods: Option<&MethodMask>,
) -> Result<Registration> {
    let rmpp = match rmpp_version {
        _ if abi::ALWAYS_RMPP => Segmentation::of(class).is_some(),
        0 | 1 => rmpp_version == 1,
        _ => return Err(INVALID),
    };
    Ok(Registration {
        class,
        class_version,
        oui: OPENIB_OUI,
        methods: methods.map_or(0, |&mask| u128::from_le_bytes(mask)),
        rmpp,
        all_responses: false,
    })
}
