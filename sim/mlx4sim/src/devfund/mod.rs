//! A rehearsal of the HLK's Device Fundamentals tests, against the modelled kernel and cards.

mod chaos;
mod clients;
mod fuzz;
mod rig;
mod scenarios;

use std::io::Write;

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use mlx4_card::Profile;
use mlx4_kernel::Image;

pub use rig::Rig;

/// The images under test.
pub struct Drivers {
    /// `mlx4_bus.sys`.
    pub bus: Image,
    /// `mlx4_ipoib.sys`, unless it and its traffic are left out.
    pub ipoib: Option<Image>,
}

/// What to run, and for how long.
#[derive(Clone, Debug, clap::Args)]
#[group(id = "devfund")]
pub struct Options {
    /// The scenarios to run [default: all]
    #[arg(value_name = "SCENARIO", value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|s| s.name)))]
    pub scenarios: Vec<String>,
    /// Seeds the scheduler, the fuzzers and CHAOS; the same seed repeats a run
    #[arg(long, value_name = "N", default_value_t = Self::default().seed)]
    pub seed: u64,
    /// Cycles of each PnP and power scenario
    #[arg(long, value_name = "N", default_value_t = Self::default().cycles)]
    pub cycles: u64,
    /// Cycles of CHAOS
    #[arg(long, value_name = "N", default_value_t = Self::default().chaos_cycles)]
    pub chaos_cycles: u64,
    /// Fuzzed IOCTLs
    #[arg(long, value_name = "N", default_value_t = Self::default().ioctls)]
    pub ioctls: u64,
    /// Fuzzed MADs that reach the driver from the wire
    #[arg(long, value_name = "N", default_value_t = Self::default().mads)]
    pub mads: u64,
    /// The cards: cx1, cx2, cx2bar2, cx3 or cx3pro
    #[arg(long, value_name = "PROFILE", default_value_t)]
    pub card: Profile,
    /// Grant a line interrupt instead of MSI-X
    #[arg(long)]
    pub intx: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            scenarios: Vec::new(),
            seed: 1,
            cycles: 3,
            chaos_cycles: 30,
            ioctls: 10_000,
            mads: 10_000,
            card: Profile::default(),
            intx: false,
        }
    }
}

/// One row of the report.
pub struct Scenario {
    /// Its name on the command line.
    pub name: &'static str,
    /// The HLK test that it rehearses.
    pub rehearses: &'static str,
    adapters: usize,
    body: fn(&mut Rig, &Options) -> Result<String>,
}

const fn scenario(
    name: &'static str,
    rehearses: &'static str,
    adapters: usize,
    body: fn(&mut Rig, &Options) -> Result<String>,
) -> Scenario {
    Scenario {
        name,
        rehearses,
        adapters,
        body,
    }
}

/// Every scenario. Where there are two adapters, the second looks on and must not be disturbed.
pub const SCENARIOS: &[Scenario] = &[
    scenario(
        "disable-enable",
        "PNP Disable and Enable",
        2,
        scenarios::disable_enable,
    ),
    scenario("remove", "PNP Remove, DIF Remove", 1, scenarios::remove),
    scenario(
        "cancel-remove",
        "PNP Cancel Remove",
        1,
        scenarios::cancel_remove,
    ),
    scenario("cancel-stop", "PNP Cancel Stop", 1, scenarios::cancel_stop),
    scenario(
        "rebalance",
        "PNP Rebalance, Request New Resources",
        2,
        scenarios::rebalance,
    ),
    scenario(
        "failed-restart",
        "PNP Rebalance Fail Restart",
        1,
        scenarios::failed_restart,
    ),
    scenario(
        "surprise-remove",
        "PNP Surprise Remove",
        2,
        scenarios::surprise_remove,
    ),
    scenario(
        "unplug",
        "PCI Root Port Surprise Remove",
        1,
        scenarios::unplug,
    ),
    scenario("sleep", "Sleep with IO", 2, scenarios::sleep),
    scenario("hibernate", "Sleep with IO (S4)", 1, scenarios::hibernate),
    scenario("sleep-pnp", "Sleep and PNP", 1, scenarios::sleep_and_pnp),
    scenario("shutdown", "Reboot with IO", 2, scenarios::shutdown),
    scenario("reinstall", "Reinstall with IO", 2, scenarios::reinstall),
    scenario(
        "fuzz-open",
        "Fuzz Open and Close, Sub-opens",
        1,
        fuzz::opens,
    ),
    scenario(
        "fuzz-ioctl",
        "Fuzz Random and Zero-Length IOCTL",
        1,
        fuzz::ioctls,
    ),
    scenario("fuzz-wire", "(none: MADs from the wire)", 1, fuzz::wire),
    scenario("chaos", "CHAOS", 9, chaos::run),
];

impl Scenario {
    /// Runs on a machine of its own, which must work afterwards and then unload without a leak.
    /// Returns what was done.
    pub fn run(&self, drivers: &Drivers, options: &Options) -> Result<String> {
        let mut rig = Rig::new(drivers, options, self.adapters)?;
        let outcome = rig.revive().and_then(|()| {
            let summary = (self.body)(&mut rig, options)?;
            rig.finish().and(Ok(summary))
        });
        outcome.map_err(|error| rig.explain(error))
    }
}

/// Runs the chosen scenarios and prints a row for each. Says whether all passed.
pub fn run(drivers: &Drivers, options: &Options) -> Result<bool> {
    let chosen = |scenario: &&Scenario| {
        options.scenarios.is_empty() || options.scenarios.iter().any(|name| name == scenario.name)
    };
    let mut out = std::io::stdout();
    writeln!(
        out,
        "A rehearsal on a modelled kernel and card, not an HLK result. Seed {}.",
        options.seed
    )?;
    let mut all_passed = true;
    for scenario in SCENARIOS.iter().filter(chosen) {
        let Scenario {
            name, rehearses, ..
        } = scenario;
        match scenario.run(drivers, options) {
            Ok(summary) => writeln!(out, "PASS  {name:16} {rehearses:37} {summary}")?,
            Err(error) => {
                all_passed = false;
                writeln!(out, "FAIL  {name:16} {rehearses}")?;
                format!("{error:#}")
                    .lines()
                    .try_for_each(|line| writeln!(out, "      {line}"))?;
            }
        }
    }
    Ok(all_passed)
}
