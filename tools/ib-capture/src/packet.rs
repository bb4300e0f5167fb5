//! One captured packet.

use std::fmt;

use ib_mad::MAD_SIZE;
use ib_wire::{UdHeader, UdPacket};

/// Which way a packet went, seen from the capturing port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The port sent it.
    Sent,
    /// The port received it.
    Received,
}

/// The adapter and port at which a packet was captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The adapter's number.
    pub adapter: u32,
    /// The port, from 1.
    pub port: u8,
}

impl Origin {
    /// Reads the interface name that [`fmt::Display`] writes.
    pub(crate) fn from_name(name: &[u8]) -> Option<Self> {
        let name = str::from_utf8(name).ok()?.trim_end_matches('\0');
        let (adapter, port) = name.strip_prefix("mlx4_bus[")?.split_once("] port ")?;
        Some(Self {
            adapter: adapter.parse().ok()?,
            port: port.parse().ok()?,
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mlx4_bus[{}] port {}", self.adapter, self.port)
    }
}

/// An InfiniBand packet of a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Wireshark's frame number: from 1, counting packets of other kinds too.
    pub frame: u64,
    /// Nanoseconds since 1970.
    pub time_ns: u64,
    /// The direction, if the file records it.
    pub direction: Option<Direction>,
    /// The adapter and port, if [`crate::Writer`] made the file.
    pub origin: Option<Origin>,
    /// The bytes from the local route header on, without a record's padding.
    pub data: &'a [u8],
    /// How many packets the capturing program missed just before this one.
    pub lost: u64,
}

impl<'a> Packet<'a> {
    /// The headers and payload, if this is a datagram from or to QP0 or QP1, and so a MAD.
    /// The payload has fewer than 256 bytes if it was sent or captured short.
    #[inline(always)]
    pub fn management(&self) -> Option<UdPacket<'a>> {
        let (header, rest) = UdHeader::parse(self.data).ok()?;
        if header.bth.destination_qpn > 1 && header.deth.source_qpn > 1 {
            return None;
        }
        // Software that makes up headers often leaves the length at zero.
        let length = header.payload_len().unwrap_or(MAD_SIZE);
        let payload = rest.get(..length).unwrap_or(rest);
        Some(UdPacket { header, payload })
    }
}
