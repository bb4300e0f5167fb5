//! `port`, `perf`, `sa`, `route` and `smp` beyond what infiniband-diags print too.

use mlx4_tests::{Outcome, field};

use super::on_small_tree;

/// `fails NAME COMMAND...` saves the exit status and the message of a command that must fail.
const FAILS: &str = r#"
fails() { name=$1; shift; if "$@" >$name.out 2>$name; then exit 98; else echo "status $?" >>$name; fi; }
"#;
const SWEEP: &str = "SIM_HOST=sm opensm -o -f sm.log >/dev/null";

#[track_caller]
fn assert_failed(outcome: &Outcome, name: &str, status: u8, cause: &str) {
    let text = outcome.read(name);
    assert!(
        text.contains(cause) && text.ends_with(&format!("status {status}\n")),
        "{name}: {text}"
    );
}

#[test]
fn port_disables_enables_and_resets_as_smpquery_then_sees_it() {
    let outcome = on_small_tree(&format!(
        "{FAILS}{SWEEP}; leaf=$(lid leaf2)
        smpquery portinfo $leaf 2 >before
        mlx4ctl port $leaf 2 enable; smpquery portinfo $leaf 2 >untouched
        mlx4ctl port $leaf 2 disable; smpquery portinfo $leaf 2 >disabled
        fails reset_disabled mlx4ctl port $leaf 2 reset
        fails no_port mlx4ctl port $leaf 9 disable
        mlx4ctl port 0,1,7,3 2 enable; smpquery portinfo $leaf 2 >enabled
        mlx4ctl port $leaf 3 reset; smpquery portinfo $leaf 3 >reset"
    ));
    let state = |name| {
        let text = outcome.read(name);
        format!(
            "{} {}",
            field(&text, "LinkState"),
            field(&text, "PhysLinkState")
        )
    };
    assert_eq!(outcome.read("untouched"), outcome.read("before"));
    assert_eq!(
        ["disabled", "enabled", "reset"].map(state),
        ["Down Disabled", "Initialize LinkUp", "Initialize LinkUp"]
    );
    let settings = |name| {
        let text = outcome.read(name);
        Vec::from_iter(
            text.lines()
                .filter(|line| !line.contains("LinkState"))
                .map(String::from),
        )
    };
    assert_eq!(settings("enabled"), settings("before"));
    assert_failed(&outcome, "reset_disabled", 1, "`enable` brings it back");
    assert_failed(&outcome, "no_port", 1, "has no port 9");
}

#[test]
fn port_cuts_a_link_that_it_uses_only_when_forced() {
    let outcome = on_small_tree(&format!(
        r#"{FAILS}{SWEEP}; leaf=$(lid leaf2); own=$(ibstat | sed -n 's/.*Base lid: //p' | head -n 1)
        last_port() {{ ibtracert $1 $2 | grep -e '->' | tail -n $3 | head -n 1 | cut -d[ -f$4 | cut -d] -f1; }}
        fails own mlx4ctl port 0 1 disable
        fails switch mlx4ctl port 0,1 1 reset
        fails directed mlx4ctl port 0,1,8,3 8 disable
        fails request mlx4ctl port $leaf $(last_port $own $leaf 1 3) disable
        fails reply mlx4ctl port $leaf $(last_port $leaf $own 3 2) disable
        iblinkinfo | grep -c Active >active
        mlx4ctl port 0,1,8,3 8 disable --force --tries 1
        smpquery -D portinfo 0,1,7,3 8 >forced
        mlx4ctl port 0 1 disable --force; retry sh -c 'mlx4ctl status --json >off; grep -q Disabled off'
        mlx4ctl port 0 1 enable; retry smpquery -D nodeinfo 0,1 >/dev/null 2>&1"#
    ));
    for name in ["own", "switch", "directed", "request", "reply"] {
        assert_failed(&outcome, name, 1, "this command itself uses");
    }
    assert_eq!(outcome.read("active"), "40\n");
    assert_eq!(field(&outcome.read("forced"), "PhysLinkState"), "Disabled");
    assert_eq!(
        outcome.json("off")["adapters"][0]["ports"][0]["state"],
        "Down"
    );
}

#[test]
fn perf_watches_and_clears_only_the_port_that_is_named() {
    let outcome = on_small_tree(&format!(
        "{FAILS} fails early mlx4ctl perf 1; {SWEEP}; leaf=$(lid leaf2)
        fabric 'PerformanceSet leaf2 PortCounters.SymbolErrorCounter=70000' \
            'PerformanceSet leaf2 PortCounters.PortXmitWait=5' 'PerformanceSet leaf2 PortCountersExtended.PortRcvPkts=900'
        mlx4ctl perf $leaf >all
        mlx4ctl perf $leaf 5 --clear --json >shown
        perfquery $leaf 5 >cleared; perfquery -x $leaf 5 >cleared64; perfquery $leaf 6 >kept
        mlx4ctl perf $(lid host7) 1 --watch 0.1 --count 2 --json >watched
        fails no_port mlx4ctl perf $leaf 9
        fails nobody mlx4ctl perf 999 -t 50
        fails multicast mlx4ctl perf 0xc000"
    ));
    assert_eq!(
        outcome
            .read("all")
            .matches("symbol_errors >=65535, ")
            .count(),
        8
    );
    let shown = &outcome.json("shown")["ports"][0];
    assert_eq!(
        (&shown["xmit_wait"], &shown["lower_bounds"][0]),
        (&5.into(), &"symbol_errors".into())
    );
    let count = |file, name| field(&outcome.read(file), name).to_owned();
    assert_eq!(
        [
            count("cleared", "SymbolErrorCounter"),
            count("cleared", "PortXmitWait"),
            count("cleared64", "PortRcvPkts")
        ],
        ["0"; 3]
    );
    assert_eq!(count("kept", "SymbolErrorCounter"), "65535");
    let watched = outcome.json_lines("watched");
    let rates = Vec::from_iter(
        watched
            .iter()
            .map(|each| each["ports"][0]["per_second"]["rcv_packets"].as_f64()),
    );
    assert!(
        matches!(rates[..], [None, Some(rate)] if rate > 0.0),
        "{rates:?}"
    );
    assert_failed(&outcome, "early", 1, "not Active");
    assert_failed(&outcome, "no_port", 1, "cannot read port 9");
    assert_failed(&outcome, "nobody", 1, "LID 999: no answer");
    assert_failed(&outcome, "multicast", 2, "a unicast LID");
}

#[test]
fn route_shows_the_hops_up_to_where_the_path_breaks() {
    let outcome = on_small_tree(&format!(
        "{FAILS}{SWEEP}; from=$(lid host4); to=$(lid host7)
        fails unknown mlx4ctl route $from 999
        fabric 'Unlink host7'; fails cut mlx4ctl route $from $to --json"
    ));
    assert_failed(&outcome, "unknown", 1, r#""leaf1" has no route to LID 999"#);
    assert_failed(&outcome, "cut", 1, "to port 2, which has no link");
    let report = outcome.json("cut.out");
    let hops = report["hops"].as_array().unwrap();
    assert_eq!(
        (hops.len(), &hops[3]["description"], &report["complete"]),
        (4, &"leaf2".into(), &false.into())
    );
}

#[test]
fn smp_takes_a_route_that_starts_at_a_lid() {
    let outcome = on_small_tree(&format!(
        "{SWEEP}; spine=$(lid spine1)
        mlx4ctl smp NodeDescription $spine,0,3,2 >ours; smpquery -c nodedesc $spine 0,3,2 >theirs"
    ));
    assert!(outcome.read("theirs").ends_with(".host7\n"));
    assert!(outcome.read("ours").ends_with("NodeString \"host7\"\n"));
}

#[test]
fn sa_selects_by_field_masks_keys_and_names_what_is_wrong() {
    let outcome = on_small_tree(&format!(
        "{FAILS} echo 'm_key 0x5ec2e7' >keyed.conf
        SIM_HOST=sm opensm -d2 -F keyed.conf -f sm.log >/dev/null & manager=$!; retry grep -qs 'SUBNET UP' sm.log
        sa() {{ mlx4ctl sa -t 20000 \"$@\"; }}
        sa noderecord NodeType=Switch --show NodeString >switches
        sa NodeRecord NodeString=host7 --json >host; lid host7 >lid
        sa NodeRecord LID=999 >none 2>&1
        sa PortInfoRecord --sm-key 1 >masked; sa PortInfoRecord --sm-key 1 --show-keys >shown
        fails field sa NodeRecord Colour=red
        fails value sa NodeRecord LID=0x10000
        fails twice sa NodeRecord LID=1 lid=2
        fails record sa Nodes
        kill -STOP $manager; fails hung mlx4ctl sa NodeRecord -t 50; kill -KILL $manager"
    ));
    let switches = outcome.read("switches");
    let mut switches: Vec<_> = switches
        .lines()
        .skip(1)
        .map(|name| name.trim_matches('"'))
        .collect();
    switches.sort();
    assert_eq!(
        switches,
        ["leaf0", "leaf1", "leaf2", "leaf3", "spine0", "spine1"]
    );
    assert_eq!(outcome.json("host")["LID"], outcome.json("lid"));
    assert_eq!(outcome.read("none"), "No record matches.\n");
    assert_eq!(outcome.read("masked").matches("M_Key (masked)").count(), 18);
    assert_eq!(outcome.read("shown").matches("5ec2e7").count(), 18);
    assert_failed(&outcome, "field", 2, "these are known: LID, ");
    assert_failed(&outcome, "value", 2, "the largest is 0xffff");
    assert_failed(&outcome, "twice", 2, "LID is given twice");
    assert_failed(&outcome, "record", 2, "NodeRecord");
    assert_failed(
        &outcome,
        "hung",
        1,
        "no whole answer from the subnet administrator",
    );
}
