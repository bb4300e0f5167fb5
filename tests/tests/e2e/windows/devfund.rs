//! The short, seeded form of every Device Fundamentals scenario. `mlx4sim devfund` has the long ones.

use mlx4_card::Profile;
use mlx4_tests::{finish, program};
use mlx4sim::devfund::{Drivers, Options, SCENARIOS};
use mlx4sim::{built_driver, built_driver_path, built_ipoib};

fn short() -> Options {
    Options {
        cycles: 1,
        chaos_cycles: 20,
        ioctls: 5000,
        mads: 5000,
        ..Options::default()
    }
}

fn passes(chosen: impl Fn(&str) -> bool, options: &Options) {
    let drivers = Drivers {
        bus: built_driver().unwrap(),
        ipoib: Some(built_ipoib().unwrap()),
    };
    let scenarios: Vec<_> = SCENARIOS
        .iter()
        .filter(|scenario| chosen(scenario.name))
        .collect();
    assert!(!scenarios.is_empty());
    for scenario in scenarios {
        if let Err(error) = scenario.run(&drivers, options) {
            panic!("{} with {options:?}: {error:#}", scenario.name);
        }
    }
}

fn is_transition(name: &str) -> bool {
    name != "chaos" && !name.starts_with("fuzz")
}

#[test]
fn pnp_and_power() {
    passes(is_transition, &short());
}

#[test]
fn pnp_and_power_on_the_oldest_card_with_a_line_interrupt() {
    passes(
        is_transition,
        &Options {
            card: Profile::Cx1,
            intx: true,
            seed: 2,
            ..short()
        },
    );
}

#[test]
fn fuzzing() {
    passes(|name| name.starts_with("fuzz"), &short());
}

#[test]
fn chaos() {
    passes(|name| name == "chaos", &short());
}

#[test]
fn the_command_prints_a_row_for_each_scenario() {
    let arguments = ["devfund", "--cycles", "1", "cancel-stop", "unplug"];
    let output = std::process::Command::new(program("mlx4sim"))
        .args(arguments)
        .output()
        .unwrap();
    let text = String::from_utf8(output.stdout).unwrap();
    let rows: Vec<Vec<_>> = text
        .lines()
        .skip(1)
        .map(|row| row.split_whitespace().take(2).collect())
        .collect();
    assert_eq!(rows, [["PASS", "cancel-stop"], ["PASS", "unplug"]]);
    assert!(output.status.success() && text.contains("not an HLK result"));
}

#[test]
fn the_miniport_is_the_one_beside_the_chosen_driver() {
    let package = tempfile::tempdir().unwrap();
    for name in ["mlx4_bus.sys", "mlx4_bus.pdb"] {
        std::fs::copy(
            built_driver_path().with_file_name(name),
            package.path().join(name),
        )
        .unwrap();
    }
    let devfund = |option: Option<&str>| {
        let mut command = std::process::Command::new(program("mlx4sim"));
        command
            .args(["devfund", "--cycles", "1", "cancel-stop"])
            .args(option);
        command.arg("--driver").arg(package.path());
        finish(command)
    };
    let refused = devfund(None);
    let missing = package.path().join("mlx4_ipoib.sys");
    assert_eq!(refused.status, 2);
    assert!(
        refused.stderr.contains(missing.to_str().unwrap()),
        "{}",
        refused.stderr
    );
    assert!(
        devfund(Some("--bus-only"))
            .success()
            .stdout
            .contains("PASS")
    );
}
