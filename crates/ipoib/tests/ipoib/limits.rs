//! Bad input, full tables, and the promise not to allocate.

use std::time::Duration;

use ipoib::{Config, Dropped, Error, Interface, Mac};

use crate::frames::*;
use crate::rig::{BROADCAST, GUID, MAC, Rig, link_address, port, source};

#[test]
fn bad_frames_are_dropped_and_counted() {
    let mut rig = Rig::up();
    let peer = rig.introduce(&port(2));
    assert_eq!(rig.send(&data(peer, &[0; 2044 - 28])).1.len(), 2048);
    let cases = [
        (data(peer, &[0; 2045 - 28]), Dropped::TooLong),
        (data(peer, b"cut")[..43].to_vec(), Dropped::Malformed),
        (data(peer, b"")[..13].to_vec(), Dropped::Malformed),
        (data([1, 0, 0x5e, 0, 0, 1], b""), Dropped::Malformed),
        (data([2, 0, 0, 0, 0, 9], b""), Dropped::UnknownNeighbour),
        (
            ethernet_arp(ALL, 1, [2, 0, 0, 0, 0, 9], [0; 6]),
            Dropped::UnknownNeighbour,
        ),
        (frame(peer, [0x81, 0], &[0; 50]), Dropped::Unsupported),
    ];
    for (frame, reason) in cases {
        let before = rig.interface.transmit_drops(reason);
        assert_eq!(rig.transmit(&frame), Err(reason), "{frame:x?}");
        assert_eq!(rig.interface.transmit_drops(reason), before + 1);
    }
}

#[test]
fn bad_datagrams_are_dropped_and_counted() {
    let mut rig = Rig::up();
    let solicitation =
        |option: &[u8]| datagram(IPV6, &icmpv6("ff02::2", 133, &[&[0; 4], option].concat()));
    let mut damaged = solicitation(&[&[1, 3, 0, 0], &link_address(&port(2))[..]].concat());
    damaged[60] ^= 1;
    let cases = [
        (
            datagram(IPV4, &udp([192, 0, 2, 2], [9, 9], &[0; 2045 - 28])),
            Dropped::TooLong,
        ),
        (vec![8, 0, 0], Dropped::Malformed),
        (infiniband_arp(1, &[0; 20], &[0; 20]), Dropped::Malformed),
        (
            infiniband_arp(1, &link_address(&port(2)), &[0; 19]),
            Dropped::Malformed,
        ),
        (solicitation(&[14, 0, 0, 0, 0, 0, 0, 0]), Dropped::Malformed),
        (solicitation(&[1, 1, 2, 0, 0, 0, 0, 9]), Dropped::Malformed),
        (damaged, Dropped::Malformed),
        (datagram([0x88, 0xcc], &[0; 50]), Dropped::Unsupported),
    ];
    for (datagram, reason) in cases {
        let before = rig.interface.receive_drops(reason);
        assert_eq!(
            rig.receive(&source(&port(2), None), &datagram),
            Err(reason),
            "{datagram:x?}"
        );
        assert_eq!(rig.interface.receive_drops(reason), before + 1);
    }
}

#[test]
fn limits_are_refused_by_name() {
    let new = |mac, mtu| {
        Interface::new(Config {
            port_guid: GUID,
            mac: Mac(mac),
            mtu,
        })
        .err()
    };
    assert_eq!(
        [1279, 1280, 4092, 4093].map(|mtu| new(MAC, mtu)),
        [Some(Error::Mtu(1279)), None, None, Some(Error::Mtu(4093))]
    );
    assert_eq!(new(ALL, 2044), Some(Error::Mac(Mac(ALL))));
    let mut interface = Rig::down().interface;
    assert_eq!(
        interface.set_multicast_list(&[Mac(ALL); 65]),
        Err(Error::ListTooLong)
    );
    assert_eq!(
        interface.set_multicast_list(&[Mac(MAC)]),
        Err(Error::Mac(Mac(MAC)))
    );
}

#[test]
fn a_large_cluster_fits_and_a_flood_of_strangers_evicts_nobody_in_use() {
    let mut rig = Rig::up();
    let hosts = Vec::from_iter((2..2000).map(|host| (host, rig.introduce(&port(host)))));
    for _ in 0..2 {
        for (host, mac) in &hosts {
            assert_eq!(rig.send(&data(*mac, b"")).0.lid.0, *host);
        }
        for stranger in 2000..30_000 {
            rig.introduce(&port(stranger));
        }
    }
    assert_eq!(rig.queries.len(), 1 + hosts.len());
}

#[test]
fn sending_to_very_many_groups_leaves_the_oldest() {
    let mut rig = Rig::up();
    for group in 0..1000_u16 {
        let [high, low] = group.to_be_bytes();
        rig.send(&frame(
            [1, 0, 0x5e, 0, high, low],
            IPV4,
            &udp([239, 0, high, low], [9, 9], b""),
        ));
    }
    assert_eq!(
        (rig.sa.members.len(), rig.groups()),
        (1 + 128, vec![BROADCAST.into()])
    );
}

#[test]
fn only_new_allocates() {
    let mut rig = Rig::down();
    let made = allocation_counter::measure(|| rig = Rig::up());
    assert!((500_000..1_200_000).contains(&made.bytes_max), "{made:?}");
    let (frames, datagrams) = crate::exercise::samples();
    let (from, mut buffer) = (source(&port(2), None), [0; 2058]);
    let (interface, sa) = (&mut rig.interface, &mut rig.sa);
    let mut released = 0;
    let used = allocation_counter::measure(|| {
        interface
            .set_multicast_list(&[Mac([0x33, 0x33, 0, 0, 0, 1])])
            .unwrap();
        for datagram in &datagrams {
            interface.receive(&from, datagram, &mut buffer).unwrap();
        }
        for frame in &frames {
            interface.transmit(frame, &mut buffer).unwrap();
        }
        interface.reregister();
        while let Some(action) = interface.poll(Duration::from_secs(100)) {
            if let ipoib::Action::Query(query) = action {
                allocation_counter::opt_out(|| buffer[..256].copy_from_slice(&sa.answer(&query).0));
                interface.sa_response(ib_mad::Mad::from_payload(&buffer).unwrap());
            }
        }
        while interface.next_held(&mut buffer).is_some() {
            released += 1;
        }
    });
    assert_eq!((used.count_total, released > 3), (0, true));
}
