//! Bringing the link up, and recovering it.

use ib_wire::{Lid, PKey, QKey, Qpn};
use ipoib::{Dropped, Link, LinkDown, Mac, Port};

use crate::frames::{ALL, data};
use crate::rig::{BROADCAST, Rig, gid, port};

const JOINING: Link = Link::Down(LinkDown::Joining);

#[test]
fn the_link_is_up_only_once_the_qp_can_hear_broadcasts() {
    let mut rig = Rig::down();
    assert_eq!(rig.transmit(&data(ALL, b"")), Err(Dropped::LinkDown));
    rig.refuses_attach = true;
    rig.set_port(Some(port(1)));
    rig.advance(60);
    assert_eq!(rig.links, [JOINING, Link::Down(LinkDown::QueuePair)]);
    assert!(rig.queries.len() < 10, "{}", rig.queries.len());

    rig.refuses_attach = false;
    rig.advance(16);
    assert_eq!(
        (rig.links.last(), rig.qkey),
        (Some(&Link::Up), Some(QKey(0x0b1b)))
    );
    assert_eq!(rig.attached, [(gid(BROADCAST), Lid(0xc000))].into());
}

#[test]
fn a_join_that_fails_says_why_and_backs_off_until_it_works() {
    type Fault = fn(&mut Rig);
    let faults: [(Fault, _); 4] = [
        (|rig| rig.sa.is_silent = true, LinkDown::NoAnswer),
        (|rig| rig.sa.status = 0x0001, LinkDown::NoAnswer),
        (|rig| rig.sa.status = 0x0600, LinkDown::Refused(0x0600)),
        (|rig| rig.sa.mtu_code = 3, LinkDown::MtuTooSmall(1020)),
    ];
    for (fault, why) in faults {
        let mut rig = Rig::down();
        fault(&mut rig);
        rig.set_port(Some(port(1)));
        rig.advance(62);
        // At 0, 1, 3, 7, 15, 31 and 47 seconds.
        assert_eq!(rig.queries.len(), 7, "{why}");
        rig.sa = Default::default();
        rig.advance(1);
        assert_eq!(rig.links, [JOINING, Link::Down(why), Link::Up]);
    }
}

#[test]
fn a_late_reply_counts_but_not_one_from_before_a_change() {
    let mut rig = Rig::down();
    rig.sa.is_silent = true;
    rig.set_port(Some(port(1)));
    rig.interface.reregister();
    rig.advance(5);
    for (query, link) in [(0, JOINING), (1, Link::Up)] {
        rig.interface
            .sa_response(&rig.sa.answer(&rig.queries[query]));
        rig.settle();
        assert_eq!(rig.interface.link(), link);
    }
}

#[test]
fn a_new_manager_s_lids_and_key_are_taken_with_the_link_up() {
    let mut rig = Rig::up();
    rig.interface
        .set_multicast_list(&[Mac([1, 0, 0x5e, 0, 0, 1])])
        .unwrap();
    let peer = rig.introduce(&port(2));
    assert_eq!(rig.send(&data(peer, b"")).0.lid, Lid(2));

    rig.sa = Default::default();
    (rig.sa.lid_offset, rig.sa.qkey, rig.sa.is_silent) = (0x10, 0x77, true);
    rig.interface.reregister();
    rig.transmit(&data(peer, b"")).unwrap();
    assert_eq!(rig.sent, [], "the old LID may be another host's now");
    rig.sa.is_silent = false;
    rig.advance(1);
    assert_eq!(
        (rig.sent[0].0.lid, rig.sent[0].0.qkey),
        (Lid(0x12), QKey(0x77))
    );
    let lids = Vec::from_iter(rig.attached.iter().map(|(_, lid)| lid.0));
    assert_eq!((lids, rig.sa.members.len()), (vec![0xc011, 0xc010], 2));
    assert_eq!((rig.qkey, rig.links), (Some(QKey(0x77)), vec![]));
}

#[test]
fn any_change_of_the_port_starts_afresh_and_keeps_the_neighbours() {
    let same = port(1);
    let changes = [
        (same, BROADCAST),
        (
            Port {
                lid: Lid(9),
                ..same
            },
            BROADCAST,
        ),
        (
            Port {
                qpn: Qpn::from_low_bits(0x99),
                ..same
            },
            BROADCAST,
        ),
        (
            Port {
                pkey: PKey(0x0005),
                ..same
            },
            "ff12:401b:8005::ffff:ffff",
        ),
    ];
    for (changed, broadcast) in changes {
        let mut rig = Rig::up();
        let peer = rig.introduce(&port(2));
        rig.send(&data(peer, b""));
        (rig.sa.lid_offset, rig.qkey) = (1, None);
        if changed == same {
            rig.interface.set_port(None);
        }
        rig.set_port(Some(changed));
        assert_eq!(rig.links, [JOINING, Link::Up]);
        assert_eq!(
            (rig.groups(), rig.qkey),
            (vec![broadcast.into()], Some(QKey(0x0b1b)))
        );
        assert_eq!(rig.send(&data(peer, b"")).0.lid, Lid(3));
    }
}

#[test]
fn a_lost_link_drops_what_was_held_and_asks_nothing() {
    let mut rig = Rig::up();
    let peer = rig.introduce(&port(2));
    rig.sa.is_silent = true;
    rig.transmit(&data(peer, b"")).unwrap();
    rig.queries.clear();
    rig.set_port(None);
    rig.advance(60);
    assert_eq!(rig.interface.transmit_drops(Dropped::LinkDown), 1);
    assert_eq!((rig.queries, rig.attached), (vec![], [].into()));
    assert_eq!(rig.links, [Link::Down(LinkDown::NoPort)]);
}

#[test]
fn closing_leaves_every_group() {
    let mut rig = Rig::up();
    rig.interface
        .set_multicast_list(&[Mac([0x33, 0x33, 0, 0, 0, 1])])
        .unwrap();
    rig.send(&crate::frames::igmp(&[0x16, 0, 0, 0, 239, 1, 1, 1]));
    assert_eq!(rig.sa.members.len(), 4);
    rig.interface.close();
    rig.set_port(Some(port(2)));
    assert_eq!((rig.sa.members, rig.attached), ([].into(), [].into()));
    assert_eq!(rig.links, [Link::Down(LinkDown::NoPort)]);
}
