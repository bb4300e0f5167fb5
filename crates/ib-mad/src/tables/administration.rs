//! Subnet administration (SA). Most records are an identifier followed by an SMP attribute.

use super::common::{self, RATES};
use super::headers::{SA_ATTRIBUTE_OFFSET, SA_COMPONENT_MASK};
use super::port_info::MTUS;
use super::{port_info, subnet};
use crate::schema::{
    Class, Fields, Names, attribute, bytes, components, dec, flags, gid, hex, key, named, record,
    text,
};

pub(super) static CLASS: Class = Class {
    name: Some("SubnAdm"),
    header: &[
        key("SM_Key", 288, 64),
        dec("AttributeOffset", SA_ATTRIBUTE_OFFSET, 16),
        components("ComponentMask", SA_COMPONENT_MASK),
    ],
    data: (56, 256),
    attributes: &[
        common::CLASS_PORT_INFO,
        common::NOTICE,
        common::INFORM_INFO,
        record(0x11, "NodeRecord", NODE, 4, subnet::NODE_INFO),
        record(0x12, "PortInfoRecord", PORT_ID, 4, port_info::FIELDS),
        record(
            0x13,
            "SLtoVLMappingTableRecord",
            SL_TO_VL_ID,
            8,
            subnet::SL_TO_VL,
        ),
        record(0x14, "SwitchInfoRecord", LID_ID, 4, subnet::SWITCH_INFO),
        record(
            0x15,
            "LinearForwardingTableRecord",
            LINEAR_ID,
            8,
            subnet::LINEAR_FORWARDING,
        ),
        attribute(0x16, "RandomForwardingTableRecord", &[]),
        record(
            0x17,
            "MulticastForwardingTableRecord",
            MULTICAST_ID,
            8,
            subnet::MULTICAST_FORWARDING,
        ),
        record(0x18, "SMInfoRecord", LID_ID, 4, subnet::SM_INFO),
        attribute(0x19, "LinkSpeedWidthPairsTableRecord", &[]),
        attribute(0x20, "LinkRecord", LINK),
        record(0x30, "GUIDInfoRecord", GUID_ID, 8, subnet::GUID_INFO),
        attribute(0x31, "ServiceRecord", SERVICE),
        record(0x33, "P_KeyTableRecord", PKEY_ID, 8, subnet::PKEY_TABLE),
        attribute(0x35, "PathRecord", PATH),
        record(
            0x36,
            "VLArbitrationTableRecord",
            VL_ARBITRATION_ID,
            8,
            subnet::VL_ARBITRATION,
        ),
        attribute(0x38, "MCMemberRecord", MC_MEMBER),
        attribute(0x39, "TraceRecord", &[]),
        attribute(0x3a, "MultiPathRecord", &[]),
        attribute(0x3b, "ServiceAssociationRecord", SERVICE_ASSOCIATION),
        attribute(0x3c, "HierarchyInfoRecord", &[]),
        attribute(0x3d, "CableInfoRecord", &[]),
        attribute(0x3e, "PortInfoExtendedRecord", &[]),
        record(0xf3, "InformInfoRecord", INFORM_ID, 24, common::INFORM),
    ],
    statuses: &[
        (1, "NoResources"),
        (2, "RequestInvalid"),
        (3, "NoRecords"),
        (4, "TooManyRecords"),
        (5, "InvalidGID"),
        (6, "InsufficientComponents"),
        (7, "RequestDenied"),
        (8, "PrioritySuggested"),
    ],
};

const SELECTORS: Names = &[
    (0, "GreaterThan"),
    (1, "LessThan"),
    (2, "Exactly"),
    (3, "Best"),
];
const JOIN_STATES: &[&str] = &["Full", "NonMember", "SendOnlyNonMember", "SendOnlyFull"];

const LID_ID: Fields = &[dec("LID", 0, 16)];
const NODE: Fields = &[dec("LID", 0, 16), text("NodeString", 352)];
const PORT_ID: Fields = &[
    dec("EndportLID", 0, 16),
    dec("PortNum", 16, 8),
    hex("Options", 24, 8),
];
const SL_TO_VL_ID: Fields = &[
    dec("LID", 0, 16),
    dec("InputPortNum", 16, 8),
    dec("OutputPortNum", 24, 8),
];
const LINEAR_ID: Fields = &[dec("LID", 0, 16), dec("BlockNum", 16, 16)];
const MULTICAST_ID: Fields = &[
    dec("LID", 0, 16),
    dec("Position", 16, 4),
    dec("BlockNum", 23, 9),
];
const GUID_ID: Fields = &[dec("LID", 0, 16), dec("BlockNum", 16, 8)];
const PKEY_ID: Fields = &[
    dec("LID", 0, 16),
    dec("BlockNum", 16, 16),
    dec("PortNum", 32, 8),
];
const VL_ARBITRATION_ID: Fields = &[
    dec("LID", 0, 16),
    dec("OutputPortNum", 16, 8),
    dec("BlockNum", 24, 8),
];
const INFORM_ID: Fields = &[gid("SubscriberGID", 0), dec("Enum", 128, 16)];
const SERVICE_ASSOCIATION: Fields = &[key("ServiceKey", 0, 128), text("ServiceName", 128)];

const LINK: Fields = &[
    dec("FromLID", 0, 16),
    dec("FromPort", 16, 8),
    dec("ToPort", 24, 8),
    dec("ToLID", 32, 16),
];

const SERVICE: Fields = &[
    hex("ServiceID", 0, 64),
    gid("ServiceGID", 64),
    hex("ServiceP_Key", 192, 16),
    dec("ServiceLease", 224, 32),
    key("ServiceKey", 256, 128),
    text("ServiceName", 384),
    bytes("ServiceData", 896, 512),
];

const PATH: Fields = &[
    hex("ServiceID", 0, 64),
    gid("DGID", 64),
    gid("SGID", 192),
    dec("DLID", 320, 16),
    dec("SLID", 336, 16),
    dec("RawTraffic", 352, 1),
    hex("FlowLabel", 356, 20),
    dec("HopLimit", 376, 8),
    dec("TClass", 384, 8),
    dec("Reversible", 392, 1),
    dec("NumbPath", 393, 7),
    hex("P_Key", 400, 16),
    dec("QoSClass", 416, 12),
    dec("SL", 428, 4),
    named("MTUSelector", 432, 2, SELECTORS),
    named("MTU", 434, 6, MTUS),
    named("RateSelector", 440, 2, SELECTORS),
    named("Rate", 442, 6, RATES),
    named("PacketLifeTimeSelector", 448, 2, SELECTORS),
    dec("PacketLifeTime", 450, 6),
    dec("Preference", 456, 8),
];

const MC_MEMBER: Fields = &[
    gid("MGID", 0),
    gid("PortGID", 128),
    hex("Q_Key", 256, 32),
    hex("MLID", 288, 16),
    named("MTUSelector", 304, 2, SELECTORS),
    named("MTU", 306, 6, MTUS),
    dec("TClass", 312, 8),
    hex("P_Key", 320, 16),
    named("RateSelector", 336, 2, SELECTORS),
    named("Rate", 338, 6, RATES),
    named("PacketLifeTimeSelector", 344, 2, SELECTORS),
    dec("PacketLifeTime", 346, 6),
    dec("SL", 352, 4),
    hex("FlowLabel", 356, 20),
    dec("HopLimit", 376, 8),
    dec("Scope", 384, 4),
    flags("JoinState", 388, 4, JOIN_STATES),
    dec("ProxyJoin", 392, 1),
];
