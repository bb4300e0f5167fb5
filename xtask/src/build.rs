//! `cargo xtask build`: the Windows package and the Linux tools.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::cross::{self, DriverBuild};
use crate::process::{self, Run, status};
use crate::setup::{self, Toolset};
use crate::{files, package, paths};

/// How the tools are built. The driver is the same in both.
#[derive(Clone, Copy, PartialEq)]
pub enum Flavor {
    Dev,
    Release,
}

impl Flavor {
    fn profile(self) -> &'static str {
        match self {
            Self::Dev => "--profile=dev",
            Self::Release => "--profile=release",
        }
    }

    fn folder(self) -> &'static str {
        match self {
            Self::Dev => "debug",
            Self::Release => "release",
        }
    }
}

/// Builds everything. With `wdk`, the driver is compiled against that kit's headers.
pub fn all(flavor: Flavor, wdk: Option<&Path>) -> Result<()> {
    driver(wdk)?;
    linux_tools(flavor)?;
    if flavor == Flavor::Release {
        files::copy(&cross::mlx4ctl()?, &paths::package().join("mlx4ctl.exe"))?;
        status(
            "Built",
            format_args!("the Windows package in {}", paths::package().display()),
        );
    }
    Ok(())
}

/// Builds what a run of the simulator needs.
pub fn linux_tools_and_driver() -> Result<()> {
    driver(None)?;
    linux_tools(Flavor::Release)
}

/// Builds the package, all but `mlx4ctl.exe`.
pub fn driver(wdk: Option<&Path>) -> Result<()> {
    let build = DriverBuild::prepare(wdk)?;
    package::assemble(&build.link()?)
}

fn linux_tools(flavor: Flavor) -> Result<()> {
    setup::ensure(&[Toolset::Fabric, Toolset::Tshark])?;
    cargo("build", flavor)
        .args(["--package=mlx4sim", "--package=mlx4ctl"])
        .run()?;
    for tool in ["mlx4sim", "mlx4ctl"] {
        let built = paths::target().join(flavor.folder()).join(tool);
        files::update_program(&paths::bin().join(tool), files::read(&built)?)?;
    }
    status(
        "Built",
        format_args!("mlx4sim and mlx4ctl in {}", paths::bin().display()),
    );
    Ok(())
}

/// The command that builds and runs the program in `folder`, ready for its arguments.
pub fn run_program(folder: &str, flavor: Flavor) -> Command {
    let mut cargo = cargo("run", flavor);
    cargo
        .arg(format!("--manifest-path={folder}/Cargo.toml"))
        .arg("--");
    cargo
}

fn cargo(subcommand: &str, flavor: Flavor) -> Command {
    let mut cargo = process::cargo();
    cargo.args([subcommand, flavor.profile()]);
    if flavor == Flavor::Release {
        // mlx4sim embeds this file. Without it, it reads the package's, which saves a rebuild.
        cargo.env("MLX4SIM_DRIVER", paths::package().join("mlx4_bus.sys"));
    }
    cargo
}
