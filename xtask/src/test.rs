//! `cargo xtask test`: formatting, lints and every test.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::ValueEnum;

use crate::build::{self, Flavor};
use crate::cross::{self, DriverBuild};
use crate::paths;
use crate::process::{Run, cargo, command, status};
use crate::setup;

/// The fuzz targets are a workspace of their own, as cargo-fuzz expects.
const FUZZ: &str = "--manifest-path=fuzz/Cargo.toml";

/// Our Python.
const SCRIPTS: &str = "xtask/tests/speakeasy";

/// A part of the suite.
#[derive(Clone, Copy, Debug, ValueEnum)]
pub enum Stage {
    /// rustfmt and ruff's formatter
    Format,
    /// clippy on every crate and target, rustdoc, ruff, mypy and actionlint
    Lint,
    /// Misuse of the kmdf crate that must not compile
    CompileFail,
    /// Unit, property, loom and end-to-end tests, on the built package
    Tests,
    /// Linux's driver against the card model
    Judge,
}

/// Runs the stages, or all of them if none is given. A failed stage does not stop the others.
pub fn run(stages: &[Stage]) -> Result<()> {
    let stages = if stages.is_empty() {
        Stage::value_variants()
    } else {
        stages
    };
    setup::everything()?;
    let mut failed = Vec::new();
    for &stage in stages {
        let start = Instant::now();
        match stage.run() {
            Ok(()) => status(
                "Passed",
                format_args!("{stage:?} in {} s", start.elapsed().as_secs()),
            ),
            Err(error) => {
                status("FAILED", format_args!("{stage:?}: {error:#}"));
                failed.push(stage);
            }
        }
    }
    ensure!(failed.is_empty(), "failed: {failed:?}");
    Ok(())
}

impl Stage {
    fn run(self) -> Result<()> {
        match self {
            Self::Format => format(),
            Self::Lint => lint(),
            Self::CompileFail => DriverBuild::prepare(None)?.compile_fail(),
            Self::Tests => {
                build::all(Flavor::Release, None)?;
                cargo().args(["test", "--no-fail-fast"]).run()
            }
            Self::Judge => build::judge()?.run(),
        }
    }
}

fn format() -> Result<()> {
    cargo().args(["fmt", "--all", "--check"]).run()?;
    cargo().args(["fmt", FUZZ, "--check"]).run()?;
    command("ruff")
        .args(["format", "--no-cache", "--diff", SCRIPTS])
        .run()
}

fn lint() -> Result<()> {
    const DENY: [&str; 2] = ["--", "-Dwarnings"];
    cargo().args(["clippy", "--all-targets"]).args(DENY).run()?;
    cargo()
        .args(["clippy", FUZZ, "--all-targets"])
        // Nothing is linked, so libFuzzer need not be compiled, nor a C++ compiler be there.
        .env("CUSTOM_LIBFUZZER_PATH", "/dev/null")
        .args(DENY)
        .run()?;
    cross::cargo("clippy", &[])?
        .args(["--package=mlx4ctl", "--package=ibumad"])
        .args(DENY)
        .run()?;
    DriverBuild::prepare(None)?.clippy()?;
    command("ruff")
        .args(["check", "--no-cache", SCRIPTS])
        .run()?;
    command("python3")
        .args([
            "-m",
            "mypy",
            "--strict",
            "--ignore-missing-imports",
            SCRIPTS,
            "--cache-dir",
        ])
        .arg(paths::target().join("mypy"))
        .run()?;
    command("actionlint")
        .arg(".github/workflows/windows.yml")
        .run()
}
