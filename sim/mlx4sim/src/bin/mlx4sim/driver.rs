//! Chooses the driver file.

use std::path::PathBuf;

use anyhow::{Context, Result};
use mlx4_kernel::Image;

/// Both are empty in a development build, which reads the checkout's driver instead.
const SYS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mlx4_bus.sys"));
const PDB: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/mlx4_bus.pdb"));

#[derive(clap::Args)]
pub struct Choice {
    /// The .sys to load [default: the one built with this program]
    #[arg(long, value_name = "FILE")]
    driver: Option<PathBuf>,
}

impl Choice {
    pub fn load(&self) -> Result<Image> {
        if let Some(path) = &self.driver {
            return Image::open(path).with_context(|| format!("--driver {}", path.display()));
        }
        if SYS.is_empty() {
            return Ok(mlx4sim::built_driver()?);
        }
        Image::from_bytes(SYS, PDB).context("the built-in driver")
    }
}
