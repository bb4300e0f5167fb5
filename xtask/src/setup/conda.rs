//! Packages from conda-forge, for what Debian does not have.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};

use crate::process::{Run, on_path, status};
use crate::{files, paths};

/// Installs `package` into a folder of its own under the tools, once, and returns that folder.
pub fn install(package: &str, version: &str, options: &[&str]) -> Result<PathBuf> {
    let folder = paths::tools().join(format!("{package}-{version}"));
    let prefix = folder.join("prefix");
    let spec = format!("{package}={version}");
    // A prefix has its own path written into it, so a moved one is made again.
    files::fill_once(&folder, &format!("{spec} {}", prefix.display()), || {
        let client = ["micromamba", "mamba", "conda"]
            .into_iter()
            .find_map(on_path);
        let client = client.with_context(|| {
            format!("{package} {version} is missing: install it, or micromamba to fetch it with")
        })?;
        status(
            "Unpacking",
            format_args!("conda-forge's {spec} into {}", folder.display()),
        );
        Command::new(client)
            .args([
                "create",
                "--yes",
                "--quiet",
                "--override-channels",
                "--channel=conda-forge",
            ])
            .args(options)
            .arg("--prefix")
            .arg(&prefix)
            .arg(&spec)
            .env("CONDA_PKGS_DIRS", paths::tools().join("conda"))
            .env("CONDA_REGISTER_ENVS", "false")
            .read()
            .map(drop)
    })?;
    Ok(prefix)
}
