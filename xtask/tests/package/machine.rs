//! The model of Windows that `scripts/fake_windows.ps1` keeps, with a copy of the package on it.

use std::fs;
use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{
    Succeed, all_text, files_in, image_id, limited, packaged, read_text, source, tool,
};

pub const CARD: &str = r"PCI\VEN_15B3&DEV_1003&SUBSYS_005015B3&REV_00\4&1";
pub const SERVICE: &str = r"SYSTEM\CurrentControlSet\Services\mlx4_bus";
pub const JOURNAL: &str = r"SOFTWARE\mlx4_bus";
const EVENT_LOG: &str = r"SYSTEM\CurrentControlSet\Services\EventLog\System\mlx4_bus";

pub fn policy_key() -> String {
    format!(
        r"SYSTEM\CurrentControlSet\Enum\{CARD}\Device Parameters\Interrupt Management\Affinity Policy"
    )
}

/// A device that the in-box driver runs.
pub fn device(id: &str, name: &str) -> Value {
    json!({
        "InstanceId": id, "Name": name, "Service": "mlx4_bus", "Problem": 0,
        "Inf": "mlx4_bus.inf", "Image": "",
    })
}

pub struct Machine {
    folder: TempDir,
    untouched: Value,
}

impl Machine {
    /// A ConnectX-3 under the in-box driver, with `differences` from a machine that is ready.
    pub fn new(differences: Value) -> Self {
        let mut keyboard = device(r"ACPI\PNP0303\0", "Keyboard");
        keyboard["Service"] = json!("i8042prt");
        let in_box = json!(["String", r"drivers\mlx4_bus.sys"]);
        let mut state = json!({
            "Elevated": true, "Build": 19041, "BootOptions": " TESTSIGNING  NOEXECUTE=OPTIN",
            "ClockDays": 0, "Outranked": false, "Status": {}, "DiesAfter": null,
            "PackageImage": image_id(), "StuckImage": null, "StartProblem": 0, "StartSeconds": 0,
            "InBoxInf": "mlx4_bus.inf", "InBoxProblem": 0, "SetsUpInBoxService": false,
            "Devices": [device(CARD, "ConnectX-3"), keyboard], "Children": {}, "Network": [],
            "LinkLayers": ["InfiniBand", "InfiniBand"], "IpoibProblems": [0, 0],
            "Certificates": [],
            "Registry": {
                SERVICE: { "ImagePath": in_box, "DisplayName": ["String", "In-box"] },
                EVENT_LOG: { "EventMessageFile": in_box },
                policy_key(): { "DevicePolicy": ["DWord", 5], "AssignmentSetOverride": ["Binary", [3]] },
            },
        });
        for (name, value) in differences.as_object().unwrap() {
            *state.get_mut(name).unwrap() = value.clone();
        }
        let machine = Self {
            folder: tempfile::tempdir().unwrap(),
            untouched: state,
        };
        let mut copy = limited("cp".as_ref());
        copy.arg("-r").args([packaged(""), machine.package("")]);
        copy.succeed();
        for (script, name) in [("fake_windows", "setup/windows"), ("by_hand", "by_hand")] {
            let script = source(&format!("xtask/tests/scripts/{script}.ps1"));
            fs::copy(script, machine.package(&format!("{name}.ps1"))).unwrap();
        }
        fs::create_dir(machine.path("INF")).unwrap();
        fs::write(machine.path("INF/oem0.inf"), "someone else's").unwrap();
        machine.store(&machine.untouched);
        machine
    }

    /// The machine as that release's `install.ps1` left it, with the journal that it wrote.
    pub fn installed_by_the_first_release() -> Self {
        let machine = Self::new(json!({}));
        let journal = read_text(&source("xtask/tests/data/journal-version-1.json"));
        let change = &serde_json::from_str::<Value>(&journal).unwrap()["Changes"][0];
        let mut state = machine.state();
        state["Certificates"] = change["Certificates"].clone();
        for certificate in state["Certificates"].as_array_mut().unwrap() {
            certificate["Subject"] = json!("CN=mlx4_bus test certificate");
        }
        state["Devices"][0]["Inf"] = change["Package"].clone();
        let registry = &mut state["Registry"];
        registry.as_object_mut().unwrap().remove(&policy_key());
        registry[JOURNAL] = json!({ "Journal": ["String", journal] });
        registry[SERVICE]["ImagePath"][1] = json!(r"store\oem1.inf");
        registry[SERVICE]["DisplayName"][1] = json!("ConnectX InfiniBand tracing bus driver");
        machine.store(&state);
        let inf = r#"Provider     = "The mlx4_bus project""#;
        fs::write(machine.path("INF/oem1.inf"), inf).unwrap();
        machine
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn package(&self, name: &str) -> PathBuf {
        self.path("my package").join(name)
    }

    pub fn state(&self) -> Value {
        serde_json::from_str(&read_text(&self.path("machine.json"))).unwrap()
    }

    fn store(&self, state: &Value) {
        fs::write(self.path("machine.json"), state.to_string()).unwrap();
    }

    pub fn set(&self, name: &str, value: Value) {
        let mut state = self.state();
        *state.get_mut(name).unwrap() = value;
        self.store(&state);
    }

    /// Runs a command line, which must end with `status` and say `message`. Returns all it said.
    #[track_caller]
    pub fn run(&self, line: &str, status: i32, message: &str) -> String {
        self.answer(line, "", status, message)
    }

    /// The same, with what the user types.
    #[track_caller]
    pub fn answer(&self, line: &str, typed: &str, status: i32, message: &str) -> String {
        fs::write(self.path("typed"), typed).unwrap();
        let mut words = line.split(' ');
        let output = tool("pwsh")
            .args(["-NoProfile", "-File"])
            .arg(self.package(words.next().unwrap()))
            .args(words)
            .current_dir(&self.folder)
            .stdin(fs::File::open(self.path("typed")).unwrap())
            .output()
            .unwrap();
        let text = all_text(&output);
        assert_eq!(output.status.code(), Some(status % 256), "{text}");
        assert!(text.contains(message), "{text}");
        text
    }

    /// How many driver packages Windows has published, besides someone else's.
    pub fn packages(&self) -> usize {
        files_in(&self.path("INF")).len() - 1
    }

    #[track_caller]
    pub fn assert_untouched(&self) {
        for part in ["Devices", "Registry", "Certificates"] {
            assert_eq!(self.state()[part], self.untouched[part]);
        }
        assert_eq!(files_in(&self.path("INF")), [self.path("INF/oem0.inf")]);
    }
}
