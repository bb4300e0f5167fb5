//! Debian's own OpenSM, osmtest and infiniband-diags, on our libibumad and the built driver.

use std::collections::{HashMap, HashSet};
use std::{fs, thread};

use ib_mad::service::{Registration, SendOptions};
use ib_mad::{class, method};
use mlx4_client::{Driver, Event, frame::PATH_VARIABLE};
use mlx4_fabric::{DEFAULT_TOPOLOGY, DUT, Fabric};
use mlx4_tests::{Outcome, Run, checkout, data, finish};
use mlx4sim::{Machine, Network};

/// Sets a variable to the LID of each node of the built-in fabric.
const LIDS: &str = r#"
lid() { SIM_HOST=$1 ibstat | awk '/Base lid/ { print $3; exit }'; }
dut=$(lid dut) peer=$(lid peer) sw=$(smpquery -D portinfo 0,1 0 | sed -n 's/^Lid:\.*//p')
"#;

/// A command for our port, and what its output must have. Later ones use the files of earlier ones.
const PROGRAMS: &[(&str, &[&str])] = &[
    ("ibstat", &["CA 'mlx4_0'", "State: Active"]),
    ("ibaddr -L $peer", &["LID start"]),
    ("sminfo", &["SMINFO_MASTER"]),
    ("smpquery nodedesc $peer", &["..peer"]),
    // "peer" in ASCII.
    ("smpdump $peer 0x10", &["7065 6572"]),
    (
        "perfquery $peer 1",
        &["SymbolErrorCounter:..............77"],
    ),
    ("ibqueryerrors || true", &["SymbolErrorCounter == 77"]),
    ("saquery NR", &["..sw", "..sm", "..peer"]),
    (
        "ibnetdiscover --cache cache",
        &["# \"sw\"", "# \"sm\"", "# \"peer\""],
    ),
    (
        "ibcacheedit cache copy && ibnetdiscover --load-cache copy",
        &["# \"peer\""],
    ),
    ("ibhosts", &["\"sm\"", "\"peer\""]),
    ("ibswitches", &["ports 8 \"sw\""]),
    ("ibnodes", &["\"peer\"", "\"sw\""]),
    ("ibrouters 2>&1 | wc -l | sed s/^/lines=/", &["lines=0"]),
    ("iblinkinfo", &["Active/  LinkUp", "\"peer\""]),
    ("ibportstate $sw 3", &["Active", "Peer PortInfo"]),
    ("ibroute $sw", &["003 : (Channel Adapter", "'peer'"]),
    ("dump_fts", &["003 : (Channel Adapter", "'peer'"]),
    ("dump_lfts | tee tables", &["003 : (Channel Adapter"]),
    ("dump_mfts", &["Multicast mlids"]),
    (
        "check_lft_balance -v -l tables -i cache",
        &["Switch Port Usage: sw"],
    ),
    ("ibtracert $dut $peer", &["\"sw\"", "\"peer\""]),
    ("ibidsverify; echo status $?", &["status 0"]),
    ("ibfindnodesusing 0x200000 3", &["peer"]),
    ("ibping -c 2 $peer", &["2 packets transmitted, 2 received"]),
    ("ibsysstat $peer cpu", &["cpu 0:"]),
];
/// No node of the fabric has an agent for these, so a test supplies one.
const NEED_AN_AGENT: [&str; 3] = ["ibccconfig", "ibccquery", "vendstat"];
/// It reads sysfs, and does not use libibumad.
const NOT_SERVED: &str = "ibstatus";

fn every_program_works(manager: &str) {
    let mut script = format!(
        r#"start_opensm {manager}
        {LIDS}
        mlx4sim event fabric 'PerformanceSet "peer"[1] PortCounters.SymbolErrorCounter=77'
        SIM_HOST=peer ibping -S &
        SIM_HOST=peer ibsysstat -S &
        pings() {{ ibping -c 1 $peer | grep -q '1 received'; }}
        retry pings
        retry ibsysstat $peer ping
        osmtest -f c -i inventory -l create.log >create
        # It waits out four tries of two requests that OpenSM must ignore.
        MLX4SIM_MAD_TIMEOUT=2000 osmtest -f v -i inventory -l validate.log >validate
        "#
    );
    for (index, (command, _)) in PROGRAMS.iter().enumerate() {
        script += &format!("{{ {command}; }} >{index}.out\n");
    }
    let run = Run::new().script(&script).success();
    for (index, (command, wanted)) in PROGRAMS.iter().enumerate() {
        let output = run.read(&format!("{index}.out"));
        let is_right = wanted.iter().all(|text| output.contains(text));
        assert!(
            is_right,
            "{command} lacks one of {wanted:?}:\n{output}{}",
            run.stderr
        );
    }
    assert!(run.read("create").contains("\"Create Inventory\" PASS"));
    assert!(run.read("validate").contains("\"Validate Inventory\" PASS"));
    assert_eq!(run.read("inventory").matches("DEFINE_NODE").count(), 4);
}

#[test]
fn every_program_works_with_the_manager_on_our_port() {
    every_program_works("dut");
}

#[test]
fn every_program_works_with_the_manager_elsewhere() {
    every_program_works("sm");
}

#[test]
fn no_program_of_the_package_is_left_out() {
    let commands = PROGRAMS
        .iter()
        .filter_map(|(command, _)| command.split([' ', ';']).next());
    let covered: HashSet<_> = commands.chain(NEED_AN_AGENT).chain([NOT_SERVED]).collect();
    let names = fs::read_dir(checkout("target/tools/root/usr/sbin")).unwrap();
    let names: Vec<_> = names
        .map(|it| it.unwrap().file_name().into_string().unwrap())
        .collect();
    let ours = |name: &&String| {
        ["ib", "dump_", "smp"]
            .iter()
            .any(|start| name.starts_with(start))
    };
    let missing: Vec<_> = names
        .iter()
        .filter(ours)
        .filter(|it| !covered.contains(it.as_str()))
        .collect();
    assert!(
        missing.is_empty() && names.len() >= covered.len(),
        "{missing:?}"
    );
}

#[test]
fn the_congestion_and_vendor_programs_reach_an_agent() {
    let machine = Machine::builder().real_time().start().unwrap();
    let fabric = Fabric::parse(DEFAULT_TOPOLOGY.as_bytes()).unwrap();
    let network = Network::connect(&machine, &fabric, &[DUT]).unwrap();
    let run = |name: &'static str, arguments: String| {
        let mut command = network.command(name).unwrap();
        command
            .args(arguments.split(' '))
            .env("MLX4SIM_MAD_TIMEOUT", "20000");
        finish(command).success().stdout
    };
    run("opensm", "--once --log_file log".into());
    // On a card the firmware answers these classes, so the agent is on another node.
    let environment = HashMap::<_, _>::from_iter(network.environment());
    let driver = Driver::at(&environment[PATH_VARIABLE]).on_node("peer");
    let device = driver.open(0).unwrap();
    let lid = device.status().unwrap().1[0].lid;
    device.bind(1, 0).unwrap();
    for (class, class_version) in [(class::CONGESTION, 2), (0x0a, 1)] {
        let wanted = Registration {
            class,
            class_version,
            methods: 1 << method::GET | 1 << method::SET,
            ..Registration::default()
        };
        device.register(&wanted).unwrap();
    }
    let answer = || {
        let mut sets = Vec::new();
        while let Ok(events) = device.receive(None) {
            for request in events.into_iter().filter_map(Event::into_mad) {
                let mut mad = request.mad();
                sets.extend((mad.method() == method::SET).then(|| mad.clone()));
                mad.set_method(method::GET_RESP);
                mad.0[24..].fill(0x11);
                let to = request.address.reversed();
                device
                    .send(request.agent, &to, &mad.0, SendOptions::default())
                    .unwrap();
            }
        }
        sets
    };
    let (outputs, sets) = thread::scope(|scope| {
        let sets = scope.spawn(answer);
        let outputs = scope.spawn(|| {
            [
                run(
                    "ibccconfig",
                    format!("CongestionKeyInfo {lid} 0x1234 0 5 0"),
                ),
                run("ibccquery", format!("CongestionKeyInfo {lid}")),
                run("vendstat", format!("-N {lid}")),
            ]
        });
        let outputs = outputs.join();
        device.close();
        (outputs.unwrap(), sets.join().unwrap())
    });
    // The attribute starts with the key, at byte 64.
    assert_eq!(sets.len(), 1);
    assert_eq!(sets[0].0[64..72], 0x1234_u64.to_be_bytes());
    assert!(outputs[1].contains("0x1111111111111111"), "{}", outputs[1]);
    assert!(outputs[2].contains("0x1111"), "{}", outputs[2]);
}

#[test]
fn ibstat_describes_the_card() {
    let run = Run::new()
        .options("--card cx3pro")
        .script("opensm --once >/dev/null; ibstat; mlx4ctl status --json >status")
        .success();
    let status = run.json("status");
    let adapter = &status["adapters"][0];
    let guid = |value: &serde_json::Value| value.as_str().unwrap().to_owned();
    for line in [
        // The PCI device ID in decimal, as Linux gives it.
        "CA type: MT4103".into(),
        "Number of ports: 2".into(),
        "Firmware version: 2.42.5000".into(),
        format!("Node GUID: {}", guid(&adapter["node_guid"])),
        format!("Port GUID: {}", guid(&adapter["ports"][1]["guid"])),
        "State: Active".into(),
        "Physical state: LinkUp".into(),
        "Link layer: InfiniBand".into(),
    ] {
        assert!(run.stdout.contains(&line), "no {line:?} in\n{}", run.stdout);
    }
}

fn on_648_hosts(script: &str) -> Outcome {
    let run = Run::new().option("--fabric", data("fat-tree-648.net"));
    run.script(script).success()
}

#[track_caller]
fn assert_lists_648_hosts(table: &str) {
    let guids = table.lines().filter(|line| line.contains("node_guid"));
    // The fabric also has 54 switches.
    assert_eq!(guids.collect::<HashSet<_>>().len(), 648 + 54);
    assert_eq!(table.matches("Channel Adapter").count(), 648);
}

#[test]
fn saquery_gives_648_hosts_with_the_manager_on_our_port() {
    let run = on_648_hosts("start_opensm dut; saquery NR >here; SIM_HOST=n0-1 saquery NR >there");
    assert_lists_648_hosts(&run.read("here"));
    assert_lists_648_hosts(&run.read("there"));
}

#[test]
fn saquery_gives_648_hosts_with_the_manager_elsewhere() {
    assert_lists_648_hosts(&on_648_hosts("start_opensm n0-1; saquery NR").stdout);
}

#[test]
fn a_second_manager_on_a_port_is_refused_until_the_first_is_killed() {
    let script = "
        start_opensm dut; first=$!
        opensm --once -f second.log >second 2>&1
        sminfo >before
        kill -KILL $first; wait $first || true
        is_sm() { smpquery -D portinfo 0 | grep -q 'IsSM$'; }
        is_free() { ! is_sm; }
        retry is_free
        rm dut.log; start_opensm dut
        is_sm";
    let run = Run::new().script(script).success();
    assert!(
        run.read("second")
            .contains("another subnet manager runs on port 1")
    );
    assert!(!run.read("second.log").contains("Entering MASTER"));
    assert!(run.read("before").contains("SMINFO_MASTER"));
}

/// `mlx4sim run` fails if the driver has leaked anything when it unloads.
#[test]
fn programs_that_are_killed_in_mid_transfer_leak_nothing() {
    // Each table stalls after its first segment and the acknowledgement of that, since what
    // follows is lost.
    let script = r#"
        stall() { mlx4sim event fabric 'After 3 Impair 100 0 0 1'; }
        mend() { mlx4sim event fabric 'Impair 0 0 0 1'; }
        acknowledged() { mlx4ctl trace --ring | grep -i -c 'RMPP ack'; }
        grown() { [ "$(acknowledged)" -gt "$before" ]; }
        ask() { before=$(acknowledged || true); stall; SIM_HOST=$1 saquery PIR >cut & asker=$!; retry grown; }
        serve() { rm -f $1.log; SIM_HOST=$1 opensm -d2 --sweep 0 -f $1.log >/dev/null & manager=$!; retry grep -qs 'SUBNET UP' $1.log; }

        serve sm; ask dut
        kill -KILL $asker; mend
        saquery NR >received
        kill -KILL $manager; wait $manager || true

        serve dut; ask peer
        kill -KILL $manager $asker; wait $manager || true; mend
        test ! -s cut"#;
    let run = Run::new()
        .options("--set StatFlags=0x2400")
        .script(script)
        .success();
    assert_eq!(run.read("received").matches("NodeRecord dump").count(), 4);
}
