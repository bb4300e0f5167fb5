//! `--compare`.

use ib_topology::Topology;

use super::fabrics::{self, small_tree};
use super::rig::{Rig, findings, lines};

/// What differs, after `commands`, from the tree with `host11` unplugged.
fn differences(commands: &[&str]) -> Vec<String> {
    let mut rig = Rig::new(&small_tree(), &[r#"Unlink "host11""#]);
    let saved = Topology::parse(rig.walk().topology().to_string().as_bytes()).unwrap();
    commands.iter().for_each(|command| rig.command(command));
    lines(&ib_diag::compare(&saved, &rig.walk()))
}

#[test]
fn a_fabric_equals_the_file_that_it_was_built_from_and_its_own_dump() {
    for seed in 0..20 {
        let built = fabrics::random(seed);
        let fabric = Rig::new(&built, &[]).walk();
        for saved in [built, fabric.topology()] {
            assert_eq!(
                lines(&ib_diag::compare(&saved, &fabric)),
                [""; 0],
                "seed {seed}"
            );
        }
    }
}

#[test]
fn nodes_and_cables_that_have_come_or_gone_are_named_once() {
    let found = differences(&[
        "Guid host11 0x7700",
        r#"ReLink "host11""#,
        r#"Unlink "host4""#,
        r#"Unlink "leaf2"[8]"#,
        r#"Link "leaf1"[5] "leaf2"[5]"#,
        r#"Cable "leaf3"[7] 1xQDR"#,
    ]);
    assert!(
        found[0].starts_with(r#"node_missing: "host4" (0x"#)
            && found[0].ends_with(r#"is missing. It was cabled to "leaf1" port 2."#),
        "{found:#?}"
    );
    assert_eq!(
        found[1..],
        [
            r#"link_slower: The link from "spine0" port 4 to "leaf3" port 7 ran at 4x QDR, and now runs at 1x QDR."#,
            r#"cable_missing: The cable from "spine1" port 3 to "leaf2" port 8 is missing."#,
            r#"cable_added: The cable from "leaf1" port 5 to "leaf2" port 5 is new."#,
            r#"node_added: "host11" is new. It is cabled to "leaf3" port 3."#,
        ]
    );
}

#[test]
fn swapped_hosts_and_a_replugged_uplink_have_moved() {
    let found = differences(&[
        r#"Unlink "host3""#,
        r#"Unlink "host6""#,
        r#"Link "host3"[1] "leaf2"[1]"#,
        r#"Link "host6"[1] "leaf1"[1]"#,
        r#"Unlink "leaf3"[8]"#,
        r#"Link "leaf3"[8] "spine1"[6]"#,
    ]);
    assert_eq!(
        found,
        [
            r#"cable_moved: The cable from "host3" port 1 has moved from "leaf1" port 1 to "leaf2" port 1."#,
            r#"cable_moved: The cable from "host6" port 1 has moved from "leaf2" port 1 to "leaf1" port 1."#,
            r#"cable_moved: The cable from "leaf3" port 8 has moved from "spine1" port 4 to "spine1" port 6."#,
        ]
    );
}

#[test]
fn the_saved_topology_names_a_silent_node() {
    let mut fabric = Rig::new(&small_tree(), &[r#"Error "host7" 100"#]).walk();
    ib_diag::name_silent_nodes(&small_tree(), &mut fabric);
    assert_eq!(
        lines(&findings(&fabric)),
        [
            r#"silent_node: The node behind "leaf2" port 2 does not answer, though its link is up. The saved topology has "host7" there."#
        ]
    );
}
