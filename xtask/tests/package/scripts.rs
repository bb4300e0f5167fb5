//! The install and removal scripts, run by PowerShell 7 against a model of Windows. Their calls
//! into the real one, all in `setup/windows.ps1`, are only parsed.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Succeed, all_text, files_in, limited, packaged, read_text, source, tool};

const ADAPTER: &str = r"PCI\VEN_15B3&DEV_1003&SUBSYS_005015B3&REV_00\4&1";
const SERVICE: &str = r"SYSTEM\CurrentControlSet\Services\mlx4_bus";

fn policy_key() -> String {
    format!(
        r"SYSTEM\CurrentControlSet\Enum\{ADAPTER}\Device Parameters\Interrupt Management\Affinity Policy"
    )
}

fn device(id: &str, name: &str, service: &str) -> Value {
    json!({ "InstanceId": id, "Name": name, "Service": service, "Problem": 0, "Inf": "mlx4_bus.inf" })
}

/// A copy of the package, and the machine that it is installed on.
struct Machine {
    folder: TempDir,
    untouched: Value,
}

impl Machine {
    /// A ConnectX-3 under the in-box driver, with `differences` from a machine that is ready.
    fn new(differences: Value) -> Self {
        let mut state = json!({
            "Elevated": true, "Build": 19041, "BootOptions": " TESTSIGNING  NOEXECUTE=OPTIN",
            "Outranked": false, "StartProblem": 0, "Status": {}, "Certificates": [],
            "Devices": [device(ADAPTER, "ConnectX-3", "mlx4_bus"), device(r"ACPI\PNP0303\0", "Keyboard", "i8042prt")],
            "Registry": {
                SERVICE: { "ImagePath": ["ExpandString", r"drivers\mlx4_bus.sys"] },
                policy_key(): { "DevicePolicy": ["DWord", 5], "AssignmentSetOverride": ["Binary", [3]] },
            },
        });
        state
            .as_object_mut()
            .unwrap()
            .extend(differences.as_object().unwrap().clone());
        let machine = Self {
            folder: tempfile::tempdir().unwrap(),
            untouched: state,
        };
        limited("cp".as_ref())
            .arg("-r")
            .arg(packaged(""))
            .arg(machine.package(""))
            .succeed();
        fs::copy(
            source("xtask/tests/scripts/fake_windows.ps1"),
            machine.package("setup/windows.ps1"),
        )
        .unwrap();
        fs::create_dir(machine.path("INF")).unwrap();
        fs::write(machine.path("INF/oem0.inf"), "someone else's").unwrap();
        machine.store(&machine.untouched);
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn package(&self, name: &str) -> PathBuf {
        self.path("my package").join(name)
    }

    fn state(&self) -> Value {
        serde_json::from_str(&read_text(&self.path("machine.json"))).unwrap()
    }

    fn store(&self, state: &Value) {
        fs::write(self.path("machine.json"), state.to_string()).unwrap();
    }

    fn set(&self, name: &str, value: Value) {
        let mut state = self.state();
        state[name] = value;
        self.store(&state);
    }

    /// Runs a command line, which must end with `status` and say `message`.
    #[track_caller]
    fn run(&self, line: &str, status: u32, message: &str) {
        let mut words = line.split(' ');
        let output = tool("pwsh")
            .args(["-NoProfile", "-NonInteractive", "-File"])
            .arg(self.package(words.next().unwrap()))
            .args(words)
            .current_dir(&self.folder)
            .output()
            .unwrap();
        let text = all_text(&output);
        assert_eq!(output.status.code(), Some(status as i32 % 256), "{text}");
        assert!(text.contains(message), "{text}");
    }

    #[track_caller]
    fn assert_untouched(&self) {
        for part in ["Devices", "Registry", "Certificates"] {
            assert_eq!(self.state()[part], self.untouched[part]);
        }
        assert_eq!(files_in(&self.path("INF")), [self.path("INF/oem0.inf")]);
    }
}

#[test]
fn scripts_parse_and_the_model_replaces_every_call_into_windows() {
    let parse = |folder| {
        tool("pwsh")
            .args(["-NoProfile", "-File"])
            .arg(source("xtask/tests/scripts/parse.ps1"))
            .arg(folder)
            .succeed()
    };
    let listing = parse(packaged(""));
    assert_eq!(listing.lines().count(), 4, "{listing}");
    let calls = listing
        .lines()
        .find_map(|line| line.strip_prefix("windows.ps1: "))
        .unwrap();
    let model = read_text(&source("xtask/tests/scripts/fake_windows.ps1"));
    for name in calls.split(' ') {
        assert!(model.contains(&format!("function {name}")), "{name}");
    }
}

#[test]
fn install_upgrade_and_removal_leave_the_machine_as_it_was() {
    let machine = Machine::new(json!({}));
    machine.run(
        "install.ps1",
        0,
        "takes the place of Windows' own mlx4_bus service",
    );
    let state = machine.state();
    assert_eq!(state["Devices"][0]["Inf"], "oem1.inf");
    assert_eq!(state["Certificates"].as_array().unwrap().len(), 2);
    assert_eq!(state["Registry"][policy_key()], Value::Null);

    machine.run("install.ps1", 0, "Installed.");
    let inf = machine.package("mlx4_bus.inf");
    fs::write(&inf, read_text(&inf) + "; a later build").unwrap();
    machine.run("install.ps1", 0, "Installed.");
    assert_eq!(machine.state()["Devices"][0]["Inf"], "oem2.inf");

    machine.run("uninstall.ps1", 0, "Removed.");
    machine.assert_untouched();
    machine.run("uninstall.ps1", 0, "not installed");
}

#[test]
fn an_unready_machine_is_refused_before_any_change() {
    for (differences, message) in [
        (json!({ "Elevated": false }), "Run as administrator"),
        (json!({ "Build": 17763 }), "19041"),
        (
            json!({ "BootOptions": " NOEXECUTE=OPTIN" }),
            "bcdedit /set testsigning on",
        ),
        (json!({ "Devices": [] }), "has no ConnectX"),
    ] {
        let machine = Machine::new(differences);
        machine.run("install.ps1", 1, message);
        machine.assert_untouched();
    }
}

#[test]
fn another_user_of_the_service_is_refused_unless_forced() {
    let other = device(r"PCI\VEN_15B3&DEV_1004\2", "Virtual function", "mlx4_bus");
    let machine =
        Machine::new(json!({ "Devices": [device(ADAPTER, "ConnectX-3", "mlx4_bus"), other] }));
    machine.run("install.ps1", 1, "Virtual function");
    machine.assert_untouched();
    machine.run("install.ps1 -Force", 0, "Installed.");
}

#[test]
fn losing_the_ranking_rolls_back_unless_overridden() {
    let machine = Machine::new(json!({ "Outranked": true }));
    machine.run("install.ps1", 1, "ranks another driver higher");
    machine.assert_untouched();
    machine.run("install.ps1 -OverrideRanking", 0, "Installed.");
    assert_eq!(machine.state()["Devices"][0]["Inf"], "oem1.inf");
}

#[test]
fn a_failure_of_pnputil_rolls_back() {
    let machine = Machine::new(json!({ "Status": { "/add-driver": 5 } }));
    machine.run("install.ps1", 1, "status 5");
    machine.assert_untouched();
}

#[test]
fn a_failed_rollback_can_be_finished_later() {
    let machine = Machine::new(json!({ "Outranked": true, "Status": { "/delete-driver": 5 } }));
    machine.run("install.ps1", 1, "Rolling back failed");
    machine.set("Status", json!({}));
    machine.run("uninstall.ps1", 0, "Removed.");
    machine.assert_untouched();
}

#[test]
fn a_needed_restart_and_an_adapter_that_does_not_start_are_reported() {
    let machine =
        Machine::new(json!({ "Status": { "/add-driver": 3010, "/delete-driver": 3010 } }));
    machine.run("install.ps1", 3010, "Restart Windows");
    machine.run("uninstall.ps1", 3010, "Restart Windows");

    let machine = Machine::new(json!({ "StartProblem": 10 }));
    machine.run("install.ps1", 1, "not started on");
    assert_eq!(machine.state()["Devices"][0]["Inf"], "oem1.inf");
}
