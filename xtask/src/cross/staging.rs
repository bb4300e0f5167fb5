//! The workspace in which the drivers are built on Linux: links to the real sources, under a root
//! manifest that swaps in the patched `wdk-build`. The committed manifests and lock file name
//! only the stock crates, and stay as Windows needs them.

use std::path::Path;

use anyhow::{Context, Result};
use toml::{Table, toml};

use super::wdk_build;
use crate::{files, paths};

/// The drivers that are packaged.
pub const DRIVERS: [&str; 2] = ["mlx4_bus", "mlx4_ipoib"];
/// The driver that only the tests load, which is in `tests/`.
pub const TEST_DRIVER: &str = "careless";

/// Brings `folder` up to date with the checkout.
pub fn prepare(folder: &Path) -> Result<()> {
    let root = paths::root();
    for sources in DRIVERS
        .into_iter()
        .chain(["crates", "sim", "tests", "tools"])
    {
        files::link(&root.join(sources), &folder.join(sources))?;
    }

    let mut manifest: Table = files::read_text(root.join("Cargo.toml"))?.parse()?;
    let workspace = manifest
        .get_mut("workspace")
        .and_then(|value| value.as_table_mut());
    let workspace = workspace.context("Cargo.toml has no [workspace]")?;
    workspace.remove("default-members");
    let members = DRIVERS
        .map(String::from)
        .into_iter()
        .chain([format!("tests/{TEST_DRIVER}")]);
    workspace.insert("members".into(), members.collect::<Vec<_>>().into());
    // It names packages that are not members here, which cargo warns about.
    if let Some(profiles) = manifest
        .get_mut("profile")
        .and_then(|value| value.as_table_mut())
    {
        profiles.remove("dev");
    }
    manifest.extend(toml! { patch.crates-io.wdk-build.path = "wdk-build" });
    files::update(&folder.join("Cargo.toml"), manifest.to_string())?;

    // Cargo trims its copy of the lock file, so a second copy tells when the original changes.
    let lock = files::read_text(root.join("Cargo.lock"))?;
    if files::update(&folder.join("Cargo.lock.original"), &lock)? {
        files::update(&folder.join("Cargo.lock"), &lock)?;
    }
    wdk_build::patch_into(&folder.join("wdk-build"), &lock)
}
