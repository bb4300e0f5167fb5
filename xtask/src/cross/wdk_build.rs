//! Makes a copy of `wdk-build` that compiles on Linux. The stock crate supports only Windows hosts.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use serde_json::Value;

use super::kit;
use crate::files;
use crate::process::{self, Run};

/// The release that the patch was written for.
const VERSION: &str = "0.6.0";

/// Leaves the patched crate in `folder`. `lock` is the text of the workspace's lock file.
pub fn patch_into(folder: &Path, lock: &str) -> Result<()> {
    anyhow::ensure!(
        lock.contains(&format!("name = \"wdk-build\"\nversion = \"{VERSION}\"")),
        "Cargo.lock does not have wdk-build {VERSION}: update xtask/kit/wdk-build.patch"
    );
    let patches = files::read_text(kit::sources().join("wdk-build.patch"))?;
    files::fill_once(folder, &patches, || {
        files::copy_tree(&stock_sources()?, folder)?;
        for section in patches.split("--- a/").skip(1) {
            let (name, _) = section.split_once('\n').context("the patch is cut short")?;
            let (file, section) = (folder.join(name), format!("--- a/{section}"));
            let stock = files::read_text(&file)?.replace("\r\n", "\n");
            let patched = diffy::apply(&stock, &diffy::Patch::from_str(&section)?);
            files::update(
                &file,
                patched.with_context(|| format!("patching wdk-build's {name}"))?,
            )?;
        }
        Ok(())
    })?;
    Ok(())
}

fn stock_sources() -> Result<PathBuf> {
    let metadata = process::cargo()
        .args(["metadata", "--format-version=1"])
        .read()?;
    let metadata: Value = serde_json::from_str(&metadata)?;
    let mut packages = metadata["packages"].as_array().into_iter().flatten();
    packages
        .find(|package| package["name"] == "wdk-build" && package["version"] == VERSION)
        .and_then(|package| {
            Some(
                Path::new(package["manifest_path"].as_str()?)
                    .parent()?
                    .into(),
            )
        })
        .context("cargo does not know where wdk-build is")
}
