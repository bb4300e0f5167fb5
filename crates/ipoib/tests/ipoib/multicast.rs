//! Which groups are joined, and how packets to them are addressed. MGIDs are those of RFC 4391.

use ib_wire::{GlobalRoute, Qpn};
use ipoib::{Dropped, Mac};

use crate::frames::*;
use crate::rig::{BROADCAST, Rig, gid, port, source};

#[test]
fn the_list_alone_gives_the_groups_that_hosts_do_not_report() {
    let mut rig = Rig::up();
    let list = [
        [1, 0, 0x5e, 0, 0, 251],
        [1, 0, 0x5e, 0x7f, 0xff, 0xfa],
        [0x33, 0x33, 0, 0, 0, 1],
        [0x33, 0x33, 0xff, 0x28, 0x9c, 0x5a],
        [1, 0x80, 0xc2, 0, 0, 0x0e],
    ];
    rig.interface.set_multicast_list(&list.map(Mac)).unwrap();
    rig.settle();
    let expected = [
        "ff12:401b:ffff::fb",
        BROADCAST,
        "ff12:601b:ffff::1",
        "ff12:601b:ffff::1:ff28:9c5a",
    ];
    assert_eq!(rig.groups(), expected);
    rig.interface.set_multicast_list(&[]).unwrap();
    rig.settle();
    assert_eq!(
        (rig.groups(), rig.sa.members.len()),
        (vec![BROADCAST.into()], 1)
    );
}

#[test]
fn every_version_of_igmp_and_mld_joins_and_leaves() {
    let (v4, v6) = (&[239, 255, 255, 250][..], &gid("ff05::abcd:0:0:1:3")[..]);
    let old = |kind: u8, group: &[u8]| {
        [&[kind, 0, 0, 0][..], &vec![0; group.len() / 16 * 4], group].concat()
    };
    // The first record blocks one source of another group, and has a word of auxiliary data.
    let new = |kind: u8, record: u8, group: &[u8]| {
        let skipped = vec![0xee; 2 * group.len() + 4];
        [
            &[kind, 0, 0, 0, 0, 0, 0, 2, 6, 1, 0, 1][..],
            &skipped,
            &[record, 0, 0, 0],
            group,
        ]
        .concat()
    };
    let (mgid_4, mgid_6) = ("ff12:401b:ffff::fff:fffa", "ff12:601b:ffff:abcd::1:3");
    for (join, leave, mgid) in [
        (igmp(&old(0x12, v4)), igmp(&old(0x17, v4)), mgid_4),
        (igmp(&old(0x16, v4)), igmp(&old(0x17, v4)), mgid_4),
        (igmp(&new(0x22, 4, v4)), igmp(&new(0x22, 3, v4)), mgid_4),
        (mld(&old(131, v6)), mld(&old(132, v6)), mgid_6),
        (mld(&new(143, 2, v6)), mld(&new(143, 1, v6)), mgid_6),
    ] {
        let mut rig = Rig::down();
        assert_eq!(rig.transmit(&join), Err(Dropped::LinkDown));
        rig.set_port(Some(port(1)));
        let mut expected = [BROADCAST, mgid];
        expected.sort_by_key(|text| gid(text));
        assert_eq!(rig.groups(), expected);
        rig.send(&leave);
        assert_eq!(rig.groups(), [BROADCAST]);
        assert!(!rig.sa.members.contains(&gid(mgid)));
    }
}

#[test]
fn a_reported_group_ends_when_its_mac_leaves_the_list() {
    let mut rig = Rig::up();
    rig.interface
        .set_multicast_list(&[Mac([1, 0, 0x5e, 1, 2, 3])])
        .unwrap();
    rig.send(&igmp(&[0x16, 0, 0, 0, 239, 0x81, 2, 3]));
    assert_eq!(rig.groups(), ["ff12:401b:ffff::f81:203", BROADCAST]);
    rig.interface.set_multicast_list(&[]).unwrap();
    rig.settle();
    assert_eq!(rig.groups(), [BROADCAST]);
}

#[test]
fn a_sender_joins_by_the_ip_address_without_listening_and_leaves_when_idle() {
    let mut rig = Rig::up();
    let (mac, mgid) = ([1, 0, 0x5e, 1, 2, 3], "ff12:401b:ffff::f81:203");
    let packet = udp([239, 0x81, 2, 3], [9, 9], b"");
    let (to, sent) = rig.send(&frame(mac, IPV4, &packet));
    let route = GlobalRoute {
        traffic_class: 0x28,
        flow_label: 0x12345,
        hop_limit: 0,
        source_gid: port(1).gid,
        destination_gid: gid(mgid),
    };
    assert_eq!(
        (to.lid.0, to.qpn, to.global),
        (0xc001, Qpn::MULTICAST, Some(route))
    );
    assert_eq!(
        (to.service_level.get(), to.rate, rig.groups().len()),
        (1, 3, 1)
    );

    assert_eq!(
        rig.receive(&source(&port(2), Some(mgid)), &sent).unwrap()[..6],
        mac
    );
    assert_eq!(
        rig.receive(&source(&port(1), Some(mgid)), &sent),
        Err(Dropped::Own)
    );
    for members in [2, 1] {
        rig.advance(20);
        assert_eq!(rig.sa.members.len(), members);
    }
}

#[test]
fn a_refused_group_leaves_the_link_up_and_is_tried_again() {
    let mut rig = Rig::up();
    rig.sa.status = 0x0100;
    rig.transmit(&igmp(&[0x16, 0, 0, 0, 239, 1, 1, 1])).unwrap();
    assert_eq!(rig.interface.transmit_drops(Dropped::Unreachable), 1);
    rig.sa.status = 0;
    rig.advance(1);
    assert_eq!((rig.groups().len(), rig.links), (2, vec![]));
}
