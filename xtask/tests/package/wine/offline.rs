//! `mlx4ctl.exe` on a Windows without the driver.

use std::fs;

use super::prefix::Wine;
use crate::support::{Succeed, all_text, built, limited, packaged, source};

pub fn mlx4ctl_does_all_that_needs_no_driver(wine: &Wine) {
    let windows = || wine.command(packaged("mlx4ctl.exe"));
    fs::copy(
        source("tests/data/opensm-sweep.pcap"),
        wine.path("sweep.pcap"),
    )
    .unwrap();
    for line in [
        "--version",
        "decode sweep.pcap",
        "decode sweep.pcap --json",
        "decode sweep.pcap --summary",
    ] {
        let linux = limited(&built("bin/mlx4ctl"))
            .args(line.split(' '))
            .current_dir(wine.path(""))
            .succeed();
        assert!(!linux.is_empty());
        assert_eq!(windows().args(line.split(' ')).succeed(), linux, "{line}");
    }
    assert!(
        windows()
            .args(["completions", "powershell"])
            .succeed()
            .contains("Register-ArgumentCompleter")
    );

    for (line, status, message) in [
        ("status", 1, "driver"),
        ("doctor", 1, "driver"),
        ("decode missing.pcap", 1, "missing.pcap"),
        ("--nonsense", 2, "Usage"),
    ] {
        let output = windows().args(line.split(' ')).output().unwrap();
        assert_eq!(
            output.status.code(),
            Some(status),
            "{line}: {}",
            all_text(&output)
        );
        assert!(
            all_text(&output).contains(message),
            "{line}: {}",
            all_text(&output)
        );
    }
}
