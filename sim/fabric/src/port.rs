//! A port of a simulated node: PortInfo, and the tables that a subnet manager writes to it.

use std::collections::BTreeMap;

use ib_topology::{End, Lids, Rate};
use mlx4_card::{
    PortState,
    be::{get16, get32, get64, put16, put32, put64},
};

use crate::{
    counters::Counters,
    mad::{BAD_VALUE, SMP_DATA_SIZE},
    packet::{DEFAULT_PKEY, FIRST_MULTICAST_LID},
    rate::{DEFAULT_RATE, Rates, SpeedField},
};

/// Of PortInfo's fields (InfiniBand Architecture, 14.2.5.6).
mod offset {
    pub const MKEY: usize = 0;
    pub const GID_PREFIX: usize = 8;
    pub const LID: usize = 16;
    pub const SM_LID: usize = 18;
    pub const CAPABILITIES: usize = 20;
    pub const MKEY_LEASE: usize = 26;
    pub const LOCAL_PORT: usize = 28;
    pub const WIDTHS: usize = 29;
    pub const SPEEDS_AND_STATE: usize = 32;
    pub const PHYSICAL_STATE: usize = 33;
    pub const PROTECTION_AND_LMC: usize = 34;
    pub const SPEED: usize = 35;
    pub const MTU_AND_SM_SL: usize = 36;
    pub const VL_CAP: usize = 37;
    pub const VL_HIGH_LIMIT: usize = 38;
    pub const ARBITRATION_CAPS: usize = 39;
    pub const MTU_CAP: usize = 41;
    pub const STALL_AND_LIFETIME: usize = 42;
    pub const OPERATIONAL_VLS: usize = 43;
    pub const MKEY_VIOLATIONS: usize = 44;
    pub const PKEY_VIOLATIONS: usize = 46;
    pub const GUID_CAP: usize = 50;
    pub const SUBNET_TIMEOUT: usize = 51;
    pub const ERROR_THRESHOLDS: usize = 53;
    pub const CAPABILITIES_2: usize = 60;
    pub const EXTENDED_SPEEDS: usize = 62;
}

pub const PKEY_TABLE: u16 = 0x0016;
pub const PKEYS_IN_BLOCK: u32 = 32;

/// Traps, SL mapping, extended speeds and the second mask.
const CAPABILITIES: u32 = 0xc048;
/// Two lanes, HDR and NDR.
const CAPABILITIES_2: u16 = 0x0430;
const MTU_2048: u8 = 4;
const EIGHT_VLS: u8 = 4;
const POLLING: u8 = 2;
const DISABLED: u8 = 3;
const LINK_UP: u8 = 5;
const FULL_MEMBER: u16 = 0x8000;

pub type Block = [u8; SMP_DATA_SIZE];

/// What a port drops on purpose.
#[derive(Clone, Copy, Default)]
pub struct Loss {
    pub percent: f64,
    /// Only MADs of this attribute that are for the node itself.
    pub attribute: Option<u16>,
}

pub struct Port {
    pub guid: u64,
    /// The other end of its cable.
    pub peer: Option<End>,
    /// Where the cable led before it was pulled.
    pub last_peer: Option<End>,
    pub state: PortState,
    pub disabled: bool,
    /// The topology says what the port supports.
    pub rate_is_stated: bool,
    pub supported: Rates,
    pub enabled: Rates,
    /// What the cable can carry.
    pub cable: Rates,
    pub rate: Rate,
    pub loss: Loss,
    /// As in ibsim, a key that a manager writes is only stored, until a command asks for more.
    checks_mkey: bool,
    pub counters: Counters,
    /// PortInfo, but for the fields above.
    info: Block,
    /// The blocks that have been written, by attribute and number.
    pub tables: BTreeMap<(u16, u32), Block>,
}

impl Port {
    /// An end port has addresses: a host's port, or a switch's port 0.
    pub fn new(guid: u64, rates: Rates, is_end_port: bool) -> Self {
        let mut info = [0; _];
        if is_end_port {
            put64(&mut info, offset::GID_PREFIX, 0xfe80 << 48);
            put32(&mut info, offset::CAPABILITIES, CAPABILITIES);
            put16(&mut info, offset::CAPABILITIES_2, CAPABILITIES_2);
            info[offset::GUID_CAP] = 8;
        }
        info[offset::PHYSICAL_STATE] = POLLING;
        info[offset::MTU_AND_SM_SL] = MTU_2048 << 4;
        info[offset::VL_CAP] = EIGHT_VLS << 4;
        info[offset::ARBITRATION_CAPS..][..2].fill(8);
        info[offset::MTU_CAP] = MTU_2048;
        info[offset::OPERATIONAL_VLS] = EIGHT_VLS << 4;
        Self {
            guid,
            peer: None,
            last_peer: None,
            state: PortState::Down,
            disabled: false,
            rate_is_stated: false,
            supported: rates,
            enabled: rates,
            cable: Rates::ALL,
            rate: rates.best().unwrap_or(DEFAULT_RATE),
            loss: Loss::default(),
            checks_mkey: false,
            counters: Counters::default(),
            info,
            tables: BTreeMap::new(),
        }
    }

    pub fn lids(&self) -> Lids {
        Lids {
            base: get16(&self.info, offset::LID),
            lmc: self.info[offset::PROTECTION_AND_LMC] & 7,
        }
    }

    pub fn set_lids(&mut self, lids: Lids) {
        put16(&mut self.info, offset::LID, lids.base);
        self.set_bits(offset::PROTECTION_AND_LMC, 7, lids.lmc);
    }

    pub fn has_lid(&self, lid: u16) -> bool {
        let Lids { base, lmc } = self.lids();
        base != 0 && lid >> lmc == base >> lmc
    }

    pub fn sm_lid(&self) -> u16 {
        get16(&self.info, offset::SM_LID)
    }

    pub fn gid(&self) -> [u8; 16] {
        let prefix = get64(&self.info, offset::GID_PREFIX);
        (u128::from(prefix) << 64 | u128::from(self.guid)).to_be_bytes()
    }

    pub fn capabilities(&self) -> u32 {
        get32(&self.info, offset::CAPABILITIES)
    }

    /// Sets the bits that programs have asked for, beside the port's own.
    pub fn set_added_capabilities(&mut self, mask: u32) {
        put32(&mut self.info, offset::CAPABILITIES, CAPABILITIES | mask);
    }

    /// The longest payload that it sends.
    pub fn mtu(&self) -> usize {
        128 << (self.info[offset::MTU_AND_SM_SL] >> 4)
    }

    pub fn mkey(&self) -> u64 {
        get64(&self.info, offset::MKEY)
    }

    pub fn set_mkey(&mut self, key: u64, protection: u8) {
        self.checks_mkey = true;
        put64(&mut self.info, offset::MKEY, key);
        self.set_bits(offset::PROTECTION_AND_LMC, 0xc0, protection << 6);
    }

    /// `None` if an SMP with this key is refused; otherwise whether its sender may learn the key.
    pub fn check_mkey(&mut self, given: u64, is_set: bool) -> Option<bool> {
        let key = self.mkey();
        match self.info[offset::PROTECTION_AND_LMC] >> 6 {
            _ if !self.checks_mkey || key == 0 || key == given => Some(true),
            protection @ 0..2 if !is_set => Some(protection == 0),
            _ => self.count_violation(offset::MKEY_VIOLATIONS),
        }
    }

    /// The table holds the default key until a manager writes it.
    pub fn pkey_block(&self, number: u32) -> Block {
        let mut unwritten = [0; _];
        if number == 0 {
            put16(&mut unwritten, 0, DEFAULT_PKEY);
        }
        *self.tables.get(&(PKEY_TABLE, number)).unwrap_or(&unwritten)
    }

    pub fn pkey(&self, index: u16) -> u16 {
        let block = self.pkey_block(u32::from(index) / PKEYS_IN_BLOCK);
        get16(&block, 2 * usize::from(index) % SMP_DATA_SIZE)
    }

    /// Checks the P_Key of a packet for QP1, and gives the index of the entry that it matched.
    pub fn admit(&mut self, pkey: u16, table_size: u16) -> Option<u16> {
        let matches = |own: u16| {
            own & !FULL_MEMBER != 0
                && (own ^ pkey) & !FULL_MEMBER == 0
                && (own | pkey) & FULL_MEMBER != 0
        };
        let index = (0..table_size).find(|&index| matches(self.pkey(index)));
        index.or_else(|| self.count_violation(offset::PKEY_VIOLATIONS))
    }

    fn count_violation<T>(&mut self, offset: usize) -> Option<T> {
        let count = get16(&self.info, offset).saturating_add(1);
        put16(&mut self.info, offset, count);
        None
    }

    pub fn get_info(&self, local_port: u8, shows_mkey: bool, data: &mut [u8]) {
        let (enabled, supported, active) = (self.enabled, self.supported, Rates::active(self.rate));
        let basic = |rates: Rates| rates.speeds(SpeedField::BASIC);
        let extended = |rates: Rates| rates.speeds(SpeedField::EXTENDED);
        let physical = match self.state {
            PortState::Down if self.disabled => DISABLED,
            PortState::Down => POLLING,
            _ => LINK_UP,
        };
        data.copy_from_slice(&self.info);
        if !shows_mkey {
            put64(data, offset::MKEY, 0);
        }
        data[offset::LOCAL_PORT] = local_port;
        data[offset::WIDTHS..][..3].copy_from_slice(&[
            enabled.widths,
            supported.widths,
            active.widths,
        ]);
        data[offset::SPEEDS_AND_STATE] = basic(supported) << 4 | self.state as u8;
        data[offset::PHYSICAL_STATE] |= physical << 4;
        data[offset::SPEED] = basic(active) << 4 | basic(enabled);
        data[offset::EXTENDED_SPEEDS] = extended(active) << 4 | extended(supported);
        data[offset::EXTENDED_SPEEDS + 1] = extended(enabled);
    }

    /// Carries out a Set, and says whether the link must train again. New widths and speeds wait
    /// for that. A switch's port 0 has no link, and is always Active.
    pub fn set_info(&mut self, data: &[u8], has_link: bool) -> Result<bool, u16> {
        let (state, physical) = match has_link {
            true => (
                data[offset::SPEEDS_AND_STATE] & 0xf,
                data[offset::PHYSICAL_STATE] >> 4,
            ),
            false => (0, 0),
        };
        let next = match (state, self.state) {
            (0..=2, same) => same,
            (3, PortState::Init | PortState::Armed) => PortState::Armed,
            (4, PortState::Armed | PortState::Active) => PortState::Active,
            _ => return Err(BAD_VALUE),
        };
        let is_unicast = |offset| get16(data, offset) < FIRST_MULTICAST_LID;
        if !is_unicast(offset::LID)
            || !is_unicast(offset::SM_LID)
            || data[offset::MTU_AND_SM_SL] >> 4 > MTU_2048
            || data[offset::OPERATIONAL_VLS] >> 4 > EIGHT_VLS
        {
            return Err(BAD_VALUE);
        }
        self.state = next;
        self.store(data);
        let changes_physical_state = matches!(physical, POLLING | DISABLED);
        if changes_physical_state {
            self.disabled = physical == DISABLED;
        }
        Ok(changes_physical_state || state == PortState::Down as u8)
    }

    fn store(&mut self, data: &[u8]) {
        for whole in [
            offset::MKEY..offset::CAPABILITIES,
            offset::MKEY_LEASE..offset::LOCAL_PORT,
            offset::MKEY_VIOLATIONS..offset::GUID_CAP,
        ] {
            self.info[whole.clone()].copy_from_slice(&data[whole]);
        }
        // Offset, bits, and whether zero there means "no change".
        for (offset, mask, zero_keeps) in [
            (offset::PHYSICAL_STATE, 0x0f, true),
            (offset::PROTECTION_AND_LMC, 0xc7, false),
            (offset::MTU_AND_SM_SL, 0xf0, true),
            (offset::MTU_AND_SM_SL, 0x0f, false),
            (offset::VL_HIGH_LIMIT, 0xff, false),
            (offset::STALL_AND_LIFETIME, 0xff, false),
            (offset::OPERATIONAL_VLS, 0xf0, true),
            (offset::SUBNET_TIMEOUT, 0x1f, false),
            (offset::ERROR_THRESHOLDS, 0xff, false),
        ] {
            if data[offset] & mask != 0 || !zero_keeps {
                self.set_bits(offset, mask, data[offset]);
            }
        }
        // All ones means "all that is supported".
        if let widths @ 1.. = data[offset::WIDTHS] & self.supported.widths {
            self.enabled.widths = widths;
        }
        if let speeds @ 1.. = data[offset::SPEED] & self.supported.speeds(SpeedField::BASIC) {
            self.enabled.set_speeds(SpeedField::BASIC, speeds);
        }
        const NO_EXTENDED_SPEED: u8 = 30;
        match data[offset::EXTENDED_SPEEDS + 1] & 0x1f {
            0 => {}
            NO_EXTENDED_SPEED => self.enable_speeds(SpeedField::EXTENDED, 0),
            speeds => self.enable_speeds(SpeedField::EXTENDED, speeds),
        }
    }

    fn enable_speeds(&mut self, field: SpeedField, speeds: u8) {
        let speeds = speeds & self.supported.speeds(field);
        self.enabled.set_speeds(field, speeds);
    }

    /// Mellanox's ExtendedPortInfo, the only place where FDR10 shows.
    pub fn exchange_extended_info(&mut self, is_set: bool, data: &mut [u8]) {
        if is_set {
            self.enable_speeds(SpeedField::FDR10, data[11]);
        }
        data.fill(0);
        let active = Rates::active(self.rate);
        for (offset, rates) in [(7, self.supported), (11, self.enabled), (15, active)] {
            data[offset] = rates.speeds(SpeedField::FDR10);
        }
    }

    fn set_bits(&mut self, offset: usize, mask: u8, value: u8) {
        self.info[offset] = self.info[offset] & !mask | value & mask;
    }
}
