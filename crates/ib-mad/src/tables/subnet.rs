//! Subnet management.

use super::{common, port_info};
use crate::ListStyle::{Decimal, Hex, VlWeight};
use crate::schema::{
    Attribute, Class, Fields, Names, attribute, bytes, dec, flags, hex, key, list, named, path,
    text,
};

pub(super) static LID_ROUTED: Class = Class {
    name: Some("SubnLID"),
    header: &[key("M_Key", 192, 64)],
    data: (64, 128),
    attributes: ATTRIBUTES,
    statuses: &[],
};

pub(super) static DIRECTED: Class = Class {
    name: Some("SubnDR"),
    header: &[
        dec("D", 32, 1),
        dec("HopPointer", 48, 8),
        dec("HopCount", 56, 8),
        key("M_Key", 192, 64),
        dec("DrSLID", 256, 16),
        dec("DrDLID", 272, 16),
        path("InitialPath", 1024, 512, 58),
        path("ReturnPath", 1536, 512, 58),
    ],
    data: (64, 128),
    attributes: ATTRIBUTES,
    statuses: &[],
};

const ATTRIBUTES: &[Attribute] = &[
    common::NOTICE,
    attribute(0x10, "NodeDescription", NODE_DESCRIPTION),
    attribute(0x11, "NodeInfo", NODE_INFO),
    attribute(0x12, "SwitchInfo", SWITCH_INFO),
    attribute(0x14, "GUIDInfo", GUID_INFO),
    attribute(0x15, "PortInfo", port_info::FIELDS),
    attribute(0x16, "P_KeyTable", PKEY_TABLE),
    attribute(0x17, "SLtoVLMappingTable", SL_TO_VL),
    attribute(0x18, "VLArbitrationTable", VL_ARBITRATION),
    attribute(0x19, "LinearForwardingTable", LINEAR_FORWARDING),
    attribute(0x1a, "RandomForwardingTable", &[]),
    attribute(0x1b, "MulticastForwardingTable", MULTICAST_FORWARDING),
    attribute(0x1c, "LinkSpeedWidthPairsTable", &[]),
    attribute(0x1d, "VendorSpecificMadsTable", &[]),
    attribute(0x1e, "HierarchyInfo", &[]),
    attribute(0x20, "SMInfo", SM_INFO),
    attribute(0x30, "VendorDiag", VENDOR_DIAG),
    attribute(0x31, "LedInfo", &[dec("LedMask", 0, 1)]),
    attribute(0x32, "CableInfo", &[]),
    attribute(0x33, "PortInfoExtended", &[]),
    attribute(0xff90, "MlnxExtPortInfo", MLNX_EXT_PORT_INFO),
];

const NODE_TYPES: Names = &[(1, "CA"), (2, "Switch"), (3, "Router")];
const SM_STATES: Names = &[
    (0, "NotActive"),
    (1, "Discovering"),
    (2, "Standby"),
    (3, "Master"),
];

const NODE_DESCRIPTION: Fields = &[text("NodeString", 0)];
pub(super) const GUID_INFO: Fields = &[list("GUID", 0, 8, 64, Hex)];
pub(super) const PKEY_TABLE: Fields = &[list("P_Key", 0, 32, 16, Hex)];
pub(super) const SL_TO_VL: Fields = &[list("SLtoVL", 0, 16, 4, Decimal)];
pub(super) const VL_ARBITRATION: Fields = &[list("VLWeight", 0, 32, 16, VlWeight)];
pub(super) const LINEAR_FORWARDING: Fields = &[list("Port", 0, 64, 8, Decimal)];
pub(super) const MULTICAST_FORWARDING: Fields = &[list("PortMask", 0, 32, 16, Hex)];
const VENDOR_DIAG: Fields = &[dec("NextIndex", 0, 16), bytes("DiagData", 16, 496)];

pub(super) const NODE_INFO: Fields = &[
    dec("BaseVersion", 0, 8),
    dec("ClassVersion", 8, 8),
    named("NodeType", 16, 8, NODE_TYPES),
    dec("NumPorts", 24, 8),
    hex("SystemImageGUID", 32, 64),
    hex("NodeGUID", 96, 64),
    hex("PortGUID", 160, 64),
    dec("PartitionCap", 224, 16),
    hex("DeviceID", 240, 16),
    hex("Revision", 256, 32),
    dec("LocalPortNum", 288, 8),
    hex("VendorID", 296, 24),
];

pub(super) const SWITCH_INFO: Fields = &[
    dec("LinearFDBCap", 0, 16),
    dec("RandomFDBCap", 16, 16),
    dec("MulticastFDBCap", 32, 16),
    dec("LinearFDBTop", 48, 16),
    dec("DefaultPort", 64, 8),
    dec("DefaultMulticastPrimaryPort", 72, 8),
    dec("DefaultMulticastNotPrimaryPort", 80, 8),
    dec("LifeTimeValue", 88, 5),
    dec("PortStateChange", 93, 1),
    dec("OptimizedSLtoVLMappingProgramming", 94, 2),
    dec("LIDsPerPort", 96, 16),
    dec("PartitionEnforcementCap", 112, 16),
    dec("InboundEnforcementCap", 128, 1),
    dec("OutboundEnforcementCap", 129, 1),
    dec("FilterRawInboundCap", 130, 1),
    dec("FilterRawOutboundCap", 131, 1),
    dec("EnhancedPort0", 132, 1),
    hex("MulticastFDBTop", 144, 16),
];

pub(super) const SM_INFO: Fields = &[
    hex("GUID", 0, 64),
    key("SM_Key", 64, 64),
    dec("ActCount", 128, 32),
    dec("Priority", 160, 4),
    named("SMState", 164, 4, SM_STATES),
];

const MLNX_EXT_PORT_INFO: Fields = &[
    hex("StateChangeEnable", 24, 8),
    flags("LinkSpeedSupported", 56, 8, &["FDR10"]),
    flags("LinkSpeedEnabled", 88, 8, &["FDR10"]),
    flags("LinkSpeedActive", 120, 8, &["FDR10"]),
];
