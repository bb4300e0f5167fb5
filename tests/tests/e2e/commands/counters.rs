//! The totals, against the card model's true counts and against `perfquery`.

use std::collections::BTreeSet;
use std::time::Duration;

use ib_mad::service::{Address, Registration, SendOptions};
use ib_mad::{Mad, attribute, class};
use ib_wire::Lid;
use mlx4_abi::counters::{LinkCounter, PortSnapshot};
use mlx4_abi::ioctl::counters::GetCounters;
use mlx4_card::{Counter, Event, Profile};
use mlx4_kernel::PowerEvent;
use mlx4_tests::{LID, Mlx4ctl, Run, active};
use mlx4sim::{Adapter, Machine};
use serde_json::{Value, json};

/// The model's counters, in the order of [`LinkCounter::ALL`].
const IN_THE_MODEL: [Counter; LinkCounter::COUNT] = {
    use Counter::*;
    [
        XmitData,
        RcvData,
        XmitPackets,
        RcvPackets,
        SymbolErrors,
        LinkErrorRecoveries,
        LinkDowned,
        RcvErrors,
        RcvRemotePhysicalErrors,
        RcvSwitchRelayErrors,
        XmitDiscards,
        XmitConstraintErrors,
        RcvConstraintErrors,
        LocalLinkIntegrityErrors,
        ExcessiveBufferOverruns,
        Vl15Dropped,
        XmitWait,
    ]
};

fn totals(adapter: &Adapter) -> PortSnapshot {
    let (body, ports) = adapter.open().unwrap().list(&GetCounters {}, 2).unwrap();
    assert_eq!(body.read_status, 0);
    ports[0].totals
}

fn true_total(adapter: &Adapter, counter: LinkCounter) -> u64 {
    let count =
        adapter.with_card(|card, host| card.true_count(host, 1, IN_THE_MODEL[counter as usize]));
    count
        * if counter.name().ends_with("_bytes") {
            4
        } else {
            1
        }
}

fn count(adapter: &Adapter, counter: Counter, amount: u64) {
    adapter.inject(Event::Count {
        port: 1,
        counter,
        amount,
    });
}

fn port_json(machine: &Machine) -> Value {
    Mlx4ctl::on(machine)
        .run("counters --json --port 1")
        .success()
        .json("-")["ports"][0]
        .take()
}

/// Twenty-four periods at line rate. The first twelve are disturbed only by sleep, the others by
/// remote clears too. `MLX4_COUNTER_SECONDS=86400` makes it a whole day. Returns the totals after
/// each half, and the true count of bytes sent.
fn run_at_line_rate(profile: Profile, driver_clears: bool) -> [(PortSnapshot, u64); 2] {
    let seconds = std::env::var("MLX4_COUNTER_SECONDS").map_or(480, |text| text.parse().unwrap());
    let half_period = Duration::from_secs(seconds) / 48;
    let machine = active(
        Machine::builder()
            .profile(profile)
            .single_port()
            .set("ClearCounters", driver_clears.into()),
    );
    let (adapter, kernel) = (machine.adapter(0), machine.kernel());
    let traffic = |bytes_per_second| {
        adapter.inject(Event::SteadyTraffic {
            port: 1,
            bytes_per_second,
        })
    };
    let mut history: Vec<(PortSnapshot, u64)> = Vec::new();
    for period in 0..24 {
        traffic(profile.line_rate());
        count(adapter, IN_THE_MODEL[4 + period % 12], 3);
        kernel.advance(half_period).unwrap();
        if period >= 12 && period % 3 == 0 {
            adapter.inject(Event::ClearCounters { port: 1 });
        }
        kernel.advance(half_period).unwrap();
        traffic(0);
        if period % 5 == 4 {
            kernel.power(PowerEvent::Sleep).unwrap();
            kernel.power(PowerEvent::Wake).unwrap();
            adapter.activate(1, LID).unwrap();
        }
        let now = totals(adapter);
        for counter in LinkCounter::ALL {
            let (total, truth) = (now.link(counter), true_total(adapter, counter));
            let earlier = history
                .last()
                .map_or(0, |(earlier, _)| earlier.link(counter));
            let is_right = if now.is_exact(counter) {
                total == truth
            } else {
                total <= truth
            };
            assert!(
                is_right && total >= earlier,
                "{profile}, period {period}, {counter:?}: {earlier}, then {total} of {truth}"
            );
        }
        history.push((now, true_total(adapter, LinkCounter::XmitBytes)));
    }
    machine.finish().unwrap();
    let (last, truth) = history[23];
    assert!(truth >= profile.line_rate() * seconds);
    println!(
        "{profile}, ClearCounters {}: {} of {truth} bytes",
        u8::from(driver_clears),
        last.link(LinkCounter::XmitBytes)
    );
    [history[11], history[23]]
}

fn share((totals, truth): (PortSnapshot, u64)) -> f64 {
    totals.link(LinkCounter::XmitBytes) as f64 / truth as f64
}

fn extended_counters_are_exact_until_someone_clears_them(profile: Profile) {
    let [undisturbed, cleared] = run_at_line_rate(profile, false);
    assert_eq!(undisturbed.0.lower_bounds, 0);
    assert!(
        !cleared.0.is_exact(LinkCounter::XmitBytes) && share(cleared) > 0.9,
        "{}",
        share(cleared)
    );
}

#[test]
fn connectx_3_at_line_rate() {
    extended_counters_are_exact_until_someone_clears_them(Profile::Cx3);
}

#[test]
fn connectx_2_at_line_rate() {
    extended_counters_are_exact_until_someone_clears_them(Profile::Cx2);
}

#[test]
fn connectx_1_at_line_rate_fills_its_counters_and_says_so() {
    let [undisturbed, _] = run_at_line_rate(Profile::Cx1, false);
    assert!(!undisturbed.0.is_exact(LinkCounter::XmitBytes) && share(undisturbed) < 0.5);
    assert!(undisturbed.0.is_exact(LinkCounter::SymbolErrors));
}

#[test]
fn connectx_1_at_line_rate_keeps_up_if_the_driver_may_clear() {
    let [undisturbed, _] = run_at_line_rate(Profile::Cx1, true);
    assert!(share(undisturbed) > 0.99, "{}", share(undisturbed));
}

#[test]
fn a_counter_that_sticks_at_all_ones_makes_a_lower_bound() {
    let machine = active(Machine::builder().profile(Profile::Cx1));
    for (added, words, exact) in [
        (0xffff_ff00, 0xffff_ff00_u64, true),
        (0x1000, 0xffff_ffff, false),
        (0x1000, 0xffff_ffff, false),
    ] {
        count(machine.adapter(0), Counter::XmitData, added);
        let port = port_json(&machine);
        assert_eq!(
            (&port["xmit_bytes"], &port["exact"]),
            (&json!(4 * words), &json!(exact))
        );
    }
    assert_eq!(port_json(&machine)["lower_bounds"], json!(["xmit_bytes"]));
    assert!(
        Mlx4ctl::on(&machine)
            .run("counters")
            .success()
            .stdout
            .contains(">=17179869180")
    );
}

#[test]
fn more_silent_requests_than_the_driver_follows_show_as_a_lower_bound() {
    let machine = active(Machine::builder());
    let program = machine.adapter(0).open().unwrap();
    let device = program.device();
    device.bind(1, 0).unwrap();
    let agent = device.register(&Registration::default()).unwrap();
    let options = SendOptions {
        timeout_ms: 200,
        ..SendOptions::default()
    };
    for tid in 0..5000 {
        let mad = Mad::get(class::PERFORMANCE, attribute::PORT_COUNTERS, 0, tid);
        (device.send(agent, &Address::gsi(Lid(9)), &mad.0, options)).unwrap();
    }
    machine.kernel().advance(Duration::from_secs(10)).unwrap();
    assert_eq!(
        port_json(&machine)["lower_bounds"],
        json!(["mads_unanswered"])
    );
    let shown = |arguments| Mlx4ctl::on(&machine).run(arguments).success().stdout;
    assert!(shown("counters").contains(">= under UNANSWERED"));
    assert!(shown("counters --prometheus").contains(r#"port="1",counter="mads_unanswered"} 0"#));
}

#[test]
fn words_are_shown_as_bytes_and_a_clear_is_not_a_wrap() {
    for profile in Profile::ALL {
        let machine = active(Machine::builder().profile(profile));
        count(machine.adapter(0), Counter::XmitData, 256);
        assert_eq!(port_json(&machine)["xmit_bytes"], 1024);
        machine.adapter(0).inject(Event::ClearCounters { port: 1 });
        count(machine.adapter(0), Counter::XmitData, 10);
        assert_eq!(port_json(&machine)["xmit_bytes"], 1064);
    }
}

#[test]
fn a_failed_read_is_reported_and_adds_nothing() {
    let machine = active(Machine::builder());
    let adapter = machine.adapter(0);
    let mlx4ctl = Mlx4ctl::on(&machine);
    let read = || {
        let run = mlx4ctl.run("counters --json").success();
        let report = run.json("-");
        let cause = report["adapters"][0]["read_error"]
            .as_str()
            .map(String::from);
        assert_eq!(run.stderr.contains("last known"), cause.is_some());
        (
            report["ports"][0]["xmit_bytes"].as_u64().unwrap(),
            cause.unwrap_or_default(),
        )
    };
    count(adapter, Counter::XmitData, 100);
    adapter.add_fault("cmd=MAD_IFC:status=1".parse().unwrap());
    assert_eq!(read(), (0, "MAD_IFC failed: internal error (0x01)".into()));
    adapter.clear_faults();
    assert_eq!(read(), (400, String::new()));

    let program = adapter.open().unwrap();
    adapter.add_fault("cmd=MAD_IFC:vanish".parse().unwrap());
    let (body, ports) = program.list(&GetCounters {}, 2).unwrap();
    assert_ne!(body.read_status, 0);
    assert_eq!(ports[0].totals.link(LinkCounter::XmitBytes), 400);
}

#[test]
fn a_read_that_times_out_is_reported_and_leaves_lower_bounds() {
    let machine = active(Machine::builder());
    let adapter = machine.adapter(0);
    count(adapter, Counter::XmitData, 100);
    assert!(totals(adapter).is_exact(LinkCounter::XmitBytes));
    let child = adapter.child_driver(1).unwrap();
    // The open handle holds up the restart, which would begin new totals.
    let program = adapter.open().unwrap();
    count(adapter, Counter::XmitData, 100);
    adapter.add_fault("cmd=MAD_IFC:hang".parse().unwrap());
    let (body, _) = program.list(&GetCounters {}, 2).unwrap();
    assert_ne!(body.read_status, 0);
    let text = machine.drain_debug_text().unwrap();
    assert!(text.contains("MAD_IFC failed: timed out"), "{text}");
    let last = child.query_counters().unwrap();
    assert_eq!((last.link[0], last.lower_bounds & 1), (400, 1));
}

#[test]
fn totals_equal_perfquerys() {
    for (card, option) in [("cx3", "-x"), ("cx1", "")] {
        let run = Run::new().option("--card", card).script(&format!(
            "opensm -o >/dev/null; mlx4sim event traffic 1000000000
            mlx4ctl counters --json >before; perfquery {option} >perfquery; mlx4ctl counters --json >after"
        ));
        let run = run.success();
        let text = run.read("perfquery");
        for (ours, label, unit) in [
            ("xmit_bytes", "PortXmitData:", 4),
            ("rcv_bytes", "PortRcvData:", 4),
            ("xmit_packets", "PortXmitPkts:", 1),
            ("rcv_packets", "PortRcvPkts:", 1),
        ] {
            let theirs = text
                .lines()
                .find_map(|line| line.strip_prefix(label))
                .unwrap();
            let theirs = unit * theirs.trim_start_matches('.').parse::<u64>().unwrap();
            // perfquery's own MADs may count.
            let [before, after] =
                ["before", "after"].map(|name| run.json(name)["ports"][0][ours].as_u64().unwrap());
            assert!(
                before > 0 && (before..=after).contains(&theirs) && after - before < 2000,
                "{card} {ours}: {before} {theirs} {after}"
            );
        }
    }
}

#[test]
fn mads_and_the_drivers_work_are_counted() {
    let machine = active(Machine::builder());
    let adapter = machine.adapter(0);
    let program = adapter.open_port(1).unwrap();
    for tid in 1..=3 {
        program
            .send(
                7,
                &Mad::get(class::SUBN_ADM, attribute::PATH_RECORD, 0, tid),
            )
            .unwrap();
    }
    adapter.receive_mad(
        1,
        7,
        &Mad::request(
            class::SUBN_ADM,
            0x81,
            attribute::PATH_RECORD,
            0,
            program.tid(2),
        ),
    );
    adapter.receive_mad(1, 7, &Mad::request(class::COMMUNICATION, 0x03, 0x10, 0, 9));
    machine.kernel().advance(Duration::from_secs(15)).unwrap();

    let report = Mlx4ctl::on(&machine)
        .run("counters --json")
        .success()
        .json("-");
    let by_class = |class: &str| {
        [
            "mads_sent",
            "mads_received",
            "mads_dropped",
            "mads_unanswered",
        ]
        .map(|name| report["ports"][0][name][class].as_u64().unwrap())
    };
    assert_eq!(
        ["sa", "cm", "subnet"].map(by_class),
        [[3, 1, 0, 2], [0, 1, 1, 0], [0; 4]]
    );
    let (ours, model) = (
        &report["adapters"][0],
        adapter.with_card(|card, _| card.statistics()),
    );
    assert_eq!(ours["commands"], model.commands);
    assert!((1..=model.interrupts).contains(&ours["interrupts"].as_u64().unwrap()));
    assert_eq!(ours["slowest_command"], "RUN_FW");
}

#[test]
fn watching_gives_rates_in_bytes() {
    let machine = active(Machine::builder().real_time());
    machine.adapter(0).inject(Event::SteadyTraffic {
        port: 1,
        bytes_per_second: 1_000_000_000,
    });
    let mlx4ctl = Mlx4ctl::on(&machine);
    let lines = mlx4ctl
        .run("counters --watch 0.2 --count 2 --json")
        .success()
        .stdout;
    let [first, second] = [0, 1]
        .map(|index| serde_json::from_str::<Value>(lines.lines().nth(index).unwrap()).unwrap());
    let change = |pointer| {
        second.pointer(pointer).unwrap().as_f64().unwrap()
            - first.pointer(pointer).unwrap().as_f64().unwrap()
    };
    let expected = change("/ports/0/xmit_bytes") / change("/adapters/0/uptime_ns") * 1e9;
    let rate = second["ports"][0]["per_second"]["xmit_bytes"]
        .as_f64()
        .unwrap();
    assert!(
        rate > 0.0 && (rate / expected - 1.0).abs() < 1e-6,
        "{rate} {expected}"
    );
    assert!(first["ports"][0].get("per_second").is_none());
    assert!(
        mlx4ctl
            .run("counters --watch 0.1 --count 2")
            .success()
            .stdout
            .contains("B/s")
    );
}

/// The rules are those of Prometheus' text exposition format.
#[test]
fn prometheus_text_declares_each_metric_once_before_its_samples() {
    let machine = active(Machine::builder().adapters(2));
    count(machine.adapter(1), Counter::RcvData, 5);
    let text = Mlx4ctl::on(&machine)
        .run("counters --prometheus")
        .success()
        .stdout;
    assert!(text.contains("\nmlx4_port_rcv_bytes_total{adapter=\"1\",port=\"1\"} 20\n"));
    let (mut seen, mut current) = (BTreeSet::new(), "");
    for line in text.lines().filter(|line| !line.starts_with("# HELP ")) {
        let (subject, value) = line.rsplit_once(' ').unwrap();
        assert!(seen.insert(subject), "{line}");
        if let Some(name) = subject.strip_prefix("# TYPE ") {
            assert!(
                name.bytes()
                    .all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
            );
            current = name;
        } else {
            assert!(
                subject.starts_with(&format!("{current}{{")) && value.parse::<f64>().is_ok(),
                "{line}"
            );
        }
    }
}
