//! Typed access to PortInfo.

use core::fmt;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::SMP_DATA_SIZE;
use crate::bits::{self, accessors};
use crate::schema::name_in;
use crate::tables::port_info::{PHYSICAL_STATES, PORT_STATES};

/// Bits of [`PortInfo::capability_mask`].
pub mod capability {
    /// A subnet manager runs on the port.
    pub const IS_SM: u32 = 1 << 1;
    /// The extended link speed fields are valid.
    pub const EXTENDED_SPEEDS: u32 = 1 << 14;
}

/// The logical state of a port. Any value may come from the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortState(pub u8);

impl PortState {
    /// In a Set: leave the state as it is.
    pub const NO_CHANGE: Self = Self(0);
    /// No link.
    pub const DOWN: Self = Self(1);
    /// The link is up and waits for a subnet manager.
    pub const INIT: Self = Self(2);
    /// Configured, and about to become active.
    pub const ARMED: Self = Self(3);
    /// Carries data.
    pub const ACTIVE: Self = Self(4);

    /// The state's name, or "Unknown".
    pub fn name(self) -> &'static str {
        name_in(PORT_STATES, self.0.into()).unwrap_or("Unknown")
    }
}

impl fmt::Display for PortState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The physical state of a port. Any value may come from the wire.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PhysicalState(pub u8);

impl PhysicalState {
    /// Looks for the other end.
    pub const POLLING: Self = Self(2);
    /// Turned off by management.
    pub const DISABLED: Self = Self(3);
    /// Negotiates width and speed.
    pub const TRAINING: Self = Self(4);
    /// The link is up.
    pub const LINK_UP: Self = Self(5);
    /// Retrains after errors.
    pub const ERROR_RECOVERY: Self = Self(6);

    /// The state's name, or "Unknown".
    pub fn name(self) -> &'static str {
        name_in(PHYSICAL_STATES, self.0.into()).unwrap_or("Unknown")
    }
}

impl fmt::Display for PhysicalState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// The PortInfo attribute.
#[derive(Clone, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout, Unaligned)]
#[repr(transparent)]
pub struct PortInfo(pub [u8; SMP_DATA_SIZE]);

impl PortInfo {
    accessors! {
        /// The port's management key.
        m_key, set_m_key: u64 = 0, 64;
        /// The upper half of the port's GIDs.
        gid_prefix, set_gid_prefix: u64 = 64, 64;
        /// The base LID.
        lid, set_lid: u16 = 128, 16;
        /// The master subnet manager's LID.
        sm_lid, set_sm_lid: u16 = 144, 16;
        /// See [`capability`].
        capability_mask, set_capability_mask: u32 = 160, 32;
        /// Seconds for which the M_Key protects the port after a violation; 0 is for ever.
        m_key_lease_period, set_m_key_lease_period: u16 = 208, 16;
        /// The port by which the request arrived.
        local_port, set_local_port: u8 = 224, 8;
        /// The widths that the port may use, as a mask of the codes of [`Self::link_width_active`].
        link_width_enabled, set_link_width_enabled: u8 = 232, 8;
        /// The widths that it can use, likewise.
        link_width_supported, set_link_width_supported: u8 = 240, 8;
        /// 1 for 1x, 2 for 4x, 4 for 8x, 8 for 12x, 16 for 2x.
        link_width_active, set_link_width_active: u8 = 248, 8;
        /// From 2 on, a Get with the wrong M_Key is dropped too.
        m_key_protect_bits, set_m_key_protect_bits: u8 = 272, 2;
        /// The number of path bits in the LID.
        lmc, set_lmc: u8 = 277, 3;
        /// 1 for SDR, 2 for DDR, 4 for QDR.
        link_speed_active, set_link_speed_active: u8 = 280, 4;
        /// The speeds that the port may use, as a mask of those codes.
        link_speed_enabled, set_link_speed_enabled: u8 = 284, 4;
        /// The active MTU: 1 for 256 bytes, up to 5 for 4096.
        neighbor_mtu, set_neighbor_mtu: u8 = 288, 4;
        /// The service level that reaches the master subnet manager.
        sm_sl, set_sm_sl: u8 = 292, 4;
        /// The data VLs supported: 1 for VL0, up to 5 for VL0-14.
        vl_cap, set_vl_cap: u8 = 296, 4;
        /// The largest MTU, coded as [`Self::neighbor_mtu`].
        mtu_cap, set_mtu_cap: u8 = 332, 4;
        /// SMPs refused for their M_Key.
        m_key_violations, set_m_key_violations: u16 = 352, 16;
        /// Packets refused for their P_Key.
        p_key_violations, set_p_key_violations: u16 = 368, 16;
        /// Packets refused for their Q_Key.
        q_key_violations, set_q_key_violations: u16 = 384, 16;
        /// The number of entries in the GUID table.
        guid_cap, set_guid_cap: u8 = 400, 8;
        /// The subnet's longest delay: 4.096 microseconds times two to this power.
        subnet_timeout, set_subnet_timeout: u8 = 411, 5;
        /// 0 if [`Self::link_speed_active`] applies; 1 for FDR, 2 for EDR, 4 for HDR, 8 for NDR.
        link_speed_ext_active, set_link_speed_ext_active: u8 = 496, 4;
        /// The extended speeds that the port may use, as a mask of those codes.
        link_speed_ext_enabled, set_link_speed_ext_enabled: u8 = 507, 5;
    }

    /// The logical state.
    pub fn state(&self) -> PortState {
        PortState(bits::read(&self.0, 260, 4) as u8)
    }

    /// Sets [`Self::state`].
    pub fn set_state(&mut self, state: PortState) {
        bits::write(&mut self.0, 260, 4, state.0.into());
    }

    /// The physical state.
    pub fn physical_state(&self) -> PhysicalState {
        PhysicalState(bits::read(&self.0, 264, 4) as u8)
    }

    /// Sets [`Self::physical_state`].
    pub fn set_physical_state(&mut self, state: PhysicalState) {
        bits::write(&mut self.0, 264, 4, state.0.into());
    }

    /// Whether the subnet manager asks clients to register with it again.
    pub fn client_reregister(&self) -> bool {
        bits::read(&self.0, 408, 1) != 0
    }

    /// Sets [`Self::client_reregister`].
    pub fn set_client_reregister(&mut self, reregister: bool) {
        bits::write(&mut self.0, 408, 1, reregister.into());
    }

    /// The active width in lanes.
    pub fn lanes(&self) -> Option<u8> {
        match self.link_width_active() {
            1 => Some(1),
            2 => Some(4),
            4 => Some(8),
            8 => Some(12),
            16 => Some(2),
            _ => None,
        }
    }

    /// LinkSpeedExtActive, or 0 on a port whose capabilities say that the field means nothing.
    pub fn extended_speed(&self) -> u8 {
        match self.capability_mask() & capability::EXTENDED_SPEEDS {
            0 => 0,
            _ => self.link_speed_ext_active(),
        }
    }

    /// The name of the active speed, such as "QDR". FDR10, which is Mellanox's own, reads as QDR.
    pub fn speed_name(&self) -> Option<&'static str> {
        match (self.extended_speed(), self.link_speed_active()) {
            (0, 1) => Some("SDR"),
            (0, 2) => Some("DDR"),
            (0, 4) => Some("QDR"),
            (1, _) => Some("FDR"),
            (2, _) => Some("EDR"),
            (4, _) => Some("HDR"),
            (8, _) => Some("NDR"),
            _ => None,
        }
    }

    /// The active MTU in bytes.
    pub fn mtu_bytes(&self) -> Option<u16> {
        let code = self.neighbor_mtu();
        (1..=5).contains(&code).then(|| 128 << code)
    }
}
