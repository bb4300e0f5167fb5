//! The INF and the presets, applied by Wine's SetupAPI and `reg`.

use serde_json::Value;

use super::prefix::{Wine, windows_path};
use crate::support::{Succeed, built, limited, packaged, read_text, source};

const SERVICE: &str = r"HKLM\SYSTEM\CurrentControlSet\Services\mlx4_bus";
const README_LINE: &str = r"reg add HKLM\SYSTEM\CurrentControlSet\Services\mlx4_bus\Parameters /v StatFlags /t REG_DWORD /d 0x7f /f";

impl Wine {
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
            .current_dir(self.path(""))
            .succeed();
        let log = read_text(&self.path("debug.log"));
        for name in ["StatFlags", "ProcessorAffinity", "TraceRecords"] {
            assert!(!log.contains(name), "the driver refused a value: {log}");
        }
        serde_json::from_str::<Value>(&status).unwrap()["adapters"][0]["stat_flags"].take()
    }
}

pub fn settings_reach_the_driver(wine: &Wine) {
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
