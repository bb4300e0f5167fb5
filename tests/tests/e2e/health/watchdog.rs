//! The watchdog of the built driver, on the simulated clock.

use std::time::Duration;

use ib_mad::{Mad, attribute, class, method};
use mlx4_abi::bus::{COMPLETION_CANCELLED, COMPLETION_FAILED, COMPLETION_SENT, SEND_SIGNALED};
use mlx4_abi::counters::{
    AdapterCounter, AdapterSnapshot, ClassGroup, LinkCounter, MadCounter, PortSnapshot,
    QueueCounter,
};
use mlx4_abi::ioctl::counters::GetCounters;
use mlx4_abi::mad::Address;
use mlx4_card::{Counter, Event, Profile};
use mlx4_tests::{Run, active};
use mlx4sim::{ChildDriver, Machine, Work};

const PORT_CHANGE_EVENT: u8 = 0x09;
const ECC_EVENT: u8 = 0x0e;
const LOCAL_PROTECTION_ERROR: u8 = 0x04;
const FLUSHED: u8 = 0x05;

fn machine() -> Machine {
    let machine = active(Machine::builder());
    machine.take_debug_text();
    machine
}

/// What the driver prints in the next `seconds`.
fn after(machine: &Machine, seconds: u64) -> String {
    machine
        .kernel()
        .advance(Duration::from_secs(seconds))
        .unwrap();
    machine.take_debug_text()
}

fn totals(machine: &Machine) -> (AdapterSnapshot, PortSnapshot) {
    let (counters, ports) = machine
        .adapter(0)
        .open()
        .unwrap()
        .list(&GetCounters {}, 2)
        .unwrap();
    (counters.totals, ports[0].totals)
}

/// Posts sends with these ids on QP1.
fn post(child: &ChildDriver, ids: std::ops::Range<u64>) {
    let mad = Mad::request(
        class::SUBN_ADM,
        method::GET_RESP,
        attribute::PATH_RECORD,
        0,
        0,
    );
    let segment = child
        .stage(child.allocate_buffer(256).unwrap(), 0, &mad.0)
        .unwrap();
    let to = Address {
        lid: 9,
        qpn: 1,
        qkey: ib_wire::GSI_QKEY,
        ..Address::default()
    };
    let work = |id| Work {
        id,
        options: SEND_SIGNALED,
        to,
        segments: vec![segment],
        ..Work::default()
    };
    let chain: Vec<_> = ids.map(work).collect();
    assert_eq!(child.post(1, &chain).unwrap().count, chain.len());
}

/// Each waiting completion's id, outcome and syndrome.
fn completions(child: &ChildDriver) -> Vec<(u64, u8, u8)> {
    let all = std::iter::from_fn(|| child.next_completion().unwrap());
    all.map(|completion| (completion.id, completion.outcome, completion.syndrome))
        .collect()
}

#[track_caller]
fn assert_once(text: &str, message: &str) {
    assert_eq!(text.matches(message).count(), 1, "{message:?} in:\n{text}");
}

#[test]
fn a_healthy_idle_card_gives_no_message_and_no_recovery() {
    for (profile, intx) in Profile::ALL.into_iter().zip([true, false, false]) {
        let machine = active(Machine::builder().profile(profile).intx(intx));
        machine.take_debug_text();
        assert_eq!(after(&machine, 180), "");
        let (adapter, port) = totals(&machine);
        for counter in [
            AdapterCounter::LostInterrupts,
            AdapterCounter::EventStorms,
            AdapterCounter::FatalErrors,
        ] {
            assert_eq!(adapter.get(counter), 0, "{}", counter.name());
        }
        assert_eq!(
            (port.queue(QueueCounter::QueueRestarts), port.lower_bounds),
            (0, 0)
        );
        machine.finish().unwrap();
    }
}

#[test]
fn counters_are_read_every_five_seconds_so_that_a_later_clear_loses_nothing() {
    let machine = machine();
    machine.adapter(0).inject(Event::Traffic {
        port: 1,
        bytes: 4096,
    });
    after(&machine, 6);
    machine.adapter(0).inject(Event::ClearCounters { port: 1 });
    let (_, port) = totals(&machine);
    assert_eq!(
        (
            port.link(LinkCounter::XmitBytes),
            port.is_exact(LinkCounter::XmitBytes)
        ),
        (4096, false)
    );
    machine.finish().unwrap();
}

#[test]
fn overflows_are_reported_as_changes_at_most_once_a_minute_for_each_port() {
    let machine = machine();
    let overflow = |port, amount| {
        machine.adapter(0).inject(Event::Count {
            port,
            counter: Counter::Vl15Dropped,
            amount,
        })
    };
    overflow(1, 3);
    assert_once(
        &after(&machine, 6),
        "port 1: receive queue full 0, overflows 3 since",
    );
    overflow(1, 4);
    overflow(2, 1);
    let soon = after(&machine, 45);
    assert_once(&soon, "port 2: receive queue full 0, overflows 1 since");
    assert!(!soon.contains("port 1"), "{soon}");
    overflow(1, 5);
    assert_once(
        &after(&machine, 25),
        "port 1: receive queue full 0, overflows 9 since",
    );
    assert_eq!(after(&machine, 130), "");
    machine.finish().unwrap();
}

#[test]
fn a_client_that_does_not_read_is_reported_with_what_it_lost() {
    let machine = machine();
    let program = machine.adapter(0).open_port(1).unwrap();
    for tid in 0..ib_mad::service::limits::RECEIVED as u32 + 44 {
        let response = Mad::request(
            class::SUBN_ADM,
            method::GET_RESP,
            attribute::PATH_RECORD,
            0,
            program.tid(tid),
        );
        machine.adapter(0).receive_mad(1, 1, &response);
        if tid % 50 == 0 {
            machine.kernel().advance(Duration::from_millis(1)).unwrap();
        }
    }
    assert_once(
        &after(&machine, 6),
        "port 1: receive queue full 44, overflows 0 since",
    );
    assert_eq!(
        totals(&machine)
            .1
            .mads(ClassGroup::Administration, MadCounter::Dropped),
        44
    );
}

#[test]
fn a_full_send_queue_is_counted_but_not_shown_by_default() {
    let machine = machine();
    let child = machine.adapter(0).child_driver(1).unwrap();
    machine.adapter(0).inject(Event::StallSends);
    let posted = child
        .post(
            1,
            &vec![
                Work {
                    to: Address {
                        qpn: 1,
                        ..Address::default()
                    },
                    ..Work::default()
                };
                128
            ],
        )
        .unwrap();
    assert_eq!(
        (posted.status, posted.count),
        (mlx4_abi::bus::status::QUEUE_FULL, 119)
    );
    let prints = machine.kernel().statistics().debug_prints;
    assert_eq!(after(&machine, 6), "");
    assert_eq!(machine.kernel().statistics().debug_prints, prints + 1);
    assert_eq!(totals(&machine).1.queue(QueueCounter::SendQueueFull), 1);
}

#[test]
fn a_request_counts_as_unanswered_once_however_often_it_was_retried() {
    let machine = machine();
    let program = machine.adapter(0).open_port(1).unwrap();
    let request = |tid| Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, tid);
    for tid in [1, 1, 1, 2] {
        program.send(9, &request(tid)).unwrap();
    }
    let mut response = request(program.tid(2));
    response.set_method(method::GET_RESP);
    machine.adapter(0).receive_mad(1, 9, &response);
    after(&machine, 11);
    let port = totals(&machine).1;
    let counts = [
        MadCounter::Sent,
        MadCounter::Received,
        MadCounter::Unanswered,
    ];
    assert_eq!(
        counts.map(|counter| port.mads(ClassGroup::Performance, counter)),
        [4, 1, 1]
    );
}

#[test]
fn without_interrupts_mads_are_still_answered_and_the_loss_is_told_once_then_counted() {
    for intx in [false, true] {
        let machine = active(Machine::builder().intx(intx));
        machine.adapter(0).take_sent();
        machine.adapter(0).inject(Event::DropInterrupts(true));
        machine.adapter(0).receive_mad(
            1,
            1,
            &Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, 5),
        );
        assert_once(&after(&machine, 10), "an interrupt was lost");
        let replies: Vec<_> = machine
            .adapter(0)
            .take_sent()
            .iter()
            .map(|sent| sent.mad().tid())
            .collect();
        assert_eq!(replies, [5]);

        machine.adapter(0).inject(Event::DropInterrupts(false));
        let summary = after(&machine, 130);
        let lost = totals(&machine).0.get(AdapterCounter::LostInterrupts);
        assert_once(
            &summary,
            &format!("repeated {} times: an interrupt was lost", lost - 1),
        );
        assert_eq!(after(&machine, 70), "");
        machine.finish().unwrap();
    }
}

#[test]
fn a_repeating_event_is_shown_once_and_then_as_a_count() {
    let machine = machine();
    machine.adapter(0).inject(Event::Storm {
        event_type: ECC_EVENT,
        count: 20,
    });
    assert_once(
        &after(&machine, 50),
        "the card reported event 0x0e (ECC error)",
    );
    assert_once(
        &after(&machine, 20),
        "repeated 19 times: the card reported event 0x0e",
    );
    machine.finish().unwrap();
}

#[test]
fn a_storm_is_masked_for_a_minute_and_the_port_is_polled_meanwhile() {
    let machine = machine();
    machine.adapter(0).inject(Event::Storm {
        event_type: PORT_CHANGE_EVENT,
        count: 20_000,
    });
    assert_once(
        &after(&machine, 5),
        "event 0x09 (port change) is storming; masked for 60 s",
    );
    let events = totals(&machine).0.get(AdapterCounter::Events);
    machine.adapter(0).inject(Event::LinkDown { port: 1 });
    assert_once(&after(&machine, 20), "port 1 changed: state Down");
    assert!(totals(&machine).0.get(AdapterCounter::Events) < events + 200);
    assert_eq!(
        machine
            .adapter(0)
            .child_driver(1)
            .unwrap()
            .query_port()
            .unwrap()
            .state,
        1
    );
    assert_once(&after(&machine, 45), "event 0x09 (port change) is unmasked");
    assert_eq!(totals(&machine).0.get(AdapterCounter::EventStorms), 1);
    machine.finish().unwrap();
}

#[test]
fn a_stalled_queue_is_restarted_after_thirty_seconds_and_carries_traffic_again() {
    let machine = machine();
    let child = machine.adapter(0).child_driver(1).unwrap();
    machine.adapter(0).inject(Event::StallSends);
    post(&child, 0..3);
    assert_eq!(
        (after(&machine, 29), completions(&child)),
        (String::new(), vec![])
    );
    assert_once(
        &after(&machine, 3),
        "port 1 QP1: no send has completed for 30 s; restarting the queue",
    );
    assert_eq!(
        completions(&child),
        [0, 1, 2].map(|id| (id, COMPLETION_CANCELLED, 0))
    );

    machine.adapter(0).take_sent();
    post(&child, 3..4);
    machine.adapter(0).receive_mad(
        1,
        1,
        &Mad::get(class::PERFORMANCE, attribute::CLASS_PORT_INFO, 0, 8),
    );
    assert_eq!(after(&machine, 40), "");
    assert_eq!(completions(&child), [(3, COMPLETION_SENT, 0)]);
    assert_eq!(machine.adapter(0).take_sent().len(), 2);
    drop(child);
    machine.finish().unwrap();
}

#[test]
fn a_failed_send_is_dumped_once_a_minute_and_the_queue_recovers_each_time() {
    let machine = machine();
    let child = machine.adapter(0).child_driver(1).unwrap();
    for (wait, is_dumped) in [(1, true), (70, false), (1, true)] {
        machine.adapter(0).inject(Event::FailNextSend {
            port: 1,
            qp: 1,
            syndrome: LOCAL_PROTECTION_ERROR,
        });
        post(&child, 0..2);
        let text = after(&machine, wait);
        assert_eq!(
            completions(&child),
            [
                (0, COMPLETION_FAILED, LOCAL_PROTECTION_ERROR),
                (1, COMPLETION_FAILED, FLUSHED)
            ]
        );
        for line in [
            "cqe syndrome 0x4 (local protection error)",
            "wqe destination_lid 0x9",
            "qp state 0x4 (send-queue error)",
        ] {
            assert_eq!(text.contains(line), is_dumped, "{line:?} in:\n{text}");
        }
        post(&child, 2..3);
        after(&machine, 1);
        assert_eq!(completions(&child), [(2, COMPLETION_SENT, 0)]);
    }
    assert_eq!(totals(&machine).1.queue(QueueCounter::QueueRestarts), 3);
    drop(child);
    machine.finish().unwrap();
}

#[test]
fn the_watchdog_stands_aside_while_the_card_sleeps_and_works_after_it() {
    let machine = machine();
    machine
        .kernel()
        .power(mlx4_kernel::PowerEvent::Sleep)
        .unwrap();
    let accesses = || {
        machine
            .adapter(0)
            .with_card(|card, _| card.statistics().register_reads)
    };
    let before = accesses();
    after(&machine, 60);
    assert_eq!(accesses(), before);
    machine
        .kernel()
        .power(mlx4_kernel::PowerEvent::Wake)
        .unwrap();
    machine.adapter(0).inject(Event::Count {
        port: 1,
        counter: Counter::Vl15Dropped,
        amount: 2,
    });
    assert_once(&after(&machine, 6), "overflows 2");
    machine.finish().unwrap();
}

#[test]
fn users_can_provoke_it_with_mlx4sim_event() {
    let run = Run::new().script(
        r#"mlx4sim event stall-sends
           timeout 20 mlx4ctl smp NodeInfo 0,1 || true
           mlx4sim event advance 35
           retry mlx4ctl smp NodeInfo 0,1
           mlx4sim event drop-interrupts
           mlx4sim event advance 11"#,
    );
    let log = run.success().debug_log();
    assert_once(&log, "port 1 QP0: no send has completed for 30 s");
    assert_once(&log, "an interrupt was lost");
}
