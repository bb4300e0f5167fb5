//! Packets as the RFCs lay them out. Lengths and checksums are etherparse's.

use etherparse::{Icmpv6Type, IpNumber, PacketBuilder};

use crate::rig::{MAC, gid};

pub const ALL: [u8; 6] = [0xff; 6];
pub const IPV4: [u8; 2] = [0x08, 0x00];
pub const IPV6: [u8; 2] = [0x86, 0xdd];
const ARP: [u8; 2] = [0x08, 0x06];

pub fn frame(to: [u8; 6], ether_type: [u8; 2], packet: &[u8]) -> Vec<u8> {
    [&to[..], &MAC, &ether_type, packet].concat()
}

pub fn datagram(ether_type: [u8; 2], packet: &[u8]) -> Vec<u8> {
    [&ether_type, &[0; 2], packet].concat()
}

fn arp(format: [u8; 6], operation: u8, sender: &[u8], target: &[u8]) -> Vec<u8> {
    [
        &format[..],
        &[0, operation],
        sender,
        &[192, 0, 2, 1],
        target,
        &[192, 0, 2, 2],
    ]
    .concat()
}

pub fn ethernet_arp(to: [u8; 6], operation: u8, sender: [u8; 6], target: [u8; 6]) -> Vec<u8> {
    frame(
        to,
        ARP,
        &arp([0, 1, 8, 0, 6, 4], operation, &sender, &target),
    )
}

pub fn infiniband_arp(operation: u8, sender: &[u8], target: &[u8]) -> Vec<u8> {
    datagram(ARP, &arp([0, 32, 8, 0, 20, 4], operation, sender, target))
}

pub fn udp(to: [u8; 4], ports: [u16; 2], payload: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    let builder = PacketBuilder::ipv4([192, 0, 2, 1], to, 64).udp(ports[0], ports[1]);
    builder.write(&mut packet, payload).unwrap();
    packet
}

pub fn data(to: [u8; 6], payload: &[u8]) -> Vec<u8> {
    frame(to, IPV4, &udp([192, 0, 2, 2], [9, 9], payload))
}

/// `body` follows the checksum.
pub fn icmpv6(to: &str, kind: u8, body: &[u8]) -> Vec<u8> {
    let (first, rest) = body.split_first_chunk().unwrap();
    let message = Icmpv6Type::Unknown {
        type_u8: kind,
        code_u8: 0,
        bytes5to8: *first,
    };
    let mut packet = Vec::new();
    let builder = PacketBuilder::ipv6(gid("fe80::1"), gid(to), 255).icmpv6(message);
    builder.write(&mut packet, rest).unwrap();
    packet
}

pub fn igmp(message: &[u8]) -> Vec<u8> {
    let mut packet = Vec::new();
    let builder = PacketBuilder::ipv4([192, 0, 2, 1], [224, 0, 0, 22], 1);
    builder.write(&mut packet, IpNumber::IGMP, message).unwrap();
    frame([1, 0, 0x5e, 0, 0, 22], IPV4, &packet)
}

pub fn mld(message: &[u8]) -> Vec<u8> {
    let header = [0x60, 0, 0, 0, 0, 8 + message.len() as u8, 0, 1];
    let router_alert = [58, 0, 5, 2, 0, 0, 1, 0];
    let packet = [
        &header[..],
        &gid("fe80::1"),
        &gid("ff02::16"),
        &router_alert,
        message,
    ];
    frame([0x33, 0x33, 0, 0, 0, 0x16], IPV6, &packet.concat())
}

pub struct Dhcp<'a> {
    pub is_reply: bool,
    /// The type and the address.
    pub hardware: (u8, &'a [u8]),
    pub xid: u8,
    pub is_broadcast: bool,
    pub client_ip: [u8; 4],
    /// After the message type, with the end.
    pub options: &'a [u8],
}

impl Dhcp<'_> {
    pub const DISCOVER: Self = Self {
        is_reply: false,
        hardware: (1, &MAC),
        xid: 7,
        is_broadcast: false,
        client_ip: [0; 4],
        options: b"\x3d\x07\x01\x02\x02\xc9\xa1\xb2\xc1\x0c\x02pc\xff",
    };

    pub fn packet(&self) -> Vec<u8> {
        let (operation, (kind, address)) = (1 + u8::from(self.is_reply), self.hardware);
        let flags = u8::from(self.is_broadcast) << 7;
        let mut message = vec![
            operation,
            kind,
            address.len() as u8,
            0,
            0,
            0,
            0,
            self.xid,
            0,
            0,
            flags,
            0,
        ];
        message.extend([&self.client_ip[..], &[0; 12], address].concat());
        message.resize(236, 0);
        message.extend([&[99, 130, 83, 99, 53, 1, operation], self.options].concat());
        udp(
            [255; 4],
            if self.is_reply { [67, 68] } else { [68, 67] },
            &message,
        )
    }
}
