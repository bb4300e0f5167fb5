//! The kinds of traffic that a capture can hold.

use std::fmt;

use crate::erf;

/// What a capture says that a frame is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FrameKind {
    /// A link type of pcap and pcapng.
    Pcap(u16),
    /// An ERF record type.
    Erf(u8),
    /// A pcapng block that Wireshark lists as a frame, though it holds no packet.
    Block(u32),
}

impl FrameKind {
    /// Each packet starts with an ERF header. This is what ibdump writes and Wireshark decodes.
    pub(crate) const PCAP_ERF: u16 = 197;
    /// Each packet starts with its local route header. This is what libpcap writes.
    pub(crate) const PCAP_INFINIBAND: u16 = 247;

    /// Whether this is another network's traffic, and not something that accompanies InfiniBand.
    pub(crate) fn is_foreign(self) -> bool {
        !matches!(
            self,
            Self::Pcap(Self::PCAP_ERF)
                | Self::Erf(erf::INFINIBAND_LINK | erf::METADATA | erf::PADDING)
                | Self::Block(_)
        )
    }

    fn name(self) -> Option<&'static str> {
        Some(match self {
            Self::Pcap(0 | 108) => "loopback",
            Self::Pcap(1) | Self::Erf(2 | 11 | 16 | 20) => "Ethernet",
            Self::Pcap(9 | 50) => "PPP",
            Self::Pcap(12 | 14 | 101) => "raw IP",
            Self::Pcap(104) | Self::Erf(1 | 10 | 15 | 19) => "HDLC",
            Self::Pcap(105 | 119 | 127) => "IEEE 802.11",
            Self::Pcap(113 | 276) => "Linux cooked capture",
            Self::Pcap(147..=162) => "a private encapsulation",
            Self::Pcap(187 | 201) => "Bluetooth",
            Self::Pcap(189 | 220 | 249) => "USB",
            Self::Pcap(224 | 225) => "Fibre Channel",
            Self::Pcap(228) | Self::Erf(22) => "IPv4",
            Self::Pcap(229) | Self::Erf(23) => "IPv6",
            Self::Pcap(239) => "Linux netfilter log",
            Self::Pcap(242) => "IPoIB",
            Self::Pcap(253) => "Linux netlink",
            Self::Erf(3 | 4) => "ATM",
            Self::Erf(28 | 29) => "Omni-Path",
            Self::Pcap(Self::PCAP_ERF) => "ERF, cut short",
            Self::Erf(erf::INFINIBAND_LINK) => "InfiniBand flow control",
            Self::Erf(erf::METADATA) => "metadata",
            Self::Erf(erf::PADDING) => "padding",
            _ => return None,
        })
    }
}

impl fmt::Display for FrameKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pcap(number) => write!(f, "link type {number}")?,
            Self::Erf(number) => write!(f, "ERF type {number}")?,
            Self::Block(number) => write!(f, "pcapng block type {number:#x}")?,
        }
        self.name().map_or(Ok(()), |name| write!(f, " ({name})"))
    }
}
