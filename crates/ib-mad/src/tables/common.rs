//! Attributes and codes that several classes share.

use super::notice;
use crate::schema::{Attribute, Fields, Names, attribute, dec, gid, hex, named};

pub(super) const RATES: Names = &[
    (2, "2.5 Gb/s"),
    (3, "10 Gb/s"),
    (4, "30 Gb/s"),
    (5, "5 Gb/s"),
    (6, "20 Gb/s"),
    (7, "40 Gb/s"),
    (8, "60 Gb/s"),
    (9, "80 Gb/s"),
    (10, "120 Gb/s"),
    (11, "14 Gb/s"),
    (12, "56 Gb/s"),
    (13, "112 Gb/s"),
    (14, "168 Gb/s"),
    (15, "25 Gb/s"),
    (16, "100 Gb/s"),
    (17, "200 Gb/s"),
    (18, "300 Gb/s"),
    (19, "28 Gb/s"),
    (20, "50 Gb/s"),
    (21, "400 Gb/s"),
    (22, "600 Gb/s"),
    (23, "800 Gb/s"),
    (24, "1200 Gb/s"),
];

pub(super) const CLASS_PORT_INFO: Attribute = attribute(0x01, "ClassPortInfo", CLASS_PORT);
/// Its fields are chosen by [`notice::groups`].
pub(super) const NOTICE: Attribute = attribute(0x02, "Notice", &[]);
pub(super) const INFORM_INFO: Attribute = attribute(0x03, "InformInfo", INFORM);

const CLASS_PORT: Fields = &[
    dec("BaseVersion", 0, 8),
    dec("ClassVersion", 8, 8),
    hex("CapabilityMask", 16, 16),
    hex("CapabilityMask2", 32, 27),
    dec("RespTimeValue", 59, 5),
    gid("RedirectGID", 64),
    dec("RedirectTC", 192, 8),
    dec("RedirectSL", 200, 4),
    hex("RedirectFL", 204, 20),
    dec("RedirectLID", 224, 16),
    hex("RedirectP_Key", 240, 16),
    hex("RedirectQP", 264, 24),
    hex("RedirectQ_Key", 288, 32),
    gid("TrapGID", 320),
    dec("TrapTC", 448, 8),
    dec("TrapSL", 456, 4),
    hex("TrapFL", 460, 20),
    dec("TrapLID", 480, 16),
    hex("TrapP_Key", 496, 16),
    dec("TrapHL", 512, 8),
    hex("TrapQP", 520, 24),
    hex("TrapQ_Key", 544, 32),
];

pub(super) const INFORM: Fields = &[
    gid("GID", 0),
    dec("LIDRangeBegin", 128, 16),
    dec("LIDRangeEnd", 144, 16),
    dec("IsGeneric", 176, 8),
    dec("Subscribe", 184, 8),
    named("Type", 192, 16, notice::TYPES),
    dec("TrapNumber", 208, 16),
    hex("QPN", 224, 24),
    dec("RespTimeValue", 251, 5),
    hex("ProducerType", 264, 24),
];
