//! Lets Linux's mlx4 driver judge the card model, then compares our driver with it.
//!
//! The model and the driver have the same authors, so they could agree and both be wrong. Linux's
//! driver has run on the real cards for many years.

#![forbid(unsafe_code)]

mod allowed;
mod facts;
mod journal;
mod linux;
mod ours;
mod packet;
mod plant;
mod script;

use std::{
    collections::BTreeSet,
    fmt, fs,
    path::{Path, PathBuf},
    process::ExitCode,
    thread,
};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use mlx4_card::{Config, Profile};
use mlx4_fabric::Tools;

use script::Recording;

/// Runs Linux's mlx4 driver against the card model, and compares our driver with it
#[derive(Parser)]
struct Arguments {
    /// Run one of cx1, cx2, cx3, cx3-intx and cx3-system-eqs
    #[arg(long, value_name = "SETUP")]
    only: Option<String>,
    /// The .sys to compare; by default the built one
    #[arg(long, value_name = "FILE")]
    driver: Option<PathBuf>,
    /// Also print the differences that the manual lists
    #[arg(long)]
    verbose: bool,
    /// Then run the driver with each of six faults, and check that each is caught
    #[arg(long)]
    plant_faults: bool,
}

/// A card and its kind of interrupt.
#[derive(Clone, Copy, PartialEq)]
struct Setup {
    profile: Profile,
    intx: bool,
    system_eqs: bool,
}

impl Setup {
    /// The one that the benchmark's figures and the planted faults use.
    const USUAL: Self = Self {
        profile: Profile::Cx3,
        intx: false,
        system_eqs: false,
    };
    const ALL: [Self; 5] = [
        Self {
            profile: Profile::Cx1,
            ..Self::USUAL
        },
        Self {
            profile: Profile::Cx2,
            ..Self::USUAL
        },
        Self::USUAL,
        Self {
            intx: true,
            ..Self::USUAL
        },
        Self {
            system_eqs: true,
            ..Self::USUAL
        },
    ];

    fn card(self) -> Config {
        let mut card = Config::new(self.profile);
        card.ports[1].cabled = true;
        card.system_eqs = self.system_eqs;
        if self == Self::USUAL {
            // Register accesses are counted on this one. Emulated Linux is too slow ever to find
            // the queue empty after an early interrupt, so only our driver would pay for those.
            card.early_interrupt_every = 0;
        }
        card
    }
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let intx = if self.intx { "-intx" } else { "" };
        let system_eqs = if self.system_eqs { "-system-eqs" } else { "" };
        write!(f, "{}{intx}{system_eqs}", self.profile)
    }
}

fn main() -> ExitCode {
    match judge(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("judge: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn checkout() -> PathBuf {
    let manifest =
        std::env::var_os("CARGO_MANIFEST_DIR").unwrap_or_else(|| env!("CARGO_MANIFEST_DIR").into());
    Path::new(&manifest).join("../..")
}

fn judge(arguments: &Arguments) -> Result<()> {
    let mut setups = Setup::ALL.to_vec();
    if let Some(only) = &arguments.only {
        setups.retain(|setup| setup.to_string() == *only);
        ensure!(
            !setups.is_empty(),
            "unknown setup {only:?}: expected cx1, cx2, cx3, cx3-intx or cx3-system-eqs"
        );
    }
    let driver = arguments
        .driver
        .clone()
        .unwrap_or_else(mlx4sim::built_driver_path);
    ensure!(
        driver.is_file(),
        "{} is missing; run `cargo xtask judge`",
        driver.display()
    );
    let table = allowed::table()?;
    let qemu = Tools::find().program("qemu-system-x86_64")?;
    let tools = qemu
        .ancestors()
        .nth(2)
        .context("finding the unpacked tools")?;
    let recordings = record_linux(&linux::Image::build(tools)?, &setups)?;

    let (mut unlisted, mut used) = (0, BTreeSet::new());
    for (&setup, linux) in setups.iter().zip(&recordings) {
        let ours =
            ours::run(&driver, setup, linux).with_context(|| format!("{setup}: our driver"))?;
        let comparison = facts::compare(linux, &ours);
        let before = unlisted;
        for difference in &comparison.differences {
            let listed = table.iter().find_map(|row| row.allows(difference));
            used.extend(listed);
            unlisted += usize::from(listed.is_none());
            if listed.is_none() || arguments.verbose {
                println!(
                    "  {}: {difference}",
                    if listed.is_some() {
                        "listed"
                    } else {
                        "NOT LISTED"
                    }
                );
            }
        }
        let (facts, differences) = (comparison.facts, comparison.differences.len());
        println!(
            "{setup}: of {facts} facts, ours differs from Linux in {differences}; {} not listed",
            unlisted - before
        );
        if setup == Setup::USUAL {
            write_figures(linux, &ours)?;
        }
    }
    ensure!(
        unlisted == 0,
        "mend each difference that is not listed, or give its reason in {}",
        allowed::PAGE
    );
    let stale: Vec<_> = table
        .iter()
        .flat_map(|row| &row.facts)
        .filter(|fact| !used.contains(*fact))
        .collect();
    ensure!(
        arguments.only.is_some() || stale.is_empty(),
        "{} lists differences that are gone: {stale:?}",
        allowed::PAGE
    );

    if arguments.plant_faults {
        let position = setups
            .iter()
            .position(|&setup| setup == Setup::USUAL)
            .unwrap_or(0);
        plant::run(tools, setups[position], &recordings[position])?;
    }
    Ok(())
}

/// A guest spends half its time asleep, so they all run at once.
fn record_linux(image: &linux::Image, setups: &[Setup]) -> Result<Vec<Recording>> {
    println!("Booting Linux {} under QEMU", image.release);
    let record = |setup: Setup| {
        let recording =
            linux::run(image, setup).with_context(|| format!("{setup}: Linux on the model"))?;
        println!(
            "{setup}: the model accepts Linux: modules load, ibstat, SUBNET UP, perfquery, modules unload, clean log"
        );
        Ok(recording)
    };
    thread::scope(|scope| {
        let guests: Vec<_> = setups
            .iter()
            .map(|&setup| scope.spawn(move || record(setup)))
            .collect();
        guests
            .into_iter()
            .map(|guest| {
                guest
                    .join()
                    .map_err(|_| anyhow!("the card model panicked"))?
            })
            .collect()
    })
}

/// Leaves the figures for `cargo xtask bench`.
fn write_figures(linux: &Recording, ours: &Recording) -> Result<()> {
    let figures = serde_json::json!({
        "version": 1,
        "register_accesses_per_mad": { "linux": linux.accesses_per_mad, "ours": ours.accesses_per_mad },
        "register_accesses_per_smp": { "linux": linux.accesses_per_smp, "ours": ours.accesses_per_smp },
        "dma_bytes": { "linux": linux.dma_bytes, "ours": ours.dma_bytes },
    });
    let directory = checkout().join("target/judge");
    fs::create_dir_all(&directory)?;
    Ok(fs::write(
        directory.join("figures.json"),
        format!("{figures:#}\n"),
    )?)
}
