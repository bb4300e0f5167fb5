//! The INF, the presets and `mlx4ctl.exe` under Wine, which has SetupAPI and `reg` but no KMDF.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Succeed, all_text, built, limited, packaged, read_text, source, tool};

const SERVICE: &str = r"HKLM\SYSTEM\CurrentControlSet\Services\mlx4_bus";
const README_LINE: &str = r"reg add HKLM\SYSTEM\CurrentControlSet\Services\mlx4_bus\Parameters /v StatFlags /t REG_DWORD /d 0x7f /f";

/// A Windows of its own.
struct Wine {
    folder: TempDir,
}

impl Wine {
    fn start() -> Self {
        let wine = Self {
            folder: tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        };
        // The first program fills the prefix and starts the services, which would inherit a pipe.
        let mut boot = wine.command("wineboot");
        let log = fs::File::create(wine.path("boot.log")).unwrap();
        let status = boot
            .stdout(log.try_clone().unwrap())
            .stderr(log)
            .status()
            .unwrap();
        assert!(status.success(), "{}", read_text(&wine.path("boot.log")));
        wine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn launcher(&self, name: &str) -> Command {
        let mut command = tool(name);
        command
            .current_dir(&self.folder)
            .env("HOME", self.folder.path())
            .env("WINEPREFIX", self.path("prefix"))
            .env("WINEDEBUG", "-all")
            .env("WINEDLLOVERRIDES", "mscoree,mshtml,winemenubuilder.exe=")
            .env_remove("DISPLAY");
        command
    }

    fn command(&self, program: impl AsRef<Path>) -> Command {
        let mut wine = self.launcher("wine");
        wine.arg(program.as_ref());
        wine
    }

    fn install_service(&self) {
        let inf = windows_path(&packaged("mlx4_bus.inf"));
        self.command("rundll32")
            .args(["setupapi.dll,InstallHinfSection", "Adapter.NT", "128", &inf])
            .succeed();
    }

    /// The values of the service's key and its subkeys, with single spaces between the columns.
    fn service_values(&self) -> String {
        let listing = self.command("reg").args(["query", SERVICE, "/s"]).succeed();
        listing.split_whitespace().collect::<Vec<_>>().join(" ")
    }

    /// Exports the service's key, loads the driver with that file, and returns the flags in use.
    fn flags_in_the_driver(&self) -> Value {
        self.command("reg")
            .args(["export", SERVICE, "service.reg", "/y"])
            .succeed();
        let status = limited(&built("bin/mlx4sim"))
            .args(["run", "--reg", "service.reg", "--debug-log", "debug.log"])
            .args(["--", "mlx4ctl", "status", "--json"])
            .current_dir(&self.folder)
            .succeed();
        let log = read_text(&self.path("debug.log"));
        for name in ["StatFlags", "ProcessorAffinity", "TraceRecords"] {
            assert!(!log.contains(name), "the driver complained: {log}");
        }
        serde_json::from_str::<Value>(&status).unwrap()["adapters"][0]["stat_flags"].take()
    }
}

impl Drop for Wine {
    fn drop(&mut self) {
        for option in ["--kill", "--wait"] {
            let _ = self.launcher("wineserver").arg(option).output();
        }
    }
}

fn windows_path(path: &Path) -> String {
    format!("Z:{}", path.display()).replace('/', r"\")
}

/// One test, since making a prefix takes far longer than all that is done in it.
#[test]
fn package_works_under_wine() {
    let wine = Wine::start();
    registry_settings_reach_the_driver(&wine);
    mlx4ctl_does_all_that_needs_no_driver(&wine);
}

fn registry_settings_reach_the_driver(wine: &Wine) {
    wine.install_service();
    let values = wine.service_values();
    for expected in [
        "Type REG_DWORD 0x1",
        "Start REG_DWORD 0x3",
        "TraceRecords REG_DWORD 0x1000",
    ] {
        assert!(values.contains(expected), "{values}");
    }
    assert_eq!(wine.flags_in_the_driver(), 0);

    for (preset, flags, value) in [
        ("headers", 0x7f, "StatFlags REG_DWORD 0x7f"),
        ("everything", 0xfff, "StatFlags REG_DWORD 0xfff"),
        ("flight-recorder", 0x2400, "TraceRecords REG_DWORD 0x8000"),
        ("off", 0, "TraceRecords REG_DWORD 0x1000"),
        ("affinity-example", 0, "ProcessorAffinity REG_DWORD 0x2"),
    ] {
        let file = windows_path(&packaged(&format!("registry/{preset}.reg")));
        wine.command("reg").args(["import", &file]).succeed();
        assert!(wine.service_values().contains(value), "{preset}");
        assert_eq!(wine.flags_in_the_driver(), flags, "{preset}");
    }

    assert!(read_text(&source("README.md")).contains(README_LINE));
    wine.command("cmd")
        .arg("/c")
        .args(README_LINE.split(' '))
        .succeed();
    assert_eq!(wine.flags_in_the_driver(), 0x7f);

    // An upgrade keeps what the user set, and restores what is missing.
    wine.command("reg")
        .args([
            "delete",
            &format!(r"{SERVICE}\Parameters"),
            "/v",
            "TraceRecords",
            "/f",
        ])
        .succeed();
    wine.install_service();
    assert!(
        wine.service_values()
            .contains("TraceRecords REG_DWORD 0x1000")
    );
    assert_eq!(wine.flags_in_the_driver(), 0x7f);
}

fn mlx4ctl_does_all_that_needs_no_driver(wine: &Wine) {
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
            .current_dir(&wine.folder)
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
