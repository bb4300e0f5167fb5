//! The numbers of the pcapng format that the reader and the writer share.

/// Block types.
pub(crate) mod block {
    pub const SECTION: u32 = 0x0a0d_0d0a;
    pub const INTERFACE: u32 = 1;
    pub const OBSOLETE_PACKET: u32 = 2;
    pub const SIMPLE_PACKET: u32 = 3;
    pub const STATISTICS: u32 = 5;
    pub const ENHANCED_PACKET: u32 = 6;
    /// Journal entries and custom blocks, which Wireshark gives a frame number.
    pub const NUMBERED: [u32; 3] = [9, 0xbad, 0x4000_0bad];
}

/// Option codes; each belongs to one block type.
pub(crate) mod option {
    pub const END: u16 = 0;
    pub const SECTION_APPLICATION: u16 = 4;
    pub const INTERFACE_NAME: u16 = 2;
    pub const INTERFACE_TIME_RESOLUTION: u16 = 9;
    pub const INTERFACE_TIME_OFFSET: u16 = 14;
    pub const PACKET_FLAGS: u16 = 2;
    pub const PACKET_DROP_COUNT: u16 = 4;
    pub const STATISTICS_RECEIVED: u16 = 4;
    pub const STATISTICS_DROPPED: u16 = 5;
}

pub(crate) const BYTE_ORDER_MAGIC: u32 = 0x1a2b_3c4d;
/// A block's type and length before its body, and the length again after it.
pub(crate) const FRAMING_SIZE: usize = 12;
/// The direction bits of a packet's flags.
pub(crate) const INBOUND: u32 = 1;
pub(crate) const OUTBOUND: u32 = 2;
