//! One captured packet.

use ib_mad::MAD_SIZE;
use ib_wire::{Grh, Lrh, UdHeader, UdPacket};

use crate::{Direction, Origin};

/// What carried a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Link {
    /// An InfiniBand link.
    InfiniBand,
    /// Ethernet, with a GRH.
    RoceV1,
    /// UDP, over IPv4 or IPv6.
    RoceV2,
}

/// An InfiniBand or RoCE packet of a capture.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet<'a> {
    /// Wireshark's frame number: from 1, counting frames of other kinds too.
    pub frame: u64,
    /// Nanoseconds since 1970.
    pub time_ns: u64,
    /// The pcapng interface, numbered through all sections. Other formats have only 0.
    pub interface: u32,
    /// The direction, if the file records it.
    pub direction: Option<Direction>,
    /// The adapter and port, if [`crate::Writer`] made the file.
    pub origin: Option<Origin>,
    /// What carried it.
    pub link: Link,
    /// RoCE's GRH. That of version 2 is made from the IP header, with an IPv4 address as
    /// `::ffff:a.b.c.d`, which is also the GID that a port has for it.
    pub roce_route: Option<&'a Grh>,
    /// The bytes from the LRH on, or for RoCE from the BTH on.
    pub data: &'a [u8],
    /// How many packets the capturing program has missed since the packet before.
    pub lost: u64,
}

impl<'a> Packet<'a> {
    /// The headers and payload, if this is a datagram from or to QP0 or QP1, and so a MAD.
    /// The payload has fewer than 256 bytes if it was sent or captured short. Both LIDs of a RoCE
    /// packet are 0.
    #[inline(always)]
    pub fn management(&self) -> Option<UdPacket<'a>> {
        match self.roce_route {
            None => management(UdHeader::parse(self.data).ok()?),
            Some(grh) => management(parse_roce(grh, self.data)?),
        }
    }
}

/// The MAD in a datagram, given as its headers and all that follows them.
#[inline(always)]
pub(crate) fn management((header, rest): (UdHeader, &[u8])) -> Option<UdPacket<'_>> {
    if header.bth.destination_qpn > 1 && header.deth.source_qpn > 1 {
        return None;
    }
    // Software that makes up headers often leaves the length at zero.
    let length = header.payload_len().unwrap_or(MAD_SIZE);
    let payload = rest.get(..length).unwrap_or(rest);
    Some(UdPacket { header, payload })
}

fn parse_roce<'a>(grh: &Grh, transport: &'a [u8]) -> Option<(UdHeader, &'a [u8])> {
    let lrh = Lrh {
        link_next_header: Lrh::NEXT_GRH,
        packet_length: (Lrh::LEN + Grh::LEN) as u16 / 4 + grh.payload_length / 4,
        ..Lrh::default()
    };
    UdHeader::parse_transport(lrh, Some(*grh), transport).ok()
}
