//! The install and removal scripts, run by PowerShell 7 against a model of Windows. Their calls
//! into the real one, all in `setup/windows.ps1`, are only parsed.

use std::fs;

use serde_json::{Value, json};

use crate::machine::{CARD, JOURNAL, Machine, SERVICE, device, policy_key};
use crate::support::{Succeed, packaged, read_text, source, tool};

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
    assert_eq!(listing.lines().count(), 7, "{listing}");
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
    // The card is absent for a while, as it is when Windows starts it again.
    let machine = Machine::new(json!({ "StartSeconds": 60 }));
    machine.run("install.ps1", 0, "Installed.");
    let state = machine.state();
    assert_eq!(state["Devices"][0]["Inf"], "oem1.inf");
    assert_eq!(state["Certificates"].as_array().unwrap().len(), 2);
    assert_eq!(state["Registry"][policy_key()], Value::Null);

    machine.set("StartSeconds", json!(0));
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
        (json!({ "BootOptions": "" }), "bcdedit /set testsigning on"),
        (json!({ "Devices": [] }), "has no ConnectX"),
        (json!({ "ClockDays": -400 }), "Set the clock"),
    ] {
        let machine = Machine::new(differences);
        machine.run("install.ps1", 1, message);
        machine.assert_untouched();
    }
}

#[test]
fn a_connected_network_adapter_is_listed_and_kept_unless_given_up() {
    let second = r"PCI\VEN_15B3&DEV_1003&SUBSYS_008015B3&REV_00\4&2";
    let adapter =
        |id, name, connected| json!({ "InstanceId": id, "Name": name, "Connected": connected });
    let machine = Machine::new(json!({
        "Devices": [device(CARD, "ConnectX-3"), device(second, "ConnectX-3 EN")],
        "Children": { CARD: [r"MLX4\IB"], r"MLX4\IB": [r"IBA\IPoIB"], second: [r"MLX4\ETH"] },
        "Network": [
            adapter(r"IBA\IPoIB", "Storage", false),
            adapter(r"MLX4\ETH", "Uplink", true),
            adapter(r"PCI\VEN_8086", "Office", true),
        ],
    }));
    let listing = format!(
        "  ConnectX-3 ({CARD})\n    Its network adapter 'Storage' goes away: not connected.\n  \
         ConnectX-3 EN ({second})\n    Its network adapter 'Uplink' goes away: CONNECTED.\n"
    );
    let said = machine.run("install.ps1 -Force", 1, &listing);
    assert!(said.contains("-DisconnectNetwork") && !said.contains("Office"));
    machine.assert_untouched();
    machine.run("install.ps1 -DisconnectNetwork", 0, "Installed.");
}

#[test]
fn what_if_only_lists_and_confirm_asks_once() {
    let machine = Machine::new(json!({}));
    machine.run("install.ps1 -WhatIf", 0, CARD);
    machine.answer("install.ps1 -Confirm", "n\n", 1, "Nothing was changed");
    machine.assert_untouched();

    machine.answer("install.ps1 -Confirm", "y\n", 0, "Installed.");
    let installed = machine.state();
    machine.run("uninstall.ps1 -WhatIf", 0, CARD);
    assert_eq!(machine.state(), installed);
}

#[test]
fn another_user_of_the_service_is_refused_unless_forced() {
    let other = device(r"PCI\VEN_15B3&DEV_1004\2", "Virtual function");
    let machine = Machine::new(json!({ "Devices": [device(CARD, "ConnectX-3"), other] }));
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
fn a_failed_rollback_or_a_killed_install_can_be_undone_later() {
    let stuck = json!({ "Outranked": true, "Status": { "/delete-driver": 5 } });
    let killed = json!({ "DiesAfter": "/add-driver" });
    for (differences, status, message) in [(stuck, 1, "Rolling back failed"), (killed, 9, "")] {
        let machine = Machine::new(differences);
        machine.run("install.ps1", status, message);
        machine.set("Status", json!({}));
        machine.run("uninstall.ps1", 0, "Removed.");
        machine.assert_untouched();
    }
}

#[test]
fn installed_is_said_only_of_this_image_running_on_the_card() {
    for (differences, status, message) in [
        (
            json!({ "Status": { "/add-driver": 3010 } }),
            3010,
            "Restart",
        ),
        (
            json!({ "StuckImage": "5F00000080000" }),
            3010,
            "not running yet",
        ),
        (json!({ "StartProblem": 10 }), 1, "not started on"),
        (json!({ "StartSeconds": 9999 }), 1, "not started on"),
    ] {
        let machine = Machine::new(differences);
        assert!(
            !machine
                .run("install.ps1", status, message)
                .contains("Installed")
        );
        assert_eq!(machine.state()["Devices"][0]["Inf"], "oem1.inf");
    }
}

#[test]
fn removed_is_said_only_once_the_earlier_driver_runs() {
    for (name, value, message) in [
        ("Status", json!({ "/delete-driver": 3010 }), "Restart"),
        ("InBoxProblem", json!(10), "earlier driver has not started"),
        (
            "StuckImage",
            json!("5F00000080000"),
            "earlier driver has not started",
        ),
    ] {
        let machine = Machine::installed_by_the_first_release();
        machine.set(name, value);
        assert!(
            !machine
                .run("uninstall.ps1", 3010, message)
                .contains("Removed")
        );
    }
}

#[test]
fn an_install_by_hand_is_removed_whether_or_not_windows_restores_its_service() {
    for restores in [true, false] {
        let machine = Machine::new(json!({ "SetsUpInBoxService": restores }));
        machine.run("by_hand.ps1", 0, "");
        assert_eq!(machine.state()["Devices"][0]["Inf"], "oem1.inf");
        machine.run("uninstall.ps1", 0, "Removed.");
        let state = machine.state();
        assert_eq!(state["Devices"][0], device(CARD, "ConnectX-3"));
        assert_eq!(state["Certificates"], json!([]));
        let image = state["Registry"][SERVICE]["ImagePath"][1].as_str().unwrap();
        assert!(image.ends_with(r"drivers\mlx4_bus.sys"), "{image}");
    }
}

#[test]
fn a_journal_of_version_1_undoes_its_install_and_a_later_one_is_left_alone() {
    let machine = Machine::installed_by_the_first_release();
    machine.run("uninstall.ps1", 0, "Removed.");
    machine.assert_untouched();

    let journal = json!({ "Journal": ["String", r#"{"Version":3,"Changes":[]}"#] });
    let machine = Machine::new(json!({ "Registry": { JOURNAL: journal } }));
    machine.run("uninstall.ps1", 1, "journal version 3");
    machine.assert_untouched();
}

#[test]
fn ipoib_is_installed_on_request_then_upgraded_and_removed_with_the_driver() {
    let machine = Machine::new(json!({}));
    machine.run("install.ps1", 0, "again with -Ipoib");
    assert_eq!(machine.packages(), 1);
    let ports = "IPoIB runs on:\n  IPoIB 1 (MLX4_BUS\\IPOIB\\1)\n  IPoIB 2 (MLX4_BUS\\IPOIB\\2)\nInstalled.";
    machine.run("install.ps1 -Ipoib", 0, ports);
    assert_eq!(machine.packages(), 2);

    let inf = machine.package("mlx4_ipoib.inf");
    fs::write(&inf, read_text(&inf) + "; a later build").unwrap();
    machine.run("install.ps1", 3010, "Restart");
    machine.run("install.ps1", 0, ports);
    assert_eq!(machine.packages(), 3);

    let storage =
        json!({ "InstanceId": r"MLX4_BUS\IPOIB\1", "Name": "Storage", "Connected": true });
    machine.set("Children", json!({ CARD: [storage["InstanceId"]] }));
    machine.set("Network", json!([storage]));
    let said = machine.run("uninstall.ps1", 0, "Removed.");
    assert!(said.contains("'Storage' goes away: CONNECTED"), "{said}");
    machine.assert_untouched();
}

#[test]
fn the_bus_driver_stays_whatever_becomes_of_ipoib() {
    for (differences, status, message, packages) in [
        (json!({ "StartSeconds": 60 }), 0, "IPoIB runs on", 2),
        (
            json!({ "Status": { "mlx4_ipoib.inf": 5 } }),
            1,
            "failed on IPoIB with status 5",
            1,
        ),
        (
            json!({ "IpoibProblems": [0, 10] }),
            1,
            "on only 1 of 2 ports",
            2,
        ),
        (json!({ "IpoibProblems": [14, 0] }), 3010, "Restart", 2),
        (
            json!({ "Status": { "mlx4_bus.inf": 3010 } }),
            3010,
            "Restart",
            2,
        ),
        (
            json!({ "LinkLayers": ["Ethernet", "Ethernet"] }),
            0,
            "No port is InfiniBand",
            2,
        ),
    ] {
        let machine = Machine::new(differences);
        let said = machine.run("install.ps1 -Ipoib", status, message);
        assert_eq!(said.contains("Installed."), status == 0, "{said}");
        assert_eq!(machine.state()["Devices"][0]["Inf"], "oem1.inf");
        assert_eq!(machine.packages(), packages);
    }
}
