//! Readers of the ring: their limit, their independence, exact loss, and live flags and filters.

use std::ops::Range;

use ib_mad::{Mad, attribute, class};
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::status::GetStatus;
use mlx4_abi::ioctl::trace::{Attach, Read, Record, SetFlags};
use mlx4_kernel::RegistryKey;
use mlx4_tests::{Mlx4ctl, active, trace_text};
use mlx4sim::{Adapter, Machine, Program};
use serde_json::json;

const RING: u64 = 256;
const QUIET: u32 = 0x2000;

fn reader(adapter: &Adapter, options: u32) -> Program {
    let program = adapter.open().unwrap();
    program.call(&Attach { options }).unwrap();
    program
}

fn recorded(adapter: &Adapter) -> u64 {
    let program = adapter.open().unwrap();
    program.list(&GetStatus::default(), 2).unwrap().0.recorded
}

fn send(adapter: &Adapter, tids: Range<u64>) {
    let program = adapter.open_port(1).unwrap();
    for tid in tids {
        program
            .send(
                7,
                &Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, tid),
            )
            .unwrap();
    }
}

/// The upper half of a request's TID is its agent's.
fn low_tid(mad: &Mad) -> u64 {
    mad.tid() & u64::from(u32::MAX)
}

/// The loss that a reader is told of, and the TIDs that it gets.
fn read_all(reader: &Program) -> (u64, Vec<u64>) {
    let (mut lost, mut tids) = (0, Vec::new());
    loop {
        let (batch, records) = reader.list(&Read { wait: 0 }, 100).unwrap();
        lost += batch.lost;
        tids.extend(records.iter().filter_map(Record::mad).map(low_tid));
        if batch.next == batch.end {
            return (lost, tids);
        }
    }
}

#[test]
fn a_slow_reader_delays_nobody_and_learns_its_exact_loss() {
    let machine = active(Machine::builder().set("TraceRecords", RING as u32));
    let adapter = machine.adapter(0);
    let [fast, slow] = [(); 2].map(|()| reader(adapter, Attach::FOLLOW));
    for start in [0, 200, 400] {
        send(adapter, start..start + 200);
        assert_eq!(read_all(&fast), (0, (start..start + 200).collect()));
    }
    assert_eq!(adapter.take_sent().len(), 600);
    assert_eq!(read_all(&slow), (600 - RING, (600 - RING..600).collect()));
    send(adapter, 600..601);
    assert_eq!(read_all(&slow), (0, vec![600]));
    machine.finish().unwrap();
}

#[test]
fn a_snapshot_holds_only_what_was_there() {
    let machine = active(
        Machine::builder()
            .set("TraceRecords", RING as u32)
            .set("StatFlags", QUIET),
    );
    let adapter = machine.adapter(0);
    let events = recorded(adapter);
    send(adapter, 0..10);
    let [prompt, late, lapped] = [(); 3].map(|()| reader(adapter, Attach::BACKLOG));
    send(adapter, 10..20);
    assert_eq!(read_all(&prompt), (0, (0..10).collect()));
    send(adapter, 20..RING + 4);
    assert_eq!(read_all(&late), (events + 4, (4..10).collect()));
    send(adapter, 0..20);
    assert_eq!(read_all(&lapped), (events + 10, vec![]));
}

#[test]
fn sixteen_readers_keep_recording_on_until_the_last_one_closes() {
    let machine = active(Machine::builder());
    let adapter = machine.adapter(0);
    let events = recorded(adapter);
    let mut readers: Vec<_> = (0..16).map(|_| reader(adapter, Attach::FOLLOW)).collect();
    let extra = adapter.open().unwrap();
    let refused = extra
        .call(&Attach {
            options: Attach::FOLLOW,
        })
        .unwrap_err();
    assert_eq!(refused.status(), Some(Error::TOO_MANY));
    let refused = Mlx4ctl::on(&machine).run("trace").exits(1);
    assert!(
        refused.stderr.contains("already has 16 trace readers"),
        "{}",
        refused.stderr
    );

    send(adapter, 0..3);
    assert!(
        readers
            .iter()
            .all(|reader| read_all(reader) == (0, vec![0, 1, 2]))
    );
    readers.clear();
    send(adapter, 3..6);
    let (status, _) = extra.list(&GetStatus::default(), 2).unwrap();
    assert_eq!((status.readers, status.recorded), (0, events + 3));
    assert!(trace_text::packets(&machine.drain_debug_text().unwrap()).is_empty());
}

#[test]
fn flags_change_live_for_one_adapter_and_are_saved_only_when_asked() {
    let machine = active(Machine::builder().adapters(2));
    let mlx4ctl = Mlx4ctl::on(&machine);
    let shown = mlx4ctl
        .run("--adapter 1 flags LRH,bth --json")
        .success()
        .json("-");
    assert_eq!(
        shown["adapters"],
        json!([{ "adapter": 1, "stat_flags": 3, "registry_stat_flags": 0, "names": ["lrh", "bth"] }])
    );
    machine
        .adapters()
        .iter()
        .for_each(|adapter| send(adapter, 0..1));
    let traced = trace_text::packets(&machine.drain_debug_text().unwrap());
    assert_eq!(
        (traced.len(), traced[0].slot, traced[0].banners()),
        (1, 1, vec!["LRH", "BTH"])
    );
    assert!(
        machine
            .kernel()
            .registry(RegistryKey::Parameters, "StatFlags")
            .is_none()
    );

    let _ = mlx4ctl.run("--adapter 1 flags 0x40 --save").success();
    machine.adapter(0).restart().unwrap();
    let status = mlx4ctl.run("status --json").success().json("-");
    assert_eq!(status["adapters"][0]["stat_flags"], 0x40);
}

#[test]
fn each_condition_of_a_filter_limits_one_adapter() {
    let machine = active(Machine::builder().adapters(2));
    let mlx4ctl = Mlx4ctl::on(&machine);
    let [adapter, other] = [0, 1].map(|number| machine.adapter(number));
    adapter.activate(2, 9).unwrap();
    let ports = [1, 2].map(|port| adapter.open_port(port).unwrap());
    let mut with_status = Mad::request(class::SUBN_ADM, 0x81, attribute::PATH_RECORD, 0, 4);
    with_status.set_status(0x0300);
    let packets = [
        (
            0,
            7,
            Mad::get(class::SUBN_LID_ROUTED, attribute::SWITCH_INFO, 0, 1),
        ),
        (
            0,
            8,
            Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, 2),
        ),
        (
            1,
            7,
            Mad::set(class::PERFORMANCE, attribute::CLASS_PORT_INFO, 0, 3),
        ),
        (0, 7, with_status),
    ];
    let [filtered, unfiltered] = [adapter, other].map(|adapter| reader(adapter, Attach::FOLLOW));
    for (options, expected) in [
        ("--port 2", &[3][..]),
        ("--qp 0", &[1]),
        ("--class 4", &[2, 3]),
        ("--method set", &[3]),
        ("--attribute 0x12", &[1, 2]),
        ("--attribute PortCounters", &[2]),
        ("--lid 7 --qp 1", &[3, 4]),
        ("--errors", &[4]),
        ("--clear", &[1, 2, 3, 4]),
    ] {
        let _ = mlx4ctl
            .run(&format!("--adapter 0 filter {options}"))
            .success();
        for (port, lid, mad) in &packets {
            ports[*port].send(*lid, mad).unwrap();
        }
        let (_, records) = filtered.list(&Read { wait: 0 }, 8).unwrap();
        let shown = records.iter().filter(|record| !record.is_hidden());
        assert_eq!(
            shown
                .filter_map(Record::mad)
                .map(low_tid)
                .collect::<Vec<_>>(),
            expected,
            "{options}"
        );
        send(other, 0..1);
        assert_eq!(read_all(&unfiltered), (0, vec![0]));
    }
}

#[test]
fn the_debuggers_trace_obeys_a_filter() {
    let machine = active(Machine::builder());
    let program = machine.adapter(0).open_port(1).unwrap();
    program.call(&SetFlags { flags: 1 }).unwrap();
    let _ = Mlx4ctl::on(&machine).run("filter --lid 8").success();
    for lid in [7, 8, 9] {
        program
            .send(
                lid,
                &Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, 1),
            )
            .unwrap();
    }
    let traced = trace_text::packets(&machine.drain_debug_text().unwrap());
    assert_eq!(
        traced
            .iter()
            .map(|packet| packet.hex("LRH", "destination_lid"))
            .collect::<Vec<_>>(),
        [8]
    );
}
