//! Performance management.

use super::common;
use crate::ListStyle::Decimal;
use crate::schema::{Class, FieldSpec, Fields, attribute, dec, hex, key, list};

pub(super) static CLASS: Class = Class {
    name: Some("PerfMgt"),
    // Reserved, and so zero, before the specification gave this class a key.
    header: &[key("PM_Key", 192, 64)],
    data: (64, 256),
    attributes: &[
        common::CLASS_PORT_INFO,
        common::NOTICE,
        attribute(0x10, "PortSamplesControl", &[]),
        attribute(0x11, "PortSamplesResult", &[]),
        attribute(0x12, "PortCounters", COUNTERS),
        attribute(0x15, "PortRcvErrorDetails", RECEIVE_ERRORS),
        attribute(0x16, "PortXmitDiscardDetails", TRANSMIT_DISCARDS),
        attribute(0x17, "PortOpRcvCounters", &[]),
        attribute(0x18, "PortFlowCtlCounters", &[]),
        attribute(0x19, "PortVLOpPackets", &[]),
        attribute(0x1a, "PortVLOpData", &[]),
        attribute(0x1b, "PortVLXmitFlowCtlUpdateErrors", &[]),
        attribute(0x1c, "PortVLXmitWaitCounters", &[]),
        attribute(0x1d, "PortCountersExtended", EXTENDED),
        attribute(0x1e, "PortSamplesResultExtended", &[]),
        attribute(0x1f, "PortExtendedSpeedsCounters", EXTENDED_SPEEDS),
        attribute(0x30, "SwPortVLCongestion", &[]),
        attribute(0x31, "PortRcvConCtrl", &[]),
        attribute(0x32, "PortSLRcvFECN", &[]),
        attribute(0x33, "PortSLRcvBECN", &[]),
        attribute(0x34, "PortXmitConCtrl", &[]),
        attribute(0x35, "PortVLXmitTimeCong", &[]),
        attribute(0x36, "PortXmitDataSL", DATA_BY_SL),
        attribute(0x37, "PortRcvDataSL", DATA_BY_SL),
    ],
    statuses: &[],
};

const PORT_SELECT: FieldSpec = dec("PortSelect", 8, 8);
const COUNTER_SELECT: FieldSpec = hex("CounterSelect", 16, 16);

const DATA_BY_SL: Fields = &[
    PORT_SELECT,
    COUNTER_SELECT,
    list("DataSL", 32, 16, 32, Decimal),
];

const COUNTERS: Fields = &[
    PORT_SELECT,
    COUNTER_SELECT,
    dec("SymbolErrorCounter", 32, 16),
    dec("LinkErrorRecoveryCounter", 48, 8),
    dec("LinkDownedCounter", 56, 8),
    dec("PortRcvErrors", 64, 16),
    dec("PortRcvRemotePhysicalErrors", 80, 16),
    dec("PortRcvSwitchRelayErrors", 96, 16),
    dec("PortXmitDiscards", 112, 16),
    dec("PortXmitConstraintErrors", 128, 8),
    dec("PortRcvConstraintErrors", 136, 8),
    hex("CounterSelect2", 144, 8),
    dec("LocalLinkIntegrityErrors", 152, 4),
    dec("ExcessiveBufferOverrunErrors", 156, 4),
    dec("QP1Dropped", 160, 16),
    dec("VL15Dropped", 176, 16),
    dec("PortXmitData", 192, 32),
    dec("PortRcvData", 224, 32),
    dec("PortXmitPkts", 256, 32),
    dec("PortRcvPkts", 288, 32),
    dec("PortXmitWait", 320, 32),
];

const EXTENDED: Fields = &[
    PORT_SELECT,
    COUNTER_SELECT,
    hex("CounterSelect2", 32, 32),
    dec("PortXmitData", 64, 64),
    dec("PortRcvData", 128, 64),
    dec("PortXmitPkts", 192, 64),
    dec("PortRcvPkts", 256, 64),
    dec("PortUnicastXmitPkts", 320, 64),
    dec("PortUnicastRcvPkts", 384, 64),
    dec("PortMulticastXmitPkts", 448, 64),
    dec("PortMulticastRcvPkts", 512, 64),
    dec("SymbolErrorCounter", 576, 64),
    dec("LinkErrorRecoveryCounter", 640, 64),
    dec("LinkDownedCounter", 704, 64),
    dec("PortRcvErrors", 768, 64),
    dec("PortRcvRemotePhysicalErrors", 832, 64),
    dec("PortRcvSwitchRelayErrors", 896, 64),
    dec("PortXmitDiscards", 960, 64),
    dec("PortXmitConstraintErrors", 1024, 64),
    dec("PortRcvConstraintErrors", 1088, 64),
    dec("LocalLinkIntegrityErrors", 1152, 64),
    dec("ExcessiveBufferOverrunErrors", 1216, 64),
    dec("VL15Dropped", 1280, 64),
    dec("PortXmitWait", 1344, 64),
    dec("QP1Dropped", 1408, 64),
];

/// Without Reed-Solomon correction, which no FDR link has.
const EXTENDED_SPEEDS: Fields = &[
    PORT_SELECT,
    hex("CounterSelect", 64, 64),
    dec("SyncHeaderErrorCounter", 128, 16),
    dec("UnknownBlockCounter", 144, 16),
    list("ErrorDetectionCounterLane", 160, 12, 16, Decimal),
    list("FECCorrectableBlockCounterLane", 352, 12, 32, Decimal),
    list("FECUncorrectableBlockCounterLane", 736, 12, 32, Decimal),
];

const RECEIVE_ERRORS: Fields = &[
    PORT_SELECT,
    COUNTER_SELECT,
    dec("PortLocalPhysicalErrors", 32, 16),
    dec("PortMalformedPacketErrors", 48, 16),
    dec("PortBufferOverrunErrors", 64, 16),
    dec("PortDLIDMappingErrors", 80, 16),
    dec("PortVLMappingErrors", 96, 16),
    dec("PortLoopingErrors", 112, 16),
];

const TRANSMIT_DISCARDS: Fields = &[
    PORT_SELECT,
    COUNTER_SELECT,
    dec("PortInactiveDiscards", 32, 16),
    dec("PortNeighborMTUDiscards", 48, 16),
    dec("PortSwLifetimeLimitDiscards", 64, 16),
    dec("PortSwHOQLifetimeLimitDiscards", 80, 16),
];
