use ib_mad::exchange::TIMEOUT_NS;
use mlx4_trace::{Filter, PrintQueue, Step, Tracer};

use crate::fixtures::*;

/// Ten bits a byte at 115200 baud.
const SERIAL_NS_PER_BYTE: u64 = 86_806;

fn send(rig: &mut Rig, flags: u32, tid: u64) {
    rig.trace(sent(
        origin(flags, rig.debugger.now_ns),
        PLAIN_WQE,
        &get(tid),
    ));
}

fn answer(rig: &mut Rig, flags: u32, tid: u64) {
    rig.trace(received(
        origin(flags, rig.debugger.now_ns),
        &reply_to(&get(tid)),
    ));
}

fn printed_and_lost(text: &str) -> (usize, usize) {
    let losses = text.lines().filter_map(|line| {
        let count = line
            .strip_prefix("mlx4_bus[0] lost ")?
            .strip_suffix(" records")?;
        count.parse::<usize>().ok()
    });
    (text.matches(" send #").count(), losses.sum())
}

#[test]
fn a_serial_line_gets_a_twentieth_of_the_time_and_every_record_is_accounted_for() {
    let mut rig = Rig::new(256);
    rig.debugger.ns_per_byte = SERIAL_NS_PER_BYTE;
    for tid in 0..20_000 {
        send(&mut rig, 0x7f, tid);
        let calls = rig.debugger.calls.len();
        rig.step();
        assert!(rig.debugger.calls.len() <= calls + 1);
        rig.debugger.now_ns += 1_000_000;
    }
    let longest_call_ns = 511 * SERIAL_NS_PER_BYTE;
    let share_ns = rig.debugger.now_ns / 20;
    assert!(rig.debugger.printing_ns.abs_diff(share_ns) <= longest_call_ns);

    let drain_start_ns = rig.debugger.now_ns;
    let (printed, lost) = printed_and_lost(&rig.drain());
    assert_eq!(printed + lost, 20_000);
    assert_eq!(rig.queue.take_lost(), lost as u64);
    assert!(printed > 100, "{printed}");
    assert!(rig.debugger.now_ns - drain_start_ns < 10_200_000_000);
}

#[test]
fn records_print_by_their_own_flags_and_silent_ones_are_not_lost() {
    let mut rig = Rig::new(4);
    for flags in [0x2001; 10]
        .into_iter()
        .chain([0x01, 0x02, 0x2001, 0x04, 0x10])
    {
        send(&mut rig, flags, 0);
    }
    let text = rig.print();
    assert!(text.starts_with("mlx4_bus[0] lost 1 records\n"), "{text}");
    let banners: Vec<_> = text.split("==========").skip(1).step_by(2).collect();
    assert_eq!(banners, [" BTH ", " DETH ", " MLX WQE "]);
}

#[test]
fn sync_prints_at_once_and_only_once() {
    let mut rig = Rig::new(4);
    send(&mut rig, 0x1801, 7);
    assert_eq!(rig.debugger.calls.len(), 1);
    answer(&mut rig, 0x1801, 7);
    let text = rig.print();
    assert_eq!(text.matches("= LRH =").count(), 1);
    assert_eq!(text.matches("reply to #1").count(), 1);
}

#[test]
fn two_adapters_packets_do_not_mix() {
    let mut rig = Rig::new(4);
    let other = Tracer::new(4).unwrap();
    let mut other_queue = PrintQueue::new(&other).unwrap();
    other.set_slot(Some(5));
    for _ in 0..3 {
        send(&mut rig, 0x7f, 0);
        other.push(&mut sent(origin(0x7f, 0), GRH_WQE, &get(0)));
    }
    while (rig.step()).min(
        rig.printer
            .step(&other, &mut other_queue, &mut rig.debugger),
    ) != Step::Idle
    {}
    let text = rig.debugger.calls.concat();
    let packets = text.split("mlx4_bus[").skip(1);
    let mut shapes: Vec<_> = packets.map(|it| (&it[..1], it.lines().count())).collect();
    shapes.sort();
    assert_eq!(shapes, [[("0", 38); 3], [("5", 47); 3]].concat());
}

#[test]
fn pair_times_replies_and_names_what_got_none() {
    let mut rig = Rig::new(16);
    send(&mut rig, 0x800, 0xa1);
    send(&mut rig, 0x800, 0xb2);
    rig.debugger.now_ns = 200_000_000;
    send(&mut rig, 0x800, 0xa1);
    send(&mut rig, 0x800, 0xb2);
    rig.debugger.now_ns += 37_000;
    answer(&mut rig, 0x800, 0xa1);
    let replied = rig.print();
    let expected =
        "mlx4_bus[0] port 1 QP1 recv #5 at 0.200037\n\t reply to #1 after 37 us (2 tries): ";
    assert!(
        replied.starts_with(expected) && replied.lines().count() == 2,
        "{replied}"
    );

    assert!(matches!(rig.step(), Step::IdleFor(ns) if ns <= TIMEOUT_NS - 37_000));
    rig.debugger.now_ns += TIMEOUT_NS;
    let unanswered = rig.print().split_off(replied.len());
    let expected = "mlx4_bus[0] port 1 QP1 unanswered: send #2 at 0.000000, lid ffff, 2 tries: ";
    assert_eq!(unanswered, format!("{expected}{}\n", get(0xb2).summary()));
    assert_eq!(rig.step(), Step::Idle);
}

#[test]
fn a_late_printer_judges_by_the_records_times() {
    let mut rig = Rig::new(16);
    send(&mut rig, 0x800, 1);
    answer(&mut rig, 0x800, 1);
    rig.debugger.now_ns = 10 * TIMEOUT_NS;
    let text = rig.print();
    assert!(
        text.contains("reply to #1") && !text.contains("unanswered"),
        "{text}"
    );
}

#[test]
fn a_lost_reply_does_not_make_its_request_unanswered() {
    let mut rig = Rig::new(2);
    send(&mut rig, 0x800, 1);
    rig.print();
    for tid in 1..=3 {
        answer(&mut rig, 0x800, tid);
    }
    rig.debugger.now_ns += TIMEOUT_NS;
    assert_eq!(rig.drain(), "mlx4_bus[0] lost 1 records\n");
}

#[test]
fn a_reply_that_the_printer_could_not_see_leaves_its_request_undecided() {
    let changes: [fn(&mut Rig); 4] = [
        |rig| answer(rig, 0, 1),
        |rig| answer(rig, 0x2400, 1),
        |rig| answer(rig, 0x401, 1),
        |rig| {
            rig.tracer.set_filter(&Filter {
                port: Some(2),
                ..Filter::default()
            });
            answer(rig, 0x800, 1);
        },
    ];
    for (index, change) in changes.into_iter().enumerate() {
        let mut rig = Rig::new(16);
        send(&mut rig, 0x800, 1);
        change(&mut rig);
        rig.debugger.now_ns += TIMEOUT_NS;
        assert!(!rig.print().contains("unanswered"), "change {index}");
        rig.tracer.set_filter(&Filter::default());
        send(&mut rig, 0x800, 2);
        rig.debugger.now_ns += TIMEOUT_NS;
        assert_eq!(
            rig.print().matches("unanswered").count(),
            1,
            "change {index}"
        );
    }
}

#[test]
fn a_reply_after_the_verdict_is_late() {
    let mut rig = Rig::new(16);
    send(&mut rig, 0x800, 1);
    rig.debugger.now_ns = 2_500_000_000;
    assert!(rig.print().contains("unanswered: send #1"));
    answer(&mut rig, 0x800, 1);
    assert!(rig.print().contains("reply to #1 after 2500000 us (late)"));
}

#[test]
fn a_report_lists_the_last_records_of_a_flight_recorder() {
    let mut rig = Rig::new(256);
    rig.tracer.request_report();
    assert!(
        rig.print()
            .starts_with("mlx4_bus[0] no records before the error")
    );
    for tid in 0..100 {
        send(&mut rig, 0x2000, tid);
    }
    rig.tracer.request_report();
    let text = rig.print();
    let listed = text
        .lines()
        .skip(2)
        .map(|line| line.split(' ').nth(5).unwrap());
    assert!(
        listed.eq((85..=100).map(|sequence| format!("#{sequence}"))),
        "{text}"
    );
}
