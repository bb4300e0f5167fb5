//! What the adapter says about itself.

pub use connectx::query::FirmwareVersion;

/// Where an adapter is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum State {
    /// Not started, powered down or on the way there.
    #[default]
    Stopped = 0,
    /// Carrying MADs.
    Running = 1,
    /// The firmware died or hung, or the card vanished; a restart follows.
    Failed = 2,
}

/// What a port speaks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum LinkLayer {
    /// The card has no such port, or has never started.
    #[default]
    Absent = 0,
    /// Served by this driver.
    InfiniBand = 1,
    /// Left alone.
    Ethernet = 2,
}

/// Facts from the card's last start; zero until one has got that far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Identity {
    /// PCI device ID.
    pub device_id: u16,
    /// Firmware version.
    pub firmware: FirmwareVersion,
    /// Node GUID.
    pub node_guid: u64,
    /// System image GUID.
    pub system_guid: u64,
    /// The hardware's revision.
    pub revision: u32,
    /// The board's PSID, padded with zeros. Text from the card, so not always printable.
    pub board_id: [u8; 16],
    /// Ports of either link layer.
    pub port_count: u8,
    /// Whether interrupts are messages (MSI-X) and not a line.
    pub message_interrupt: bool,
    /// The L_Key of all DMA buffers.
    pub lkey: u32,
    /// The number of the event queue.
    pub eqn: u32,
    /// The byte offset of the driver's first MTT entry.
    pub mtt_offset: u64,
    /// How many MTT entries the driver uses.
    pub mtt_count: u32,
}

/// A port, as of the last PortInfo that passed through the driver.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortStatus {
    /// Unless this is InfiniBand, the other fields are zero.
    pub link_layer: LinkLayer,
    /// 1 Down, 2 Init, 3 Armed, 4 Active.
    pub state: u8,
    /// PortPhysicalState.
    pub physical_state: u8,
    /// Base LID.
    pub lid: u16,
    /// LID mask control.
    pub lmc: u8,
    /// The subnet manager's LID; 0 if none has been here.
    pub sm_lid: u16,
    /// The subnet manager's SL.
    pub sm_sl: u8,
    /// LinkWidthActive.
    pub width: u8,
    /// LinkSpeedActive.
    pub speed: u8,
    /// LinkSpeedExtActive.
    pub extended_speed: u8,
    /// NeighborMTU.
    pub mtu: u8,
    /// CapabilityMask.
    pub capability_mask: u32,
    /// GID prefix.
    pub gid_prefix: u64,
    /// Port GUID.
    pub guid: u64,
    /// The card's numbers for QP0 and QP1.
    pub qpns: [u32; 2],
    /// The number of the port's completion queue.
    pub cqn: u32,
}
