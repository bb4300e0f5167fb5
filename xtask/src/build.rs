//! `cargo xtask build`: the Windows package and the Linux tools.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::cross::{self, DriverBuild};
use crate::process::{self, Run, status};
use crate::setup::rust::WINDOWS;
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
    match flavor {
        Flavor::Dev => driver(wdk)?,
        Flavor::Release => windows_package(flavor, wdk)?,
    }
    linux_tools(flavor)
}

/// Builds the whole Windows package.
pub fn windows_package(flavor: Flavor, wdk: Option<&Path>) -> Result<()> {
    driver(wdk)?;
    cross::program("mlx4ctl", flavor.profile())?;
    cross::dll("ibumad", flavor.profile())?;
    let folder = paths::target().join(WINDOWS).join(flavor.folder());
    for (built, name) in [
        ("mlx4ctl.exe", "mlx4ctl.exe"),
        ("ibumad.dll", "libibumad.dll"),
    ] {
        let packaged = paths::package().join(name);
        files::copy(&folder.join(built), &packaged)?;
        status("Packaged", packaged.display());
    }
    package::archive::write()
}

/// Builds what a run of the simulator needs.
pub fn linux_tools_and_driver() -> Result<()> {
    driver(None)?;
    linux_tools(Flavor::Release)
}

/// Builds the package, all but `mlx4ctl.exe` and `libibumad.dll`.
pub fn driver(wdk: Option<&Path>) -> Result<()> {
    let build = DriverBuild::prepare(wdk)?;
    package::assemble(&build.link()?)
}

fn linux_tools(flavor: Flavor) -> Result<()> {
    setup::ensure(&[Toolset::Fabric, Toolset::Tshark])?;
    programs(&["mlx4sim", "mlx4ctl"], flavor)
}

/// Builds the judge, and returns the command that runs it.
pub fn judge() -> Result<Command> {
    setup::ensure(&[
        Toolset::Guest,
        Toolset::GuestNetwork,
        Toolset::Fabric,
        Toolset::Tshark,
    ])?;
    driver(None)?;
    programs(&["mlx4-judge", "mlx4ctl"], Flavor::Dev)?;
    Ok(process::command(paths::bin().join("mlx4-judge")))
}

/// Builds what the benchmark measures, and returns the command that builds and runs it.
pub fn bench() -> Result<Command> {
    setup::ensure(&[Toolset::Valgrind])?;
    judge()?;
    linux_tools(Flavor::Release)?;
    // The driver's profile, so that the portable code is compiled as it is in the image.
    let mut cargo = process::cargo();
    cargo.args(["run", "--profile=driver", "--package=mlx4-bench", "--"]);
    Ok(cargo)
}

/// Builds packages that each have one program of the same name, and libibumad, into `target/bin`.
fn programs(names: &[&str], flavor: Flavor) -> Result<()> {
    let mut cargo = process::cargo();
    cargo.args(["build", flavor.profile(), "--package=ibumad"]);
    cargo.args(names.iter().map(|name| format!("--package={name}")));
    if flavor == Flavor::Release {
        // mlx4sim embeds this file. Without it, it reads the package's, which saves a rebuild.
        cargo.env("MLX4SIM_DRIVER", paths::package().join("mlx4_bus.sys"));
    }
    cargo.run()?;
    let programs = names.iter().map(|&name| (name, name));
    for (built, name) in programs.chain([("libibumad.so", "libibumad.so.3")]) {
        let built = paths::target().join(flavor.folder()).join(built);
        let program = paths::bin().join(name);
        files::update_program(&program, files::read(&built)?)?;
        status("Built", program.display());
    }
    Ok(())
}
