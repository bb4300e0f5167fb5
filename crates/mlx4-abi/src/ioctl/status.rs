//! What an adapter says about itself, and about a failed request.

use crate::ioctl::trace::Filter;
use crate::ioctl::{Request, code};

layouts! {
    /// Describes the adapter and lists its ports. Works whatever state the adapter is in.
    pub struct GetStatus {
        /// 1 to ask the firmware about each port first; 0 for what the driver last heard.
        pub refresh: u32,
    }

    /// The reply to [`GetStatus`].
    pub struct Status {
        /// The driver's version: major, minor and patch.
        pub driver_version: [u16; 3],
        /// The firmware's version, or zeros if the card has never started.
        pub firmware: [u16; 3],
        /// PCI device ID.
        pub device_id: u16,
        /// [`Self::STOPPED`], [`Self::RUNNING`] or [`Self::FAILED`].
        pub state: u8,
        /// The index in `g_stat`, or [`Self::NO_SLOT`].
        pub slot: u8,
        /// Node GUID.
        pub node_guid: u64,
        /// The board's PSID, padded with zeros. It comes from the card and may hold any bytes.
        pub board_id: [u8; 16],
        /// The `StatFlags` in force.
        pub stat_flags: u32,
        /// The `StatFlags` that the registry would give the adapter at its next start.
        pub registry_flags: u32,
        /// The trace filter in force.
        pub filter: Filter,
        /// Attached trace readers.
        pub readers: u32,
        /// Records that the ring can hold.
        pub ring_capacity: u64,
        /// Records ever made.
        pub recorded: u64,
        /// 1 for MSI-X, 0 for a line interrupt.
        pub message_interrupt: u32,
        /// The L_Key of the driver's memory region.
        pub lkey: u32,
        /// The number of the event queue.
        pub eqn: u32,
        /// How many MTT entries the driver uses.
        pub mtt_count: u32,
        /// The byte offset of the first.
        pub mtt_offset: u64,
        /// Time since boot, on the clock of the other times here.
        pub uptime_ns: u64,
        /// When the card last died, hung or vanished; 0 if it never has.
        pub last_failure_ns: u64,
        /// The cause of that failure, as text padded with zeros.
        pub last_failure_cause: [u8; 128],
        /// How often the driver has restarted the card in place after a failure.
        pub restarts: u32,
        /// 1 if the firmware's secure host mode keeps QP0's traffic from the driver.
        pub secure_host: u32,
        /// System image GUID.
        pub system_guid: u64,
        /// The hardware's revision.
        pub revision: u32,
        /// Zero.
        pub reserved: u32,
        /// The `TimeDateStamp` of the driver's image in memory.
        pub image_time_stamp: u32,
        /// Its `SizeOfImage`. The two tell one build from another.
        pub image_size: u32,
    }

    /// One port. The codes are those of PortInfo.
    pub struct Port {
        /// 1 or 2.
        pub port: u8,
        /// [`Self::INFINIBAND`] or [`Self::ETHERNET`], which has no link state.
        pub link_layer: u8,
        /// PortState.
        pub state: u8,
        /// PortPhysicalState.
        pub physical_state: u8,
        /// Base LID.
        pub lid: u16,
        /// The subnet manager's LID; 0 if none has been here.
        pub sm_lid: u16,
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
        pub reserved: u16,
        /// CapabilityMask.
        pub capability_mask: u32,
        /// The number of the port's completion queue.
        pub cqn: u32,
        /// The card's numbers for QP0 and QP1.
        pub qpns: [u32; 2],
        /// GID prefix.
        pub gid_prefix: u64,
        /// Port GUID.
        pub guid: u64,
        /// The uptimes at which the link last went down, newest first; 0 for none. The driver's own
        /// stops, for sleep or a restart, are left out.
        pub link_down_ns: [u64; 4],
        /// How often that has happened.
        pub link_downs: u32,
        /// What decided `link_layer`: [`Self::BY_FIRMWARE`], [`Self::BY_SENSING`] or
        /// [`Self::BY_REGISTRY`].
        pub link_layer_source: u8,
        /// The link layer that `Port1Type` or `Port2Type` asks for; 0 for `auto`.
        pub registry_link_layer: u8,
        /// 1 if the link runs at FDR10, which `speed` shows as QDR.
        pub is_fdr10: u8,
        /// 1 if the firmware refused to open this InfiniBand port.
        pub open_failed: u8,
    }

    /// Lists, as bytes of text, why this handle's last failed request failed. There is no text
    /// if its status says all that the driver knows.
    pub struct Explain {}
}

impl Status {
    /// Not started, or powered down.
    pub const STOPPED: u8 = 0;
    /// Carrying MADs.
    pub const RUNNING: u8 = 1;
    /// The firmware died or hung, or the card vanished.
    pub const FAILED: u8 = 2;
    /// The adapter holds no slot, and so does not trace.
    pub const NO_SLOT: u8 = 0xff;

    /// The adapter's slot, if it has one.
    pub fn slot(&self) -> Option<u8> {
        (self.slot != Self::NO_SLOT).then_some(self.slot)
    }
}

impl Port {
    /// Served by the driver.
    pub const INFINIBAND: u8 = 1;
    /// Left alone.
    pub const ETHERNET: u8 = 2;
    /// The firmware allows only this link layer, or prefers it where nothing was sensed.
    pub const BY_FIRMWARE: u8 = 1;
    /// The port can be either, and found this at the other end of its cable.
    pub const BY_SENSING: u8 = 2;
    /// The port can be either, and the registry chose.
    pub const BY_REGISTRY: u8 = 3;
    /// The most that an adapter has.
    pub const MAX: usize = 2;
}

impl Explain {
    /// No text is longer.
    pub const MAX_LEN: usize = 256;
}

impl Request for GetStatus {
    const CODE: u32 = code(0x00);
    type Reply = Status;
    type Item = Port;

    fn reserved_is_zero(&self) -> bool {
        self.refresh <= 1
    }
}

impl Request for Explain {
    const CODE: u32 = code(0x01);
    type Reply = ();
    type Item = u8;
}
