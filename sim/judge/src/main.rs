//! Lets Linux's mlx4 driver judge the card model, then compares our driver with it.
//!
//! The model and the driver have the same authors, so they could agree and both be wrong. Linux's
//! driver has run on the real cards for many years.

#![forbid(unsafe_code)]

mod allowed;
mod checkout;
mod facts;
mod figures;
mod ipoib;
mod journal;
mod linux;
mod ours;
mod packet;
mod plant;
mod rmpp;
mod script;
mod setup;

use std::{path::PathBuf, process::ExitCode, thread};

use anyhow::{Context, Result, anyhow, ensure};
use clap::Parser;
use mlx4_fabric::Tools;

use allowed::Allowed;
use script::Recording;
use setup::Setup;

/// Runs Linux's mlx4 driver against the card model, and compares our driver with it
#[derive(Parser)]
struct Arguments {
    /// Run only these: cx1, cx2, cx2bar2-intx, cx3, cx3-intx, cx3-system-eqs, cx3pro, cx3pro-secure,
    /// rmpp, ipoib
    #[arg(long, value_name = "NAME", value_delimiter = ',')]
    only: Vec<String>,
    /// Also run cx2, cx3-intx and cx3-system-eqs
    #[arg(long, conflicts_with = "only")]
    all: bool,
    /// The .sys to compare; by default the built one
    #[arg(long, value_name = "FILE")]
    driver: Option<PathBuf>,
    /// Also print the differences that are meant, with their reasons
    #[arg(long)]
    verbose: bool,
    /// Then run the driver with each of several faults, and check that each is caught
    #[arg(long)]
    plant_faults: bool,
}

impl Arguments {
    fn wants(&self, name: &str) -> bool {
        self.only.is_empty() || self.only.iter().any(|only| only == name)
    }

    fn setups(&self) -> Result<Vec<Setup>> {
        let mut setups = Setup::DEFAULT.to_vec();
        if self.all || !self.only.is_empty() {
            setups.extend(Setup::FURTHER);
        }
        let names: Vec<_> = setups
            .iter()
            .map(|setup| setup.name)
            .chain(["rmpp", "ipoib"])
            .collect();
        for name in &self.only {
            ensure!(
                names.contains(&name.as_str()),
                "unknown setup {name:?}: expected one of {}",
                names.join(", ")
            );
        }
        setups.retain(|setup| self.wants(setup.name));
        Ok(setups)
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

fn judge(arguments: &Arguments) -> Result<()> {
    let setups = arguments.setups()?;
    let driver = arguments
        .driver
        .clone()
        .unwrap_or_else(mlx4sim::built_driver_path);
    ensure!(
        driver.is_file(),
        "{} is missing; run `cargo xtask judge`",
        driver.display()
    );
    let mut allowed = Allowed::load()?;
    let qemu = Tools::find().program("qemu-system-x86_64")?;
    let tools = qemu
        .ancestors()
        .nth(2)
        .context("finding the unpacked tools")?;
    let image = linux::Image::build(tools)?;
    let recordings = record_linux(&image, &setups)?;

    for (&setup, linux) in setups.iter().zip(&recordings) {
        let ours =
            ours::run(&driver, setup, linux).with_context(|| format!("{setup}: our driver"))?;
        allowed.review(setup.name, &facts::compare(linux, &ours), arguments.verbose);
        if setup.name == Setup::USUAL.name {
            write_figures(linux, &ours)?;
        }
    }
    if arguments.wants("rmpp") {
        rmpp::run(&image, &driver).context("rmpp")?;
    }
    if arguments.wants("ipoib") {
        let comparison = ipoib::run(&image, &driver).context("ipoib")?;
        allowed.review("ipoib", &comparison, arguments.verbose);
    }
    allowed.require_all_listed()?;
    if arguments.only.is_empty() {
        allowed.require_all_used()?;
    }

    if arguments.plant_faults {
        let mut recorded = setups.iter().zip(&recordings);
        let usual = recorded.find(|(setup, _)| setup.name == Setup::USUAL.name);
        let (&setup, linux) = usual.context("--plant-faults needs the setup cx3")?;
        plant::run(tools, setup, linux)?;
    }
    Ok(())
}

/// A guest spends half its time asleep, so they all run at once.
fn record_linux(image: &linux::Image, setups: &[Setup]) -> Result<Vec<Recording>> {
    println!("Booting Linux {} under QEMU", image.release);
    let record = |setup: Setup| {
        let recording =
            linux::run(image, setup).with_context(|| format!("{setup}: Linux on the model"))?;
        println!("{setup}: Linux works on the model, breaks no rule and logs no error");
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
    figures::write("figures", &figures)
}
