//! Builds for Windows on Linux.

mod compile_fail;
mod driver;
mod kit;
mod program;
mod sample;
mod staging;
mod wdk_build;
mod wdk_headers;

use std::process::Command;

use anyhow::Result;

pub use self::driver::{DriverBuild, Linked};
pub use self::program::{dll, program};
use crate::process;
use crate::setup::rust::{self, WINDOWS};

/// As in the root manifest and the kit's entry stub.
pub const KMDF_VERSION: &str = "1.31";

/// `cargo SUBCOMMAND` for the Windows target. `rustflags` add to those in `.cargo/config.toml`.
pub fn cargo(subcommand: &str, rustflags: &[String]) -> Result<Command> {
    let mut flags = vec![format!("--sysroot={}", rust::windows_sysroot()?.display())];
    flags.extend_from_slice(rustflags);
    let mut cargo = process::cargo();
    cargo.args([subcommand, "--target", WINDOWS, "--config"]);
    cargo.arg(format!(
        "target.{WINDOWS}.rustflags={}",
        toml::Value::from(flags)
    ));
    cargo.env(
        "CARGO_TARGET_X86_64_PC_WINDOWS_MSVC_LINKER",
        rust::linker()?,
    );
    // Either would take the place of all the flags above.
    cargo
        .env_remove("RUSTFLAGS")
        .env_remove("CARGO_ENCODED_RUSTFLAGS");
    Ok(cargo)
}
