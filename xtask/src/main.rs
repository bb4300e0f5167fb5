//! `cargo xtask`: set-up, cross build, package, tests and benchmark.

mod build;
mod cross;
mod demo;
mod files;
mod package;
mod paths;
mod process;
mod setup;
mod test;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Args, Parser};

use crate::build::Flavor;
use crate::cross::DriverBuild;
use crate::process::Run;
use crate::setup::Toolset;

/// Builds and tests mlx4_bus on Debian 12 or 13. Each command fetches what it needs into target/.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Build, then show the driver tracing an OpenSM sweep
    Demo,
    /// Leave the Windows package in target/package and the Linux tools in target/bin
    Build {
        /// The same driver, but unoptimized Linux tools and no Windows programs
        #[arg(long)]
        dev: bool,
        #[command(flatten)]
        headers: Headers,
    },
    /// Build only the Windows package
    Package {
        /// The same driver, but unoptimized programs
        #[arg(long)]
        dev: bool,
        #[command(flatten)]
        headers: Headers,
    },
    /// Build only the driver: the package without mlx4ctl.exe and libibumad.dll
    Driver(Headers),
    /// Run clippy on the driver crate, with warnings denied
    ClippyDriver(Headers),
    /// Check formatting and lints, and run every test
    Test {
        /// Default: all of them
        stages: Vec<test::Stage>,
    },
    /// Print the benchmark table
    Bench {
        /// Passed on to the benchmark
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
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

#[derive(Args)]
struct Headers {
    /// Compile the driver against a real WDK's headers: the folder that holds Include
    #[arg(long, value_name = "DIR")]
    wdk: Option<PathBuf>,
}

impl Task {
    fn run(self) -> Result<()> {
        let flavor = |dev| if dev { Flavor::Dev } else { Flavor::Release };
        match self {
            Self::Demo => demo::run(),
            Self::Build { dev, headers } => build::all(flavor(dev), headers.wdk.as_deref()),
            Self::Package { dev, headers } => {
                build::windows_package(flavor(dev), headers.wdk.as_deref())
            }
            Self::Driver(headers) => build::driver(headers.wdk.as_deref()),
            Self::ClippyDriver(headers) => DriverBuild::prepare(headers.wdk.as_deref())?.clippy(),
            Self::Test { stages } => test::run(&stages),
            Self::Bench { arguments } => build::bench()?.args(arguments).run(),
            Self::Setup { toolsets } if toolsets.is_empty() => setup::everything(),
            Self::Setup { toolsets } => setup::ensure(&toolsets),
            Self::Judge { arguments } => build::judge()?.args(arguments).run(),
        }
    }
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
