//! Notice, whose details depend on the trap's number.

use super::port_info::CAPABILITIES;
use crate::schema::{Fields, Group, Names, bytes, dec, flags, gid, hex, key, name_in, named, path};
use crate::{Mad, attribute, bits, class, tables};

const DETAILS_OFFSET: u8 = 10;
/// Congestion control reports a bad CC_Key as trap 0, which the SA may pass on.
const BAD_CC_KEY: u16 = 0;

pub(super) const TYPES: Names = &[
    (0, "Fatal"),
    (1, "Urgent"),
    (2, "Security"),
    (3, "SubnetManagement"),
    (4, "Info"),
    (0x7f, "Empty"),
];

const PRODUCERS: Names = &[(1, "CA"), (2, "Switch"), (3, "Router"), (4, "ClassManager")];

const TRAPS: Names = &[
    (64, "GID in service"),
    (65, "GID out of service"),
    (66, "multicast group created"),
    (67, "multicast group deleted"),
    (68, "paths no longer valid"),
    (69, "paths recomputed"),
    (128, "link state changed"),
    (129, "link integrity threshold"),
    (130, "buffer overrun threshold"),
    (131, "flow control watchdog"),
    (144, "local change"),
    (145, "system image GUID changed"),
    (256, "bad M_Key"),
    (257, "bad P_Key"),
    (258, "bad Q_Key"),
    (259, "bad P_Key at a switch port"),
];

const GENERIC: Fields = &[
    dec("IsGeneric", 0, 1),
    named("Type", 1, 7, TYPES),
    named("ProducerType", 8, 24, PRODUCERS),
    dec("TrapNumber", 32, 16),
    dec("IssuerLID", 48, 16),
    dec("NoticeToggle", 64, 1),
    dec("NoticeCount", 65, 15),
];

const VENDOR: Fields = &[
    dec("IsGeneric", 0, 1),
    named("Type", 1, 7, TYPES),
    hex("VendorID", 8, 24),
    hex("DeviceID", 32, 16),
    dec("IssuerLID", 48, 16),
    dec("NoticeToggle", 64, 1),
    dec("NoticeCount", 65, 15),
];

/// An SMP ends before it.
const ISSUER: Fields = &[gid("IssuerGID", 512)];

const UNKNOWN_DETAILS: Fields = &[bytes("DataDetails", 0, 432)];
/// Other classes report a key violation with the offending key among the details.
const SECRET_DETAILS: Fields = &[key("DataDetails", 0, 432)];

const GID_CHANGE: Fields = &[gid("GIDAddr", 48)];
const LINK_STATE: Fields = &[dec("LIDAddr", 0, 16)];
const PORT_THRESHOLD: Fields = &[dec("LIDAddr", 16, 16), dec("PortNo", 32, 8)];
const SYSTEM_IMAGE: Fields = &[dec("LIDAddr", 16, 16), hex("SystemImageGUID", 48, 64)];

const LOCAL_CHANGES: &[&str] = &[
    "NodeDescription",
    "LinkWidthEnabled",
    "LinkSpeedEnabled",
    "SMPriority",
    "HierarchyInfo",
    "CapabilityMask2",
];

const LOCAL_CHANGE: Fields = &[
    dec("LIDAddr", 16, 16),
    dec("OtherLocalChanges", 47, 1),
    flags("CapabilityMask", 48, 32, CAPABILITIES),
    flags("ChangeFlags", 80, 16, LOCAL_CHANGES),
    hex("CapabilityMask2", 96, 16),
];

const BAD_M_KEY: Fields = &[
    dec("LIDAddr", 16, 16),
    dec("DrSLID", 32, 16),
    hex("Method", 48, 8),
    hex("AttributeID", 64, 16),
    hex("AttributeModifier", 80, 32),
    key("M_Key", 112, 64),
    dec("DRNotice", 184, 1),
    dec("DRPathTruncated", 185, 1),
    dec("DRHopCount", 186, 6),
    path("DRNoticeReturnPath", 192, 240, 186),
];

const BAD_P_KEY_OR_Q_KEY: Fields = &[
    dec("LIDAddr1", 16, 16),
    dec("LIDAddr2", 32, 16),
    hex("Key", 48, 32),
    dec("SL", 80, 4),
    hex("QP1", 88, 24),
    hex("QP2", 120, 24),
    gid("GIDAddr1", 144),
    gid("GIDAddr2", 272),
];

const BAD_P_KEY_AT_SWITCH: Fields = &[
    hex("DataValid", 0, 16),
    dec("LIDAddr1", 16, 16),
    dec("LIDAddr2", 32, 16),
    hex("P_Key", 48, 16),
    dec("SL", 64, 4),
    hex("QP1", 72, 24),
    hex("QP2", 104, 24),
    gid("GIDAddr1", 128),
    gid("GIDAddr2", 256),
    dec("SwitchLIDAddr", 384, 16),
    dec("PortNo", 400, 8),
];

/// The number and name of the subnet management trap that an SMP or an SA report carries.
#[inline]
pub(crate) fn subnet_trap(mad: &Mad) -> Option<(u16, Option<&'static str>)> {
    if mad.attribute() != attribute::NOTICE || !is_about_subnet(mad) {
        return None;
    }
    trap_number(mad).map(|number| (number, name_in(TRAPS, number.into())))
}

/// The fixed fields, the details and the issuer's GID.
pub(crate) fn groups(mad: &Mad) -> [Group; 3] {
    let number = trap_number(mad);
    let details = match number {
        _ if !is_about_subnet(mad) => SECRET_DETAILS,
        Some(BAD_CC_KEY) => SECRET_DETAILS,
        Some(64..=67) => GID_CHANGE,
        Some(128) => LINK_STATE,
        Some(129..=131) => PORT_THRESHOLD,
        Some(144) => LOCAL_CHANGE,
        Some(145) => SYSTEM_IMAGE,
        Some(256) => BAD_M_KEY,
        Some(257 | 258) => BAD_P_KEY_OR_Q_KEY,
        Some(259) => BAD_P_KEY_AT_SWITCH,
        _ => UNKNOWN_DETAILS,
    };
    [
        Group::at(0, if number.is_some() { GENERIC } else { VENDOR }),
        Group::at(DETAILS_OFFSET, details),
        Group::at(0, ISSUER),
    ]
}

#[inline]
fn is_about_subnet(mad: &Mad) -> bool {
    mad.is_smp() || mad.class() == class::SUBN_ADM
}

/// A vendor's notice has none.
fn trap_number(mad: &Mad) -> Option<u16> {
    let start = 8 * usize::from(tables::class(mad.class()).data.0);
    (bits::read(&mad.0, start, 1) != 0).then(|| bits::read(&mad.0, start + 32, 16) as u16)
}
