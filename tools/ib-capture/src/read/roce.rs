//! Finds RoCE in Ethernet frames and IP packets.

use etherparse::{EtherType, LaxNetSlice, LaxSlicedPacket, TransportSlice, UdpHeader};
use ib_wire::Grh;
use pcap_parser::Linktype;
use pcap_parser::data::{PacketData, get_packetdata};

use crate::Link;

const V1_ETHER_TYPE: EtherType = EtherType(0x8915);
const V2_UDP_PORT: u16 = 4791;

/// The link types that can carry RoCE. The cooked ones are what `tcpdump -i any` writes.
const CARRIERS: [Linktype; 7] = [
    Linktype::NULL,
    Linktype::ETHERNET,
    Linktype::RAW,
    Linktype::LINUX_SLL,
    Linktype::LINUX_SLL2,
    Linktype::IPV4,
    Linktype::IPV6,
];

pub(super) struct Roce<'a> {
    pub link: Link,
    pub route: Grh,
    /// From the BTH on.
    pub transport: &'a [u8],
}

pub(super) fn can_carry(link_type: u16) -> bool {
    CARRIERS.contains(&Linktype(link_type.into()))
}

/// The parse is lax, so that a frame cut by a snapshot length is still found.
pub(super) fn find(link_type: Linktype, frame: &[u8]) -> Option<Roce<'_>> {
    if !CARRIERS.contains(&link_type) {
        return None;
    }
    let layers = match get_packetdata(frame, link_type, frame.len())? {
        PacketData::L2(frame) => LaxSlicedPacket::from_ethernet(frame).ok()?,
        PacketData::L3(kind, packet) => LaxSlicedPacket::from_ether_type(EtherType(kind), packet),
        _ => return None,
    };
    version_2(&layers).or_else(|| version_1(&layers))
}

fn version_1<'a>(layers: &LaxSlicedPacket<'a>) -> Option<Roce<'a>> {
    let ethernet = layers.ether_payload()?;
    let (grh, transport) = ethernet.payload.split_first_chunk()?;
    let route = Grh::from_bytes(grh);
    (ethernet.ether_type == V1_ETHER_TYPE && route.next_header == Grh::NEXT_BTH).then_some(Roce {
        link: Link::RoceV1,
        route,
        transport,
    })
}

fn version_2<'a>(layers: &LaxSlicedPacket<'a>) -> Option<Roce<'a>> {
    let Some(TransportSlice::Udp(udp)) = &layers.transport else {
        return None;
    };
    if udp.destination_port() != V2_UDP_PORT {
        return None;
    }
    let common = Grh {
        ip_version: Grh::IP_VERSION,
        next_header: Grh::NEXT_BTH,
        payload_length: udp.length().saturating_sub(UdpHeader::LEN_U16),
        ..Grh::default()
    };
    let route = match layers.net.as_ref()? {
        LaxNetSlice::Ipv4(packet) => {
            let ip = packet.header();
            Grh {
                traffic_class: ip.dcp().value() << 2 | ip.ecn().value(),
                hop_limit: ip.ttl(),
                source_gid: ip.source_addr().to_ipv6_mapped().octets(),
                destination_gid: ip.destination_addr().to_ipv6_mapped().octets(),
                ..common
            }
        }
        LaxNetSlice::Ipv6(packet) => {
            let ip = packet.header();
            Grh {
                traffic_class: ip.traffic_class(),
                flow_label: ip.flow_label().value(),
                hop_limit: ip.hop_limit(),
                source_gid: ip.source(),
                destination_gid: ip.destination(),
                ..common
            }
        }
        LaxNetSlice::Arp(_) => return None,
    };
    Some(Roce {
        link: Link::RoceV2,
        route,
        transport: udp.payload(),
    })
}
