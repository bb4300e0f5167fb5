//! The simulated fabric, as OpenSM and infiniband-diags see it.

use std::{fmt::Write, fs};

use mlx4_tests::{Outcome, Run, data, field};

fn on(topology: &str) -> Run {
    Run::new().option("--fabric", data(topology))
}

fn port_state(run: &Outcome, file: &str, adapter: usize, port: usize) -> String {
    let state = &run.json(file)["adapters"][adapter]["ports"][port - 1]["state"];
    state.as_str().unwrap().into()
}

#[test]
fn a_dump_made_from_port_2_loads_unedited() {
    let run = on("faults/dump.net")
        .script("export SIM_HOST='beta HCA-1'; opensm -o >/dev/null; mlx4ctl status --json > status; ibnetdiscover > again.net")
        .success();
    assert_eq!(port_state(&run, "status", 0, 1), "Down");
    assert_eq!(port_state(&run, "status", 0, 2), "Active");
    let again = run.read("again.net");
    for line in [
        "# \"edge\" base port 0 lid 3 lmc 0",
        "# \"beta HCA-1\" lid 9 4xQDR",
        "\"H-0002c90300000a10\"\t\t# \"alpha HCA-1\"",
    ] {
        assert!(again.contains(line), "no {line:?} in\n{again}");
    }
}

#[test]
fn adapters_stand_for_the_nodes_that_are_named() {
    let run = on("faults/dump.net")
        .option("--node", "beta HCA-1")
        .option("--node", "H-0002c90300000a10")
        .script("opensm -o >/dev/null; mlx4ctl status --json > status; smpquery -D nodeinfo 0,1,1")
        .success();
    assert_eq!(port_state(&run, "status", 0, 1), "Active");
    assert_eq!(port_state(&run, "status", 1, 2), "Active");
    assert_eq!(field(&run.stdout, "PortGuid"), "0x0002c90300000a12");
}

#[test]
fn a_host_with_both_ports_cabled_stays_one_host() {
    let run = on("faults/both-ports.net")
        .script("SIM_HOST=peer opensm -o >/dev/null; mlx4ctl status --json > status; SIM_HOST=peer ibnetdiscover -H")
        .success();
    assert_eq!(run.stdout.lines().count(), 2, "{}", run.stdout);
    assert_eq!(port_state(&run, "status", 0, 1), "Active");
    assert_eq!(port_state(&run, "status", 0, 2), "Active");
}

#[test]
fn both_ends_of_a_link_agree_on_its_rate() {
    let both_ends = "smpquery -D portinfo 0 1 > ours; smpquery -D portinfo 0,1 1 > theirs";
    for (options, change, width, speed) in [
        ("", "", "1X", "10.0 Gbps"),
        ("--card cx1", "", "1X", "5.0 Gbps"),
        (
            "",
            "mlx4sim event fabric Cable sw[1] 4xSDR;",
            "1X",
            "2.5 Gbps",
        ),
    ] {
        let run = on("faults/narrow.net").options(options);
        let run = run.script(&format!("{change}{both_ends}")).success();
        for end in [run.read("ours"), run.read("theirs")] {
            assert_eq!(field(&end, "LinkWidthActive"), width);
            assert_eq!(field(&end, "LinkSpeedActive"), speed, "{options}{change}");
        }
    }
}

#[test]
fn a_switch_port_that_is_disabled_by_lid_takes_our_link_down() {
    let run = Run::new()
        .script(
            r#"SIM_HOST=sm opensm -o >/dev/null
            switch=$(smpquery -D portinfo 0,1 0 | sed -n 's/^Lid:\.*//p')
            ibportstate $switch 3 > query
            SIM_HOST=sm ibportstate $switch 2 disable >/dev/null
            is() { mlx4ctl status --json | grep -q "\"state\": *\"$1\""; }
            retry eval '! is Active'; mlx4ctl status --json > disabled
            SIM_HOST=sm ibportstate $switch 2 enable >/dev/null
            retry is Init
            SIM_HOST=sm perfquery $switch 2 > counters"#,
        )
        .success();
    // ibportstate reaches the peer by LID to the switch, and from there by a directed hop.
    assert!(run.read("query").contains("Peer PortInfo"));
    assert_eq!(port_state(&run, "disabled", 0, 1), "Down");
    assert_eq!(field(&run.read("counters"), "LinkDownedCounter"), "1");
}

/// Leaves of 18 hosts, joined by a tree of 36-port switches.
fn large_fabric(hosts: usize) -> String {
    let mut text = String::from("Switch 36 \"root\"\n");
    for leaf in 0..hosts / 18 {
        let (group, port) = (leaf / 18, leaf % 18 + 1);
        if port == 1 {
            let uplink = format!("[36] \"root\"[{}]", group + 1);
            writeln!(text, "Switch 36 \"group{group}\"\n{uplink}").unwrap();
        }
        writeln!(
            text,
            "Switch 36 \"leaf{leaf}\"\n[36] \"group{group}\"[{port}]"
        )
        .unwrap();
        for port in 1..=18 {
            writeln!(text, "Ca 1 \"h{leaf}-{port}\"\n[1] \"leaf{leaf}\"[{port}]").unwrap();
        }
    }
    text
}

#[test]
fn a_fabric_of_6480_hosts_loads() {
    let run = Run::new()
        .file("large.net", large_fabric(6480))
        .options("--fabric large.net --node h0-1")
        .script("smpquery -D nodedesc 0,1,36,36,20,18,18")
        .success();
    assert_eq!(field(&run.stdout, "Node Description"), "h359-18");
}

#[test]
fn waking_skips_the_drivers_waits_while_a_program_polls() {
    let run = Run::new()
        .options("--adapters 9")
        .script(
            r#"mlx4sim event sleep
            while :; do mlx4ctl status >/dev/null 2>&1 || true; done &
            mlx4sim event wake; mlx4ctl status --json"#,
        )
        .success();
    assert_eq!(run.json("-")["adapters"].as_array().unwrap().len(), 9);
}

#[test]
fn planted_faults_show_in_the_tools() {
    let run = Run::new()
        .script(
            r#"opensm -o >/dev/null
            plant() { mlx4sim event fabric "$@"; }
            lid=$(smpquery -D portinfo 0,1,3 1 | sed -n 's/^Lid:\.*//p')
            plant PerformanceSet peer[1] PortCounters.SymbolErrorCounter=70000
            plant PerformanceSet peer[1] PortCounters.LocalLinkIntegrityErrors=5
            perfquery -r $lid 1 > counters; perfquery $lid 1 > cleared
            plant Cable peer 1xDDR; smpquery -D portinfo 0,1 3 > narrow
            plant Guid peer 0x1234; plant Baselid peer[1] 99
            smpquery -D nodeinfo 0,1,3 > guid; smpquery -D portinfo 0,1,3 1 > lid
            plant MKey peer 0x55 1; smpquery -K -D portinfo 0,1,3 1 > hidden
            plant MKey peer 0x55 2; smpquery -y 0x55 -K -D portinfo 0,1,3 1 > keyed
            plant Garble sm 0x11; smpquery -D nodeinfo 0,1,1 > garbled
            plant After 1 Unlink sm
            smpquery -D portinfo 0,1 1 > before; smpquery -D portinfo 0,1 1 > after
            ! plant Error nobody 100 && ! plant Guid dut 1 && ! plant Explode"#,
        )
        .success();
    let read = |file, name| field(&run.read(file), name).to_owned();
    assert_eq!(read("counters", "SymbolErrorCounter"), "65535");
    assert_eq!(read("counters", "LocalLinkIntegrityErrors"), "5");
    assert_eq!(read("counters", "ExcessiveBufferOverrunErrors"), "0");
    assert_eq!(read("cleared", "SymbolErrorCounter"), "0");
    assert_eq!(read("narrow", "LinkWidthActive"), "1X");
    assert_eq!(read("narrow", "LinkWidthEnabled"), "1X or 4X");
    assert_eq!(read("narrow", "LinkSpeedActive"), "5.0 Gbps");
    assert_eq!(read("guid", "PortGuid"), "0x0000000000001235");
    assert_eq!(read("lid", "Lid"), "99");
    assert_eq!(read("hidden", "Mkey"), "0x0000000000000000");
    assert_eq!(read("keyed", "Mkey"), "0x0000000000000055");
    assert_ne!(read("garbled", "Guid"), "0x0000000000100000");
    assert_eq!(read("before", "LinkState"), "Active");
    assert_eq!(read("after", "LinkState"), "Down");
    for cause in ["no such node", "an adapter stands for", "no such command"] {
        assert!(run.stderr.contains(cause), "{}", run.stderr);
    }
}

#[test]
fn a_protected_or_silent_node_gives_no_answer() {
    let topology = fs::read_to_string(data("three-hosts.net")).unwrap();
    let run = Run::new()
        .file(
            "x.net",
            topology + "\ndo MKey \"peer\" 7 2\ndo Error \"sm\" 100 0x10\n",
        )
        .options("--fabric x.net --mad-timeout 50")
        .script(
            "if smpquery -D nodeinfo 0,1,3 || smpquery -D nodedesc 0,1,1; then exit 3; fi
            smpquery -t 20000 -D nodeinfo 0,1,1; smpquery -t 20000 -y 7 -D portinfo 0,1,3 1",
        )
        .success();
    assert_ne!(field(&run.stdout, "MkeyViolations"), "0");
}

#[test]
fn a_program_exits_after_a_node_has_not_answered() {
    let run = Run::new()
        .script(
            r#"opensm -o >/dev/null
            lid=$(smpquery -D portinfo 0,1,3 1 | sed -n 's/^Lid:\.*//p')
            mlx4sim event fabric Error peer 100
            unset MLX4SIM_MAD_TIMEOUT
            for round in 1 2 3 4 5; do for host in dut sm; do
                (SIM_HOST=$host smpquery -t 5 nodeinfo $lid >/dev/null || echo "$?") &
                (SIM_HOST=$host perfquery -t 5 $lid 1 >/dev/null || echo "$?") &
            done; wait; done"#,
        )
        .success();
    assert_eq!(run.stdout, "255\n".repeat(20));
}

#[test]
fn saquery_gets_the_whole_table_wherever_the_manager_is() {
    for manager in ["dut", "sm", "sw"] {
        let run = Run::new()
            .script(&format!(
                "start_opensm {manager}
                for host in dut peer; do
                    SIM_HOST=$host saquery NR > $host.all; SIM_HOST=$host saquery peer > $host.one
                done"
            ))
            .success();
        for host in ["dut", "peer"] {
            let all = run.read(&format!("{host}.all"));
            assert_eq!(
                all.matches("NodeRecord dump").count(),
                4,
                "{manager}: {all}"
            );
            let one = run.read(&format!("{host}.one"));
            assert_eq!(
                one.matches("NodeRecord dump").count(),
                1,
                "{manager}: {one}"
            );
            assert!(one.trim_end().ends_with(".peer"), "{one}");
        }
    }
}

#[test]
fn ibping_is_answered_both_ways_and_ibstat_describes_the_card() {
    let run = Run::new()
        .script(
            r#"opensm -o >/dev/null
            for pair in "dut peer" "peer dut" "sm peer"; do
                set -- $pair
                lid=$(SIM_HOST=$1 ibstat | sed -n 's/.*Base lid: //p' | head -1)
                SIM_HOST=$1 ibping -S & server=$!
                retry eval "SIM_HOST=$2 ibping -c 1 $lid | grep -q Pong"
                SIM_HOST=$2 ibping -f -c 20 $lid | grep transmitted
                kill $server
            done
            ibstat > ibstat"#,
        )
        .success();
    assert_eq!(
        run.stdout.matches("20 received").count(),
        3,
        "{}",
        run.stdout
    );
    let ibstat = run.read("ibstat");
    assert!(ibstat.starts_with("CA 'mlx4_0'"), "{ibstat}");
    assert_eq!(field(&ibstat, "Firmware version"), "2.11.500");
    assert_eq!(field(&ibstat, "Number of ports"), "2");
}

#[test]
fn sim_host_chooses_an_adapter_by_its_node() {
    let run = Run::new()
        .options("--node peer --node dut")
        .script("ibstat -l; SIM_HOST=dut ibstat -l; SIM_HOST=dut smpquery -D nodeinfo 0,1 > switch")
        .success();
    assert_eq!(run.stdout, "mlx4_0\nmlx4_1\nmlx4_1\n");
    assert_eq!(field(&run.read("switch"), "LocalPort"), "2");
}

#[test]
fn the_computer_is_named_after_its_node_or_by_an_option() {
    for (options, description) in [
        ("", "DUT HCA-1"),
        ("--node peer", "PEER HCA-1"),
        ("--computer-name LAB-7", "LAB-7 HCA-1"),
    ] {
        let run = Run::new()
            .options(options)
            .script("smpquery -D nodedesc 0")
            .success();
        assert_eq!(field(&run.stdout, "Node Description"), description);
    }
}
