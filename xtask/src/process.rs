//! Running other programs.

use std::env;
use std::ffi::OsStr;
use std::fmt::Display;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::paths;

/// Announces a step in cargo's style.
pub fn status(verb: &str, subject: impl Display) {
    eprintln!("{verb:>12} {subject}");
}

/// The first `program` on the user's PATH.
pub fn on_path(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(program))
        .find(|candidate| candidate.is_file() && !candidate.starts_with(paths::launchers()))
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
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", describe(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| cannot_start(self))?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        ensure!(
            output.status.success(),
            "`{}` failed ({})\n{stdout}{}",
            describe(self),
            output.status,
            String::from_utf8_lossy(&output.stderr).trim_end()
        );
        Ok(stdout.trim().to_owned())
    }
}

fn cannot_start(command: &Command) -> String {
    format!("cannot start {}", command.get_program().display())
}

fn describe(command: &Command) -> String {
    let words = std::iter::once(command.get_program()).chain(command.get_args());
    let words: Vec<_> = words.map(OsStr::to_string_lossy).collect();
    words.join(" ")
}
