//! Unmodified OpenSM and infiniband-diags use the driver, and tshark judges what it sent.

use mlx4_tests::{
    Outcome, Run,
    trace_text::{self, Traced},
    tshark::{self, Row},
};

const PERMISSIVE_LID: u64 = 0xffff;

/// Each traced field that a packet carries unchanged: block, name, and tshark's name.
const FIELDS: [(&str, &str, &str); 17] = [
    ("LRH", "virtual_lane", "lrh.vl"),
    ("LRH", "link_version", "lrh.lver"),
    ("LRH", "service_level", "lrh.sl"),
    ("LRH", "link_next_header", "lrh.lnh"),
    ("LRH", "destination_lid", "lrh.dlid"),
    ("LRH", "packet_length", "lrh.pktlen"),
    ("BTH", "opcode", "bth.opcode"),
    ("BTH", "solicited_event", "bth.se"),
    ("BTH", "mig_req", "bth.m"),
    ("BTH", "header_version", "bth.tver"),
    ("BTH", "pkey", "bth.p_key"),
    ("BTH", "destination_qpn", "bth.destqp"),
    ("BTH", "ack_req", "bth.a"),
    ("BTH", "psn", "bth.psn"),
    ("DETH", "qkey", "deth.q_key"),
    ("DETH", "source_qpn", "deth.srcqp"),
    ("MLX WQE", "rlid", "lrh.dlid"),
];

/// Checks the whole trace against the card's own record, and returns that record.
fn assert_trace_equals_wire(run: &Outcome) -> Vec<Row> {
    let mut names = FIELDS.map(|(_, _, name)| name).to_vec();
    names.extend(["lrh.slid", "mad.mgmtclass", "mad.method"]);
    names.sort_unstable();
    names.dedup();
    let wire = tshark::read(&run.wire(), &names);
    let traced = trace_text::packets(&run.debug_log());
    assert_eq!(traced.len(), wire.len());
    let mut sequences = Vec::from_iter(traced.iter().map(|packet| packet.sequence));
    assert!(sequences.is_sorted());
    sequences.extend(trace_text::events(&run.debug_log()));
    sequences.sort_unstable();
    assert!(sequences.iter().copied().eq(1..=sequences.len() as u64));

    // Order is kept within a queue, not between queues.
    for qp in 0..2 {
        let traced: Vec<_> = traced.iter().filter(|packet| packet.qp == qp).collect();
        let is_of_queue = |row: &&Row| row.number("deth.srcqp") == u64::from(qp);
        let wire: Vec<_> = wire.iter().filter(is_of_queue).collect();
        assert_eq!(traced.len(), wire.len(), "packets of QP{qp}");
        for (traced, row) in traced.into_iter().zip(wire) {
            assert_same_packet(traced, row);
        }
    }
    wire
}

fn assert_same_packet(traced: &Traced, row: &Row) {
    for (block, name, theirs) in FIELDS {
        assert_eq!(
            traced.hex(block, name),
            row.number(theirs),
            "{name} of {traced:#?}"
        );
    }
    // The driver writes path bits, to which the card adds the LID, or else the permissive LID.
    let is_permissive = row.number("lrh.slid") == PERMISSIVE_LID;
    let source = if is_permissive { PERMISSIVE_LID } else { 0 };
    assert_eq!(traced.hex("LRH", "source_lid"), source, "{traced:#?}");
    assert_eq!(traced.hex("SEND WR", "ds[0].length"), 256);
    assert!(
        !row.text("mad.mgmtclass").is_empty(),
        "tshark sees no MAD in {row:?}"
    );
}

/// Our port's LID, after asserting that the driver says that the port is Active.
fn active_lid(run: &Outcome) -> u64 {
    let port = &run.json("status.json")["adapters"][0]["ports"][0];
    assert_eq!(port["state"], "Active", "{port}");
    port["lid"].as_u64().unwrap()
}

/// A value of infiniband-diags' `Name:.....value` lines.
fn field<'a>(output: &'a str, name: &str) -> &'a str {
    let value = |line: &'a str| line.strip_prefix(name)?.strip_prefix(':');
    match output.lines().find_map(value) {
        Some(value) => value.trim_start_matches('.'),
        None => panic!("no {name} in:\n{output}"),
    }
}

fn count(wire: &[Row], class: u64, method: u64) -> usize {
    let is_wanted =
        |row: &&Row| row.number("mad.mgmtclass") == class && row.number("mad.method") == method;
    wire.iter().filter(is_wanted).count()
}

#[test]
fn opensm_on_our_port_brings_the_subnet_up_and_serves_other_nodes() {
    let run = Run::new()
        .options("--set StatFlags=0x7f")
        .script(
            r#"start_opensm dut
            mlx4ctl status --json > status.json
            SIM_HOST=peer smpquery -D portinfo 0 > peer.txt
            SIM_HOST=peer sminfo -t 20000 > sminfo.txt
            SIM_HOST=peer saquery -t 20000 -c > remote-sa.txt
            saquery -t 20000 -c > local-sa.txt"#,
        )
        .success();
    let lid = active_lid(&run);
    let peer = run.read("peer.txt");
    assert_eq!(field(&peer, "LinkState"), "Active");
    assert_eq!(field(&peer, "SMLid"), lid.to_string());
    assert!(run.read("sminfo.txt").contains("SMINFO_MASTER"));
    assert!(run.read("remote-sa.txt").contains("SA ClassPortInfo"));
    assert!(run.read("local-sa.txt").contains("SA ClassPortInfo"));

    let wire = assert_trace_equals_wire(&run);
    assert!(count(&wire, 0x81, 0x02) > 0, "OpenSM's Sets");
    assert!(count(&wire, 0x03, 0x81) >= 2, "the SA's responses");
}

#[test]
fn opensm_elsewhere_activates_our_port_and_the_diagnostics_work_both_ways() {
    let run = Run::new()
        .options("--set StatFlags=0x7f")
        .script(
            r#"start_opensm sm
            mlx4ctl status --json > status.json
            lid() { SIM_HOST=$1 smpquery -t 20000 -D portinfo 0 | sed -n 's/^Lid:\.*//p'; }
            ours=$(lid dut); peer=$(lid peer); echo $peer > peer.lid
            smpquery -t 20000 nodedesc $peer > nodedesc.txt
            perfquery -t 20000 $peer 1 > counters.txt
            saquery -t 20000 NR $peer > record.txt
            saquery -t 20000 --src-to-dst $ours:$peer > paths.txt
            ibnetdiscover -t 20000 > ours.net
            SIM_HOST=peer ibnetdiscover -t 20000 > theirs.net
            SIM_HOST=peer smpquery -t 20000 portinfo $ours 1 > our-port.txt
            mlx4sim event clear-counters
            mlx4sim event traffic 4000000
            SIM_HOST=peer perfquery -t 20000 -x $ours 1 > our-counters.txt"#,
        )
        .success();
    let lid = active_lid(&run);
    assert_eq!(field(&run.read("nodedesc.txt"), "Node Description"), "peer");
    assert_eq!(field(&run.read("counters.txt"), "PortSelect"), "1");
    assert!(
        run.read("record.txt")
            .contains("NodeDescription.........peer")
    );
    assert_eq!(run.read("paths.txt").matches("PathRecord dump").count(), 1);
    for view in ["ours.net", "theirs.net"] {
        let hosts = run.read(view);
        assert_eq!(hosts.matches("\nCa\t").count(), 3, "{hosts}");
        assert!(hosts.contains("H-0002c90300a1b2c0"), "{hosts}");
    }
    let port = run.read("our-port.txt");
    assert_eq!(field(&port, "LinkState"), "Active");
    assert_eq!(field(&port, "Lid"), lid.to_string());
    let words: u64 = field(&run.read("our-counters.txt"), "PortXmitData")
        .parse()
        .unwrap();
    assert!((1_000_000..1_010_000).contains(&words), "{words}");

    let wire = assert_trace_equals_wire(&run);
    assert!(count(&wire, 0x81, 0x81) > 0, "our subnet agent's responses");
    assert!(
        count(&wire, 0x04, 0x81) > 0,
        "our performance agent's responses"
    );
}

#[test]
fn every_card_and_interrupt_kind_is_swept_from_both_sides() {
    let cards = [
        ("--card cx1 --ports 1", "dut"),
        ("--card cx1 --intx", "sm"),
        ("--card cx2 --intx", "dut"),
        ("--card cx2 --ports 1", "sm"),
        ("--card cx3 --intx --ports 1", "dut"),
        ("--card cx3 --intx --ethernet 2", "sm"),
    ];
    std::thread::scope(|scope| {
        for (card, node) in cards {
            let sweep = move || {
                let run = Run::new().options(card).options("--set StatFlags=0x7f");
                let script = format!("start_opensm {node}; mlx4ctl status --json > status.json");
                let run = run.script(&script).success();
                assert_ne!(active_lid(&run), 0);
                assert!(!assert_trace_equals_wire(&run).is_empty());
            };
            let thread = std::thread::Builder::new().name(format!("{card}, OpenSM on {node}"));
            thread.spawn_scoped(scope, sweep).unwrap();
        }
    });
}

#[test]
fn opensm_elsewhere_brings_our_port_back_after_sleep_and_after_a_pulled_cable() {
    Run::new()
        .script(
            r#"is() { mlx4ctl status --json | tr -d ' \n' | grep -q "\"state\":\"$1\""; }
            start_opensm sm
            is Active
            mlx4sim event sleep; mlx4sim event wake
            retry is Active
            mlx4sim event link-down
            retry sh -c 'SIM_HOST=peer smpquery -D portinfo 0,1 2 | grep -q "^LinkState.*Down"'
            if is Active; then exit 3; fi
            mlx4sim event link-up
            retry is Active"#,
        )
        .success()
        .debug_log();
}

#[test]
fn a_fat_tree_of_648_hosts_is_discovered_through_the_driver() {
    let run = Run::new()
        .option("--fabric", mlx4_tests::data("fat-tree-648.net"))
        .script("ibnetdiscover -t 20000")
        .success();
    assert_eq!(run.stdout.matches("\nCa\t").count(), 648);
    assert_eq!(run.stdout.matches("\nSwitch\t").count(), 54);
}
