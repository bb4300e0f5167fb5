//! One thing that is wrong, or worth knowing.

use ib_topology::End;

use crate::Target;

/// How much a finding matters, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Part of the fabric does not work, or not at its speed.
    Problem,
    /// It may be old, or may become a problem.
    Warning,
    /// It may be as someone chose.
    Note,
}

impl Severity {
    /// Its name in text and JSON.
    pub fn name(self) -> &'static str {
        match self {
            Self::Problem => "problem",
            Self::Warning => "warning",
            Self::Note => "note",
        }
    }
}

/// A finding. Its text is safe to print: descriptions in it are quoted and escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// How much it matters.
    pub severity: Severity,
    /// A stable name for scripts.
    pub code: &'static str,
    /// What was found, and where.
    pub message: String,
    /// What to do.
    pub advice: String,
    /// A route to the node in question, as `smp` takes it.
    pub route: Option<Target>,
    /// The ports that it is about. A switch's port 0 stands for the switch.
    pub places: Vec<End>,
}

impl Finding {
    pub(crate) fn new(
        severity: Severity,
        code: &'static str,
        message: String,
        advice: impl Into<String>,
    ) -> Self {
        Self {
            severity,
            code,
            message,
            advice: advice.into(),
            route: None,
            places: Vec::new(),
        }
    }

    pub(crate) fn at(self, places: impl IntoIterator<Item = End>, route: Option<Target>) -> Self {
        let places = places.into_iter().collect();
        Self {
            places,
            route,
            ..self
        }
    }
}

/// `a`, `a and b`, or `a, b, c, d and 7 more`.
pub(crate) fn list(items: impl IntoIterator<Item = String>) -> String {
    const SHOWN: usize = 4;
    let mut items: Vec<String> = items.into_iter().collect();
    if items.len() > SHOWN + 1 {
        let more = items.drain(SHOWN..).count();
        items.push(format!("{more} more"));
    }
    match items.split_last() {
        Some((last, others @ [_, ..])) => format!("{} and {last}", others.join(", ")),
        _ => items.concat(),
    }
}

/// `1 switch`, `2 switches`.
pub(crate) fn count(number: usize, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{number} {noun}{ending}")
}
