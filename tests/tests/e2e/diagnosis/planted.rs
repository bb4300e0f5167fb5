//! Each code of `mlx4ctl fabric` fires on a planted fault: through the driver, beside OpenSM.

use serde_json::Value;

use super::{codes, on_small_tree};

/// `walk NAME` saves a report and its exit status. A stopped manager cannot mend what is planted.
const WALK: &str = r#"
walk() { name=$1; shift; mlx4ctl fabric --json "$@" >$name && echo 0 >$name.status || echo $? >$name.status; }
"#;

/// The finding with this code, of which there must be one.
fn only<'a>(report: &'a Value, code: &str) -> &'a Value {
    let findings = report["findings"].as_array().unwrap().iter();
    let found: Vec<_> = findings.filter(|each| each["code"] == code).collect();
    assert_eq!(found.len(), 1, "{code}: {:#}", report["findings"]);
    assert!(found[0]["advice"].as_str().unwrap().ends_with('.'));
    found[0]
}

#[track_caller]
fn assert_finding(report: &Value, code: &str, severity: &str, names: &[&str]) {
    let finding = only(report, code);
    assert_eq!(finding["severity"], severity, "{finding}");
    let message = finding["message"].as_str().unwrap();
    assert!(names.iter().all(|name| message.contains(name)), "{message}");
}

#[test]
fn a_fabric_without_a_manager_is_walked_and_then_one_that_has_lost_it() {
    let outcome = on_small_tree(&format!(
        "{WALK} walk fresh; SIM_HOST=sm opensm -o -f sm.log >/dev/null; walk left
        fabric 'Unlink host7' 'ReLink host7'; walk replugged
        mlx4sim event link-down; walk alone"
    ));
    let [fresh, left, replugged, alone] =
        ["fresh", "left", "replugged", "alone"].map(|name| outcome.json(name));
    assert_eq!(fresh["links"].as_array().unwrap().len(), 20);
    assert_eq!(codes(&fresh), ["no_master", "port_not_active"]);
    assert_finding(&fresh, "no_master", "problem", &[]);
    assert_eq!(codes(&left), ["no_master"]);
    assert_finding(&left, "no_master", "warning", &[]);
    assert_finding(
        &replugged,
        "port_not_active",
        "problem",
        &[r#""leaf2" port 2"#, r#""host7""#, "Init"],
    );
    assert_eq!(codes(&alone), ["port_not_active"]);
    let statuses =
        ["fresh", "left", "replugged", "alone"].map(|name| outcome.read(&format!("{name}.status")));
    assert_eq!(statuses.concat(), "1\n0\n1\n1\n");
}

#[test]
fn faults_of_nodes_and_cables_are_found_together_and_nothing_is_written() {
    let outcome = on_small_tree(&format!(
        r#"{WALK} fabric 'Cable leaf1[8] 1xQDR'
        SIM_HOST=sm opensm -o -f sm.log >/dev/null
        mlx4ctl port $(lid leaf3) 6 disable
        fabric "Baselid host5 $(lid host9)" 'Guid host3 0x7700' 'Guid host10 0x7700' 'Error host7 100' \
            'Garble host8' 'Error host6 100 0x12' 'PerformanceSet spine0[3] PortCounters.SymbolErrorCounter=812'
        mlx4ctl capture -w walk.pcapng -- sh -c 'mlx4ctl fabric --json --tries 2 >report || true'
        mlx4ctl decode --json walk.pcapng >mads"#
    ));
    let report = outcome.json("report");
    assert_finding(&report, "silent_node", "problem", &[r#""leaf2" port 2"#]);
    assert_eq!(only(&report, "silent_node")["route"], "0,1,7,3,2");
    assert_finding(&report, "bad_answer", "problem", &[r#""leaf2" port 3"#]);
    assert_finding(
        &report,
        "duplicate_guid",
        "problem",
        &["host3", "leaf1", "host10", "leaf3"],
    );
    assert_finding(
        &report,
        "duplicate_lid",
        "problem",
        &["host5", "leaf1", "host9", "leaf3"],
    );
    assert_finding(
        &report,
        "link_degraded",
        "problem",
        &[r#""spine1" port 2"#, r#""leaf1" port 8"#, "1x QDR"],
    );
    assert_finding(&report, "no_counters", "warning", &["host6"]);
    assert_finding(&report, "port_disabled", "note", &[r#""leaf3" port 6"#]);
    let errors = report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|each| each["code"] == "link_errors");
    let errors: Vec<_> = errors
        .map(|each| each["message"].as_str().unwrap())
        .collect();
    assert_eq!(
        errors,
        [
            r#"The link from "spine0" port 3 to "leaf2" port 7 has errors: "spine0" counts symbol_errors 812."#
        ]
    );

    let mads = outcome.json_lines("mads").into_iter();
    // The walk also reads this port's counters, so one of the sends is the driver's reply.
    let requests: Vec<_> = mads
        .filter(|mad| mad["direction"] == "send" && mad["method_name"] != "GetResp")
        .collect();
    assert!(requests.len() > 100 && requests.iter().all(|mad| mad["method_name"] == "Get"));
}

#[test]
fn a_standby_is_healthy_until_it_hangs() {
    let outcome = on_small_tree(&format!(
        "{WALK} SIM_HOST=sm opensm -d2 -p 9 -f sm.log >/dev/null & retry grep -qs 'SUBNET UP' sm.log
        mkdir second; SIM_HOST=host9 OSM_CACHE_DIR=second opensm -d2 -f second.log >/dev/null & standby=$!
        retry grep -qs 'Entering STANDBY' second.log
        walk healthy -t 20000
        kill -STOP $standby; walk hung; kill -KILL $standby"
    ));
    let healthy = outcome.json("healthy");
    assert_eq!(codes(&healthy), [""; 0]);
    let managers = healthy["managers"].as_array().unwrap().iter();
    let states: Vec<_> = managers
        .map(|each| each["state"].as_str().unwrap())
        .collect();
    assert_eq!(states, ["master", "standby"]);
    assert_finding(
        &outcome.json("hung"),
        "silent_manager",
        "warning",
        &["host9", "leaf3"],
    );
}

#[test]
fn m_keys_that_opensm_has_set_open_the_fabric_and_are_not_shown() {
    let outcome = on_small_tree(&format!(
        "{WALK} fabric 'MKey leaf1 0 0' 'MKey host9 0 0'
        printf 'm_key 0x5ec2e7\\nm_key_protection_level 2\\n' >keyed.conf
        SIM_HOST=sm opensm -o -F keyed.conf -f sm.log >/dev/null
        walk locked --tries 1; walk open --m-key 0x5ec2e7 -t 20000"
    ));
    let locked = outcome.json("locked");
    let silent = &locked["findings"][0];
    assert!(
        silent["code"] == "silent_node" && silent["advice"].as_str().unwrap().contains("--m-key"),
        "{locked}"
    );
    assert_eq!(codes(&outcome.json("open")), ["no_master"]);
    assert_eq!(outcome.json("open")["nodes"].as_array().unwrap().len(), 18);
    assert!(!outcome.read("open").contains("5ec2e7"));
}

#[test]
fn a_cable_that_is_pulled_during_the_walk_is_a_finding() {
    let outcome = on_small_tree(&format!(
        "{WALK} fabric 'After 40 Unlink leaf0[7]'; walk report --tries 1"
    ));
    let report = outcome.json("report");
    assert!(
        codes(&report).contains(&"fabric_changed".into()),
        "{report}"
    );
    assert_eq!(
        (
            report["nodes"].as_array().unwrap().len(),
            report["links"].as_array().unwrap().len()
        ),
        (18, 19)
    );
}
