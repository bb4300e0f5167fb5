//! QP0, QP1 and the agent.

use std::time::Duration;

use connectx::number::{PortNumber, SpecialQp};
use ib_mad::service::{Address, Outcome, Registration, SendOptions};
use ib_mad::{Mad, attribute, class, method};
use ib_wire::{GSI_QKEY, GlobalRoute, Lid, UdAddress};
use mlx4_abi::counters::{ClassGroup, MadCounter, PortSnapshot, QueueCounter};
use mlx4_adapter::{Next, RawSend};
use mlx4_bare::{Owner, Rig};
use mlx4_card::{Config, Event};
use mlx4_trace::WorkRequest;

use crate::{LID, MOMENT, SECOND, active, arrive, take_sent};

fn totals(rig: &Rig) -> PortSnapshot {
    rig.adapter
        .monitor()
        .port_totals(PortNumber::One)
        .snapshot()
}

fn events(owner: &Owner) -> impl Iterator<Item = ib_mad::service::Event> {
    std::iter::from_fn(|| match owner.next_received(256) {
        Ok(Next::Event(event)) => Some(event),
        _ => None,
    })
}

#[test]
fn both_rings_go_past_their_16_bit_counters() {
    const MADS: u64 = 66_000;
    const BURST: u64 = 100;
    let rig = active(Config::default());
    let owner = rig.owner();
    let agent = owner
        .register(&Registration {
            all_responses: true,
            ..Registration::default()
        })
        .unwrap();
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
            owner
                .send_mad(agent, &ourselves, &mad.0, SendOptions::default())
                .unwrap();
        }
        rig.run(MOMENT);
        assert!(
            events(&owner)
                .map(|event| event.message.mad().tid() ^ prefix)
                .eq(first..first + BURST)
        );
        assert!(
            take_sent(&rig)
                .iter()
                .map(|(header, _)| u64::from(header.bth.psn))
                .eq(first..first + BURST)
        );
    }
    let queues = [
        QueueCounter::SendEntries,
        QueueCounter::ReceiveEntries,
        QueueCounter::Completions,
    ];
    assert_eq!(
        queues.map(|counter| totals(&rig).queue(counter)),
        [MADS, MADS, 2 * MADS]
    );
    assert_eq!(
        totals(&rig).mads(ClassGroup::Administration, MadCounter::Received),
        MADS
    );
    rig.finish();
}

#[test]
fn the_psn_and_the_completion_queue_go_past_their_24_bit_counters() {
    const BURST: usize = 112;
    const SENDS: usize = ((1 << 24) + 5000_usize).next_multiple_of(BURST);
    let rig = active(Config::default());
    let (owner, to) = (rig.owner(), (&Address::gsi(Lid(9))).into());
    let request = WorkRequest {
        wr_id: 0,
        wr_type: 0,
        send_opt: 0,
        immediate_data: 0,
    };
    let empty = RawSend {
        request,
        to: &to,
        segments: &[],
    };
    for first in (0..SENDS).step_by(BURST) {
        rig.host.with(|_, board| board.sent.clear());
        owner
            .post(SpecialQp::Gsi, std::iter::repeat_n(Ok(empty), BURST))
            .unwrap();
        rig.run(Duration::from_millis(1));
        if first >= (1 << 24) - 1000 {
            let psns = take_sent(&rig)
                .into_iter()
                .map(|(header, _)| header.bth.psn as usize);
            assert!(psns.eq((first..first + BURST).map(|count| count % (1 << 24))));
        }
    }
    let counters = [QueueCounter::SendEntries, QueueCounter::Completions];
    assert_eq!(
        counters.map(|counter| totals(&rig).queue(counter)),
        [SENDS as u64; 2]
    );
    assert_eq!(rig.take_log(), [""; 0]);
    rig.finish();
}

#[test]
fn a_request_that_nobody_serves_is_refused_with_its_grh_turned_round() {
    let rig = active(Config::default());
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
    arrive(
        &rig,
        address,
        &Mad::get(class::DEVICE, attribute::CLASS_PORT_INFO, 0, 9).0,
    );
    rig.run(MOMENT);
    let [(header, reply)] = take_sent(&rig).try_into().expect("one reply");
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
fn the_firmware_s_trap_reaches_the_manager_whatever_its_source_qp() {
    let rig = active(Config::default());
    for (qp, source_qp) in [(0, 0), (0, 0x40), (1, 0), (1, 1)] {
        rig.inject(Event::Trap {
            port: 1,
            qp,
            source_qp,
        });
        rig.run(MOMENT);
        let [(header, trap)] = take_sent(&rig).try_into().expect("one trap");
        assert_eq!(
            (
                trap.method(),
                header.lrh.destination_lid,
                header.bth.destination_qpn
            ),
            (method::TRAP, 1, qp.into())
        );
    }
}

#[test]
fn an_smp_of_no_hops_needs_the_m_key() {
    let rig = active(Config::default());
    rig.inject(Event::SetMKey {
        port: 1,
        key: 0x1234,
        protection: 2,
    });
    let owner = rig.owner();
    let agent = owner.register(&Registration::default()).unwrap();
    for (key, outcome) in [(0x1234_u64, Outcome::Response), (0x9999, Outcome::TimedOut)] {
        let mut mad = Mad::get(class::SUBN_DIRECTED, attribute::PORT_INFO, 0, key);
        mad.0[24..32].copy_from_slice(&key.to_be_bytes());
        // DrSLID and DrDLID are permissive.
        mad.0[32..36].fill(0xff);
        owner
            .send_mad(
                agent,
                &Address::directed(),
                &mad.0,
                SendOptions {
                    timeout_ms: 100,
                    ..SendOptions::default()
                },
            )
            .unwrap();
        rig.run(SECOND);
        assert_eq!(
            events(&owner)
                .map(|event| event.outcome)
                .collect::<Vec<_>>(),
            [outcome]
        );
    }
}

#[test]
fn unanswered_requests_are_all_counted_or_the_count_is_marked_as_a_lower_bound() {
    for (requests, is_exact) in [(2000, true), (5000, false)] {
        let rig = active(Config::default());
        let owner = rig.owner();
        let agent = owner.register(&Registration::default()).unwrap();
        for tid in 0..requests {
            let mad = Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, tid);
            let options = SendOptions {
                timeout_ms: 200,
                retries: is_exact.into(),
                ..SendOptions::default()
            };
            owner
                .send_mad(agent, &Address::gsi(Lid(9)), &mad.0, options)
                .unwrap();
        }
        let unanswered = || totals(&rig).mads(ClassGroup::Performance, MadCounter::Unanswered);
        rig.run(4 * SECOND);
        assert_eq!(unanswered(), 0);
        rig.run(6 * SECOND);
        assert_eq!(
            (
                unanswered() == requests,
                totals(&rig).lower_bounds & PortSnapshot::UNANSWERED_LOWER_BOUND == 0
            ),
            (is_exact, is_exact)
        );
    }
}
