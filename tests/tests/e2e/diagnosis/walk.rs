//! The walk finds what the fabric was built from, whatever the nodes do.

use fastrand::Rng;
use ib_mad::{Mad, attribute, status};
use ib_topology::Topology;

use super::fabrics::{self, cables, chain, nodes, small_tree};
use super::rig::{Rig, findings, lines};

fn found_after(commands: &[&str]) -> Vec<String> {
    lines(&findings(&Rig::new(&small_tree(), commands).walk()))
}

#[test]
fn random_fabrics_are_found_whole_and_healthy_in_any_order_of_replies() {
    for seed in 0..150 {
        let built = fabrics::random(seed);
        let mut rig = Rig::new(&built, &[]);
        let fabric = rig.walk();
        let saved = fabric.topology().to_string();
        let found = Topology::parse(saved.as_bytes()).unwrap();
        assert_eq!(
            (nodes(&found), cables(&found)),
            (nodes(&built), cables(&built)),
            "seed {seed}"
        );
        assert_eq!(
            (lines(&findings(&fabric)), rig.timeouts),
            (vec![], 0),
            "seed {seed}"
        );
        assert_eq!(rig.walk().topology().to_string(), saved, "seed {seed}");
    }
}

#[test]
fn it_goes_round_a_silent_switch_and_names_each_port_that_leads_to_it() {
    let fabric = Rig::new(&small_tree(), &[r#"Error "spine0" 100"#]).walk();
    assert_eq!(fabric.census(), "5 switches, 12 hosts and 16 links");
    let found = findings(&fabric);
    let expected = (0..4).map(|leaf| format!("silent_node: The node behind \"leaf{leaf}\" port 7 does not answer, though its link is up."));
    assert_eq!(lines(&found), Vec::from_iter(expected));
    assert_eq!(found[3].route.as_ref().unwrap().to_string(), "0,1,8,4,7");
}

#[test]
fn a_link_that_loses_packets_does_not_hide_the_nodes_beyond_it() {
    for percent in [30, 50, 70] {
        let fabric = Rig::new(&small_tree(), &[&format!(r#"Error "spine0"[1] {percent}"#)]).walk();
        assert_eq!(
            nodes(&fabric.topology()),
            nodes(&small_tree()),
            "{percent}%"
        );
        for line in lines(&findings(&fabric)) {
            assert!(!line.starts_with("duplicate"), "{line}");
        }
    }
}

#[test]
fn each_node_is_tried_with_each_m_key() {
    let locks = [
        r#"MKey "spine1" 0x11 2"#,
        r#"MKey "leaf3" 0x22 3"#,
        r#"MKey "host10" 0x22 2"#,
    ];
    let mut rig = Rig::new(&small_tree(), &locks);
    assert_eq!(rig.walk().census(), "4 switches, 9 hosts and 12 links");
    (rig.m_keys, rig.timeouts) = (vec![0x11, 0x22], 0);
    let fabric = rig.walk();
    assert_eq!(cables(&fabric.topology()), cables(&small_tree()));
    assert_eq!(lines(&findings(&fabric)), [""; 0]);
    // `host10` gets the key of its switch first. Only the cables between unlike switches cost a try.
    assert_eq!(rig.timeouts, 3);
}

#[test]
fn twins_are_told_apart_and_what_is_behind_them_is_found() {
    let twins = |a: &str, b: &str| {
        let commands = [a, b].map(|name| format!("Guid {name} 0x7700"));
        let fabric = Rig::new(&small_tree(), &[&commands[0], &commands[1]]).walk();
        let saved = Topology::parse(fabric.topology().to_string().as_bytes()).unwrap();
        assert_eq!(cables(&saved), cables(&small_tree()), "{a} and {b}");
        lines(&findings(&fabric))
    };
    assert_eq!(
        twins("host4", "host11"),
        [
            r#"duplicate_guid: "host4" port 1 (behind "leaf1" port 2) and "host11" port 1 (behind "leaf3" port 3) have the same node GUID, 0x0000000000007700."#
        ]
    );
    for (a, b) in [
        ("spine0", "spine1"),
        ("leaf1", "leaf2"),
        ("leaf0", "spine1"),
        ("leaf0", "leaf3"),
        ("host5", "leaf2"),
    ] {
        let found = twins(a, b);
        assert!(
            found.len() == 1
                && found[0].starts_with("duplicate_guid")
                && found[0].contains(a)
                && found[0].contains(b),
            "{found:?}"
        );
    }
    assert_eq!(
        found_after(&[r#"Guid "host4"[1] 0x99"#, r#"Guid "leaf2"[0] 0x99"#]),
        [
            r#"duplicate_guid: "leaf2" (behind "spine0" port 3) and "host4" port 1 (behind "leaf1" port 2) have the same port GUID, 0x0000000000000099."#
        ]
    );
}

#[test]
fn twins_on_different_ports_are_not_taken_for_one_host() {
    let found = found_after(&[
        r#"Unlink "host11""#,
        r#"Link "host11"[2] "leaf3"[3]"#,
        "Guid host4 0x7700",
        "Guid host11 0x7700",
    ]);
    assert!(
        found.len() == 1 && found[0].contains(r#""host11" port 2"#),
        "{found:?}"
    );
}

#[test]
fn lids_are_duplicates_wherever_their_ranges_meet() {
    let apart = [r#"Baselid "host4"[1] 8 2"#, r#"Baselid "leaf2" 12"#];
    assert_eq!(found_after(&apart), [""; 0]);
    assert_eq!(
        found_after(&[apart[0], r#"Baselid "leaf2" 11"#]),
        [
            r#"duplicate_lid: "host4" port 1 (behind "leaf1" port 2) and "leaf2" (behind "spine0" port 3) have the same LID, 11."#
        ]
    );
}

#[test]
fn a_link_is_degraded_below_what_is_enabled_or_narrower_than_most() {
    assert_eq!(
        found_after(&[r#"Cable "leaf2"[8] 4xDDR"#]),
        [
            r#"link_degraded: The link from "spine1" port 3 to "leaf2" port 8 runs at 4x DDR, though both ends have 4x QDR enabled."#
        ]
    );
    let file = small_tree()
        .to_string()
        .replace("\"host7\"[1]", "\"host7\"[1] w=1");
    let fabric = Rig::new(&Topology::parse(file.as_bytes()).unwrap(), &[]).walk();
    assert_eq!(
        lines(&findings(&fabric)),
        [
            r#"link_degraded: The link from "leaf2" port 2 to "host7" port 1 runs at 1x QDR, and most links are 4x."#
        ]
    );
}

#[test]
fn a_node_that_answers_with_nonsense_is_a_finding_and_the_rest_is_found() {
    for garbled in [
        "host7",
        "spine0",
        "host7 0x15",
        "spine0 0x15",
        "spine0 0x11",
    ] {
        let fabric = Rig::new(&small_tree(), &[&format!("Garble {garbled}")]).walk();
        let found = lines(&findings(&fabric));
        assert!(
            !found.is_empty() && found.iter().all(|line| line.starts_with("bad_answer")),
            "{garbled}: {found:#?}"
        );
        assert!(fabric.nodes.len() >= 17, "{garbled}");
    }
}

#[test]
fn a_busy_agent_is_asked_again_and_a_refusal_is_named() {
    let refusing = |status, mut times: u32| {
        let mut rig = Rig::new(&small_tree(), &[]);
        rig.tamper = Box::new(move |request, reply| {
            if request.mad.route().unwrap().ports() == [1, 3] && times > 0 {
                reply.as_mut().unwrap().set_status(status);
                times -= 1;
            }
        });
        lines(&findings(&rig.walk()))
    };
    assert_eq!(refusing(status::BUSY, 2), [""; 0]);
    assert_eq!(
        refusing(status::BUSY, u32::MAX),
        [r#"bad_answer: Asking the node behind "leaf0" port 3 for NodeInfo gives status Busy."#]
    );
}

#[test]
fn damaged_replies_never_hang_or_panic() {
    let mut with_findings = 0;
    for seed in 0..200 {
        let built = fabrics::random(seed);
        let mut rig = Rig::new(&built, &[]);
        let (mut rng, odds) = (Rng::with_seed(seed), [3, 10, 40][seed as usize % 3]);
        rig.tamper = Box::new(move |request, reply| {
            if let Some(Mad(bytes)) = reply
                .as_mut()
                .filter(|_| request.mad.hop_count() > 0 && rng.u8(..odds) == 0)
            {
                // The fields that steer the walk are in these bytes. Small values are the plausible ones.
                let index = [rng.usize(..128), 66, 67, 83, 92, 96, 100][rng.usize(..7)];
                bytes[index] = if rng.bool() { rng.u8(..) } else { rng.u8(..5) };
            }
        });
        let fabric = rig.walk();
        let mut found = findings(&fabric);
        with_findings += usize::from(!found.is_empty());
        found.extend(ib_diag::compare(&built, &fabric));
        assert!(
            ib_diag::map::svg(&fabric, &found)
                .to_string()
                .ends_with("</svg>\n")
        );
        Topology::parse(fabric.topology().to_string().as_bytes())
            .unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert!(
            rig.requests < 50_000,
            "seed {seed}: {} requests",
            rig.requests
        );
    }
    assert!(with_findings > 150, "{with_findings}");
}

#[test]
fn a_switch_that_keeps_changing_its_guid_is_not_followed() {
    let mut rig = Rig::new(&small_tree(), &[]);
    let spine = (rig
        .walk()
        .nodes
        .iter()
        .find(|node| node.description == "spine0"))
    .map(|node| node.identity.guid);
    let mut next = 0x7700u64;
    rig.tamper = Box::new(move |_, reply| {
        let reply = reply.as_mut().unwrap();
        if reply.attribute() == attribute::NODE_INFO && Some(reply.node_info().node_guid()) == spine
        {
            next += 1;
            reply.smp_data_mut()[12..20].copy_from_slice(&next.to_be_bytes());
        }
    });
    let mut found = lines(&findings(&rig.walk()));
    // Its port GUID stays the same under each of its identities.
    assert!(found.pop().unwrap().starts_with("duplicate_guid"));
    assert_eq!(found.len(), 4, "{found:#?}");
    assert!(
        found
            .iter()
            .all(|line| line.ends_with("another identity than a moment before.")),
        "{found:#?}"
    );
}

#[test]
fn a_loopback_plug_is_not_followed() {
    let mut rig = Rig::new(&small_tree(), &[]);
    let mut own = None;
    // What leaves `leaf0` by port 3 comes in there again.
    rig.tamper = Box::new(
        move |request, reply| match request.mad.route().unwrap().ports() {
            [1] if request.mad.attribute() == attribute::NODE_INFO => own = reply.clone(),
            [1, 3] => {
                *reply = own.clone();
                const LOCAL_PORT_NUM: usize = 36;
                reply.as_mut().unwrap().smp_data_mut()[LOCAL_PORT_NUM] = 3;
            }
            _ => {}
        },
    );
    assert_eq!(
        lines(&findings(&rig.walk())),
        [r#"loopback: "leaf0" port 3 receives what it sends."#]
    );
}

#[test]
fn it_stops_where_directed_routes_end() {
    assert_eq!(lines(&findings(&Rig::new(&chain(63), &[]).walk())), [""; 0]);
    assert_eq!(
        lines(&findings(&Rig::new(&chain(64), &[]).walk())),
        [
            r#"not_walked: The walk did not go beyond "switch63" port 2: a directed route has at most 63 hops."#
        ]
    );
}

/// A change that the walk does not notice must leave it with the fabric as it was or as it is.
#[test]
fn a_change_at_any_moment_gives_a_finding_or_a_true_map_and_no_false_alarm() {
    let changes: [&[&str]; 4] = [
        &[r#"Unlink "leaf0"[7]"#],
        &[r#"Unlink "spine0""#],
        &[r#"Unlink "host7""#],
        &[r#"Unlink "host2""#, r#"Link "host2"[1] "leaf3"[5]"#],
    ];
    let mut quiet = Rig::new(&small_tree(), &[]);
    let before = cables(&quiet.walk().topology());
    for change in changes {
        let after = cables(&Rig::new(&small_tree(), change).walk().topology());
        let mut noticed = 0;
        for moment in 0..quiet.requests {
            let mut rig = Rig::new(&small_tree(), &[]);
            change
                .iter()
                .for_each(|command| rig.command(&format!("After {moment} {command}")));
            let fabric = rig.walk();
            let (found, map) = (lines(&findings(&fabric)), cables(&fabric.topology()));
            let context = format!("{change:?} after {moment}: {found:#?}");
            assert!(
                found.iter().all(|line| line.starts_with("fabric_changed")),
                "{context}"
            );
            assert!(
                map == after || map == before && found.is_empty(),
                "{context}"
            );
            noticed += usize::from(!found.is_empty());
        }
        assert!(noticed > 0, "{change:?}");
    }
}
