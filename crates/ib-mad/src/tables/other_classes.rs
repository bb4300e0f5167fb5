//! Classes that are known by name, and well enough to find their keys.

use super::common::{CLASS_PORT_INFO, NOTICE};
use crate::schema::{Attribute, Class, Fields, attribute, bytes, dec, hex, key};

const COMMON: &[Attribute] = &[CLASS_PORT_INFO, NOTICE];

/// Later versions of these classes keep keys between the RMPP header and the data.
const OPAQUE_HEADER: Fields = &[key("ClassHeader", 288, 224)];

const fn class(
    name: Option<&'static str>,
    header: Fields,
    data: u8,
    attributes: &'static [Attribute],
) -> Class {
    Class {
        name,
        header,
        data: (data, 256),
        attributes,
        statuses: &[],
    }
}

pub(super) static BASEBOARD: Class = class(
    Some("BM"),
    &[key("B_Key", 192, 64)],
    64,
    BASEBOARD_ATTRIBUTES,
);
pub(super) static DEVICE: Class = class(Some("DevMgt"), OPAQUE_HEADER, 64, DEVICE_ATTRIBUTES);
pub(super) static DEVICE_ADM: Class = class(Some("DevAdm"), OPAQUE_HEADER, 64, COMMON);
pub(super) static BOOT: Class = class(Some("BootMgt"), &[key("ClassHeader", 192, 320)], 64, COMMON);
pub(super) static BOOT_INFORMATION: Class = class(Some("BIS"), OPAQUE_HEADER, 64, COMMON);
pub(super) static SNMP: Class = class(Some("SNMP"), &[bytes("ClassHeader", 192, 320)], 64, COMMON);

/// Mellanox's classes start with a key (VS_Key, AM_Key, N2N_Key). Others' are taken to do so too.
pub(super) static VENDOR: Class = class(None, &[key("VendorKey", 192, 64)], 32, VENDOR_ATTRIBUTES);

pub(super) static VENDOR_WITH_OUI: Class = class(None, &[hex("OUI", 296, 24)], 40, COMMON);

pub(super) static UNKNOWN: Class = class(None, &[], 24, &[]);

/// Where the key lies differs between classes, so all of the data is treated as one.
const OPAQUE_KEY_INFO: Fields = &[key("Data", 0, 1792)];

const VENDOR_ATTRIBUTES: &[Attribute] = &[
    attribute(0x01, "ClassPortInfo", &[]),
    attribute(0x02, "Notice", OPAQUE_KEY_INFO),
    attribute(0x0d, "KeyInfo", OPAQUE_KEY_INFO),
];

const BASEBOARD_ATTRIBUTES: &[Attribute] = &[
    CLASS_PORT_INFO,
    NOTICE,
    attribute(0x10, "BKeyInfo", B_KEY_INFO),
];

const B_KEY_INFO: Fields = &[
    key("B_Key", 0, 64),
    dec("B_KeyProtectBit", 64, 1),
    dec("B_KeyLeasePeriod", 80, 16),
    dec("B_KeyViolations", 96, 16),
];

const DEVICE_ATTRIBUTES: &[Attribute] = &[
    CLASS_PORT_INFO,
    NOTICE,
    attribute(0x10, "IOUnitInfo", &[]),
    attribute(0x11, "IOControllerProfile", &[]),
    attribute(0x12, "ServiceEntries", &[]),
];
