//! Names for the fields that drivers fill in, and which of them are each driver's own choice.

use std::ops::Range;

#[derive(Clone, Copy)]
pub enum Shown {
    Value,
    /// An address, an index or a size.
    Never,
}

#[derive(Clone, Copy)]
pub struct Field {
    pub name: &'static str,
    offset: usize,
    length: usize,
    pub high: u32,
    pub low: u32,
    pub shown: Shown,
}

impl Field {
    pub fn words(&self) -> Range<usize> {
        self.offset..self.offset + self.length
    }
}

const fn compared(name: &'static str, offset: usize, high: u32, low: u32) -> Field {
    Field {
        name,
        offset,
        length: 4,
        high,
        low,
        shown: Shown::Value,
    }
}

const fn chosen(name: &'static str, offset: usize, high: u32, low: u32) -> Field {
    Field {
        shown: Shown::Never,
        ..compared(name, offset, high, low)
    }
}

const fn address(name: &'static str, offset: usize) -> Field {
    Field {
        length: 8,
        ..chosen(name, offset, 31, 0)
    }
}

pub const INIT_HCA: &[Field] = &[
    compared("version", 0x00, 31, 24),
    compared("cache line", 0x0c, 15, 8),
    compared("flags", 0x14, 31, 0),
    address("QPC table", 0x30),
    address("SRQC table", 0x48),
    address("CQC table", 0x50),
    address("ALTC table", 0x60),
    address("AUXC table", 0x70),
    address("EQC table", 0x80),
    address("RDMARC table", 0x90),
    address("multicast table", 0xc0),
    chosen("multicast entry size", 0xd0, 7, 0),
    chosen("multicast hash size", 0xd4, 7, 0),
    chosen("multicast table size", 0xd8, 7, 0),
    address("dMPT table", 0xf0),
    chosen("dMPT table size", 0xf8, 7, 0),
    address("MTT table", 0x100),
    address("cMPT table", 0x108),
    chosen("UAR pages", 0x128, 15, 8),
];

pub const MPT: &[Field] = &[
    compared("flags", 0x00, 31, 0),
    chosen("key", 0x08, 31, 0),
    compared("PD flags", 0x0c, 31, 24),
    chosen("PD", 0x0c, 23, 0),
];

pub const EQ: &[Field] = &[
    compared("state", 0x00, 11, 8),
    chosen("page offset", 0x08, 11, 5),
    chosen("size", 0x0c, 28, 24),
    chosen("vector", 0x14, 9, 0),
    address("page size and MTT", 0x18),
];

pub const CQ: &[Field] = &[
    compared("state", 0x00, 11, 8),
    chosen("page offset", 0x08, 11, 5),
    chosen("size and UAR page", 0x0c, 28, 0),
    chosen("EQ", 0x14, 8, 0),
    address("page size and MTT", 0x18),
    address("doorbell record", 0x38),
];

pub const QP: &[Field] = &[
    compared("state", 0x00, 31, 28),
    compared("service type", 0x00, 19, 16),
    compared("migration state", 0x00, 12, 11),
    chosen("PD", 0x04, 23, 0),
    compared("MTU and message size", 0x08, 31, 24),
    chosen("receive ring", 0x08, 22, 16),
    chosen("send ring", 0x08, 14, 8),
    compared("reserved L_Key", 0x08, 4, 4),
    chosen("UAR page", 0x0c, 23, 0),
    chosen("QPN", 0x10, 23, 0),
    compared("P_Key index", 0x18, 6, 0),
    compared("counter index", 0x1c, 31, 24),
    compared("schedule queue", 0x38, 31, 24),
    compared("send parameters", 0x70, 31, 0),
    chosen("send CQ", 0x7c, 23, 0),
    chosen("page offset", 0x90, 11, 6),
    chosen("receive CQ", 0x9c, 23, 0),
    address("doorbell record", 0xa0),
    compared("Q_Key", 0xa8, 31, 0),
    address("page size and MTT", 0xc8),
];

pub const SET_PORT: &[Field] = &[
    compared("MTU cap", 0x00, 15, 12),
    compared("VL cap", 0x00, 7, 4),
    compared("capabilities", 0x04, 31, 0),
];

pub const MAD_DETAILS: &[Field] = &[
    compared("own QP", 0x00, 31, 0),
    compared("source QP", 0x08, 31, 0),
    compared("SL", 0x0c, 31, 28),
    compared("GRH flag", 0x0c, 23, 23),
    compared("path bits", 0x0c, 22, 16),
    compared("P_Key index", 0x10, 15, 0),
];

pub const MAD: &[Field] = &[
    compared("method", 0x00, 7, 0),
    compared("status", 0x04, 31, 16),
    compared("hop pointer", 0x04, 15, 8),
];

/// The owner bit depends on the ring's size; the model checks it.
pub const MLX_SEGMENT: &[Field] = &[
    chosen("owner", 0x00, 31, 31),
    compared("opcode", 0x00, 4, 0),
    compared("length", 0x04, 5, 0),
    compared("VL15", 0x08, 17, 17),
    compared("SLR", 0x08, 16, 16),
    compared("static rate", 0x08, 15, 12),
    compared("SL", 0x08, 11, 8),
    compared("signalled", 0x08, 3, 2),
    compared("LID", 0x0c, 31, 16),
];

pub const LRH: &[Field] = &[
    compared("VL", 0, 31, 28),
    compared("SL", 0, 23, 20),
    compared("destination", 0, 15, 0),
    compared("length", 4, 26, 16),
    compared("source", 4, 15, 0),
];

pub const GRH: &[Field] = &[
    compared("traffic class", 0, 27, 20),
    compared("flow label", 0, 19, 0),
    compared("hop limit", 4, 7, 0),
];

/// The PSN is compared apart, as its distance from the count of WQEs.
pub const BTH_AND_DETH: &[Field] = &[
    compared("solicited", 0, 23, 23),
    compared("P_Key", 0, 15, 0),
    compared("destination QP", 4, 23, 0),
    chosen("PSN", 8, 23, 0),
    compared("Q_Key", 12, 31, 0),
    compared("source QP", 16, 23, 0),
];

/// A region whose pages are in MTT entries.
pub const MAPPED_MPT: &[Field] = &[
    compared("flags", 0x00, 31, 0),
    chosen("key", 0x08, 31, 0),
    compared("PD flags", 0x0c, 31, 24),
    chosen("PD", 0x0c, 23, 0),
    address("start", 0x10),
    address("length", 0x18),
    address("MTT", 0x2c),
    // Linux merges pages that happen to be contiguous.
    chosen("page size", 0x38, 31, 0),
];

/// A multicast entry with one member.
pub const GROUP: &[Field] = &[
    chosen("next entry", 0x00, 31, 6),
    compared("protocol and members", 0x04, 31, 0),
    compared("blocks loopback", 0x20, 30, 30),
    chosen("QPN", 0x20, 23, 0),
];

/// The control segment and the datagram segment of a UD WQE.
pub const UD_SEGMENTS: &[Field] = &[
    chosen("owner", 0x00, 31, 31),
    compared("opcode", 0x00, 4, 0),
    compared("length", 0x04, 5, 0),
    compared("signalled", 0x08, 3, 2),
    compared("port", 0x10, 25, 24),
    chosen("PD", 0x10, 23, 0),
    compared("GRH flag", 0x14, 23, 23),
    compared("LID", 0x14, 15, 0),
    compared("static rate", 0x18, 15, 8),
    compared("hop limit", 0x18, 7, 0),
    compared("SL", 0x1c, 31, 28),
    compared("destination QP", 0x30, 23, 0),
    compared("Q_Key", 0x34, 31, 0),
];
