//! The `mlx4sim` program.

mod control;
mod driver;
mod event;
mod firmware;
mod post;
mod run;

use std::{path::PathBuf, process::ExitCode};

use clap::Parser;
use mlx4sim::devfund::{self, Drivers};
use mlx4sim::note;

/// An event or a post that did not happen.
const FAILED: u8 = 1;
/// A bad option or input file.
const BAD_INPUT: u8 = 2;
/// A bug check, a broken rule or a leak: `EX_SOFTWARE`.
const RULE_BROKEN: u8 = 70;

const EXAMPLES: &str = "\
Examples:
  mlx4sim run --set StatFlags=0x7f -- opensm -o
  mlx4sim run --set StatFlags=0x100 -- mlx4sim post sweep.pcap
  mlx4sim run -- sh -c 'mlx4sim event link-down && mlx4ctl doctor'
  mlx4sim devfund";

/// Runs mlx4_bus.sys on Linux, against modelled ConnectX cards and a simulated fabric
#[derive(Parser)]
#[command(name = "mlx4sim", version, after_help = EXAMPLES)]
enum Command {
    /// Load the driver, start the adapters, run a command, drain the trace and unload
    Run(Box<run::Options>),
    /// Inside a run: send each MAD of a capture on adapter 0, port 1, as a child driver would
    Post {
        /// A pcap, pcapng or ERF capture; - is standard input
        file: PathBuf,
    },
    /// Inside a run: make something happen to the machine or to an adapter
    Event(event::Options),
    /// Rehearse the HLK's Device Fundamentals tests, and print a row for each
    Devfund {
        #[command(flatten)]
        driver: driver::Choice,
        #[command(flatten)]
        options: devfund::Options,
        /// Leave out mlx4_ipoib.sys and its traffic
        #[arg(long)]
        bus_only: bool,
    },
}

fn main() -> ExitCode {
    let (outcome, on_error) = match Command::parse() {
        Command::Run(options) => (run::run(&options), BAD_INPUT),
        Command::Post { file } => (control::ask_to_post(&file).map(|()| 0), FAILED),
        Command::Devfund {
            driver,
            options,
            bus_only,
        } => {
            let passed = driver.load().and_then(|bus| {
                let ipoib = (!bus_only).then(|| driver.load_ipoib()).transpose()?;
                devfund::run(&Drivers { bus, ipoib }, &options)
            });
            (
                passed.map(|passed| if passed { 0 } else { RULE_BROKEN }),
                BAD_INPUT,
            )
        }
        Command::Event(options) => (control::ask_for_event(options).map(|()| 0), FAILED),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        note(format_args!("{error:#}"));
        on_error
    }))
}
