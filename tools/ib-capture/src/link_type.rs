//! The kinds of traffic that a capture can hold.

use std::fmt;

/// What a capture says its packets are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkType {
    /// A link type of pcap and pcapng.
    Pcap(u16),
    /// An ERF record type.
    Erf(u8),
}

impl LinkType {
    /// Each packet starts with an ERF header. This is what ibdump writes and Wireshark decodes.
    pub(crate) const PCAP_ERF: u16 = 197;
    /// Each packet starts with its local route header. This is what libpcap writes.
    pub(crate) const PCAP_INFINIBAND: u16 = 247;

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
            _ => return None,
        })
    }
}

impl fmt::Display for LinkType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Pcap(number) => write!(f, "link type {number}")?,
            Self::Erf(number) => write!(f, "ERF type {number}")?,
        }
        self.name().map_or(Ok(()), |name| write!(f, " ({name})"))
    }
}
