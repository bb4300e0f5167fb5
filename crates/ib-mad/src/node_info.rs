//! Typed access to NodeInfo.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::SMP_DATA_SIZE;
use crate::bits::accessors;

/// The NodeInfo attribute, padded to an SMP's data.
#[derive(Clone, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct NodeInfo(pub [u8; SMP_DATA_SIZE]);

impl NodeInfo {
    accessors! {
        /// 1 for a channel adapter, 2 for a switch, 3 for a router.
        node_type, set_node_type: u8 = 16, 8;
        /// The number of physical ports.
        num_ports, set_num_ports: u8 = 24, 8;
        /// The GUID shared by the nodes of one system.
        system_image_guid, set_system_image_guid: u64 = 32, 64;
        /// The node's GUID.
        node_guid, set_node_guid: u64 = 96, 64;
        /// The GUID of the port that answered.
        port_guid, set_port_guid: u64 = 160, 64;
        /// The number of entries in the P_Key table.
        partition_cap, set_partition_cap: u16 = 224, 16;
        /// The vendor's device ID.
        device_id, set_device_id: u16 = 240, 16;
        /// The device's revision.
        revision, set_revision: u32 = 256, 32;
        /// The port by which the request arrived.
        local_port, set_local_port: u8 = 288, 8;
        /// The vendor's OUI.
        vendor_id, set_vendor_id: u32 = 296, 24;
    }
}
