//! The cards that the model can be, and what differs between them.

use std::{fmt, str::FromStr, time::Duration};

use crate::Speed;

/// A generation of the card. The figures are from logs and readings of real ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    /// ConnectX, firmware 2.6.818, DDR. It lacks PortCountersExtended and SET_NODE.
    Cx1,
    /// ConnectX-2, firmware 2.9.1200, QDR.
    Cx2,
    /// ConnectX-3, firmware 2.11.500, QDR. It sends port-management events.
    #[default]
    Cx3,
    /// ConnectX-3 Pro, firmware 2.42.5000, FDR. It answers QUERY_DEV_CAP as a real one did.
    Cx3Pro,
    /// ConnectX-2, firmware 2.8.0, QDR. Its register for clearing INTx is in BAR 2.
    Cx2Bar2,
}

impl Profile {
    /// Every profile.
    pub const ALL: [Self; 5] = [Self::Cx1, Self::Cx2, Self::Cx3, Self::Cx3Pro, Self::Cx2Bar2];

    /// The PCI device ID. The vendor ID is 0x15b3.
    pub fn device_id(self) -> u16 {
        self.traits().device_id
    }

    /// The speed of a link, unless [`PortConfig::speed`](crate::PortConfig::speed) is changed.
    pub fn speed(self) -> Speed {
        self.traits().speed
    }

    /// The bytes that a port can carry in a second at that speed, each way.
    pub fn line_rate(self) -> u64 {
        self.speed().line_rate()
    }

    /// Whether this is a ConnectX-3 of either kind. Only those have FDR10, FDR, port-management
    /// events and secure-host firmware.
    pub fn is_connectx3(self) -> bool {
        matches!(self, Self::Cx3 | Self::Cx3Pro)
    }

    pub(crate) fn traits(self) -> &'static Traits {
        match self {
            Self::Cx1 => &CX1,
            Self::Cx2 => &CX2,
            Self::Cx3 => &CX3,
            Self::Cx3Pro => &CX3_PRO,
            Self::Cx2Bar2 => &CX2_BAR2,
        }
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.traits().name)
    }
}

impl FromStr for Profile {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        Self::ALL
            .into_iter()
            .find(|profile| profile.traits().name.eq_ignore_ascii_case(name))
            .ok_or_else(|| {
                format!("unknown card {name:?}: expected cx1, cx2, cx2bar2, cx3 or cx3pro")
            })
    }
}

/// Bits of QUERY_DEV_CAP's flags.
pub(crate) mod flag {
    /// RC, UC, UD, SRQ, the two key-violation counters, dual-protocol ports, path migration,
    /// atomics, the UD port check and UD multicast.
    pub const BASIC: u64 = 0x0036_1347;
    pub const UNICAST_STEERING: u64 = 1 << 41;
    pub const MULTICAST_STEERING: u64 = 1 << 42;
    pub const COUNTERS: u64 = 1 << 48;
    pub const SENSING: u64 = 1 << 55;
    pub const PORT_MANAGEMENT_EVENTS: u64 = 1 << 59;
    pub const LARGE_EQES: u64 = 1 << 61;
    pub const LARGE_CQES: u64 = 1 << 62;
}

pub(crate) struct Traits {
    pub name: &'static str,
    pub device_id: u16,
    pub subsystem_id: u16,
    pub revision: u8,
    pub firmware: [u16; 3],
    pub board_id: &'static str,
    pub flags: u64,
    pub log_reserved_mpts: u8,
    pub log_reserved_mtts: u8,
    /// On a card with system EQs, what QUERY_FUNC says.
    pub reserved_uars: u8,
    pub log_max_eqs: u8,
    pub log_max_pds: u8,
    pub log_min_page: u8,
    pub log_icm_bytes: u8,
    /// The part of BAR 2 that holds doorbells. BlueFlame pages follow it.
    pub uar_bytes: u64,
    /// What the auxiliary area needs for the 4 GiB of cMPTs alone.
    pub auxiliary_pages: u64,
    /// The BAR and the offset of the 64-bit register that clears INTx.
    pub clear_register: (u8, u64),
    /// The card's own bit in it. The profiles cover both of its words.
    pub clear_bit: u8,
    pub run_fw_time: Duration,
    pub speed: Speed,
    /// The most data VLs that SET_PORT grants along with an MTU of 4096.
    pub vl_cap_at_4096: u8,
    pub extended_counters: bool,
}

const CX1: Traits = Traits {
    name: "cx1",
    device_id: 0x634a,
    subsystem_id: 0x634a,
    revision: 0xa0,
    firmware: [2, 6, 818],
    board_id: "MODEL_CX1",
    flags: flag::BASIC,
    log_reserved_mpts: 4,
    log_reserved_mtts: 4,
    reserved_uars: 1,
    log_max_eqs: 9,
    log_max_pds: 23,
    log_min_page: 12,
    log_icm_bytes: 42,
    uar_bytes: 8 << 20,
    auxiliary_pages: 2045,
    clear_register: (0, 0xf0058),
    clear_bit: 5,
    run_fw_time: Duration::from_millis(670),
    speed: Speed::Ddr,
    vl_cap_at_4096: 4,
    extended_counters: false,
};

const CX2: Traits = Traits {
    name: "cx2",
    device_id: 0x673c,
    subsystem_id: 0x673c,
    revision: 0xb0,
    firmware: [2, 9, 1200],
    board_id: "MODEL_CX2",
    reserved_uars: 7,
    log_max_eqs: 5,
    log_max_pds: 17,
    clear_bit: 37,
    speed: Speed::Qdr,
    extended_counters: true,
    ..CX1
};

const CX2_BAR2: Traits = Traits {
    name: "cx2bar2",
    device_id: 0x6746,
    subsystem_id: 0x6746,
    firmware: [2, 8, 0],
    reserved_uars: 2,
    log_max_eqs: 9,
    clear_register: (2, 0x1000),
    ..CX2
};

const CX3: Traits = Traits {
    name: "cx3",
    device_id: 0x1003,
    subsystem_id: 0x1003,
    revision: 0x01,
    firmware: [2, 11, 500],
    board_id: "MODEL_CX3",
    flags: flag::BASIC | flag::PORT_MANAGEMENT_EVENTS,
    log_reserved_mpts: 8,
    log_reserved_mtts: 5,
    run_fw_time: Duration::from_millis(2700),
    vl_cap_at_4096: 8,
    ..CX2
};

const CX3_PRO: Traits = Traits {
    name: "cx3pro",
    device_id: 0x1007,
    subsystem_id: 0x0003,
    revision: 0x00,
    firmware: [2, 42, 5000],
    board_id: "MODEL_CX3PRO",
    flags: 0xeeff_1f9d_f677_fbef,
    log_reserved_mtts: 6,
    log_max_eqs: 9,
    log_min_page: 9,
    log_icm_bytes: 52,
    uar_bytes: 4 << 20,
    auxiliary_pages: 2081,
    clear_bit: 63,
    // With INIT_HCA and the rest, the 5.4 s that a real card took.
    run_fw_time: Duration::from_millis(4850),
    speed: Speed::Fdr,
    ..CX3
};

/// What an MCX354A-FCCT with firmware 2.42.5000 answered to QUERY_DEV_CAP, as the ConnectX3-macOS
/// project read it.
#[rustfmt::skip]
pub(crate) const CX3_PRO_CAPABILITIES: [u32; 64] = [
    0x00000000, 0x00000000, 0x00000000, 0x00000000, 0x0e0e0618, 0x60180508, 0x08160718, 0x16180309,
    0x60400823, 0x00000400, 0x00070007, 0x0011381f, 0x00010000, 0x802f0102, 0x1e00007f, 0x00008000,
    0xeeff1f9d, 0xf677fbef, 0x20020009, 0x80090310, 0x003e03f0, 0x00200200, 0x00000000, 0x0c030000,
    0x00094017, 0x40114010, 0x00000100, 0x00000080, 0xb5fd0000, 0xfd00e0f4, 0x3000ff01, 0x00000000,
    0x00200100, 0x00010040, 0x00800080, 0x00800040, 0x00080040, 0x3d5b8ec2, 0x00008000, 0x5e5ffff7,
    0x00100000, 0x00000000, 0x00000040, 0x000000fe, 0x00000001, 0x00000000, 0x00000000, 0x00000000,
    0xc0000039, 0x00000000, 0x00081849, 0x04000fa0, 0xc0284200, 0xc0000000, 0x803240fa, 0x00000000,
    0x00000000, 0x00001000, 0x00000000, 0x00000000, 0x00000000, 0x00000000, 0x00000000, 0x00000000,
];
