//! libibumad, called by `umad/client.c` against the real driver. Wine's test runs the same for the DLL.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::simulator::System;
use crate::support::{Succeed, all_text, built, limited, read_text, source, tool, unpacked};

const DEBIANS: &str = "usr/lib/x86_64-linux-gnu/libibumad.so.3";

/// In a script, `client` runs the client.
pub fn every_export_works(system: &impl System, topology: &str, manager: &str) {
    let topology = source("tests/data").join(topology);
    let text = read_text(&topology);
    let is_node = |line: &&str| line.starts_with("Hca") || line.starts_with("Switch");
    let nodes = text.lines().filter(is_node).count();
    let output = system.run(
        &["--adapters=2", "--fabric", topology.to_str().unwrap()],
        &format!("start_opensm {manager}; client {nodes}; mlx4ctl status --json --adapter 0"),
    );
    // What the client says of the adapter, against what `mlx4ctl` says.
    let (described, status) = output.split_once('\n').unwrap();
    let (start, rest) = described.trim().split_once(", firmware ").unwrap();
    assert!(start.ends_with("0 MT4099 type 1, 2 ports"), "{output}");
    let (firmware, guid) = rest.split_once(", GUID ").unwrap();
    assert!(
        status.contains(firmware) && status.contains(guid),
        "{output}"
    );
}

pub fn a_program_outlasts_sleep_and_a_restart_but_not_removal(system: &impl System) {
    system.run(
        &[],
        "client outage >outage & retry grep -qs waiting outage
         mlx4sim event sleep; retry grep -q lost outage; mlx4sim event wake
         fail_and_restart
         touch back; wait $!
         client removal >removal & retry grep -qs waiting removal
         mlx4sim event surprise-remove; wait $!",
    );
}

/// The client, compiled with Debian's header and linked with Debian's library.
struct Linux(TempDir);

impl Linux {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let header = built("tools/root/usr/include/infiniband/umad.h");
        let has_pairs = read_text(&header).contains("umad_ca_pair");
        limited("cc".as_ref())
            .args(["-Wall", "-Werror", "-pthread", "-idirafter"])
            .arg(built("tools/root/usr/include"))
            .args(has_pairs.then_some("-DHAS_PAIRS"))
            .args([source("xtask/tests/umad/client.c"), unpacked(DEBIANS)])
            .arg("-o")
            .arg(folder.path().join("client"))
            .succeed();
        Self(folder)
    }
}

impl System for Linux {
    fn prepare(&self, run: &mut Command) -> String {
        run.env("CLIENT", self.0.path().join("client"));
        r#"client() { "$CLIENT" "$@"; }"#.into()
    }
}

#[test]
fn the_linux_library_serves_a_client_of_rdma_cores() {
    let linux = Linux::new();
    every_export_works(&linux, "three-hosts.net", "sm");
    a_program_outlasts_sleep_and_a_restart_but_not_removal(&linux);

    let mut outside = limited(&linux.0.path().join("client"));
    outside.arg("4").env("LD_LIBRARY_PATH", built("bin"));
    let said = all_text(&outside.output().unwrap());
    assert!(
        said.contains("libibumad: mlx4_bus is not running"),
        "{said}"
    );
}

/// Both leave the port without a LID, so only the same manager can have made it Active again.
#[test]
fn opensm_on_our_port_outlasts_sleep_and_a_restart() {
    let output = Linux::new().run(
        &[],
        r#"is_active() { mlx4ctl status --json --port 1 | grep -q '"Active"'; }
           start_opensm '' --sweep 1
           mlx4sim event sleep; mlx4sim event wake; retry is_active
           fail_and_restart; retry is_active
           kill -0 $!; MLX4SIM_MAD_TIMEOUT=20000 SIM_HOST=peer saquery"#,
    );
    assert_eq!(output.matches("NodeRecord dump").count(), 4, "{output}");
}

#[test]
fn the_linux_library_has_each_of_debians_symbols_in_its_version() {
    let exports = |library: &Path| -> BTreeSet<String> {
        let mut nm = tool("llvm-nm");
        nm.args(["--dynamic", "--defined-only", "--format=just-symbols"]);
        let listing = nm.arg(library).succeed();
        let names = listing.lines().filter(|name| !name.starts_with("IBUMAD"));
        names.map(String::from).collect()
    };
    let (ours, debians) = (
        exports(&built("bin/libibumad.so.3")),
        exports(&unpacked(DEBIANS)),
    );
    assert!(debians.contains("umad_recv@@IBUMAD_1.0"), "{debians:?}");
    assert_eq!(&debians - &ours, BTreeSet::new());
    assert!(
        ours.iter().all(|name| name.contains("@@IBUMAD_1.")),
        "{ours:?}"
    );
}
