//! The child device of each InfiniBand port, and the drivers that connect to it.

mod connection;
mod convert;
mod routines;

use kmdf::nt::guid;
use kmdf::wdf::child::{self, Identity};
use kmdf::{Arc, Passive, Result, shared};
use mlx4_abi::bus::HARDWARE_ID;
use mlx4_adapter::LinkLayer;
use wdk_sys::{FILE_DEVICE_BUS_EXTENDER, GUID};

pub use self::connection::Children;
use self::connection::Port;

const BUS_TYPE: GUID = guid(0x9a41c6e8_27d5_4f03_b6c9_58e0a7d3142f);
/// A class of our own. The security descriptor of an existing class would override the child's.
const PORT_CLASS: GUID = guid(0x62f5d9b3_e81a_47c4_a05e_7b3c94d6f821);

/// Reports a child for each InfiniBand port.
pub fn enumerate(passive: &Passive, children: &Arc<Children>) -> Result {
    let adapter = &children.adapter;
    let host = adapter.platform();
    child::describe_bus(&host.device, BUS_TYPE)?;
    let is_infiniband = |&port: &u8| {
        adapter
            .port_status(port)
            .is_ok_and(|status| status.link_layer == LinkLayer::InfiniBand)
    };
    for number in (1..=adapter.identity().port_count).filter(is_infiniband) {
        let identity = Identity {
            class: &PORT_CLASS,
            device_type: FILE_DEVICE_BUS_EXTENDER,
            id: HARDWARE_ID,
            address: number.into(),
            description: format_args!("ConnectX InfiniBand port {number}"),
            location: format_args!("Port {number}"),
        };
        let children = children.clone();
        child::add(
            passive,
            &host.device,
            &identity,
            shared(Port { children, number })?,
        )?;
    }
    host.children.callbacks.enable();
    Ok(())
}
