//! The child devices of each InfiniBand port, and the drivers that connect to them.

mod connection;
mod context;
mod interface;
mod routines;
mod verbs;

use kmdf::nt::guid;
use kmdf::wdf::child::{self, Identity};
use kmdf::{Arc, Passive, Result, shared};
use mlx4_abi::bus::{HARDWARE_ID, IPOIB_HARDWARE_ID};

use wdk_sys::{FILE_DEVICE_BUS_EXTENDER, GUID};

pub use self::connection::Children;
use self::connection::Port;

const BUS_TYPE: GUID = guid(0x9a41c6e8_27d5_4f03_b6c9_58e0a7d3142f);

/// Each kind of child: its hardware ID, its title, and its name as an owner. IPoIB has its own, so that
/// its driver does not take the port from another.
const KINDS: [(&str, &str, &str); 2] = [
    (HARDWARE_ID, "InfiniBand", "child"),
    (IPOIB_HARDWARE_ID, "IPoIB", "ipoib"),
];

/// Reports the children of each InfiniBand port.
pub fn enumerate(passive: &Passive, children: &Arc<Children>) -> Result {
    child::describe_bus(&children.device, BUS_TYPE)?;
    let of_kind = |kind| {
        children
            .adapter
            .infiniband_ports()
            .map(move |number| (kind, number))
    };
    for ((id, title, name), number) in KINDS.into_iter().flat_map(of_kind) {
        let identity = Identity {
            device_type: FILE_DEVICE_BUS_EXTENDER,
            id,
            address: number.get().into(),
            description: format_args!("ConnectX {title} port {number}"),
            location: format_args!("Port {number}"),
        };
        let port = Port {
            children: children.clone(),
            number,
            name,
        };
        child::add(passive, &children.device, &identity, shared(port)?)?;
    }
    children.callbacks.enable();
    Ok(())
}
