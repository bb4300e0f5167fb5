//! The programs that only `cargo xtask test` needs and that Debian does not have.

use anyhow::Result;

use super::launcher::Launcher;
use super::{Toolset, conda, debian};
use crate::process::{self, Run, command, on_path, status};
use crate::{files, paths};

const CARGO_MAKE: &str = "cargo-make@0.37.24";

/// Speakeasy's CPU emulator imports `pkg_resources`, which later setuptools lack.
const PYTHON_PACKAGES: [&str; 4] = [
    "speakeasy-emulator==1.5.11",
    "setuptools<81",
    "ruff==0.14.*",
    "mypy==1.18.*",
];

/// Fetches them, and writes their launchers.
pub fn ensure() -> Result<()> {
    super::ensure(&[Toolset::Python])?;
    let _lock = super::lock()?;
    python_packages()?;
    let plain = Launcher::default();

    let actionlint = match on_path("actionlint") {
        Some(installed) => installed,
        None => conda::install("actionlint", "1.7", &[])?.join("bin/actionlint"),
    };
    plain.write(&actionlint)?;

    let powershell = match on_path("pwsh") {
        Some(installed) => installed,
        None => conda::install("powershell", "7", &[])?.join("bin/pwsh"),
    };
    Launcher::default()
        .with("POWERSHELL_TELEMETRY_OPTOUT", 1)
        .with("POWERSHELL_UPDATECHECK", "Off")
        .with("DOTNET_SYSTEM_GLOBALIZATION_INVARIANT", 1)
        .write(&powershell)?;

    match on_path("cargo-make") {
        Some(installed) => plain.write(&installed),
        None => plain.write(&cargo_make()?),
    }
}

fn python_packages() -> Result<()> {
    let folder = paths::tools().join("python");
    let pip = debian::root().join("usr/lib/python3/dist-packages");
    Launcher::default()
        .with("LD_LIBRARY_PATH", debian::library_path())
        .with(
            "PYTHONPATH",
            format!("{}:{}", folder.display(), pip.display()),
        )
        .with("PYTHONDONTWRITEBYTECODE", 1)
        .write_as("python3", &debian::find("usr/bin/python3")?)?;

    let names = PYTHON_PACKAGES.join(" ");
    files::fill_once(&folder, &names, || {
        status(
            "Unpacking",
            format_args!("PyPI's {names} into {}", folder.display()),
        );
        let mut pip = command("python3");
        pip.args(["-m", "pip", "install", "--no-cache-dir", "--target"])
            .arg(&folder);
        pip.args(PYTHON_PACKAGES).read().map(drop)
    })?;
    Launcher::default().write(&folder.join("bin/ruff"))
}

fn cargo_make() -> Result<std::path::PathBuf> {
    let folder = paths::tools().join("cargo-make");
    files::fill_once(&folder, CARGO_MAKE, || {
        status(
            "Building",
            format_args!("{CARGO_MAKE} into {}", folder.display()),
        );
        process::cargo()
            .args([
                "install",
                CARGO_MAKE,
                "--locked",
                "--no-default-features",
                "--bin=cargo-make",
            ])
            .args(["--debug", "--config=profile.dev.debug=false", "--root"])
            .arg(&folder)
            .env_remove("CARGO_TARGET_DIR")
            .read()
            .map(drop)
    })?;
    Ok(folder.join("bin/cargo-make"))
}
