//! The miniport's wire side, against a stand-in for the SA and one host.

use std::time::Duration;

use ib_mad::{Mad, attribute, class};
use mlx4_card::{Event, Profile, QpStatus};
use mlx4_kernel::Nic;
use mlx4sim::ipoib_peer::Peer;
use mlx4sim::{Adapter, Machine, SM_LID, packet};

use super::{connected, statistic};

/// The discards and the errors of a direction: `In` or `Out`.
fn drops(nic: &Nic, direction: &str) -> u64 {
    let count = |kind| statistic(nic, &format!("if{direction}{kind}"));
    count("Discards") + count("Errors")
}

fn datagram_qp(adapter: &Adapter) -> QpStatus {
    let qps = adapter.with_card(|card, _| card.qps());
    qps.into_iter().find(|qp| qp.special.is_none()).unwrap()
}

#[test]
fn packets_cross_on_every_card_and_with_a_line_interrupt() {
    for (profile, intx) in Profile::ALL
        .into_iter()
        .zip([true, false, false, false, true])
    {
        let (machine, ..) = connected(Machine::builder().profile(profile).intx(intx));
        machine.finish().unwrap();
    }
}

#[test]
fn malformed_datagrams_are_dropped_and_counted() {
    let (machine, nic, mut peer) = connected(Machine::builder());
    let good = Peer::datagram(&[7; 100]);
    let with = |offset: usize, byte| [&good[..offset], &[byte], &good[offset + 1..]].concat();
    let malformed = [
        ("empty", vec![]),
        ("cut in its header", good[..3].to_vec()),
        ("cut in the IP header", good[..20].to_vec()),
        ("shorter than its IP length", good[..60].to_vec()),
        ("of an unknown type", with(0, 0x88)),
        ("of IP version 5", with(4, 0x55)),
        ("with an IP header of 4 bytes", with(4, 0x41)),
        (
            "with Ethernet's ARP",
            [&[8, 6, 0, 0, 0, 1, 8, 0, 6, 4, 0, 1][..], &[1; 20]].concat(),
        ),
        (
            "cut in the IPv6 header",
            [&[0x86, 0xdd, 0, 0, 0x60][..], &[0; 20]].concat(),
        ),
    ];
    for (name, datagram) in malformed {
        let before = drops(&nic, "In");
        peer.deliver(&datagram);
        peer.run(Duration::from_millis(20)).unwrap();
        assert_eq!(peer.take_frames().len(), 0, "{name}");
        assert_eq!(drops(&nic, "In"), before + 1, "{name}");
    }
    peer.check_echoes().unwrap();
    machine.finish().unwrap();
}

#[test]
fn malformed_frames_are_dropped_and_counted() {
    let (machine, nic, mut peer) = connected(Machine::builder());
    let (adapter, good) = (machine.adapter(0), peer.frame(&[7; 100]).unwrap());
    let with = |offset: usize, byte| [&good[..offset], &[byte], &good[offset + 1..]].concat();
    let malformed = [
        ("cut in its header", good[..13].to_vec()),
        ("cut in the IP header", good[..30].to_vec()),
        ("shorter than its IP length", good[..70].to_vec()),
        ("a byte over the MTU", peer.frame(&[7; 2017]).unwrap()),
        ("far over the MTU", peer.frame(&[7; 9000]).unwrap()),
        ("with a VLAN tag", with(12, 0x81)),
        ("for an unknown MAC", with(4, !good[4])),
        (
            "with a cut ARP",
            [&good[..12], &[8, 6, 0, 1, 8, 0, 6, 4]].concat(),
        ),
    ];
    let sent = || adapter.with_card(|card, _| card.statistics().datagrams_sent);
    for (name, frame) in malformed {
        let before = (sent(), drops(&nic, "Out"));
        nic.send(&frame).unwrap();
        peer.run(Duration::from_millis(20)).unwrap();
        assert_eq!(
            (sent(), drops(&nic, "Out")),
            (before.0, before.1 + 1),
            "{name}"
        );
    }
    peer.check_echoes().unwrap();
    machine.finish().unwrap();
}

#[test]
fn the_data_path_allocates_nothing_while_its_rings_go_round() {
    let (machine, nic, mut peer) = connected(Machine::builder());
    let before = machine.kernel().statistics().allocations;
    for round in 0..40 {
        let data: Vec<_> = (0..50).map(|number| [round, number].repeat(50)).collect();
        let frames: Vec<_> = data.iter().map(|data| peer.frame(data).unwrap()).collect();
        nic.send_all(&frames).unwrap();
        peer.run(Duration::from_millis(20)).unwrap();
        let echoes = peer.take_frames();
        assert!(
            echoes.iter().map(|frame| &frame[42..]).eq(&data),
            "round {round}"
        );
    }
    assert_eq!(machine.kernel().statistics().allocations, before);
    machine.finish().unwrap();
}

/// One processor, on which a DPC that kept finding work would starve the agent.
#[test]
fn an_smp_is_answered_within_200_ms_under_a_flood() {
    let (machine, _, mut peer) = connected(Machine::builder().kernel(|kernel| {
        kernel.processors = 1;
        kernel.settling_time = Duration::ZERO;
    }));
    let (adapter, kernel) = (machine.adapter(0), machine.kernel());
    let flood = peer.packet(&Peer::datagram(&[7; 18])).unwrap();
    let request = Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, 0x5eed);
    let address = packet::address(&request, SM_LID, adapter.port(1).unwrap().lid);
    let mut smp = Some(packet::build(&address, &request.0));

    let asked = kernel.now();
    while !adapter
        .take_sent()
        .iter()
        .any(|sent| sent.mad().tid() == 0x5eed)
    {
        assert!(kernel.now() - asked < Duration::from_millis(200));
        adapter.with_card(|card, host| {
            // Fills the receive ring, so that the SMP comes behind as much as there can be.
            let dropped = card.statistics().datagrams_without_buffer;
            for _ in 0..1 << 14 {
                card.receive(host, 1, &flood);
                if card.statistics().datagrams_without_buffer > dropped {
                    break;
                }
            }
            if let Some(smp) = smp.take() {
                card.receive(host, 1, &smp);
            }
        });
        kernel.advance(Duration::from_micros(50)).unwrap();
    }
    assert!(adapter.with_card(|card, _| card.statistics().datagrams_without_buffer) > 0);
    assert!(!peer.take_frames().is_empty());
    peer.check_echoes().unwrap();
    machine.finish().unwrap();
}

#[test]
fn traffic_resumes_after_a_queue_fails_and_the_card_is_not_reset() {
    let (machine, _, mut peer) = connected(Machine::builder());
    let adapter = machine.adapter(0);
    let resets = || adapter.with_card(|card, _| card.statistics().resets);
    let before = resets();
    let failures: [fn(QpStatus) -> Event; 4] = [
        |qp| Event::FailNextDatagram {
            qpn: qp.number,
            syndrome: 4,
        },
        |qp| Event::QpError { qpn: qp.number },
        |qp| Event::CqError { cqn: qp.send_cq },
        |qp| Event::CqError { cqn: qp.receive_cq },
    ];
    for failure in failures {
        let event = failure(datagram_qp(adapter));
        adapter.inject(event);
        peer.load().unwrap();
        let resumed = peer.connect().and_then(|()| peer.check_echoes());
        resumed.unwrap_or_else(|error| panic!("{event:?}: {error}"));
        assert_eq!(resets(), before, "{event:?}");
    }
    machine.finish().unwrap();
}
