//! How `doctor` and `fabric` show what they find.

use std::fmt::Display;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use serde::Serialize;

use crate::table::{BAD, GOOD, HEADING, WARNING};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Ok,
    /// As someone chose, but it may explain what the user misses.
    Note,
    Warning,
    /// There is no trace, or no working link, until this is mended.
    Problem,
}

pub fn write(
    out: &mut impl Write,
    severity: Severity,
    message: impl Display,
    advice: Option<&str>,
) -> io::Result<()> {
    let (label, style) = match severity {
        Severity::Ok => ("ok", GOOD),
        Severity::Note => ("note", HEADING),
        Severity::Warning => ("warning", WARNING),
        Severity::Problem => ("problem", BAD),
    };
    writeln!(out, "{style}{label:7}{style:#}  {message}")?;
    advice.map_or(Ok(()), |advice| writeln!(out, "{:7}  {advice}", ""))
}

/// Gives the exit status 1 if there are problems.
pub fn fail_on(problems: usize) -> Result<()> {
    let ending = if problems == 1 { "" } else { "s" };
    ensure!(problems == 0, "found {problems} problem{ending}");
    Ok(())
}
