//! Finds and runs the programs under measurement.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// A path in the checkout.
pub fn checkout(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../..")
        .join(path)
}

/// A program that `cargo xtask build` leaves in `target/bin`.
pub fn built(name: &str) -> Result<Command> {
    let path = checkout("target/bin").join(name);
    ensure!(
        path.is_file(),
        "{name} is not built; run `cargo xtask bench`"
    );
    Ok(Command::new(path))
}

/// A program that `cargo xtask` has unpacked, or else an installed one.
pub fn tool(name: &str) -> Command {
    let unpacked = checkout("target/tools/bin").join(name);
    Command::new(if unpacked.is_file() {
        unpacked
    } else {
        name.into()
    })
}

/// Runs `command` to a successful end and returns its standard output.
pub fn output_of(command: &mut Command) -> Result<String> {
    let output = (command.stdin(Stdio::null()).output())
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let errors = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "{command:?}: {}\n{errors}",
        output.status
    );
    Ok(String::from_utf8(output.stdout)?)
}

/// Counts lines without keeping them.
pub fn count_lines(source: impl std::io::Read) -> Result<u64> {
    let mut source = BufReader::with_capacity(1 << 16, source);
    let mut lines = 0;
    while source.skip_until(b'\n')? != 0 {
        lines += 1;
    }
    Ok(lines)
}
