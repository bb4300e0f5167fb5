//! Running other programs.

use std::env;
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::Result;
use command_error::CommandExt;

use crate::paths;

/// Announces a step in cargo's style.
pub fn status(verb: &str, subject: impl Display) {
    eprintln!("{verb:>12} {subject}");
}

/// The first `program` on the user's PATH that is not one of our launchers.
pub fn on_path(program: &str) -> Option<PathBuf> {
    let mut found = which::which_all(program).ok()?;
    found.find(|candidate| !candidate.starts_with(paths::launchers()))
}

/// A command that runs at the top of the checkout, with the fetched tools first on its PATH.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut path = paths::launchers().into_os_string();
    path.push(":");
    path.push(env::var_os("PATH").unwrap_or_default());
    let mut command = Command::new(program);
    command.current_dir(paths::root()).env("PATH", path);
    command
}

/// Cargo, building into `target/`.
pub fn cargo() -> Command {
    let mut cargo = command(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    // Build scripts watch the variables that describe xtask's own package, and would run again
    // whenever the user alternates between xtask and plain cargo.
    for (name, _) in env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    cargo.env("CARGO_TARGET_DIR", paths::target());
    cargo
}

/// Runs a command to its end; anything but success is an error that names it.
pub trait Run {
    /// Lets the output through.
    fn run(&mut self) -> Result<()>;
    /// Returns standard output, trimmed; shows the output only on failure.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        self.status_checked()?;
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output_checked_utf8()?;
        Ok(output.stdout.trim().to_owned())
    }
}
