//! What the InfiniBand specification says each class and attribute holds.
//! Names are the specification's; offsets and widths count bits.

mod administration;
mod common;
pub(crate) mod communication;
mod congestion;
pub(crate) mod headers;
pub(crate) mod notice;
mod other_classes;
mod performance;
pub(crate) mod port_info;
mod subnet;

use crate::class;
use crate::schema::Class;

/// The description of a class; one without a name if it is unknown.
#[inline]
pub(crate) fn class(class: u8) -> &'static Class {
    match class {
        class::SUBN_DIRECTED => &subnet::DIRECTED,
        class::SUBN_LID_ROUTED => &subnet::LID_ROUTED,
        class::SUBN_ADM => &administration::CLASS,
        class::PERFORMANCE => &performance::CLASS,
        class::COMMUNICATION => &communication::CLASS,
        class::CONGESTION => &congestion::CLASS,
        class::BASEBOARD => &other_classes::BASEBOARD,
        class::DEVICE => &other_classes::DEVICE,
        class::DEVICE_ADM => &other_classes::DEVICE_ADM,
        class::SNMP => &other_classes::SNMP,
        class::BOOT => &other_classes::BOOT,
        class::BOOT_INFORMATION => &other_classes::BOOT_INFORMATION,
        class::VENDOR_FIRST..=class::VENDOR_LAST => &other_classes::VENDOR,
        class::VENDOR_OUI_FIRST..=class::VENDOR_OUI_LAST => &other_classes::VENDOR_WITH_OUI,
        _ => &other_classes::UNKNOWN,
    }
}
