//! ARP, neighbour discovery, paths and DHCP.

use ib_wire::{Lid, QKey, Qpn, ServiceLevel};
use ipoib::{Destination, Dropped, Port};

use crate::frames::*;
use crate::rig::{BROADCAST, MAC, Rig, gid, link_address, port, source};

const PEER: [u8; 6] = [0x02, 0x02, 0xc9, 0xa1, 0xb2, 0xd1];
const CLIENT_ID: &[u8] =
    b"\x3d\x14\xff\0\0\0\0\0\x02\0\0\x02\xc9\0\x00\x02\xc9\x03\x00\xa1\xb2\xc1\x0c\x02pc\xff";

/// As the interface writes it, without flags.
fn address(host: u16) -> Vec<u8> {
    [&[0], &link_address(&port(host))[1..]].concat()
}

#[test]
fn arp_is_translated_both_ways_and_data_then_follows_the_path() {
    let mut rig = Rig::up();
    let padded = [ethernet_arp(ALL, 1, MAC, [0; 6]), vec![0; 18]].concat();
    let (to, request) = rig.send(&padded);
    assert_eq!((to.lid, to.qpn), (Lid(0xc000), Qpn::MULTICAST));
    assert_eq!(request, infiniband_arp(1, &address(1), &[0; 20]));

    let from = source(&port(2), None);
    let reply = rig.receive(
        &from,
        &infiniband_arp(2, &link_address(&port(2)), &address(1)),
    );
    let mut expected = ethernet_arp(MAC, 2, PEER, MAC);
    expected[6..12].copy_from_slice(&PEER);
    assert_eq!(reply, Ok(expected));
    let (_, answer) = rig.send(&ethernet_arp(PEER, 2, MAC, PEER));
    assert_eq!(answer, infiniband_arp(2, &address(1), &address(2)));

    let packet = udp([192, 0, 2, 2], [9, 9], b"x");
    let path = Destination {
        lid: Lid(2),
        qpn: Qpn::from_low_bits(0x49),
        qkey: QKey(0x0b1b),
        service_level: ServiceLevel::from_low_bits(2),
        rate: 7,
        global: None,
    };
    let padded = [frame(PEER, IPV4, &packet), vec![0; 17]].concat();
    assert_eq!(rig.send(&padded), (path, datagram(IPV4, &packet)));
    assert_eq!(rig.queries.len(), 2);
    for (host, mac) in [(2, PEER), (3, [2, 0, 0, 0, 0, 0])] {
        let frame = rig.receive(&source(&port(host), None), &datagram(IPV4, &packet));
        assert_eq!(frame, Ok([&MAC[..], &mac, &IPV4, &packet].concat()));
    }
}

#[test]
fn every_discovery_message_has_its_address_options_translated() {
    let nonce = [14, 1, 1, 2, 3, 4, 5, 6];
    for (kind, fixed, option) in [
        (133, 4, 1),
        (134, 12, 1),
        (135, 20, 1),
        (136, 20, 2),
        (137, 36, 2),
    ] {
        let message = |address: &[u8]| {
            let units = (address.len() as u8 + 2) / 8;
            let body = [
                &vec![0x40; fixed][..],
                &nonce,
                &[option, units],
                address,
                &nonce,
            ];
            icmpv6("fe80::2", kind, &body.concat())
        };
        let padded = |address: Vec<u8>| [vec![0, 0], address].concat();
        let mut rig = Rig::up();
        let incoming = datagram(IPV6, &message(&padded(link_address(&port(2)))));
        let received = rig.receive(&source(&port(2), None), &incoming);
        assert_eq!(
            received,
            Ok([&MAC[..], &PEER, &IPV6, &message(&PEER)].concat())
        );
        let (_, sent) = rig.send(&frame(PEER, IPV6, &message(&MAC)));
        assert_eq!(sent, datagram(IPV6, &message(&padded(address(1)))));
    }
}

#[test]
fn packets_wait_for_their_path_in_order_and_not_for_ever() {
    let mut rig = Rig::up();
    rig.introduce(&port(2));
    rig.sa.is_silent = true;
    rig.transmit(&data(PEER, b"lost")).unwrap();
    rig.advance(10);
    assert_eq!(rig.interface.transmit_drops(Dropped::Unreachable), 1);
    assert_eq!(rig.queries.len(), 1 + 2);

    let results = Vec::from_iter((0..65).map(|index| rig.transmit(&data(PEER, &[index]))));
    assert_eq!(
        results,
        [vec![Ok(()); 64], vec![Err(Dropped::NoRoom)]].concat()
    );
    rig.sa.is_silent = false;
    rig.advance(1);
    assert!((rig.sent.iter().map(|(_, bytes)| bytes[32])).eq(0..64));
}

#[test]
fn a_missing_path_is_asked_for_once_a_second() {
    let mut rig = Rig::up();
    rig.introduce(&port(2));
    rig.sa.status = 0x0300;
    for _ in 0..100 {
        let _ = rig.transmit(&data(PEER, b""));
    }
    assert_eq!(rig.interface.transmit_drops(Dropped::Unreachable), 100);
    assert_eq!(rig.queries.len(), 1 + 1);
    rig.sa.status = 0;
    rig.advance(1);
    assert_eq!(rig.send(&data(PEER, b"")).0.lid, Lid(2));
}

#[test]
fn a_peer_is_followed_to_a_new_lid_and_a_new_qp() {
    let mut rig = Rig::up();
    rig.introduce(&port(2));
    rig.send(&data(PEER, b""));
    rig.sa.lid_offset = 5;
    let moved = Port {
        lid: Lid(7),
        ..port(2)
    };
    assert_eq!(rig.introduce(&moved), PEER);
    assert_eq!(rig.send(&data(PEER, b"")).0.lid, Lid(7));

    let reloaded = Port {
        qpn: Qpn::from_low_bits(0x500),
        ..moved
    };
    let mac = rig.introduce(&reloaded);
    assert_eq!(rig.send(&data(mac, b"")).0.qpn, reloaded.qpn);
    assert_eq!(rig.send(&data(PEER, b"")).0.qpn, moved.qpn);
}

#[test]
fn a_guid_that_would_give_our_own_mac_gets_another() {
    let (mut rig, mut twin) = (Rig::up(), port(2));
    twin.gid = gid("fe80::2:c9ff:ffa1:b2c1");
    assert_eq!(rig.introduce(&twin), [0x06, 0x02, 0xc9, 0xa1, 0xb2, 0xc1]);
}

#[test]
fn dhcp_follows_rfc_4390_and_the_host_gets_back_what_it_gave() {
    let chosen = b"\x3d\x03\0ab\xff";
    let absent = b"\x0c\x02pc\xff";
    let appended = [&absent[..4], &CLIENT_ID[..22], b"\xff"].concat();
    let usual = Dhcp::DISCOVER.options;
    for (options, on_wire) in [(usual, CLIENT_ID), (chosen, chosen), (absent, &appended)] {
        for client_ip in [[0; 4], [192, 0, 2, 9]] {
            let mut rig = Rig::up();
            let mut host = Dhcp {
                options,
                client_ip,
                ..Dhcp::DISCOVER
            };
            let mut wire = Dhcp {
                hardware: (32, &[]),
                is_broadcast: client_ip == [0; 4],
                options: on_wire,
                ..host
            };
            let (_, sent) = rig.send(&frame(ALL, IPV4, &host.packet()));
            assert_eq!(sent, datagram(IPV4, &wire.packet()));

            let mut padded = options.to_vec();
            padded.resize(on_wire.len(), 0);
            (wire.is_reply, host.is_reply, host.options) = (true, true, &padded);
            let reply = datagram(IPV4, &wire.packet());
            let received = rig
                .receive(&source(&port(2), Some(BROADCAST)), &reply)
                .unwrap();
            assert_eq!(
                (&received[..6], &received[14..]),
                (&ALL[..], &host.packet()[..])
            );
        }
    }
}

#[test]
fn another_client_s_dhcp_reply_is_left_as_it_is() {
    let mut rig = Rig::up();
    rig.send(&frame(ALL, IPV4, &Dhcp::DISCOVER.packet()));
    for (xid, options) in [(8, CLIENT_ID), (7, b"\x3d\x03\0ab\xff")] {
        let reply = Dhcp {
            is_reply: true,
            hardware: (32, &[]),
            xid,
            options,
            ..Dhcp::DISCOVER
        };
        let from = source(&port(2), Some(BROADCAST));
        let received = rig.receive(&from, &datagram(IPV4, &reply.packet()));
        assert_eq!(received.unwrap()[14..], reply.packet());
    }
}
