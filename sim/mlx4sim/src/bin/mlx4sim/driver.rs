//! Chooses the driver file.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use mlx4_kernel::Image;

/// All are empty unless `cargo xtask build` has built this program.
const SYS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mlx4_bus.sys"));
const PDB: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mlx4_bus.pdb"));
const IPOIB_SYS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mlx4_ipoib.sys"));
const IPOIB_PDB: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mlx4_ipoib.pdb"));

#[derive(clap::Args)]
pub struct Choice {
    /// The .sys to load, or a package's folder [default: the one built with this program]
    #[arg(long, value_name = "FILE")]
    driver: Option<PathBuf>,
}

impl Choice {
    /// The file, if one was chosen.
    pub fn path(&self) -> Option<PathBuf> {
        self.driver
            .as_deref()
            .map(|path: &Path| match path.is_dir() {
                true => path.join("mlx4_bus.sys"),
                false => path.into(),
            })
    }

    pub fn load(&self) -> Result<Image> {
        if let Some(path) = self.path() {
            return Image::open(&path).with_context(|| format!("--driver {}", path.display()));
        }
        if SYS.is_empty() {
            ensure!(
                mlx4sim::built_driver_path().exists(),
                "this mlx4sim has no driver built in; run `cargo xtask build` in a checkout, \
                 and give its package as --driver CHECKOUT/target/package/mlx4_bus.sys"
            );
            return Ok(mlx4sim::built_driver()?);
        }
        Image::from_bytes(SYS, PDB).context("the built-in driver")
    }

    /// The miniport of the same package.
    pub fn load_ipoib(&self) -> Result<Image> {
        if let Some(path) = self.path().map(|bus| bus.with_file_name("mlx4_ipoib.sys")) {
            return Image::open(&path)
                .with_context(|| format!("the miniport beside --driver, {}", path.display()));
        }
        if IPOIB_SYS.is_empty() {
            return Ok(mlx4sim::built_ipoib()?);
        }
        Image::from_bytes(IPOIB_SYS, IPOIB_PDB).context("the built-in miniport")
    }
}
