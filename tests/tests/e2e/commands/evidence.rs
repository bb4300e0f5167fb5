//! What a failure of the card, and a link that comes and goes, leave behind for `mlx4ctl`.

use mlx4_tests::{Outcome, Run, checkout};

fn has_finding(run: &Outcome, name: &str, code: &str) -> bool {
    run.json(name)["findings"]
        .as_array()
        .unwrap()
        .iter()
        .any(|finding| finding["code"] == code)
}

#[test]
fn the_flight_recorder_the_totals_and_the_cause_outlast_a_firmware_death() {
    let run = Run::new().option("--reg", checkout("registry/flight-recorder.reg"));
    let run = run.script(
        "opensm -o >/dev/null; mlx4ctl trace --ring --json >before
        mlx4sim event fatal; mlx4sim event advance 10
        mlx4ctl trace --ring --json >after; mlx4ctl dump all -w report
        mlx4ctl status >status; mlx4ctl doctor --json >doctor || :
        mlx4sim event advance 86400; mlx4ctl doctor --json >next-day || :",
    );
    let run = run.success();
    let (before, after) = (run.json_lines("before"), run.json_lines("after"));
    assert!(before.len() > 60 && after.starts_with(&before));
    let failure = after
        .iter()
        .find(|line| line["event"] == "adapter_failed")
        .unwrap();
    let adapter = &run.json("report")["adapters"][0];
    assert_eq!(adapter["counters"]["adapters"][0]["fatal_errors"], 1);
    assert_eq!(
        (&adapter["status"]["restarts"], &adapter["status"]["state"]),
        (&1.into(), &"Running".into())
    );
    assert!(adapter["ring"].as_array().unwrap().len() > before.len());
    let cause = adapter["status"]["last_failure"]["cause"].as_str().unwrap();
    assert!(
        cause.len() > 10
            && failure["cause"]
                .as_str()
                .unwrap()
                .starts_with(cause.trim_end_matches('.')),
        "{failure}"
    );
    assert!(run.read("status").contains(cause) && run.read("doctor").contains(cause));
    assert!(
        has_finding(&run, "doctor", "recent_failure")
            && !has_finding(&run, "next-day", "recent_failure")
    );
    assert!(!has_finding(&run, "doctor", "link_flapping"));
}

#[test]
fn a_capture_of_two_adapters_goes_on_when_one_fails() {
    let run = Run::new().options("--node dut --node peer").script(
        r#"query() { mlx4ctl smp NodeInfo 0,1 -a $1 -t 20000 >/dev/null; }
        mlx4ctl capture -w both.pcapng --json >summary 2>messages & retry grep -qs Listening messages
        query 0; query 1
        mlx4sim event fatal --adapter 1; mlx4sim event advance 10
        query 0; retry query 1
        kill -INT $!; wait $!; mlx4ctl decode both.pcapng"#,
    );
    let run = run.success();
    let (before, after) = run.stdout.split_once("adapter failed").expect(&run.stdout);
    let replies = |text: &str, place| {
        text.lines()
            .filter(|line| line.contains(place) && line.contains("GetResp"))
            .count()
    };
    assert!(
        replies(before, " 1:1 ") > 0 && after.contains("adapter restarted"),
        "{}",
        run.stdout
    );
    assert_eq!(replies(after, " 1:1 "), replies(before, " 1:1 "));
    assert_eq!(replies(&run.stdout, " 0:1 "), replies(&run.stdout, " 1:1 "));
    assert_eq!(run.json("summary")["lost"], 0);
}

#[test]
fn a_flapping_link_is_in_the_trace_the_capture_and_the_diagnosis() {
    let run = Run::new().file("flaps.pcapng", "older").script(
        r#"flap() { mlx4sim event link-down; mlx4sim event link-up; }
        mlx4ctl capture -w flaps.pcapng 2>messages & retry grep -qs Listening messages
        flap; flap; mlx4ctl doctor --json >twice || :
        flap; flap; flap; flap; mlx4ctl doctor --json >often || :
        kill -INT $!; wait $!
        mlx4ctl trace --ring --json >ring; mlx4ctl decode flaps.pcapng >decoded
        mlx4sim event advance 3600; mlx4ctl doctor --json >later || :"#,
    );
    let run = run.success();
    let downs = run
        .json_lines("ring")
        .into_iter()
        .filter(|line| line["port"] == 1 && line["state"] == "Down");
    let times: Vec<_> = downs
        .map(|line| line["uptime_ns"].as_u64().unwrap())
        .collect();
    assert!(
        times.len() == 6 && times.is_sorted(),
        "{}",
        run.read("ring")
    );
    assert_eq!(
        run.read("decoded")
            .matches("port 1 changed: state Down")
            .count(),
        6
    );
    let found = ["twice", "often", "later"].map(|name| has_finding(&run, name, "link_flapping"));
    assert_eq!(found, [false, true, false]);
    assert!(run.read("often").contains("gone down 6 times"));
}

#[test]
fn doctor_and_status_say_what_kind_of_card_and_port_it_is() {
    for (options, code, words, status) in [
        ("--secure-host", "secure_host", "QP0", "secure host mode"),
        ("--refuse-init 1", "port_not_opened", "refused", "Down"),
        (
            "--vpi 1=ethernet",
            "port_type",
            "sensed Ethernet",
            "Ethernet",
        ),
        (
            "--vpi 1 --set Port1Type=2",
            "port_type",
            "registry chose",
            "Ethernet",
        ),
        (
            "--ethernet 1 --set Port1Type=1",
            "port_type",
            "only Ethernet",
            "Ethernet",
        ),
        ("--speed fdr10", "no_subnet_manager", "Init", "4x FDR10"),
    ] {
        let run = Run::new().options("--card cx3pro").options(options);
        let run = run
            .script("mlx4ctl doctor --port 1 --json >doctor || :; mlx4ctl status --port 1")
            .success();
        let report = run.read("doctor");
        assert!(
            has_finding(&run, "doctor", code) && report.contains(words),
            "{options}: {report}"
        );
        assert!(
            !report.contains("cable is damaged") && !report.contains("check_failed"),
            "{options}: {report}"
        );
        assert_eq!(
            report.contains("mlxconfig"),
            options.starts_with("--ethernet"),
            "{report}"
        );
        assert!(run.stdout.contains(status), "{options}: {}", run.stdout);
    }
}

#[test]
fn acknowledgements_are_not_counted_as_unanswered() {
    let run = Run::new().script("mlx4sim post \"$DATA/faults/acks.pcap\" >&2; mlx4sim event advance 20; mlx4ctl counters --json").success();
    let port = &run.json("-")["ports"][0];
    assert_eq!(
        (&port["mads_sent"]["sa"], &port["mads_unanswered"]["sa"]),
        (&10.into(), &0.into())
    );
}
