//! Raw sends: what reaches the wire, and what is refused.

use std::mem::offset_of;

use anyhow::Result;
use mlx4_abi::bus::{
    COMPLETION_FAILED, COMPLETION_SENT, PortInterface, SEND_IMMEDIATE, SEND_SOLICITED, SendRequest,
    status,
};
use mlx4_abi::mad::GlobalRoute;
use mlx4_card::Event;
use mlx4_kernel::Irql;
use mlx4_tests::{LID, tshark};
use mlx4sim::{Posted, WireFile, Work};

use super::{Bench, PEER};

/// LRH, BTH and DETH.
const HEADERS: usize = 8 + 12 + 8;
const ICRC: usize = 4;

#[test]
fn a_chain_goes_out_in_order_and_only_signalled_sends_complete() -> Result<()> {
    let bench = Bench::new();
    let mut chain: Vec<_> = (0..5).map(|id| bench.work(id)).collect();
    chain
        .iter_mut()
        .zip(20..)
        .for_each(|(work, lid)| work.to.lid = lid);
    chain[1].options = 0;
    assert_eq!(
        bench.child.post(1, &chain)?,
        Posted {
            status: status::SUCCESS,
            count: 5
        }
    );

    let lids: Vec<_> = bench
        .machine
        .adapter(0)
        .take_sent()
        .iter()
        .map(|sent| sent.bytes[3])
        .collect();
    assert_eq!(lids, [20, 21, 22, 23, 24]);
    let completions: Vec<_> = bench
        .completions()
        .iter()
        .map(|it| (it.id, it.qp, it.outcome))
        .collect();
    assert_eq!(completions, [0, 2, 3, 4].map(|id| (id, 1, COMPLETION_SENT)));
    bench.finish()
}

#[test]
fn zero_to_four_segments_are_gathered_and_padded() -> Result<()> {
    let bench = Bench::new();
    let shapes: [&[(usize, usize)]; 6] = [
        &[],
        &[(0, 256)],
        &[(3, 1)],
        &[(128, 128), (0, 128)],
        &[(1, 7), (100, 2), (50, 49)],
        &[(0, 64), (64, 64), (128, 1), (129, 127)],
    ];
    for shape in shapes {
        let segments = shape
            .iter()
            .map(|&(at, length)| bench.segment(at as u64, length as u32))
            .collect();
        assert_eq!(
            bench
                .child
                .post(
                    1,
                    &[Work {
                        segments,
                        ..bench.work(1)
                    }]
                )?
                .status,
            status::SUCCESS
        );
        let payload: Vec<u8> = shape
            .iter()
            .flat_map(|&(at, length)| bench.mad.0[at..][..length].to_vec())
            .collect();
        let packet = bench.machine.adapter(0).take_sent().remove(0).bytes;
        let padding = usize::from(packet[9] >> 4 & 3);
        assert_eq!(
            packet[HEADERS..packet.len() - ICRC - padding],
            payload,
            "{shape:?}"
        );
        assert_eq!(packet.len() % 4, 0);
    }
    bench.finish()
}

#[test]
fn tshark_reads_the_route_and_the_immediate_data_that_were_asked_for() -> Result<()> {
    let (bench, directory) = (Bench::new(), tempfile::tempdir()?);
    let path = directory.path().join("wire.pcap");
    let wire = WireFile::create(&path, &bench.machine, ib_mad::Keys::Shown)?;
    let mut work = Work {
        immediate: 0x0102_0304,
        ..bench.work(1)
    };
    work.options |= SEND_IMMEDIATE | SEND_SOLICITED;
    work.segments = (0..4).map(|part| bench.segment(part * 64, 64)).collect();
    (work.to.service_level, work.to.has_route) = (5, 1);
    let destination_gid = "fe80::2:c903:0:201".parse::<std::net::Ipv6Addr>()?.octets();
    work.to.route = GlobalRoute {
        destination_gid,
        flow_label: 0xf4ca1,
        traffic_class: 0x43,
        hop_limit: 0x83,
        ..Default::default()
    };
    assert_eq!(bench.child.post(1, &[work])?.status, status::SUCCESS);
    wire.flush()?;

    let numbers = [
        ("lrh.dlid", PEER.into()),
        ("lrh.slid", LID.into()),
        ("lrh.sl", 5),
        ("grh.flowlabel", 0xf4ca1),
        ("grh.tclass", 0x43),
        ("grh.hoplmt", 0x83),
        ("bth.opcode", 0x65),
        ("bth.se", 1),
        ("deth.q_key", 0x8001_0000),
    ];
    let fields = [
        &numbers.map(|(field, _)| field)[..],
        &["grh.sgid", "grh.dgid", "immdt"],
    ]
    .concat();
    let [row] = &tshark::read(&path, &fields)[..] else {
        panic!("not one packet")
    };
    assert_eq!(
        numbers.map(|(field, _)| (field, row.number(field))),
        numbers
    );
    assert_eq!(row.text("immdt").replace(':', ""), "01020304");
    assert_eq!(row.text("grh.dgid"), "fe80::2:c903:0:201");
    let guid = bench.machine.adapter(0).port(1).unwrap().guid;
    assert_eq!(
        row.text("grh.sgid")
            .parse::<std::net::Ipv6Addr>()?
            .to_bits(),
        0xfe80 << 112 | u128::from(guid)
    );
    bench.finish()
}

#[test]
fn a_bad_request_is_reported_by_position_and_those_before_it_are_sent() -> Result<()> {
    let bench = Bench::new();
    let neighbour = bench.machine.adapter(0).child_driver(1)?;
    let foreign = neighbour.allocate_buffer(256)?.bus_address;
    type Damage<'a> = &'a dyn Fn(&mut Work);
    let cases: [(&str, Damage); 14] = [
        ("five segments", &|work| {
            work.segments = vec![bench.segment(0, 4); 5]
        }),
        ("257 bytes", &|work| work.segments[0].length = 257),
        ("an empty segment", &|work| work.segments[0].length = 0),
        ("past the buffer", &|work| {
            work.segments[0].bus_address += 4096 - 255
        }),
        ("an address that wraps", &|work| {
            work.segments[0].bus_address = u64::MAX - 8
        }),
        ("another client's buffer", &|work| {
            work.segments[0].bus_address = foreign
        }),
        ("a wrong key", &|work| work.segments[0].lkey ^= 1),
        ("an unknown option", &|work| work.options |= 0x100),
        ("service level", &|work| work.to.service_level = 16),
        ("QP number", &|work| work.to.qpn = 1 << 24),
        ("P_Key index", &|work| work.to.pkey_index = 0xffff),
        ("flow label", &|work| {
            (work.to.has_route, work.to.route.flow_label) = (1, 1 << 20)
        }),
        ("a flag of 2", &|work| work.to.has_route = 2),
        ("a reserved field", &|work| work.to.reserved = 1),
    ];
    for (index, (name, damage)) in cases.into_iter().enumerate() {
        let position = index % 3;
        let mut chain: Vec<_> = (0..4).map(|id| bench.work(id)).collect();
        damage(&mut chain[position]);
        assert_eq!(
            bench.child.post(1, &chain)?,
            Posted {
                status: status::INVALID,
                count: position
            },
            "{name}"
        );
        assert_eq!(
            bench.machine.adapter(0).take_sent().len(),
            position,
            "{name}"
        );
        assert!(
            bench.completed_ids().into_iter().eq(0..position as u64),
            "{name}"
        );
    }
    assert_eq!(
        bench.child.post(2, &[bench.work(0)])?,
        Posted {
            status: status::INVALID,
            count: 0
        }
    );
    drop(neighbour);
    bench.finish()
}

#[test]
fn null_and_misaligned_pointers_are_refused_and_a_looped_chain_ends() -> Result<()> {
    let bench = Bench::new();
    let kernel = bench.machine.kernel();
    let post = |first| {
        bench.child.call_raw(
            Irql::DISPATCH,
            offset_of!(PortInterface, post_send),
            &[1, first, 0],
        )
    };
    let request = kernel.allocate(2 * size_of::<SendRequest>());
    let set = |offset: usize, bytes: &[u8]| kernel.write(request + offset as u64, bytes);
    set(offset_of!(SendRequest, to.qpn), &[1])?;
    assert_eq!(post(0)?, status::INVALID);
    assert_eq!(post(request + 1)?, status::INVALID);
    for offset in [
        offset_of!(SendRequest, segment_count),
        offset_of!(SendRequest, kind),
    ] {
        set(offset, &[1])?;
        assert_eq!(post(request)?, status::INVALID, "a 1 at {offset}");
        set(offset, &[0])?;
    }
    assert!(bench.machine.adapter(0).take_sent().is_empty());
    set(offset_of!(SendRequest, next), &request.to_le_bytes())?;
    assert_eq!(post(request)?, status::QUEUE_FULL);

    for routine in [
        offset_of!(PortInterface, next_completion),
        offset_of!(PortInterface, register_agent),
        offset_of!(PortInterface, send_mad),
        offset_of!(PortInterface, next_received),
        offset_of!(PortInterface, local_mad),
        offset_of!(PortInterface, query_port),
        offset_of!(PortInterface, take_events),
        offset_of!(PortInterface, query_counters),
    ] {
        assert_eq!(
            bench.child.call_raw(Irql::PASSIVE, routine, &[0])?,
            status::INVALID,
            "routine at {routine}"
        );
    }
    bench.finish()
}

#[test]
fn a_full_queue_takes_sends_again_once_completions_are_fetched() -> Result<()> {
    let bench = Bench::new();
    let chain: Vec<_> = (0..100).map(|id| bench.work(id)).collect();
    let posted = [(); 3].map(|()| bench.child.post(1, &chain).unwrap());
    assert_eq!(
        posted[2],
        Posted {
            status: status::QUEUE_FULL,
            count: 56
        }
    );
    assert_eq!(bench.completions().len(), 256);
    assert_eq!(bench.child.post(1, &chain)?.count, 100);
    bench.finish()
}

#[test]
fn a_send_that_the_card_refuses_completes_with_its_syndrome_even_if_unsignalled() -> Result<()> {
    let bench = Bench::new();
    bench.machine.adapter(0).inject(Event::FailNextSend {
        port: 1,
        qp: 1,
        syndrome: 4,
    });
    bench.child.post(
        1,
        &[Work {
            options: 0,
            ..bench.work(8)
        }],
    )?;
    let [completion] = bench.completions()[..] else {
        panic!("not one completion")
    };
    assert_eq!(
        (completion.id, completion.outcome, completion.syndrome),
        (8, COMPLETION_FAILED, 4)
    );
    bench.finish()
}
