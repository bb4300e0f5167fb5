//! `cargo xtask`: set-up, cross build, package, tests and benchmark.

mod build;
mod cross;
mod files;
mod paths;
mod process;
mod setup;

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::Result;
use clap::Parser;

use crate::build::Flavor;
use crate::cross::DriverBuild;
use crate::process::Run;
use crate::setup::Toolset;

/// Builds and tests mlx4_bus on Debian 12. Each command fetches what it needs into target/.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Leave the Windows package in target/package and the Linux tools in target/bin
    Build {
        /// The same driver, but unoptimized Linux tools and no mlx4ctl.exe
        #[arg(long)]
        dev: bool,
    },
    /// Build only the driver, into target/package
    Driver,
    /// Run clippy on the driver crate, with warnings denied
    ClippyDriver,
    /// Fetch tools ahead of their first use
    Setup {
        /// Default: all of them
        toolsets: Vec<Toolset>,
    },
    /// Run Linux's mlx4 driver against the card model and compare it with ours
    Judge {
        /// Passed on to the judge
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

impl Task {
    fn run(self) -> Result<()> {
        match self {
            Self::Build { dev: true } => build::all(Flavor::Dev),
            Self::Build { dev: false } => build::all(Flavor::Release),
            Self::Driver => build::driver(),
            Self::ClippyDriver => DriverBuild::prepare()?.clippy(),
            Self::Setup { toolsets } if toolsets.is_empty() => setup::everything(),
            Self::Setup { toolsets } => setup::ensure(&toolsets),
            Self::Judge { arguments } => {
                setup::ensure(&[Toolset::Guest, Toolset::Fabric, Toolset::Tshark])?;
                build::driver()?;
                cargo_run("sim/judge", Flavor::Dev).args(arguments).run()
            }
        }
    }
}

/// The command that runs the program in `folder`, ready for its arguments.
fn cargo_run(folder: &str, flavor: Flavor) -> Command {
    let mut cargo = process::cargo();
    cargo.args(["run", "--profile", flavor.profile(), "--manifest-path"]);
    cargo.arg(format!("{folder}/Cargo.toml")).arg("--");
    cargo
}

fn main() -> ExitCode {
    match Task::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
