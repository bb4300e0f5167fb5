//! Which card to model, and how it is wired.

use std::time::Duration;

use crate::Profile;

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
    /// given their number, and QUERY_FUNC says which are usable. Always so on a ConnectX-3 Pro.
    pub system_eqs: bool,
    /// The firmware keeps QP0's traffic, and answers the subnet manager itself once it has had
    /// MAD_DEMUX. Only for a ConnectX-3.
    pub secure_host: bool,
    /// Whether the INTx-disable bit of the command register masks the line. It is off by default:
    /// Linux lists every ConnectX up to the -3 Pro as not to be trusted with it.
    pub masks_intx: bool,
    /// Whether a UD work request with a bad key, range, length or address is a broken rule, as well
    /// as an error completion. Turn it off to see what a driver makes of a child's mistakes.
    pub strict_work_requests: bool,
}

impl Config {
    /// A two-port InfiniBand card.
    pub fn new(profile: Profile) -> Self {
        const NODE_GUID: u64 = 0x0002_c903_00a1_b2c0;
        let port = |number: u64| PortConfig {
            guid: NODE_GUID + number,
            ethernet: false,
            cabled: number == 1,
            vpi: None,
            speed: profile.speed(),
            refuses_init: false,
            refuses_sl_to_vl: false,
        };
        Self {
            profile,
            ports: vec![port(1), port(2)],
            node_guid: NODE_GUID,
            description: "MT25408 ConnectX Mellanox Technologies".into(),
            reset_delay: Duration::ZERO,
            early_interrupt_every: 16,
            left_running: false,
            system_eqs: profile == Profile::Cx3Pro,
            secure_host: false,
            masks_intx: false,
            strict_work_requests: true,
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
    /// The port speaks both protocols, unless `ethernet` is set.
    pub vpi: Option<Vpi>,
    /// The fastest that the port supports. See [`Event::Partner`](crate::Event::Partner).
    pub speed: Speed,
    /// INIT_PORT fails with status 3.
    pub refuses_init: bool,
    /// MAD_IFC fails with status 3 when it is asked for the SLtoVL table.
    pub refuses_sl_to_vl: bool,
}

/// A port that speaks InfiniBand and Ethernet. The default senses InfiniBand at once.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Vpi {
    /// What is at the other end of the cable.
    pub peer: Peer,
    /// QUERY_PORT's bit 4: the driver should sense the protocol.
    pub default_sense: bool,
    /// QUERY_PORT's bit 3: the protocol to take if none is sensed or configured.
    pub suggests_ethernet: bool,
    /// For this long after RUN_FW, SENSE_PORT senses nothing.
    pub sensing_time: Duration,
}

impl Default for Vpi {
    fn default() -> Self {
        Self {
            peer: Peer::InfiniBand,
            default_sense: true,
            suggests_ethernet: false,
            sensing_time: Duration::ZERO,
        }
    }
}

/// The other end of a [`Vpi`] port's cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    /// An InfiniBand port.
    InfiniBand,
    /// An Ethernet port. Opened as InfiniBand, the link stays down.
    Ethernet,
    /// An automatic port that has settled on Ethernet. It follows once ours is opened as InfiniBand.
    Automatic,
}

/// The speed of a link's lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Speed {
    /// 2.5 Gb/s.
    Sdr,
    /// 5 Gb/s.
    Ddr,
    /// 10 Gb/s.
    Qdr,
    /// 10.3125 Gb/s. PortInfo shows QDR; only Mellanox's attribute 0xff90 tells them apart.
    Fdr10,
    /// 14.0625 Gb/s, in PortInfo's extended speeds.
    Fdr,
}

impl Speed {
    /// The bytes that four lanes carry in a second, after their line code.
    pub fn line_rate(self) -> u64 {
        match self {
            Self::Sdr => 1_000_000_000,
            Self::Ddr => 2_000_000_000,
            Self::Qdr => 4_000_000_000,
            Self::Fdr10 => 5_000_000_000,
            Self::Fdr => 6_818_181_818,
        }
    }
}
