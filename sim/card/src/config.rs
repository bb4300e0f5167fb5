//! Which card to model, and how it is wired.

use std::{fmt, str::FromStr, time::Duration};

/// A generation of the card. The figures are from Linux debug logs of real ones.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Profile {
    /// ConnectX, firmware 2.6.818, DDR. It lacks PortCountersExtended.
    Cx1,
    /// ConnectX-2, firmware 2.9.1200, QDR.
    Cx2,
    /// ConnectX-3, firmware 2.11.500, QDR. It sends port-management events.
    #[default]
    Cx3,
}

impl Profile {
    /// Every profile, oldest first.
    pub const ALL: [Self; 3] = [Self::Cx1, Self::Cx2, Self::Cx3];

    /// The PCI device ID. The vendor ID is 0x15b3.
    pub fn device_id(self) -> u16 {
        self.traits().device_id
    }

    /// The bytes that a port can carry in a second, each way.
    pub fn line_rate(self) -> u64 {
        u64::from(self.traits().link_speed) * 1_000_000_000
    }

    pub(crate) fn traits(self) -> &'static Traits {
        match self {
            Self::Cx1 => &CX1,
            Self::Cx2 => &CX2,
            Self::Cx3 => &CX3,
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
            .find(|profile| profile.traits().name == name)
            .ok_or_else(|| format!("unknown card {name:?}: expected cx1, cx2 or cx3"))
    }
}

/// What differs between profiles.
pub(crate) struct Traits {
    pub name: &'static str,
    pub device_id: u16,
    pub revision: u8,
    pub firmware: [u16; 3],
    pub board_id: &'static str,
    pub log_reserved_mpts: u8,
    pub log_reserved_mtts: u8,
    pub reserved_uars: u8,
    pub log_max_eqs: u8,
    pub log_max_pds: u8,
    pub run_fw_time: Duration,
    /// PortInfo's code, which is also the rate of four lanes in GB/s.
    pub link_speed: u8,
    /// The most data VLs that SET_PORT grants along with an MTU of 4096.
    pub vl_cap_at_4096: u8,
    pub extended_counters: bool,
    pub port_management_events: bool,
}

const CX1: Traits = Traits {
    name: "cx1",
    device_id: 0x634a,
    revision: 0xa0,
    firmware: [2, 6, 818],
    board_id: "MODEL_CX1",
    log_reserved_mpts: 4,
    log_reserved_mtts: 4,
    reserved_uars: 1,
    log_max_eqs: 9,
    log_max_pds: 23,
    run_fw_time: Duration::from_millis(670),
    link_speed: 2,
    vl_cap_at_4096: 4,
    extended_counters: false,
    port_management_events: false,
};

const CX2: Traits = Traits {
    name: "cx2",
    device_id: 0x673c,
    revision: 0xb0,
    firmware: [2, 9, 1200],
    board_id: "MODEL_CX2",
    reserved_uars: 7,
    log_max_eqs: 5,
    log_max_pds: 17,
    link_speed: 4,
    extended_counters: true,
    ..CX1
};

const CX3: Traits = Traits {
    name: "cx3",
    device_id: 0x1003,
    revision: 0x01,
    firmware: [2, 11, 500],
    board_id: "MODEL_CX3",
    log_reserved_mpts: 8,
    log_reserved_mtts: 5,
    run_fw_time: Duration::from_millis(2700),
    vl_cap_at_4096: 8,
    port_management_events: true,
    ..CX2
};

/// A card, before it is plugged in.
#[derive(Clone, Debug)]
pub struct Config {
    /// The generation.
    pub profile: Profile,
    /// One or two ports. The default is two, with a cable in the first.
    pub ports: Vec<PortConfig>,
    /// Also the system image GUID.
    pub node_guid: u64,
    /// What the firmware answers to NodeDescription; cut to 64 bytes.
    pub description: String,
    /// How long a reset takes to begin. Until then config space still answers.
    pub reset_delay: Duration,
    /// Makes every Nth interrupt overtake its EQE; 0 for none.
    pub early_interrupt_every: u32,
    /// A boot ROM has left the firmware running, so it refuses a bring-up without a reset.
    pub left_running: bool,
    /// As with ConnectX-3 firmware 2.30: the EQs are shared between functions, INIT_HCA may be
    /// given their number, and QUERY_FUNC says which are usable.
    pub system_eqs: bool,
}

impl Config {
    /// A two-port InfiniBand card.
    pub fn new(profile: Profile) -> Self {
        const NODE_GUID: u64 = 0x0002_c903_00a1_b2c0;
        let port = |number: u64| PortConfig {
            guid: NODE_GUID + number,
            ethernet: false,
            cabled: number == 1,
        };
        Self {
            profile,
            ports: vec![port(1), port(2)],
            node_guid: NODE_GUID,
            description: "MT25408 ConnectX Mellanox Technologies".into(),
            reset_delay: Duration::ZERO,
            early_interrupt_every: 16,
            left_running: false,
            system_eqs: false,
        }
    }

    /// Sets the node GUID, and gives port `n` that GUID plus `n`.
    #[must_use]
    pub fn with_guid(mut self, node_guid: u64) -> Self {
        self.node_guid = node_guid;
        for (port, number) in self.ports.iter_mut().zip(1..) {
            port.guid = node_guid.wrapping_add(number);
        }
        self
    }
}

impl Default for Config {
    fn default() -> Self {
        Self::new(Profile::default())
    }
}

/// One port of a [`Config`].
#[derive(Clone, Copy, Debug)]
pub struct PortConfig {
    /// The port GUID.
    pub guid: u64,
    /// The port speaks only Ethernet, and refuses the InfiniBand commands.
    pub ethernet: bool,
    /// The link trains to Init after INIT_PORT.
    pub cabled: bool,
}
