//! The files that `mlx4ctl fabric` reads and writes, and its progress bar.

use std::collections::BTreeSet;
use std::process::Command;

use ib_topology::Topology;
use mlx4_tests::{finish, tool};

use super::fabrics::{cables, small_tree};
use super::{codes, on_small_tree};

#[test]
fn ibsim_loads_the_saved_topology() {
    let outcome = on_small_tree("mlx4ctl fabric --topology saved.net >/dev/null || true");
    let mut ibsim = Command::new("sh");
    ibsim.args([
        "-c",
        r#"printf 'Dump\nQuit\n' | IBSIM_SOCKNAME=diagnosis$$ "$0" "$1""#,
    ]);
    ibsim.arg(tool("ibsim")).arg(outcome.path("saved.net"));
    let dump = finish(ibsim).stdout;
    // A node is `Switch 8 "NAME" ...`, and each of its ports `GUID [PORT] "PEER"[PORT] ...`.
    let saved = Topology::parse(outcome.read("saved.net").as_bytes()).unwrap();
    let label = |name| {
        saved
            .nodes
            .iter()
            .find(|node| node.name == name)
            .map(|node| node.label().to_owned())
    };
    let (mut node, mut loaded) = (None, BTreeSet::new());
    for line in dump.lines() {
        match line.split(['[', ']', '"']).collect::<Vec<_>>()[..] {
            [_, name, _] if label(name).is_some() => node = label(name),
            [_, port, _, peer, _, peer_port, _] if label(peer).is_some() => {
                let ends = [(node.clone(), port), (label(peer), peer_port)];
                let mut cable = ends.map(|(name, port)| (name.unwrap(), port.parse().unwrap()));
                cable.sort();
                loaded.insert(cable);
            }
            _ => {}
        }
    }
    assert_eq!(loaded, cables(&saved), "{dump}");
    assert_eq!(loaded.len(), cables(&small_tree()).len());
}

#[test]
fn a_topology_that_windows_has_saved_compares_like_a_clean_one() {
    let outcome = on_small_tree(
        r#"ibnetdiscover >clean.net; fabric 'Unlink host4'
        sed 's/$/\r/' clean.net >crlf.net
        { printf '\357\273\277'; cat crlf.net; } >notepad.net
        { printf '\377\376'; iconv -t UTF-16LE crlf.net; } >powershell.net
        for name in clean crlf notepad powershell; do mlx4ctl fabric --json --compare $name.net >$name || true; done
        mlx4ctl fabric --json --compare - <clean.net >piped || true
        mlx4ctl fabric --compare - --svg - <clean.net >map.svg 2>report || true"#,
    );
    assert_eq!(
        codes(&outcome.json("clean")),
        ["no_master", "port_not_active", "node_missing"]
    );
    for name in ["crlf", "notepad", "powershell", "piped"] {
        assert_eq!(outcome.read(name), outcome.read("clean"), "{name}");
    }
    assert!(outcome.read("map.svg").trim_end().ends_with("</svg>"));
    assert!(outcome.read("report").contains("host4"));
}

#[test]
fn a_good_file_is_not_lost_to_a_mistake_or_to_a_dead_link() {
    let outcome = on_small_tree(
        r#"run() { mlx4ctl fabric "$@" >/dev/null 2>>errors || echo $?; }
        run --topology good.net; cp good.net copy.net; echo 'not a topology' >notes.txt
        run --topology good.net --compare notes.txt
        run --topology good.net --svg missing/map.svg
        run --compare good.net --svg ./good.net
        mlx4sim event link-down; run --topology good.net
        cmp good.net copy.net"#,
    );
    assert_eq!(outcome.stdout, "1\n1\n1\n2\n1\n");
    let errors = outcome.read("errors");
    for cause in [
        "notes.txt: it describes no node",
        "cannot create missing/map.svg",
        "a file of its own",
        "is not saved",
    ] {
        assert!(errors.contains(cause), "{errors}");
    }
}

/// A silent node holds the walk up for longer than the bar waits before it first appears.
#[test]
fn only_a_terminal_gets_a_progress_bar() {
    let outcome = on_small_tree(
        "fabric 'Error host7 100'
        script -qc 'mlx4ctl fabric --tries 1 -t 400' /dev/null >terminal
        mlx4ctl fabric --links --tries 1 -t 400 >plain 2>&1 || true",
    );
    assert!(outcome.read("terminal").contains("%  reading cables: "));
    let plain = outcome.read("plain");
    assert!(!plain.contains(['\r', '\x1b']));
    assert_eq!(
        plain
            .lines()
            .filter(|line| line.contains("  4x QDR  Init"))
            .count(),
        19
    );
}
