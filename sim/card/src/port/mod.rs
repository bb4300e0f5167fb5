//! A port: its link, the tables that a subnet manager writes, and the firmware's agents.

mod counters;
mod info;
mod mad;
mod pma;
mod secure;
mod sma;

use std::{ops::Range, time::Duration};

pub use counters::Counter;
use counters::Counters;
use info::offset;
pub(crate) use mad::SUBNET;

use crate::{
    Fate, Peer, PortConfig, PortStatus, Profile, Speed,
    be::{get16, get32, get64, put16},
    wire::{self, Datagram, MAD, PERMISSIVE_LID},
};

pub(crate) const PKEYS: usize = 128;
pub(crate) const GUIDS: usize = 128;

const TRAINING_TIME: Duration = Duration::from_millis(20);
const FULL_MEMBER: u16 = 0x8000;

/// The logical state of a port, numbered as in PortInfo.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortState {
    /// No link.
    Down = 1,
    /// Only SMPs pass.
    Init = 2,
    /// Other packets are received, but not sent.
    Armed = 3,
    /// Everything passes.
    Active = 4,
}

/// Something that the host is to be told of.
pub(crate) enum Change {
    Down,
    Active,
    Info { attributes: u32 },
    Guids { block: u32 },
    PKeys { block: u32 },
    Lanes([u8; 8]),
    Trap { mad: Box<[u8; MAD]>, source_qp: u32 },
}

pub(crate) struct Port {
    profile: Profile,
    pub config: PortConfig,
    pub state: PortState,
    /// Between INIT_PORT and CLOSE_PORT.
    enabled: bool,
    /// A manager has set the physical state to Disabled.
    disabled: bool,
    /// The most lanes and the highest speed that the far end allows, and what the link has.
    partner: (u8, Speed),
    trained: (u8, Speed),
    trained_at: Option<Duration>,
    /// When a manager's order to take the link down takes effect: the reply must get out first.
    drops_at: Option<Duration>,
    /// PortInfo, but for the fields that are filled in when it is read.
    info: [u8; 64],
    /// When an M_Key lease that a violation started runs out.
    lease_ends: Option<Duration>,
    pkeys: [u8; 2 * PKEYS],
    guids: [u8; 8 * GUIDS],
    sl_to_vl: [u8; 8],
    /// The low-priority and the high-priority table, of 8 entries each.
    arbitration: [[u8; 16]; 2],
    /// Mellanox's extended PortInfo: whether FDR10 is enabled.
    fdr10_enabled: bool,
    traps_sent: u64,
    pub counters: Counters,
    pub changes: Vec<Change>,
}

impl Port {
    pub fn new(profile: Profile, config: PortConfig) -> Self {
        let mut port = Self {
            profile,
            config,
            state: PortState::Down,
            enabled: false,
            disabled: false,
            partner: (4, Speed::Fdr),
            trained: (4, config.speed),
            trained_at: None,
            drops_at: None,
            info: info::initial(config.speed),
            fdr10_enabled: true,
            lease_ends: None,
            pkeys: [0; _],
            guids: [0; _],
            sl_to_vl: [0; _],
            arbitration: [[0; _]; _],
            traps_sent: 0,
            counters: Counters::default(),
            changes: Vec::new(),
        };
        put16(&mut port.pkeys, 0, 0xffff);
        port.guids[..8].copy_from_slice(&config.guid.to_be_bytes());
        port
    }

    /// Forgets everything but the cable and the true counts.
    pub fn reset(&mut self, now: Duration) {
        self.counters.set_link(false, now);
        self.counters.clear_all(now);
        *self = Self {
            counters: std::mem::take(&mut self.counters),
            partner: self.partner,
            ..Self::new(self.profile, self.config)
        };
    }

    pub fn status(&self) -> PortStatus {
        PortStatus {
            state: self.state,
            lid: get16(&self.info, offset::LID),
            lmc: self.info[offset::PROTECTION_AND_LMC] & 7,
            sm_lid: get16(&self.info, offset::SM_LID),
            guid: self.config.guid,
            capabilities: get32(&self.info, offset::CAPABILITIES),
            lanes: self.trained.0,
            speed: self.trained.1,
        }
    }

    pub fn sm_sl(&self) -> u8 {
        self.info[offset::MTU_AND_SM_SL] & 0xf
    }

    pub fn gid_prefix(&self) -> u64 {
        get64(&self.info, offset::GID_PREFIX)
    }

    pub fn set_enabled(&mut self, enabled: bool, now: Duration) {
        self.enabled = enabled;
        self.update_link(now);
    }

    pub fn set_cabled(&mut self, cabled: bool, now: Duration) {
        if !cabled && self.state != PortState::Down {
            self.counters.add(Counter::LinkDowned, 1);
        }
        self.config.cabled = cabled;
        self.update_link(now);
    }

    pub fn set_partner(&mut self, partner: (u8, Speed), now: Duration) {
        let before = self.negotiate();
        self.partner = partner;
        if self.negotiate() != before {
            self.drop_link(now);
            self.update_link(now);
        }
    }

    fn update_link(&mut self, now: Duration) {
        let ethernet_peer = self
            .config
            .vpi
            .is_some_and(|vpi| vpi.peer == Peer::Ethernet);
        if !(self.enabled && self.config.cabled) || self.disabled || ethernet_peer {
            self.drop_link(now);
        } else if self.state == PortState::Down {
            self.trained_at.get_or_insert(now + TRAINING_TIME);
        }
    }

    fn drop_link(&mut self, now: Duration) {
        self.trained_at = None;
        self.counters.set_link(false, now);
        if std::mem::replace(&mut self.state, PortState::Down) != PortState::Down {
            self.changes.push(Change::Down);
        }
    }

    pub fn deadline(&self) -> Option<Duration> {
        self.trained_at.into_iter().chain(self.drops_at).min()
    }

    /// Moves the link on, if its time has come. Old firmware raises no event when it reaches Init,
    /// so the model never does.
    pub fn train(&mut self, now: Duration) {
        if self.drops_at.take_if(|time| *time <= now).is_some() {
            self.drop_link(now);
            self.update_link(now);
        }
        if self.trained_at.take_if(|time| *time <= now).is_some() {
            self.state = PortState::Init;
            self.trained = self.negotiate();
            self.counters.set_link(true, now);
        }
    }

    /// Does nothing unless the link is up or training.
    pub fn activate(&mut self, lid: u16, sm_lid: u16, now: Duration) {
        self.trained_at = self.trained_at.map(|_| now);
        self.train(now);
        if self.state == PortState::Down {
            return;
        }
        put16(&mut self.info, offset::LID, lid);
        put16(&mut self.info, offset::SM_LID, sm_lid);
        self.state = PortState::Active;
        self.changes.extend([
            Change::Info {
                attributes: info::changed::LID | info::changed::SM_LID,
            },
            Change::Active,
        ]);
    }

    pub fn set_pkey(&mut self, index: usize, key: u16) {
        if index < PKEYS {
            put16(&mut self.pkeys, 2 * index, key);
            self.changes.push(Change::PKeys {
                block: index as u32 / 32,
            });
        }
    }

    pub fn reregister(&mut self) {
        self.changes.push(Change::Info {
            attributes: info::changed::REREGISTER,
        });
    }

    pub fn pkey(&self, index: usize) -> u16 {
        get16(&self.pkeys, 2 * index)
    }

    pub fn gid(&self, index: usize) -> [u8; 16] {
        (u128::from(self.gid_prefix()) << 64 | u128::from(get64(&self.guids, 8 * index)))
            .to_be_bytes()
    }

    /// Each GUID makes a GID with the subnet's prefix, and one with the link-local prefix.
    pub fn has_gid(&self, gid: &[u8; 16]) -> bool {
        let (prefix, guid) = (get64(gid, 0), get64(gid, 8));
        [self.gid_prefix(), info::LINK_LOCAL].contains(&prefix)
            && guid != 0
            && (0..GUIDS).any(|index| get64(&self.guids, 8 * index) == guid)
    }

    /// The virtual lane of a service level.
    pub fn lane(&self, sl: u8) -> u8 {
        self.sl_to_vl[usize::from(sl / 2)] >> (4 - sl % 2 * 4) & 0xf
    }

    /// The longest payload that the link carries.
    pub fn mtu(&self) -> usize {
        128 << (self.info[offset::MTU_AND_SM_SL] >> 4)
    }

    pub fn mtu_cap(&self) -> usize {
        128 << (self.info[offset::MTU_CAP] & 0xf)
    }

    fn path_mask(&self) -> u16 {
        (1 << self.status().lmc) - 1
    }

    fn has_lid(&self, lid: u16) -> bool {
        let own = self.status().lid;
        own != 0 && (lid ^ own) & !self.path_mask() == 0
    }

    pub fn path_bits(&self, lid: u16) -> u16 {
        if self.has_lid(lid) {
            lid & self.path_mask()
        } else {
            0
        }
    }

    /// The port's LID, with the path bits that the driver put in the header.
    pub fn source_lid(&self, given: u16) -> u16 {
        self.status().lid & !self.path_mask() | given & self.path_mask()
    }

    pub fn listens_to(&self, dlid: u16, is_smp: bool) -> bool {
        if is_smp {
            dlid == PERMISSIVE_LID || self.has_lid(dlid)
        } else {
            self.state >= PortState::Armed && (self.has_lid(dlid) || wire::is_multicast(dlid))
        }
    }

    /// Decides where a packet goes, and counts it.
    pub fn send(&mut self, packet: &Datagram<'_>, force_loopback: bool, length: usize) -> Fate {
        let carries = match (packet.source_qp, packet.vl) {
            (0, _) => self.state >= PortState::Init,
            // A service level that is mapped to the management lane is not to be sent.
            (_, 15) => false,
            _ => self.state == PortState::Active && packet.payload.len() <= self.mtu(),
        };
        if force_loopback || self.has_lid(packet.dlid) {
            Fate::Loopback
        } else if carries {
            self.counters
                .add_packet(true, wire::is_multicast(packet.dlid), length);
            Fate::Wire
        } else {
            self.counters.add(Counter::XmitDiscards, 1);
            Fate::Discarded
        }
    }

    /// Checks the keys of a packet, and gives the one of `indices` whose P_Key it matched.
    pub fn admit(
        &mut self,
        mut indices: Range<usize>,
        pkey: u16,
        qkey_matches: bool,
    ) -> Option<u32> {
        let matches = |own: u16| {
            own & !FULL_MEMBER != 0
                && (own ^ pkey) & !FULL_MEMBER == 0
                && (own | pkey) & FULL_MEMBER != 0
        };
        let index = indices.find(|&index| matches(self.pkey(index)));
        match (index, qkey_matches) {
            (Some(index), true) => return Some(index as u32),
            (Some(_), false) => self.count_violation(offset::QKEY_VIOLATIONS),
            (None, _) => self.count_violation(offset::PKEY_VIOLATIONS),
        }
        None
    }

    fn count_violation(&mut self, offset: usize) {
        let count = get16(&self.info, offset).saturating_add(1);
        put16(&mut self.info, offset, count);
    }
}
