//! Nodes, links, counters, tables and routes equal those of infiniband-diags.

use std::collections::{BTreeMap, BTreeSet};

use ib_topology::{End, NodeType, Topology};
use mlx4_tests::{Outcome, Run, data};
use serde_json::{Value, json};

use super::fabrics;

/// Five LIDs from all over the fabric are sampled. The traffic counters grow with each query, so
/// `perfquery` runs before and after.
const SCRIPT: &str = r#"
mlx4ctl() { command mlx4ctl "$@" --timeout $MLX4SIM_MAD_TIMEOUT; }
ibnetdiscover >theirs.net
mlx4ctl fabric --json --topology ours.net --compare theirs.net >fabric.json || true
for table in NodeRecord LinkRecord PortInfoRecord MCMemberRecord; do
    saquery $table >$table.txt
    mlx4ctl sa $table --json >$table.json
done
ibnetdiscover -p | awk '/ - / {print $2, $3}' | sort -un -k1,1 >all
awk -v n=$(wc -l <all) '(NR - 1) % int((n + 4) / 5) == 0' all >sample
while read lid port; do
    perfquery -x $lid $port >before.$lid
    mlx4ctl perf $lid --json >perf.$lid
    perfquery -x $lid $port >after.$lid
    perfquery $lid $port >basic.$lid
    for to in $(cut -d' ' -f1 sample); do
        ibtracert $lid $to >theirs.$lid-$to
        mlx4ctl route $lid $to --json >ours.$lid-$to
    done
    saquery --src-to-dst $lid:$to >path.$lid.txt
    mlx4ctl sa PathRecord SLID=$lid DLID=$to --json >path.$lid.json
done <sample
"#;

/// `perfquery`'s name for each error counter, ours, and a count that fits it.
const ERRORS: [(&str, &str, u64); 13] = [
    ("SymbolErrorCounter", "symbol_errors", 40_001),
    ("LinkErrorRecoveryCounter", "link_error_recoveries", 202),
    ("LinkDownedCounter", "link_downed", 203),
    ("PortRcvErrors", "rcv_errors", 40_004),
    (
        "PortRcvRemotePhysicalErrors",
        "rcv_remote_physical_errors",
        40_005,
    ),
    (
        "PortRcvSwitchRelayErrors",
        "rcv_switch_relay_errors",
        40_006,
    ),
    ("PortXmitDiscards", "xmit_discards", 40_007),
    ("PortXmitConstraintErrors", "xmit_constraint_errors", 208),
    ("PortRcvConstraintErrors", "rcv_constraint_errors", 209),
    (
        "LocalLinkIntegrityErrors",
        "local_link_integrity_errors",
        10,
    ),
    (
        "ExcessiveBufferOverrunErrors",
        "excessive_buffer_overruns",
        11,
    ),
    ("VL15Dropped", "vl15_dropped", 40_012),
    ("PortXmitWait", "xmit_wait", 4_000_000_013),
];

type Record = BTreeMap<String, String>;

/// The records that the tools print as `name.....value`. One ends where a name comes again.
fn records(text: &str) -> Vec<Record> {
    let mut records: Vec<Record> = Vec::new();
    for (name, value) in text.lines().filter_map(|line| line.trim().split_once("..")) {
        let name = name.trim_end_matches(':');
        if records.last().is_none_or(|last| last.contains_key(name)) {
            records.push(Record::new());
        }
        let value = value.trim_start_matches('.').into();
        records.last_mut().unwrap().insert(name.into(), value);
    }
    records
}

fn number(text: &str) -> Option<u64> {
    match text.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => text.parse().ok(),
    }
}

/// `columns` pairs their names with ours.
fn assert_same_table(outcome: &Outcome, file: &str, columns: &[(&str, &str)]) {
    let plain = |text: &str| number(text).map_or(text.into(), |number| number.to_string());
    let theirs = records(&outcome.read(&format!("{file}.txt")));
    let theirs = theirs
        .iter()
        .map(|record| Vec::from_iter(columns.iter().map(|(name, _)| plain(&record[*name]))));
    let ours = outcome.json_lines(&format!("{file}.json"));
    let ours = ours.iter().map(|record| {
        let text = |value: &Value| value.as_str().map_or(value.to_string(), plain);
        Vec::from_iter(columns.iter().map(|(_, name)| text(&record[name])))
    });
    let (ours, theirs) = (Vec::from_iter(ours), Vec::from_iter(theirs));
    assert!(!theirs.is_empty(), "{file}");
    assert_eq!(ours, theirs, "{file}");
}

/// Everything that a topology file says, whatever the order of its nodes.
fn contents(topology: &Topology) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for node in &topology.nodes {
        let bare = ib_topology::Node {
            ports: BTreeMap::new(),
            ..node.clone()
        };
        lines.insert(format!("{bare:?}"));
        for (number, port) in &node.ports {
            let peer = (&topology.nodes[port.peer.node].name, port.peer.port);
            lines.insert(format!(
                "{} {number} {peer:?} {:?}",
                node.name,
                (port.guid, port.lids, port.rate)
            ));
        }
    }
    lines.extend(
        topology
            .origin
            .map(|end| format!("from {} {}", topology.nodes[end.node].name, end.port)),
    );
    lines
}

fn assert_same_fabric(outcome: &Outcome) {
    let [ours, theirs] = ["ours.net", "theirs.net"]
        .map(|file| Topology::parse(outcome.read(file).as_bytes()).unwrap());
    let differences: Vec<_> = contents(&ours)
        .symmetric_difference(&contents(&theirs))
        .cloned()
        .collect();
    assert!(differences.is_empty(), "{differences:#?}");

    let report = outcome.json("fabric.json");
    let list = |key: &str| report[key].as_array().unwrap().iter();
    let guid = |node: usize| format!("{:#018x}", theirs.nodes[node].guid.unwrap());
    let nodes = theirs.nodes.iter().enumerate().map(|(index, node)| {
        let kind = match node.node_type {
            NodeType::Switch => "switch",
            NodeType::Ca => "ca",
            NodeType::Router => "router",
        };
        json!([guid(index), kind, node.description]).to_string()
    });
    let sorted = |items: &mut dyn Iterator<Item = String>| {
        let mut items = Vec::from_iter(items);
        items.sort();
        items
    };
    assert_eq!(
        sorted(
            &mut list("nodes")
                .map(|node| json!([node["guid"], node["type"], node["description"]]).to_string())
        ),
        sorted(&mut { nodes })
    );
    let link = |ends: [Value; 2], width: Value, speed: Value| {
        format!(
            "{:?} {width} {speed}",
            BTreeSet::from(ends.map(|end| end.to_string()))
        )
    };
    let mut links = theirs.cables().map(|(end, port)| {
        let rate = port.rate.unwrap();
        let ends = [end, port.peer].map(|End { node, port }| json!([guid(node), port]));
        link(ends, rate.lanes.into(), rate.speed.name().into())
    });
    let mut ours = list("links").map(|each| {
        let ends = ["a", "b"].map(|end| json!([each[end]["guid"], each[end]["port"]]));
        link(ends, each["width"].clone(), each["speed"].clone())
    });
    assert_eq!(sorted(&mut ours), sorted(&mut links));
}

fn assert_same_counters(outcome: &Outcome, lid: u64, port: u64) {
    let [before, after, basic] = ["before", "after", "basic"]
        .map(|name| records(&outcome.read(&format!("{name}.{lid}"))).remove(0));
    let report = outcome.json(&format!("perf.{lid}"));
    let ours = report["ports"]
        .as_array()
        .unwrap()
        .iter()
        .find(|each| each["port"] == port)
        .unwrap();
    for (theirs, name, _) in ERRORS {
        assert_eq!(
            ours[name].as_u64(),
            number(&basic[theirs]),
            "{name} of LID {lid}"
        );
    }
    let traffic = [
        ("PortXmitData", "xmit_bytes", 4),
        ("PortRcvData", "rcv_bytes", 4),
        ("PortXmitPkts", "xmit_packets", 1),
        ("PortRcvPkts", "rcv_packets", 1),
    ];
    for (theirs, name, unit) in traffic {
        let [low, high] = [&before, &after].map(|record| unit * number(&record[theirs]).unwrap());
        assert!(
            (low..=high).contains(&ours[name].as_u64().unwrap()),
            "{name}: {ours} {low} {high}"
        );
    }
}

/// `ibtracert` has a line for each hop: `[3] -> ca port {0x100005}[1] lid 4-4 "peer"`.
fn assert_same_route(outcome: &Outcome, pair: &str) {
    let theirs = outcome.read(&format!("theirs.{pair}"));
    let theirs = theirs
        .lines()
        .filter(|line| line.contains("] -> "))
        .map(|line| {
            let words: Vec<&str> = line.split(['[', ']', '"']).collect();
            format!("{} {} {}", words[1], words[3], words[5])
        });
    let report = outcome.json(&format!("ours.{pair}"));
    let ours = report["hops"].as_array().unwrap().windows(2).map(|hops| {
        format!(
            "{} {} {}",
            hops[0]["out_port"],
            hops[1]["in_port"],
            hops[1]["description"].as_str().unwrap()
        )
    });
    assert_eq!(Vec::from_iter(ours), Vec::from_iter(theirs), "{pair}");
}

/// Returns the codes of the findings.
fn check(run: Run, setup: &str) -> Vec<String> {
    let outcome = run.script(&format!("{setup}\n{SCRIPT}")).success();
    assert_same_fabric(&outcome);
    let node = [
        ("lid", "LID"),
        ("node_guid", "NodeGUID"),
        ("port_guid", "PortGUID"),
        ("num_ports", "NumPorts"),
        ("NodeDescription", "NodeString"),
    ];
    assert_same_table(&outcome, "NodeRecord", &node);
    assert_same_table(
        &outcome,
        "LinkRecord",
        &["FromLID", "FromPort", "ToPort", "ToLID"].map(|name| (name, name)),
    );
    let port = [
        ("EndPortLid", "EndportLID"),
        ("PortNum", "PortNum"),
        ("Lid", "LID"),
        ("CapMask", "CapabilityMask"),
    ];
    assert_same_table(&outcome, "PortInfoRecord", &port);
    assert_same_table(
        &outcome,
        "MCMemberRecord",
        &[
            ("MGID", "MGID"),
            ("mlid", "MLID"),
            ("qkey", "Q_Key"),
            ("pkey", "P_Key"),
        ],
    );
    let sample = outcome.read("sample");
    let sample: Vec<_> = sample
        .lines()
        .map(|line| line.split_once(' ').unwrap())
        .collect();
    assert!(sample.len() >= 3, "{sample:?}");
    for (lid, port) in &sample {
        assert_same_counters(&outcome, lid.parse().unwrap(), port.parse().unwrap());
        let path = [
            ("dgid", "DGID"),
            ("sgid", "SGID"),
            ("dlid", "DLID"),
            ("slid", "SLID"),
            ("pkey", "P_Key"),
        ];
        assert_same_table(&outcome, &format!("path.{lid}"), &path);
        sample
            .iter()
            .for_each(|(to, _)| assert_same_route(&outcome, &format!("{lid}-{to}")));
    }
    super::codes(&outcome.json("fabric.json"))
}

fn on(file: &str) -> Run {
    Run::new().option("--fabric", data(file))
}

#[test]
fn three_hosts_with_every_counter_set() {
    let counts = ERRORS.map(|(name, _, count)| format!("PortCounters.{name}={count}"));
    let counts = counts
        .iter()
        .map(String::as_str)
        .chain(["PortCountersExtended.PortRcvData=0x123456789a"]);
    let commands =
        counts.map(|count| format!("mlx4sim event fabric 'PerformanceSet peer {count}'\n"));
    let setup = format!("start_opensm sm\n{}", String::from_iter(commands));
    assert_eq!(check(Run::new(), &setup), ["link_errors"]);
}

#[test]
fn a_fat_tree_of_648_hosts() {
    assert_eq!(check(on("fat-tree-648.net"), "start_opensm peer"), [""; 0]);
}

#[test]
fn a_dump_made_from_port_2() {
    assert_eq!(
        check(on("faults/dump.net"), "start_opensm H-0002c90300000b10"),
        [""; 0]
    );
}

#[test]
fn both_ports_on_one_switch_with_the_manager_on_this_computer() {
    assert_eq!(
        check(on("faults/both-ports.net"), "start_opensm dut"),
        [""; 0]
    );
}

#[test]
fn a_narrow_link() {
    assert_eq!(
        check(on("faults/narrow.net"), "start_opensm peer"),
        ["link_degraded"]
    );
}

#[test]
fn a_silent_node() {
    let run = on("silent-node.net").options("--mad-timeout 500");
    assert_eq!(check(run, "start_opensm healthy"), ["silent_node"]);
}

/// `MLX4_RANDOM_FABRICS` sets their number.
#[test]
fn random_fabrics() {
    let count = std::env::var("MLX4_RANDOM_FABRICS").map_or(3, |count| count.parse().unwrap());
    for seed in 0..count {
        let run = Run::new().file("random.net", fabrics::random(seed).to_string());
        assert_eq!(
            check(run.options("--fabric random.net"), "start_opensm sm"),
            [""; 0],
            "seed {seed}"
        );
    }
}
