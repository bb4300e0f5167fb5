//! What `trace`, `decode` and the debugger say of real OpenSM traffic, whatever was being recorded.

use std::collections::BTreeSet;

use mlx4_tests::{Outcome, Run, data, tshark};
use serde_json::{Value, json};

const NOT_RECORDED: &str = "replies were not recorded";

#[track_caller]
fn assert_undecided(run: &Outcome, name: &str) {
    let text = run.read(name);
    assert_eq!(text.matches(NOT_RECORDED).count(), 1, "{name}:\n{text}");
    assert!(
        !text.contains("unanswered") && !text.contains("frame 1,"),
        "{name}:\n{text}"
    );
}

#[test]
fn a_ring_of_sends_alone_calls_no_request_unanswered() {
    for flags in ["0x7f", "quiet"] {
        let script = format!(
            "mlx4ctl flags {flags}; opensm -o -f sm.log; mlx4sim event advance 10
            mlx4ctl trace --ring >trace 2>&1; mlx4ctl capture --ring -w ring.pcapng
            mlx4ctl decode -s ring.pcapng >summary 2>&1; mlx4ctl decode --pair ring.pcapng >pairs 2>&1
            mlx4ctl decode -s --json ring.pcapng >summary.json"
        );
        let run = Run::new().script(&script).success();
        ["trace", "summary", "pairs"]
            .into_iter()
            .for_each(|name| assert_undecided(&run, name));
        let summary = run.json("summary.json");
        assert!(
            summary["unanswered_count"] == 0 && summary["undecided"].as_u64() > Some(40),
            "{summary}"
        );
    }
}

#[test]
fn a_filter_that_hides_replies_calls_no_request_unanswered() {
    let script = "mlx4ctl flags mad,pair; mlx4ctl filter --method Set
        mlx4ctl capture -w sets.pcapng -- sh -c 'mlx4ctl trace --json -- opensm -o -f sm.log >trace.json'
        mlx4sim event advance 10
        mlx4ctl decode -s sets.pcapng >summary 2>&1; mlx4ctl decode -s --json sets.pcapng >summary.json";
    let run = Run::new().script(script).success();
    assert_undecided(&run, "summary");
    let summary = run.json("summary.json");
    assert!(
        summary["mads"].as_u64() > Some(10) && summary["unanswered_count"] == 0,
        "{summary}"
    );
    // The trace and the debugger pair hidden records too, so they know that all were answered.
    assert!(
        run.json_lines("trace.json")
            .iter()
            .all(|it| it["event"] == "packet" || it["event"] == "port")
    );
    assert!(!run.debug_log().contains("unanswered"));
}

/// The judge is OpenSM, which logs the TID of each request that it gives up.
#[test]
fn every_tool_names_the_requests_that_opensm_gives_up_and_no_others() {
    let script = "mlx4ctl flags pair
        mlx4ctl capture -w sweep.pcapng -- sh -c 'mlx4ctl trace --json -- opensm -o -f sm.log >trace.json'
        mlx4sim event advance 10; mlx4ctl trace --ring --json >ring.json
        mlx4ctl decode -s --json sweep.pcapng >summary.json";
    let run = Run::new()
        .option("--fabric", data("silent-node.net"))
        .options("--mad-timeout 1500")
        .script(script)
        .success();
    // The upper half of a TID is the driver's.
    let tid = |text: &str| u64::from_str_radix(text.trim_start_matches("0x"), 16).unwrap() as u32;
    let log = run.read("sm.log");
    let timeouts = log
        .lines()
        .filter(|line| line.contains("IB_TIMEOUT"))
        .filter_map(|line| line.split_once("TID "));
    let given_up: BTreeSet<_> = timeouts
        .map(|(_, rest)| tid(rest.split([' ', ',']).next().unwrap()))
        .collect();
    assert!(!given_up.is_empty(), "{log}");

    let tids = |objects: &[Value]| {
        BTreeSet::from_iter(objects.iter().map(|it| tid(it["tid"].as_str().unwrap())))
    };
    let summary = run.json("summary.json");
    assert_eq!(
        tids(summary["unanswered"].as_array().unwrap()),
        given_up,
        "{summary}"
    );
    for name in ["trace.json", "ring.json"] {
        let mut objects = run.json_lines(name);
        objects.retain(|it| it["event"] == "unanswered");
        assert_eq!(tids(&objects), given_up, "{name}");
    }
    let debug_log = run.debug_log();
    let printed = debug_log
        .lines()
        .filter(|line| line.contains("unanswered:"));
    let printed = printed.map(|line| tid(&line.split_once(" tid ").unwrap().1[..18]));
    assert_eq!(BTreeSet::from_iter(printed), given_up);

    let rows = tshark::read(&run.path("sweep.pcapng"), &["mad.method"]);
    let replies = rows
        .iter()
        .filter(|row| row.text("mad.method") == "0x81")
        .count();
    assert_eq!([&summary["answered"], &summary["undecided"]], [replies, 0]);
}

#[test]
fn a_table_from_opensm_is_answered_and_joined_into_the_records_that_saquery_gets() {
    let script = "start_opensm sm; mlx4ctl capture -w table.pcapng -- sh -c 'saquery -t 20000 NR >nodes'
        mlx4ctl decode --json table.pcapng >mads; mlx4ctl decode -s --json --attribute NodeRecord table.pcapng >summary";
    let run = Run::new().script(script).success();
    let nodes = run.read("nodes");
    let expected = nodes.lines().filter_map(|line| {
        Some(
            line.trim()
                .strip_prefix("NodeDescription")?
                .trim_start_matches('.'),
        )
    });
    let mads = run.json_lines("mads");
    let records = mads
        .iter()
        .filter_map(|mad| mad["records"].as_array())
        .flatten();
    let names: Vec<_> = records
        .map(|record| record["data"]["NodeString"].as_str().unwrap())
        .collect();
    assert_eq!((names.len(), names), (4, expected.collect()));
    let summary = run.json("summary");
    assert_eq!(
        ["answered", "incomplete", "unanswered_count", "undecided"].map(|key| &summary[key]),
        [1, 0, 0, 0]
    );
}

#[test]
fn two_managers_are_told_apart_by_their_return_paths() {
    let script = "mlx4ctl flags quiet,recv; mkdir other
        SIM_HOST=sm opensm -o -f sm.log; SIM_HOST=peer OSM_CACHE_DIR=other opensm -o -f peer.log
        mlx4ctl trace --ring >trace; mlx4ctl capture --ring -w both.pcapng
        mlx4ctl decode -s --json both.pcapng >summary; mlx4ctl decode -s both.pcapng >text
        for route in $(sed -n 's/.*the node at route \\([0-9,]*\\).*/\\1/p' text); do
            mlx4ctl smp NodeDescription $route | tail -n 1
        done >names";
    let run = Run::new().script(script).success();
    assert_eq!(
        run.read("names").split_whitespace().collect::<Vec<_>>(),
        ["NodeString", "\"sm\"", "NodeString", "\"peer\""]
    );
    let summary = run.json("summary");
    let paths: Vec<_> = summary["senders"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|it| it["return_path"].as_str())
        .collect();
    assert_eq!(paths, ["0,1,1", "0,3,1"]);
    let trace = run.read("trace");
    assert!(
        paths
            .iter()
            .all(|path| trace.contains(&format!("route 0,1,2 return {path}\n"))),
        "{trace}"
    );
}

#[test]
fn a_route_that_starts_at_a_lid_is_shown_as_smp_takes_it() {
    let script = r#"start_opensm sm; lid=$(mlx4ctl smp PortInfo 0,1 | awk '$1 == "LID" {print $2}'); echo $lid >lid
        mlx4ctl trace --json -- sh -c "smpquery -t 20000 -c nodedesc $lid 0,3 >theirs" >trace
        mlx4ctl smp NodeDescription $(sed -n 's/.*"route":"\([1-9][0-9,]*\)".*/\1/p' trace | head -n 1) >ours"#;
    let run = Run::new().script(script).success();
    let mut packets = run.json_lines("trace");
    packets.retain(|it| it["attribute_name"] == "NodeDescription");
    let route = format!("{},0,3", run.read("lid").trim());
    assert_eq!(
        json!(Vec::from_iter(packets.iter().map(|it| &it["route"]))),
        json!([route, route])
    );
    assert!(run.read("theirs").contains("peer") && run.read("ours").contains("\"peer\""));
}

#[test]
fn a_filter_by_the_ports_own_lid_passes_what_decode_does() {
    let script = r#"SIM_HOST=sm opensm -o -f sm.log; lid=$(mlx4ctl smp PortInfo 0 | awk '$1 == "LID" {print $2}')
        queries='mlx4ctl smp NodeInfo 1; mlx4ctl smp NodeInfo 0,1; mlx4ctl smp PortInfo 2'
        mlx4ctl capture -w all.pcapng -- sh -c "$queries"; mlx4ctl decode --json --lid $lid all.pcapng >later
        mlx4ctl filter --lid $lid; mlx4ctl capture -w own.pcapng -- sh -c "$queries"; mlx4ctl decode --json own.pcapng >sooner"#;
    let run = Run::new().script(script).success();
    let [sooner, later] = ["sooner", "later"].map(|name| {
        Vec::from_iter(
            run.json_lines(name)
                .iter()
                .map(|it| json!([it["slid"], it["dlid"], it["method"], it["attribute"]])),
        )
    });
    assert_eq!((sooner.len(), sooner), (4, later));
}

#[test]
fn flags_with_two_readings_are_refused_and_off_is_zero() {
    let script = "mlx4ctl flags 00000100 2>refusal && exit 9; mlx4ctl flags 0000007f --json >hex; mlx4ctl flags off --json >off";
    let run = Run::new().script(script).success();
    assert!(
        run.read("refusal")
            .contains("ambiguous: write 0x100 if it is hex"),
        "{}",
        run.read("refusal")
    );
    assert_eq!(
        ["hex", "off"].map(|name| run.json(name)["adapters"][0]["stat_flags"].clone()),
        [0x7f, 0]
    );
}

#[test]
fn each_change_of_a_link_is_timed_in_the_debugger_the_ring_and_a_capture() {
    let script = "mlx4ctl capture -w live.pcapng -- sh -c 'for _ in 1 2 3 4 5 6; do
            mlx4sim event link-down; mlx4sim event advance 1; mlx4sim event link-up; mlx4sim event advance 1
        done'
        mlx4ctl trace --ring --json >ring; mlx4ctl decode --json live.pcapng >live; mlx4ctl decode -s live.pcapng >summary";
    let run = Run::new().options("--ports 1").script(script).success();
    let [ring, live] = ["ring", "live"].map(|name| {
        let downs = run
            .json_lines(name)
            .into_iter()
            .filter(|it| it["event"] == "port" && it["port"] == 1 && it["state"] == "Down");
        Vec::from_iter(downs.map(|it| it["unix_time_ns"].as_u64().unwrap() / 1_000_000))
    });
    assert!(
        live.len() == 6 && ring.ends_with(&live),
        "{live:?} {ring:?}"
    );
    assert!(
        live.is_sorted_by(|earlier, later| earlier + 2000 <= *later),
        "{live:?}"
    );
    for text in [run.debug_log(), run.read("summary")] {
        assert!(
            text.matches("port 1 changed: state Down").count() >= 6,
            "{text}"
        );
        assert!(
            text.matches("port 1 changed: state Init").count() >= 6,
            "{text}"
        );
    }
}

#[test]
fn the_flight_recorder_outlasts_a_fatal_error() {
    let script =
        "mlx4ctl flags quiet,recv; opensm -o -f sm.log; mlx4ctl trace --ring --json >before
        mlx4sim event fatal; mlx4sim event advance 10; mlx4ctl trace --ring --json >after
        mlx4ctl capture --ring -w ring.pcapng; mlx4ctl decode -s --json ring.pcapng >summary";
    let run = Run::new().script(script).success();
    let (before, after) = (run.json_lines("before"), run.json_lines("after"));
    assert!(before.len() > 100 && after.starts_with(&before));
    let later = after[before.len()..]
        .iter()
        .map(|it| &it["event"])
        .filter(|event| *event != "port");
    assert_eq!(
        Vec::from_iter(later),
        ["adapter_failed", "adapter_restarted"]
    );
    let summary = run.json("summary");
    assert_eq!(
        [&summary["adapter_failures"], &summary["unanswered_count"]],
        [1, 0]
    );
}
