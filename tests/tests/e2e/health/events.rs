//! Each `mlx4sim event`, seen as a user sees it: through `mlx4ctl` and the debug log.

use mlx4_tests::{Outcome, Run, trace_text};
use serde_json::{Value, json};

/// `post` sends three MADs, and `status NAME` saves the status as `NAME`.
fn run(options: &str, script: &str) -> Outcome {
    let helpers = r#"head -c 990 "$DATA/opensm-sweep.pcap" > three.pcap
        post() { mlx4sim post three.pcap; }
        status() { mlx4ctl status --json > "$1"; }"#;
    let run = Run::new().options("--set StatFlags=0x40").options(options);
    run.script(&format!("{helpers}\n{script}")).success()
}

fn slots(run: &Outcome, name: &str) -> Value {
    let status = run.json(name);
    let adapters = status["adapters"].as_array().unwrap().iter();
    adapters.map(|adapter| adapter["slot"].clone()).collect()
}

fn traced(run: &Outcome) -> usize {
    trace_text::packets(&run.debug_log()).len()
}

#[test]
fn the_adapter_traces_again_after_each_way_of_stopping_it() {
    let run = run(
        "",
        "post
        mlx4sim event sleep; if post; then exit 3; fi
        mlx4sim event wake; post
        mlx4sim event rebalance; post
        mlx4sim event disable; if post; then exit 4; fi
        mlx4sim event enable; post
        mlx4sim event surprise-remove; if post; then exit 5; fi
        mlx4sim event enable; post
        mlx4sim event sleep",
    );
    assert_eq!(traced(&run), 5 * 3);
}

#[test]
fn an_event_goes_to_the_adapter_that_it_names() {
    let run = run(
        "--adapters 3",
        "mlx4sim event disable --adapter 1; status disabled
        mlx4sim event --adapter 2 surprise-remove; status removed
        mlx4sim event enable --adapter 1; status enabled
        if mlx4sim event fatal --adapter 3; then exit 3; fi
        if mlx4sim event link-up --port 3; then exit 4; fi",
    );
    assert_eq!(slots(&run, "disabled"), json!([0, 2]));
    assert_eq!(slots(&run, "removed"), json!([0]));
    assert_eq!(slots(&run, "enabled"), json!([0, 1]));
    assert!(run.stderr.contains("there is no adapter 3: this run has 3"));
    assert!(run.stderr.contains("adapter 0 has no port 3"));
}

#[test]
fn link_events_change_the_ports_state() {
    let run = run(
        "",
        "status start; mlx4sim event link-down; status down; mlx4sim event link-up; status up",
    );
    let states = ["start", "down", "up"]
        .map(|name| run.json(name)["adapters"][0]["ports"][0]["state"].clone());
    assert_eq!(states, ["Init", "Down", "Init"]);
}

#[test]
fn a_fatal_error_is_reported_and_the_adapter_restarts() {
    let run = run("", "mlx4sim event fatal; mlx4sim event advance 20; post");
    assert!(
        run.stderr.contains("event log: adapter 0"),
        "{}",
        run.stderr
    );
    assert!(run.debug_log().contains("firmware"), "{}", run.debug_log());
    assert_eq!(traced(&run), 3);
}

#[test]
fn sends_complete_although_interrupts_are_dropped() {
    let run = run(
        "",
        "mlx4sim event drop-interrupts; post; mlx4sim event advance 10
        mlx4sim event restore-interrupts; post",
    );
    assert_eq!(run.stderr.matches("completed with an error").count(), 0);
    assert!(run.debug_log().contains("interrupt"), "{}", run.debug_log());
}

#[test]
fn stalled_sends_fail_and_the_queue_recovers() {
    let run = run(
        "",
        "mlx4sim event stall-sends; post; mlx4sim event advance 10; post",
    );
    assert_eq!(
        run.stderr
            .matches("3 of 3 sends completed with an error")
            .count(),
        1,
        "{}",
        run.stderr
    );
    assert_eq!(mlx4_tests::tshark::read(&run.wire(), &["lrh.vl"]).len(), 3);
}

#[test]
fn advance_moves_the_drivers_clock() {
    let log = run("", "post; mlx4sim event advance 1000.5; post").debug_log();
    let times: Vec<f64> = trace_text::packets(&log)
        .iter()
        .map(|packet| packet.seconds)
        .collect();
    assert!(
        (1000.5..1300.0).contains(&(times[3] - times[2])),
        "{times:?}"
    );
}

#[test]
fn traffic_is_counted_across_a_clearing_of_the_counters() {
    let run = run(
        "",
        r#"save() { mlx4ctl counters --json > "$1"; }
        mlx4sim event traffic 1024; save first
        mlx4sim event clear-counters; mlx4sim event traffic 512; save second"#,
    );
    let bytes = ["first", "second"].map(|name| run.json(name)["ports"][0]["xmit_bytes"].clone());
    assert_eq!(bytes, [1024, 1536]);
}
