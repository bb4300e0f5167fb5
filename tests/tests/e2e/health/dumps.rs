//! `mlx4ctl dump`, against what the card model holds.

use ib_mad::{Mad, attribute, class};
use mlx4_card::{Card, Event, Host};
use mlx4_tests::{Mlx4ctl, active};
use mlx4sim::{Machine, Program};
use serde_json::Value;

/// A machine that has sent and received on both QPs of both ports.
struct Bench {
    machine: Machine,
    mlx4ctl: Mlx4ctl,
    program: Program,
}

impl Bench {
    fn new() -> Self {
        let machine = active(Machine::builder().set("StatFlags", 0x2400));
        let adapter = machine.adapter(0);
        adapter.activate(2, 9).unwrap();
        for (port, class) in [
            (1, class::SUBN_LID_ROUTED),
            (1, class::PERFORMANCE),
            (2, class::SUBN_LID_ROUTED),
            (2, class::PERFORMANCE),
        ] {
            adapter.receive_mad(port, 7, &Mad::get(class, 0x12, 0, port.into()));
        }
        adapter.settle().unwrap();
        assert_eq!(adapter.take_sent().len(), 4);
        Self {
            mlx4ctl: Mlx4ctl::on(&machine),
            program: adapter.open_port(1).unwrap(),
            machine,
        }
    }

    fn dump(&self, arguments: &str) -> Value {
        self.mlx4ctl
            .run(&format!("dump --json {arguments}"))
            .success()
            .json("-")
    }

    fn model<T>(&self, read: impl FnOnce(&mut Card, &mut dyn Host) -> Option<T>) -> T {
        self.machine.adapter(0).with_card(read).unwrap()
    }

    fn send(&self) {
        self.program
            .send(
                7,
                &Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, 1),
            )
            .unwrap();
    }
}

fn bytes(dump: &Value) -> Vec<u8> {
    let digits = dump["hex"].as_str().unwrap();
    let byte = |start| u8::from_str_radix(&digits[start..start + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn field(dump: &Value, name: &str) -> u32 {
    u32::from_str_radix(&dump["fields"][name].as_str().unwrap()[2..], 16).unwrap()
}

#[test]
fn contexts_equal_the_models() {
    let bench = Bench::new();
    for (port, qp) in [(1, 0), (1, 1), (2, 0), (2, 1)] {
        let qpn = bench.model(|card, _| card.special_qpn(port, qp));
        let context = bench.dump(&format!("qp {qp} --port {port}"));
        assert_eq!(bytes(&context), bench.model(|card, _| card.qp_context(qpn)));
        assert_eq!(bytes(&bench.dump(&format!("qp {qpn:#x}"))), bytes(&context));
        assert_eq!(context["fields"]["state_name"], "ready to send");
        assert_eq!(
            (field(&context, "qkey"), field(&context, "send_counter")),
            (0x8001_0000 * u32::from(qp), 1)
        );

        let cqn = field(&context, "send_cqn");
        let queue = bench.dump(&format!("cq {cqn}"));
        assert_eq!(bytes(&queue), bench.model(|card, _| card.cq_context(cqn)));
    }

    // The command that reads the EQ ends with an event, which moves its counters.
    let eqn = field(&bench.dump("cq"), "eqn");
    let before = bench.model(|card, _| card.eq_context(eqn));
    let dumped = bytes(&bench.dump(&format!("eq {eqn}")));
    let after = bench.model(|card, _| card.eq_context(eqn));
    assert!(
        dumped == before || dumped == after,
        "{before:x?}\n{dumped:x?}\n{after:x?}"
    );

    let lkey = field(&bench.dump("rq 0"), "lkey[0]");
    assert_eq!(
        bytes(&bench.dump(&format!("mpt {lkey:#x}"))),
        bench.model(|card, _| card.mpt_entry(lkey >> 8))
    );
}

#[test]
fn ring_entries_and_page_lists_equal_the_models() {
    let bench = Bench::new();
    for (port, qp) in [(1, 0), (2, 1)] {
        let qpn = bench.model(|card, _| card.special_qpn(port, qp));
        let select = format!("--port {port} --qp {qp}");
        let slot = bench.model(|card, host| card.send_entry(host, qpn, 0));
        assert_eq!(
            bytes(&bench.dump(&format!("wqe 0 {select}"))),
            slot[..16 * usize::from(slot[7] & 0x3f)]
        );

        let receives: Vec<u8> = (2..5)
            .flat_map(|index| bench.model(|card, host| card.receive_entry(host, qpn, index)))
            .collect();
        assert_eq!(
            bytes(&bench.dump(&format!("rq 2 --count 3 {select}"))),
            receives
        );

        let context = bench.dump(&format!("qp {qpn}"));
        let cqn = field(&context, "receive_cqn");
        assert_eq!(
            bytes(&bench.dump(&format!("cqe 1 {select}"))),
            bench.model(|card, host| card.cq_entry(host, cqn, 1))
        );

        let offset = field(&context, "mtt_offset");
        let pages: Vec<u8> = (0..3)
            .flat_map(|page| {
                bench
                    .model(|card, host| card.mtt_entry(host, offset / 8 + page))
                    .to_be_bytes()
            })
            .collect();
        assert_eq!(
            bytes(&bench.dump(&format!("mtt {offset} --length 8193 --page-size 4096"))),
            pages
        );
    }
}

#[test]
fn an_error_completion_shows_its_syndrome_in_the_tool_and_the_debugger() {
    let bench = Bench::new();
    let index = field(&bench.dump("cq"), "producer");
    bench.machine.adapter(0).inject(Event::FailNextSend {
        port: 1,
        qp: 0,
        syndrome: 4,
    });
    bench.send();
    bench.machine.drain_debug_text().unwrap();

    let text = bench
        .mlx4ctl
        .run(&format!("dump cqe {index} --debugger"))
        .success()
        .stdout;
    let dump = bench.dump(&format!("cqe {index}"));
    let words: Vec<_> = bytes(&dump)
        .chunks(8)
        .map(|word| format!("{:016x}", u64::from_be_bytes(word.try_into().unwrap())))
        .collect();
    let row = format!(
        "{:0>16}: {}",
        &dump["address"].as_str().unwrap()[2..],
        words.join(" ")
    );
    for output in [text, bench.machine.drain_debug_text().unwrap()] {
        assert!(
            output.contains(&row) && output.contains("0x4 (local protection error)"),
            "{output}"
        );
    }
}

#[test]
fn what_the_driver_does_not_own_is_refused_without_touching_the_card() {
    let bench = Bench::new();
    let mtt = bench.dump("mtt");
    let (first, entries) = (mtt["id"].as_u64().unwrap(), bytes(&mtt).len() as u64 / 8);
    let accesses = || {
        bench
            .machine
            .adapter(0)
            .with_card(|card, _| card.statistics())
    };
    let before = accesses();
    for arguments in [
        "mpt 0x100".into(),
        "qp 0x7777".into(),
        "qp 0x100000000".into(),
        "cq 0".into(),
        "eq 0x1ff".into(),
        "wqe 65536".into(),
        "cqe 0xffffffffffffffff".into(),
        "rq 0 --count 0".into(),
        "rq 0 --count 0xffffffff".into(),
        format!("mtt {}", first - 8),
        format!("mtt {}", first + 4),
        format!("mtt {} --count 2", first + 8 * (entries - 1)),
        format!("mtt {first} --length 0xffffffffffffffff"),
    ] as [String; _]
    {
        let refused = bench.mlx4ctl.run(&format!("dump {arguments}")).exits(1);
        assert!(
            refused.stdout.is_empty() && refused.stderr.contains("cannot dump"),
            "{arguments}: {}",
            refused.stderr
        );
        assert!(
            !refused.stderr.contains("a field of the request"),
            "{arguments} has no cause of its own"
        );
    }
    assert_eq!(accesses(), before);
}

#[test]
fn a_firmware_that_refuses_a_query_does_no_harm() {
    let bench = Bench::new();
    let adapter = bench.machine.adapter(0);
    adapter.add_fault("cmd=QUERY_CQ:status=2".parse().unwrap());
    let failed = bench.mlx4ctl.run("dump cq").exits(1);
    assert!(
        failed.stderr.contains("QUERY_CQ failed: unknown opcode"),
        "{}",
        failed.stderr
    );

    let report = bench.mlx4ctl.run("dump all").success().json("-");
    let contexts = report["adapters"][0]["contexts"].as_array().unwrap();
    assert_eq!(
        contexts
            .iter()
            .filter(|context| context["error"].is_string())
            .count(),
        2
    );
    bench.send();
    assert_eq!(adapter.take_sent().len(), 1);
    bench.machine.finish().unwrap();
}

#[test]
fn dump_all_writes_one_versioned_file() {
    let bench = Bench::new();
    let report = bench
        .mlx4ctl
        .run("dump all -w report.json")
        .success()
        .json("report.json");
    assert_eq!(
        (&report["format"], &report["version"]),
        (&"mlx4_bus report".into(), &1.into())
    );
    let adapter = &report["adapters"][0];
    assert_eq!(adapter["status"]["firmware"], "2.11.500");
    assert_eq!(
        adapter["counters"]["ports"][1]["mads_received"]["performance"],
        1
    );

    let contexts = adapter["contexts"].as_array().unwrap();
    let kinds: Vec<_> = contexts
        .iter()
        .map(|context| context["kind"].as_str().unwrap())
        .collect();
    assert_eq!(
        kinds,
        ["mpt", "mtt", "eq", "cq", "qp", "qp", "cq", "qp", "qp"]
    );
    assert_eq!(
        bytes(&contexts[8]),
        bench.model(|card, _| card.qp_context(card.special_qpn(2, 1)?))
    );
    let records = adapter["ring"].as_array().unwrap().iter();
    let ring: Vec<_> = records.filter(|it| it["event"] == "packet").collect();
    assert_eq!(
        (ring.len(), &ring[0]["attribute_name"]),
        (8, &"SwitchInfo".into())
    );
}
