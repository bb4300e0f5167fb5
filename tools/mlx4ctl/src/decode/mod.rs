//! `mlx4ctl decode`.

use crate::cli::Global;

#[derive(clap::Args)]
pub struct Args {}

pub fn run(_args: &Args, _global: &Global) -> anyhow::Result<()> {
    anyhow::bail!("not written yet")
}
