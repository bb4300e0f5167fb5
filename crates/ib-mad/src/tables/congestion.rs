//! Congestion control.

use super::common;
use crate::ListStyle::Hex;
use crate::schema::{Class, Fields, attribute, bytes, dec, hex, key, list};

pub(super) static CLASS: Class = Class {
    name: Some("CC"),
    // A CongestionLog starts in LogData and runs on into the attribute.
    header: &[key("CC_Key", 192, 64), bytes("LogData", 256, 256)],
    data: (64, 256),
    attributes: &[
        common::CLASS_PORT_INFO,
        common::NOTICE,
        attribute(0x11, "CongestionInfo", INFO),
        attribute(0x12, "CongestionKeyInfo", KEY_INFO),
        attribute(0x13, "CongestionLog", &[]),
        attribute(0x14, "SwitchCongestionSetting", SWITCH_SETTING),
        attribute(0x15, "SwitchPortCongestionSetting", &[]),
        attribute(0x16, "CACongestionSetting", CA_SETTING),
        attribute(0x17, "CongestionControlTable", TABLE),
        attribute(0x18, "TimeStamp", &[dec("TimeStamp", 0, 32)]),
    ],
    statuses: &[],
};

const INFO: Fields = &[hex("CongestionInfo", 0, 16), dec("ControlTableCap", 16, 8)];
const TABLE: Fields = &[dec("CCTI_Limit", 0, 16), list("CCT_Entry", 32, 64, 16, Hex)];

const KEY_INFO: Fields = &[
    key("CC_Key", 0, 64),
    dec("CC_KeyProtectBit", 64, 1),
    dec("CC_KeyLeasePeriod", 80, 16),
    dec("CC_KeyViolations", 96, 16),
];

const SWITCH_SETTING: Fields = &[
    hex("Control_Map", 0, 32),
    bytes("Victim_Mask", 32, 256),
    bytes("Credit_Mask", 288, 256),
    dec("Threshold", 544, 4),
    dec("Packet_Size", 552, 8),
    dec("CS_Threshold", 560, 4),
    hex("CS_ReturnDelay", 576, 16),
    dec("Marking_Rate", 592, 16),
];

const CA_SETTING: Fields = &[
    hex("Port_Control", 0, 16),
    hex("Control_Map", 16, 16),
    list("CACongestionEntry", 32, 16, 64, Hex),
];
