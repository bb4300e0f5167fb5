//! What each StatFlags bit makes the built driver print.

use ib_mad::{Mad, attribute, class};
use mlx4_abi::bus::{SEND_IMMEDIATE, SEND_SIGNALED, status};
use mlx4_abi::mad::{Address, GlobalRoute};
use mlx4_card::Activity;
use mlx4_kernel::{Irql, RegistryValue};
use mlx4_tests::trace_text::{Traced, lost, packets};
use mlx4_tests::{LID, active};
use mlx4sim::{Adapter, Machine, Work, packet};

const PEER: u16 = 5;

fn request() -> Mad {
    Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, 0x1234)
}

fn route() -> GlobalRoute {
    GlobalRoute {
        source_gid: 0xfe80_0000_0000_0000_0002_c903_0000_0101_u128.to_be_bytes(),
        destination_gid: 0xfe80_0000_0000_0000_0002_c903_0000_0201_u128.to_be_bytes(),
        flow_label: 0xf4ca1,
        traffic_class: 0x43,
        hop_limit: 0x83,
        reserved: 0,
    }
}

/// A machine that has nothing left to say about starting.
fn tracing(flags: u32) -> Machine {
    let machine = active(Machine::builder().single_port().set("StatFlags", flags));
    machine.drain_debug_text().unwrap();
    machine
}

/// Posts a MAD on QP1, cut into `pieces`, and returns the request as it was posted.
fn post(adapter: &Adapter, route: Option<GlobalRoute>, pieces: usize, options: u32) -> Work {
    let child = adapter.child_driver(1).unwrap();
    let buffer = child.allocate_buffer(4096).unwrap();
    let mad = request();
    let pieces = mad.0.chunks(256 / pieces.max(1)).take(pieces).enumerate();
    let work = Work {
        id: 0x2a,
        options: options | SEND_SIGNALED,
        immediate: if options == 0 { 0 } else { 0xdead_beef },
        to: Address {
            qpn: 1,
            qkey: packet::GSI_QKEY,
            lid: PEER,
            service_level: 4,
            has_route: route.is_some().into(),
            route: route.unwrap_or_default(),
            ..Address::default()
        },
        segments: pieces
            .map(|(index, piece)| child.stage(buffer, 513 * index, piece).unwrap())
            .collect(),
    };
    let posted = child.post(1, std::slice::from_ref(&work)).unwrap();
    assert_eq!(posted.status, status::SUCCESS);
    work
}

fn only_packet(machine: &Machine) -> Traced {
    let log = machine.drain_debug_text().unwrap();
    let [packet] = packets(&log).try_into().unwrap_or_else(|_| panic!("{log}"));
    assert_eq!(log.lines().count(), 1 + packet.lines.len(), "{log}");
    packet
}

/// Changes StatFlags as a user would, with a device restart.
fn restart_with(machine: &Machine, flags: u32) {
    machine.set_parameter("StatFlags", RegistryValue::dword(flags));
    machine.adapter(0).restart().unwrap();
    machine.adapter(0).activate(1, LID).unwrap();
    machine.drain_debug_text().unwrap();
}

#[test]
fn each_bit_alone_prints_its_block_and_no_other() {
    let blocks = [
        (0x001, "LRH", 7),
        (0x002, "BTH", 8),
        (0x004, "DETH", 2),
        (0x008, "GRH", 8),
        (0x010, "MLX WQE", 5),
        (0x020, "UD HEADER", 1),
        (0x040, "SEND WR on QP 0x1 (0x", 8),
        (0x080, "RAW WQE", 8),
    ];
    let machine = tracing(0);
    for (bit, banner, fields) in blocks {
        restart_with(&machine, bit);
        post(machine.adapter(0), Some(route()), 1, 0);
        let packet = only_packet(&machine);
        assert!(packet.banners()[0].starts_with(banner), "{packet:#?}");
        assert_eq!(
            (packet.banners().len(), packet.lines.len()),
            (1, 1 + fields)
        );
    }
    machine.finish().unwrap();
}

#[test]
fn zero_the_modifiers_quiet_and_grh_without_a_grh_print_nothing() {
    let machine = tracing(0);
    for flags in [0, 0x8, 0x1400, 0x2000, 0x3fff] {
        restart_with(&machine, flags);
        post(machine.adapter(0), None, 1, 0);
        machine.adapter(0).receive_mad(1, PEER, &request());
        assert_eq!(machine.adapter(0).take_sent().len(), 2);
        assert_eq!(machine.drain_debug_text().unwrap(), "", "{flags:#x}");
    }
    machine.finish().unwrap();
}

/// Also the report that `DbgPrintEx` showed nothing: the kernel host keeps only
/// what Windows' default filter masks let through.
#[test]
fn all_seven_blocks_are_visible_by_default_in_at_most_three_calls() {
    let machine = tracing(0x7f);
    for (route, lines) in [(None, 37), (Some(route()), 46)] {
        let calls_before = machine.kernel().statistics().debug_prints;
        post(machine.adapter(0), route, 1, 0);
        assert_eq!(only_packet(&machine).lines.len(), lines);
        assert!(machine.kernel().statistics().debug_prints - calls_before <= 3);
    }
    machine.finish().unwrap();
}

#[test]
fn the_work_request_prints_with_every_segment() {
    let machine = tracing(0x160);
    for (pieces, route) in [(0, None), (2, None), (4, Some(route()))] {
        let work = post(machine.adapter(0), route, pieces, SEND_IMMEDIATE);
        let packet = only_packet(&machine);
        let field = |name: &str| packet.hex("SEND WR", name);
        let request_fields = ["wr_type", "wr_id", "send_opt", "immediate_data", "num_ds"];
        assert_eq!(
            request_fields.map(field),
            [0, 0x2a, 5, 0xdead_beef, pieces as u64]
        );
        for (index, segment) in work.segments.iter().enumerate() {
            let traced = ["va", "length", "lkey"].map(|name| field(&format!("ds[{index}].{name}")));
            assert_eq!(
                traced,
                [
                    segment.bus_address,
                    segment.length.into(),
                    segment.lkey.into()
                ]
            );
        }
        let summary = format!("{}, imm_present 1, imm deadbeef", u8::from(route.is_some()));
        assert_eq!(packet.text("UD HEADER", "grh_present"), summary);
        assert_eq!(
            packet.lines.last().unwrap().contains("Get PortCounters"),
            pieces != 0
        );
    }
    machine.finish().unwrap();
}

#[test]
fn raw_shows_the_wqe_that_the_card_read() {
    let machine = tracing(0x80);
    let (sender, read_by_card) = std::sync::mpsc::channel();
    machine.adapter(0).observe(move |_, activity| {
        if let Activity::SendWqe { wqe, .. } = activity {
            let hex: String = wqe.iter().map(|byte| format!("{byte:02x}")).collect();
            sender.send(hex).unwrap();
        }
    });
    for route in [Some(route()), None] {
        post(machine.adapter(0), route, 2, 0);
        let packet = only_packet(&machine);
        let words = packet.lines[1..]
            .iter()
            .flat_map(|row| row.split(' ').skip(1));
        assert_eq!(words.collect::<String>(), read_by_card.try_recv().unwrap());
    }
    machine.finish().unwrap();
}

#[test]
fn sync_prints_from_the_post_before_the_packet_leaves() {
    let machine = tracing(0x107f);
    let (sender, events) = std::sync::mpsc::channel();
    let printed = sender.clone();
    machine
        .kernel()
        .on_debug_print(move |print| _ = printed.send(Some(print.irql)));
    machine
        .adapter(0)
        .on_send(move |_, _| _ = sender.send(None));
    post(machine.adapter(0), Some(route()), 1, 0);
    machine.drain().unwrap();
    let print = Some(Irql::DISPATCH);
    assert_eq!(
        events.try_iter().collect::<Vec<_>>(),
        [print, print, print, None]
    );
    machine.finish().unwrap();
}

#[test]
fn quiet_records_for_the_report_of_a_fatal_error() {
    let machine = tracing(0x2000);
    post(machine.adapter(0), None, 1, 0);
    assert_eq!(machine.drain_debug_text().unwrap(), "");
    machine.adapter(0).inject(mlx4_card::Event::Fatal);
    let log = machine.drain_debug_text().unwrap();
    let (_, report) = log
        .split_once("last records before the error:\n")
        .expect(&log);
    let mut listed = report.lines().take_while(|line| line.starts_with('\t'));
    assert!(
        listed.any(|line| line.starts_with("\t port 1 QP1 send #")),
        "{log}"
    );
    machine.finish().unwrap();
}

#[test]
fn recv_adds_received_packets_with_what_their_cqe_says() {
    let machine = tracing(0x47f);
    let mut response = request();
    response.set_method(0x81);
    let address = ib_wire::UdAddress {
        service_level: 6,
        ..packet::address(&response, PEER, LID)
    };
    machine
        .adapter(0)
        .receive(1, &packet::build(&address, &response.0));
    let packet = only_packet(&machine);
    assert_eq!((packet.is_send, packet.port, packet.qp), (false, 1, 1));
    assert_eq!(packet.banners(), ["UD HEADER", "LRH", "BTH", "DETH"]);
    let lrh = ["service_level", "packet_length", "source_lid"].map(|name| packet.hex("LRH", name));
    assert_eq!(lrh, [6, 72, PEER.into()]);
    assert_eq!(
        [packet.hex("BTH", "pkey"), packet.hex("DETH", "source_qpn")],
        [0xffff, 1]
    );
    assert!(!packet.lines.concat().contains("psn"));

    restart_with(&machine, 0x7f);
    machine.adapter(0).receive_mad(1, PEER, &response);
    assert_eq!(machine.drain_debug_text().unwrap(), "");
    machine.finish().unwrap();
}

#[test]
fn mad_is_one_line_and_data_is_the_attribute() {
    let mut set = Mad::set(class::SUBN_DIRECTED, attribute::PORT_INFO, 7, 0xabc);
    assert!(set.set_route(&[1, 3]));
    set.smp_data_mut()[16..18].copy_from_slice(&[0x12, 0x34]);
    let machine = tracing(0x100);
    let send = || {
        let program = machine.adapter(0).open_port(1).unwrap();
        program.send(0, &set).unwrap();
        only_packet(&machine)
    };
    let line = "SubnDR Set PortInfo mod 0x7 tid 0x0000000100000abc route 0,1,3";
    assert_eq!(send().lines, [line]);

    restart_with(&machine, 0x200);
    let packet = send();
    assert_eq!(packet.banners(), ["MAD DATA"]);
    assert_eq!(packet.text("MAD DATA", "LID"), "4660");
    machine.finish().unwrap();
}

#[test]
fn behind_a_serial_debugger_printed_plus_lost_equals_sent() {
    let builder = Machine::builder()
        .set("StatFlags", 0x7f)
        .set("TraceRecords", 256);
    let machine = active(builder.kernel(|kernel| kernel.debugger_baud = Some(115_200)));
    machine.drain_debug_text().unwrap();
    let (kernel, adapter) = (machine.kernel(), machine.adapter(0));
    let (start, held_before) = (kernel.now(), kernel.statistics().debugger_time);
    let program = adapter.open_port(1).unwrap();
    for _ in 0..1000 {
        program.send(PEER, &request()).unwrap();
        kernel
            .advance(std::time::Duration::from_millis(10))
            .unwrap();
    }
    let held = kernel.statistics().debugger_time - held_before;
    let longest_call = std::time::Duration::from_millis(50);
    assert!(
        held <= (kernel.now() - start) / 20 + longest_call,
        "{held:?}"
    );
    assert!(held > longest_call);

    assert_eq!(adapter.take_sent().len(), 1000);
    drop(program);
    machine.finish().unwrap();
    let log = machine.take_debug_text();
    let printed = packets(&log);
    assert!(lost(&log) > 0 && printed.iter().all(|packet| packet.lines.len() == 37));
    assert_eq!(printed.len() as u64 + lost(&log), 1000);
}
