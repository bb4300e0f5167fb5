//! The adapter's life cycle, agent and rings.

use std::time::Duration;

use ib_mad::service::Registration;
use ib_mad::{Mad, attribute, class, method};
use ib_wire::{GSI_QKEY, GlobalRoute, Lid, UdAddress, UdHeader};
use mlx4_adapter::{Address, Fault, InterruptKind, LinkLayer, Next, Qp, SendRequest, State};
use mlx4_adapter_tests::Rig;
use mlx4_card::{CommandFault, Config, Effect, Event, Profile, Trigger};
use mlx4_stats::{ClassGroup, MadCounter, QueueCounter};

const LID: u16 = 3;
const MOMENT: Duration = Duration::from_millis(5);

fn active(config: Config, interrupt: InterruptKind) -> Rig {
    let rig = Rig::new(config, interrupt);
    rig.start().unwrap();
    rig.run(Duration::from_secs(1));
    rig.host.with(|card, board| {
        card.inject(
            board,
            Event::Activate {
                port: 1,
                lid: LID,
                sm_lid: 1,
            },
        )
    });
    rig.run(Duration::from_secs(1));
    rig
}

/// `mad` arrives on port 1, in headers that `from` completes.
fn arrive(rig: &Rig, from: UdAddress, mad: &Mad) {
    let address = UdAddress {
        destination_lid: LID,
        pkey: 0xffff,
        ..from
    };
    let mut packet = [0; 512];
    let length = UdHeader::build(&address, mad.0.len())
        .and_then(|header| header.pack_packet(&mad.0, &mut packet))
        .unwrap();
    rig.host
        .with(|card, board| card.receive(board, 1, &packet[..length]));
}

fn take_sent(rig: &Rig) -> Vec<(UdHeader, Mad)> {
    let bytes = rig.host.with(|_, board| std::mem::take(&mut board.sent));
    let (mut rest, mut packets) = (&bytes[..], Vec::new());
    while !rest.is_empty() {
        let (header, payload) = UdHeader::parse(rest).unwrap();
        rest = &rest[4 * usize::from(header.lrh.packet_length)..];
        packets.push((
            header,
            Mad::padded(&payload[..header.payload_len().unwrap()]),
        ));
    }
    packets
}

#[test]
fn every_profile_starts_answers_and_stops_without_a_message() {
    for profile in Profile::ALL {
        for interrupt in [InterruptKind::Message, InterruptKind::Line] {
            let config = Config {
                left_running: true,
                ..Config::new(profile)
            };
            let rig = active(config.clone(), interrupt);
            arrive(
                &rig,
                UdAddress {
                    virtual_lane: 15,
                    source_lid: 1,
                    ..UdAddress::default()
                },
                &Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, 7),
            );
            rig.run(MOMENT);
            let [(header, reply)] = &take_sent(&rig)[..] else {
                panic!("not one reply")
            };
            assert_eq!(
                (header.lrh.source_lid, header.lrh.destination_lid),
                (LID, 1)
            );
            assert_eq!(
                (reply.tid(), reply.node_info().node_guid()),
                (7, config.node_guid)
            );
            assert!(rig.host.with(|_, board| board.dma_bytes()) <= 16 << 20);
            rig.finish();
            assert_eq!(rig.take_log(), [""; 0]);
        }
    }
}

#[test]
fn a_resume_allocates_nothing() {
    let rig = active(Config::default(), InterruptKind::Message);
    rig.adapter.stop();
    rig.host.with(|_, board| board.largest_buffer = Some(0));
    assert_eq!((rig.start(), rig.adapter.state()), (Ok(()), State::Running));
    rig.finish();
}

#[test]
fn the_firmware_gets_smaller_buffers_if_large_ones_are_refused() {
    let rig = Rig::new(Config::default(), InterruptKind::Message);
    rig.host
        .with(|_, board| board.largest_buffer = Some(255 << 10));
    assert_eq!(rig.start(), Ok(()));
    assert!(rig.take_log()[0].contains("no buffer of 256 KiB for the firmware area"));
    rig.finish();
}

#[test]
fn an_ethernet_port_is_left_alone() {
    let mut config = Config::default();
    config.ports[1].ethernet = true;
    let rig = active(config, InterruptKind::Message);
    assert_eq!(
        rig.adapter.port_status(2).unwrap().link_layer,
        LinkLayer::Ethernet
    );
    assert_eq!(
        rig.adapter.open_client(2),
        Err(mlx4_adapter::Error::EthernetPort)
    );
    assert_eq!(
        rig.take_log(),
        ["port 2 is an Ethernet port and is left alone"]
    );
    rig.finish();
}

#[test]
fn a_card_that_somebody_else_has_is_not_touched() {
    for (event, fault) in [
        (Event::ForeignOwner(true), Fault::Owned),
        (
            Event::FlashUpdate(true),
            Fault::Reset("a flash update holds the semaphore"),
        ),
    ] {
        let rig = Rig::new(
            Config {
                left_running: true,
                ..Config::default()
            },
            InterruptKind::Line,
        );
        rig.host.with(|card, board| card.inject(board, event));
        assert_eq!(rig.start(), Err(fault));
        assert_eq!(
            rig.host.with(|card, _| card.is_owned()),
            fault == Fault::Owned
        );
    }
}

#[test]
fn a_failed_card_is_reset_before_its_memory_goes_even_during_a_flash_update() {
    let rig = active(Config::default(), InterruptKind::Line);
    rig.host.with(|card, board| {
        card.inject(board, Event::FlashUpdate(true));
        card.inject(board, Event::Fatal);
    });
    rig.run(Duration::from_secs(1));
    assert_eq!(rig.adapter.state(), State::Failed);
    rig.finish();
}

#[test]
fn a_refused_announcement_of_a_subnet_manager_is_tried_again() {
    let rig = active(Config::default(), InterruptKind::Message);
    let client = rig.adapter.open_client(1).unwrap();
    let refusal = CommandFault {
        trigger: Trigger::Next("SET_PORT".parse().unwrap()),
        effect: Effect::Status(6),
    };
    rig.host.with(|card, _| card.add_fault(refusal));
    assert!(
        rig.adapter
            .set_capabilities(client, ib_mad::capability::IS_SM)
            .is_err()
    );
    rig.run(Duration::from_secs(1));
    assert_ne!(
        rig.adapter.port_status(1).unwrap().capability_mask & ib_mad::capability::IS_SM,
        0
    );
    rig.finish();
}

#[test]
fn an_impossible_answer_of_the_firmware_is_named_and_unwound() {
    for (command, offset, value, message) in [
        (
            "QUERY_FW",
            0x0b,
            2,
            "QUERY_FW failed: the interface revision is 0x2; firmware 2.11.500",
        ),
        (
            "QUERY_FW",
            0x00,
            0xff,
            "QUERY_FW failed: the firmware's page count is 0xff06",
        ),
        (
            "QUERY_FW",
            0x3c,
            0xc0,
            "QUERY_FW failed: the error buffer's place is 0x6",
        ),
        ("QUERY_FW", 0x34, 0x7f, "mapping failed: BAR0 is too small"),
        (
            "QUERY_DEV_CAP",
            0x37,
            0,
            "QUERY_DEV_CAP failed: the number of ports is 0x0",
        ),
        (
            "QUERY_DEV_CAP",
            0x37,
            3,
            "QUERY_DEV_CAP failed: the number of ports is 0x3",
        ),
        (
            "QUERY_DEV_CAP",
            0x82,
            0,
            "QUERY_DEV_CAP failed: a table's entry size is 0x0",
        ),
        (
            "QUERY_DEV_CAP",
            0x4b,
            16,
            "QUERY_DEV_CAP failed: log2 of the smallest page is 0x10",
        ),
        (
            "MAD_IFC",
            0x05,
            0x1c,
            "MAD_IFC failed: the MAD's status is 0x1c",
        ),
    ] {
        let rig = Rig::new(Config::default(), InterruptKind::Message);
        let fault = CommandFault {
            trigger: Trigger::Next(command.parse().unwrap()),
            effect: Effect::Corrupt { offset, value },
        };
        rig.host.with(|card, _| card.add_fault(fault));
        assert!(rig.start().is_err(), "{message}");
        let log = rig.take_log();
        assert!(
            log.len() == 1 && log[0].starts_with(message),
            "{log:?} for {message}"
        );
        assert_eq!(rig.start(), Ok(()));
        rig.finish();
    }
}

#[test]
fn both_rings_go_past_their_16_bit_counters() {
    const MADS: u64 = 66_000;
    const BURST: u64 = 100;
    let rig = active(Config::default(), InterruptKind::Message);
    let client = rig.adapter.open_client(1).unwrap();
    let wanted = Registration {
        all_responses: true,
        ..Registration::default()
    };
    let agent = rig.adapter.register(client, &wanted).unwrap();
    let (ourselves, prefix) = (Address::gsi(Lid(LID)), u64::from(agent.0) << 32);
    for first in (0..MADS).step_by(BURST as usize) {
        for tid in first..first + BURST {
            let mad = Mad::request(
                class::SUBN_ADM,
                method::GET_RESP,
                attribute::PATH_RECORD,
                0,
                prefix | tid,
            );
            rig.adapter
                .send_mad(client, agent, &ourselves, &mad.0, Default::default())
                .unwrap();
        }
        rig.run(MOMENT);
        let received = std::iter::from_fn(|| match rig.adapter.next_received(client, 256) {
            Ok(Next::Event(event)) => Some(event),
            _ => None,
        });
        assert!(
            received
                .map(|received| received.message.mad().tid() ^ prefix)
                .eq(first..first + BURST)
        );
        assert!(
            take_sent(&rig)
                .iter()
                .map(|(header, _)| u64::from(header.bth.psn))
                .eq(first..first + BURST)
        );
    }
    let totals = rig.adapter.statistics().snapshot_port(1);
    let queues = [
        QueueCounter::SendEntries,
        QueueCounter::ReceiveEntries,
        QueueCounter::Completions,
    ];
    assert_eq!(
        queues.map(|counter| totals.queue(counter)),
        [MADS, MADS, 2 * MADS]
    );
    assert_eq!(
        totals.mads(ClassGroup::Administration, MadCounter::Received),
        MADS
    );
    rig.finish();
}

#[test]
fn a_request_that_nobody_serves_is_refused_with_its_grh_turned_round() {
    let rig = active(Config::default(), InterruptKind::Message);
    let request = Mad::get(class::DEVICE, attribute::CLASS_PORT_INFO, 0, 9);
    let ours = (0xfe80_u128 << 112 | u128::from(Config::default().ports[0].guid)).to_be_bytes();
    let route = GlobalRoute {
        source_gid: [7; 16],
        destination_gid: ours,
        flow_label: 0xf4ca1,
        ..Default::default()
    };
    let address = UdAddress {
        global: Some(route),
        service_level: 3,
        source_qpn: 0x42,
        source_lid: 9,
        destination_qpn: 1,
        qkey: GSI_QKEY,
        ..UdAddress::default()
    };
    arrive(&rig, address, &request);
    rig.run(MOMENT);
    let [(header, reply)] = &take_sent(&rig)[..] else {
        panic!("not one reply")
    };
    assert_eq!((reply.method(), reply.status()), (method::GET_RESP, 0x000c));
    assert_eq!(
        (
            header.lrh.destination_lid,
            header.lrh.service_level,
            header.bth.destination_qpn
        ),
        (9, 3, 0x42)
    );
    let grh = header.grh.unwrap();
    assert_eq!(
        (grh.source_gid, grh.destination_gid, grh.flow_label),
        (ours, [7; 16], 0xf4ca1)
    );
    rig.finish();
}

#[test]
fn the_psn_and_the_completion_queue_go_past_their_24_bit_counters() {
    const BURST: usize = 112;
    const SENDS: usize = ((1 << 24) + 5000_usize).next_multiple_of(BURST);
    let rig = active(Config::default(), InterruptKind::Message);
    let client = rig.adapter.open_client(1).unwrap();
    let empty = SendRequest {
        address: Address::gsi(Lid(9)),
        ..SendRequest::default()
    };
    for first in (0..SENDS).step_by(BURST) {
        rig.host.with(|_, board| board.sent.clear());
        rig.adapter
            .post(client, Qp::Gsi, std::iter::repeat_n(empty, BURST))
            .unwrap();
        rig.run(Duration::from_millis(1));
        if first >= (1 << 24) - 1000 {
            let psns = take_sent(&rig)
                .into_iter()
                .map(|(header, _)| header.bth.psn as usize);
            assert!(psns.eq((first..first + BURST).map(|count| count % (1 << 24))));
        }
    }
    let totals = rig.adapter.statistics().snapshot_port(1);
    assert_eq!(
        [QueueCounter::SendEntries, QueueCounter::Completions].map(|counter| totals.queue(counter)),
        [SENDS as u64; 2]
    );
    assert_eq!(rig.take_log(), [""; 0]);
    rig.finish();
}
