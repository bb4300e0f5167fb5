//! The debugger's text when something on the fabric goes wrong.

use std::time::Duration;

use ib_mad::{Mad, attribute, class, method};
use mlx4_abi::ioctl::status::GetStatus;
use mlx4_card::Event;
use mlx4_tests::active;
use mlx4_tests::trace_text::packets;
use mlx4sim::Machine;

const PAIR: u32 = 0x800;
const EVERYTHING: u32 = 0xfff;
const PEER: u16 = 5;
const KEY: u64 = 0x1122_3344_5566_7788;

fn tracing(flags: u32, show_keys: bool) -> Machine {
    let builder = Machine::builder().single_port().set("StatFlags", flags);
    let machine = active(builder.set("ShowKeys", show_keys.into()));
    machine.drain_debug_text().unwrap();
    machine
}

/// The number of the next record. The port's changes have taken the first few.
fn next_sequence(machine: &Machine) -> u64 {
    let program = machine.adapter(0).open().unwrap();
    program.list(&GetStatus::default(), 2).unwrap().0.recorded + 1
}

fn reply_to(request: &Mad) -> Mad {
    let mut reply = request.clone();
    reply.set_method(method::GET_RESP);
    reply
}

/// Whether either half of the key shows, however its digits are grouped.
fn shows_key(text: &str) -> bool {
    let text = text.replace(' ', "");
    text.contains("11223344") || text.contains("55667788") || text.contains(&KEY.to_string())
}

#[test]
fn a_request_that_times_out_is_named_by_route_and_tid() {
    let machine = tracing(PAIR, false);
    let adapter = machine.adapter(0);
    let program = adapter.open_port(1).unwrap();
    let first = next_sequence(&machine);
    let node_info = |route: &[u8], tid| {
        let mut mad = Mad::get(class::SUBN_DIRECTED, attribute::NODE_INFO, 0, tid);
        assert!(mad.set_route(route));
        program.send(0, &mad).unwrap();
        adapter.take_sent().remove(0).mad()
    };
    let mut reply = reply_to(&node_info(&[1, 10, 18], 0xa1));
    reply.set_returning(true);
    machine.kernel().advance(Duration::from_millis(5)).unwrap();
    adapter.receive_mad(1, 0, &reply);
    for _ in 0..4 {
        node_info(&[1, 10, 19], 0xb2);
        machine
            .kernel()
            .advance(Duration::from_millis(200))
            .unwrap();
    }
    machine.kernel().advance(Duration::from_secs(3)).unwrap();

    let log = machine.drain_debug_text().unwrap();
    let [_, answered, unanswered] = log.lines().collect::<Vec<_>>()[..] else {
        panic!("{log}");
    };
    let micros = answered
        .strip_prefix(&format!("\t reply to #{first} after "))
        .expect(&log);
    let micros: u32 = micros.split(' ').next().unwrap().parse().unwrap();
    assert!((5000..6000).contains(&micros), "{log}");
    assert!(
        unanswered.starts_with(&format!(
            "mlx4_bus[0] port 1 QP0 unanswered: send #{} ",
            first + 2
        )),
        "{log}"
    );
    let request = "4 tries: SubnDR Get NodeInfo mod 0x0 tid 0x00000001000000b2 route 0,1,10,19";
    assert!(unanswered.ends_with(request), "{log}");
    drop(program);
    machine.finish().unwrap();
}

#[test]
fn pair_shows_a_failed_completion() {
    let machine = tracing(PAIR, false);
    let adapter = machine.adapter(0);
    adapter.inject(Event::FailNextSend {
        port: 1,
        qp: 1,
        syndrome: 4,
    });
    let response = reply_to(&Mad::get(
        class::PERFORMANCE,
        attribute::PORT_COUNTERS,
        0,
        1,
    ));
    let program = adapter.open_port(1).unwrap();
    program.send(PEER, &response).unwrap();
    let log = machine.drain_debug_text().unwrap();
    let [failure] = &packets(&log)[..] else {
        panic!("{log}");
    };
    assert!(
        failure.lines[0].starts_with("failed: local protection error, syndrome 04"),
        "{log}"
    );
    drop(program);
    machine.finish().unwrap();
}

#[test]
fn a_query_without_the_m_key_gets_no_reply_and_a_decoded_trap() {
    let machine = tracing(EVERYTHING, false);
    let adapter = machine.adapter(0);
    adapter.inject(Event::SetMKey {
        port: 1,
        key: KEY,
        protection: 2,
    });
    let first = next_sequence(&machine);
    let mut query = Mad::get(class::SUBN_LID_ROUTED, attribute::PORT_INFO, 1, 0x77);
    adapter.receive_mad(1, PEER, &query);
    machine.kernel().advance(Duration::from_secs(3)).unwrap();

    let sent = adapter.take_sent();
    assert!(!sent.is_empty() && sent.iter().all(|it| it.mad().method() == method::TRAP));
    assert_eq!(
        sent[0].header().lrh.destination_lid,
        adapter.port(1).unwrap().sm_lid
    );
    let log = machine.drain_debug_text().unwrap();
    assert!(log.contains("trap 256 (bad M_Key)"), "{log}");
    assert!(
        log.contains(&format!("QP0 unanswered: recv #{first} ")),
        "{log}"
    );

    let program = adapter.open().unwrap();
    let local = program.local_mad(1, &query).unwrap();
    assert_eq!(
        (local.status(), local.port_info().lid()),
        (0, mlx4_tests::LID)
    );

    query.set_m_key(KEY);
    adapter.receive_mad(1, PEER, &query);
    let reply = adapter.take_sent().pop().unwrap().mad();
    assert_eq!(reply.smp_data()[..8], KEY.to_be_bytes());
    let log = log + &machine.drain_debug_text().unwrap();
    assert!(
        log.contains("GetResp PortInfo") && !shows_key(&log),
        "{log}"
    );
    drop(program);
    machine.finish().unwrap();
}

#[test]
fn no_key_reaches_the_debugger_unless_asked_for() {
    // Class, attribute, and the key's offset in the MAD.
    let places = [
        (class::SUBN_LID_ROUTED, attribute::NODE_INFO, 24),
        (class::SUBN_LID_ROUTED, 0xff00, 24),
        (class::SUBN_LID_ROUTED, attribute::PORT_INFO, 64),
        (class::SUBN_LID_ROUTED, attribute::SM_INFO, 72),
        (class::SUBN_ADM, attribute::PATH_RECORD, 36),
        (class::SUBN_ADM, attribute::PORT_INFO_RECORD, 60),
        (class::CONGESTION, 0x14, 24),
    ];
    for (flags, show_keys) in [
        (EVERYTHING, false),
        (0x1000 | EVERYTHING, false),
        (EVERYTHING, true),
    ] {
        let machine = tracing(flags, show_keys);
        let program = machine.adapter(0).open_port(1).unwrap();
        for (class, attribute, offset) in places {
            let mut mad = Mad::set(class, attribute, 0, 1);
            mad.0[offset..offset + 8].copy_from_slice(&KEY.to_be_bytes());
            program.send(PEER, &mad).unwrap();
            machine.adapter(0).receive_mad(1, PEER, &reply_to(&mad));
            let log = machine.drain_debug_text().unwrap();
            assert_eq!(
                (log.matches("MAD DATA").count(), shows_key(&log)),
                (2, show_keys),
                "{log}"
            );
        }
        drop(program);
        machine.finish().unwrap();
    }
}

#[test]
fn a_hostile_node_description_stays_text() {
    let hostile = b"%n%s\nmlx4_bus[0] lost 9 records\x1b[2J\r<exec cmd=\"q\">x</exec>\xff";
    let mut reply = reply_to(&Mad::get(
        class::SUBN_LID_ROUTED,
        attribute::NODE_DESCRIPTION,
        0,
        1,
    ));
    reply.smp_data_mut()[..hostile.len()].copy_from_slice(hostile);
    let machine = tracing(0x600, false);
    machine.adapter(0).receive_mad(1, PEER, &reply);
    let log = machine.drain_debug_text().unwrap();
    assert_eq!(
        log.lines().count(),
        1 + packets(&log)[0].lines.len(),
        "{log}"
    );
    let line = log
        .lines()
        .find(|line| line.contains("lost 9"))
        .expect(&log);
    assert!(line.contains("2J") && line.contains("exec"), "{line}");
    assert!(
        line[2..]
            .bytes()
            .all(|byte| (b' '..=b'~').contains(&byte) && byte != b'<'),
        "{line}"
    );
    machine.finish().unwrap();
}
