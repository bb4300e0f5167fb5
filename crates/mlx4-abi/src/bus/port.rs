//! The state and counters of a port.

/// A port, as of the last PortInfo that passed through the driver. Codes are PortInfo's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct PortState {
    /// The adapter's GUID.
    pub node_guid: u64,
    /// The port's GUID.
    pub port_guid: u64,
    /// The subnet's prefix.
    pub gid_prefix: u64,
    /// CapabilityMask.
    pub capability_mask: u32,
    /// The base LID.
    pub lid: u16,
    /// The subnet manager's LID, or 0 if none has been here.
    pub sm_lid: u16,
    /// The port's number, from 1.
    pub port: u8,
    /// 1 if the adapter carries MADs now, else 0.
    pub running: u8,
    /// 1 Down, 2 Init, 3 Armed, 4 Active.
    pub state: u8,
    /// PortPhysicalState.
    pub physical_state: u8,
    /// LID mask control.
    pub lmc: u8,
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
    /// Zero.
    pub reserved: [u8; 6],
}

/// A port's totals since its adapter was added. Entries that have no name yet are zero.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Counters {
    /// What the card counts, by `LINK_` index.
    pub link: [u64; 24],
    /// Bit n says that `link[n]` may have missed something.
    pub lower_bounds: u64,
    /// What the driver counts for the queues, by `QUEUE_` index.
    pub queues: [u64; 15],
    /// By `CLASS_` index and then by `MADS_` index.
    pub mads: [[u64; 4]; 8],
}
