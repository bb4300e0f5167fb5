//! `cargo xtask build`: the Windows package and the Linux tools.

use anyhow::Result;

use crate::cross::DriverBuild;
use crate::process::{self, Run, status};
use crate::setup::{self, Toolset};
use crate::{files, paths};

/// How the tools are built. The driver is the same in both.
#[derive(Clone, Copy, PartialEq)]
pub enum Flavor {
    Dev,
    Release,
}

impl Flavor {
    /// The name of cargo's profile.
    pub fn profile(self) -> &'static str {
        match self {
            Self::Dev => "dev",
            Self::Release => "release",
        }
    }

    fn folder(self) -> &'static str {
        match self {
            Self::Dev => "debug",
            Self::Release => "release",
        }
    }
}

/// Builds everything.
pub fn all(flavor: Flavor) -> Result<()> {
    setup::ensure(&[Toolset::Fabric, Toolset::Tshark])?;
    driver()?;
    linux_tools(flavor)
}

/// Builds the driver into the package's folder.
pub fn driver() -> Result<()> {
    let linked = DriverBuild::prepare()?.link()?;
    let image = paths::package().join("mlx4_bus.sys");
    files::copy(&linked.image, &image)?;
    files::copy(&linked.symbols, &image.with_extension("pdb"))?;
    status("Built", image.display());
    Ok(())
}

fn linux_tools(flavor: Flavor) -> Result<()> {
    let mut cargo = process::cargo();
    cargo.args([
        "build",
        "--package=mlx4sim",
        "--package=mlx4ctl",
        "--profile",
        flavor.profile(),
    ]);
    if flavor == Flavor::Release {
        // mlx4sim embeds this file. Without it, it reads the package's, which saves a rebuild.
        cargo.env("MLX4SIM_DRIVER", paths::package().join("mlx4_bus.sys"));
    }
    cargo.run()?;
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
