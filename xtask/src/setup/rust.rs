//! The parts of the Rust toolchain that a build for Windows needs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::conda;
use crate::paths;
use crate::process::{Run, command, status};

/// The target of the driver and of `mlx4ctl.exe`.
pub const WINDOWS: &str = "x86_64-pc-windows-msvc";

fn rustc(arguments: &[&str]) -> Result<String> {
    command("rustc").args(arguments).read()
}

/// The toolchain's own linker. Debian's lld is too old to accept `/KERNEL`.
pub fn linker() -> Result<PathBuf> {
    Ok(Path::new(&rustc(&["--print", "target-libdir"])?).with_file_name("bin/rust-lld"))
}

/// A sysroot that has the standard library for Windows: the toolchain's if rustup can add the
/// target, or else conda-forge's package of the same release.
pub fn windows_sysroot() -> Result<PathBuf> {
    let toolchain = PathBuf::from(rustc(&["--print", "sysroot"])?);
    if toolchain.join("lib/rustlib").join(WINDOWS).is_dir() {
        return Ok(toolchain);
    }
    let _lock = super::lock()?;
    let version = rustc(&["--version"])?;
    let release = version
        .split(' ')
        .nth(1)
        .context("rustc printed no version")?;
    let package = format!("rust-std-{WINDOWS}");
    if !paths::tools()
        .join(format!("{package}-{release}/prefix"))
        .exists()
    {
        status(
            "Installing",
            format_args!("Rust's {WINDOWS} target with rustup"),
        );
        if command("rustup")
            .args(["target", "add", WINDOWS])
            .read()
            .is_ok()
        {
            return Ok(toolchain);
        }
        status("Note", "rustup cannot add the target here");
    }
    conda::install(&package, release, &["--no-deps"])
}
