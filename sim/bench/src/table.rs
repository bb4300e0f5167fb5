//! The table of results, as Markdown.

use std::fmt::{self, Display};

/// One measure beside its baseline.
pub struct Row {
    pub measure: String,
    pub result: String,
    pub baseline: String,
    pub ratio: String,
    pub target: &'static str,
    pub met: bool,
}

pub const HEADING: &str =
    "| Measure | Result | Baseline | Ratio | Target | Met |\n|---|---|---|---|---|---|";

impl Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let met = if self.met { "yes" } else { "**no**" };
        write!(
            f,
            "| {} | {} | {} | {} | {} | {met} |",
            self.measure, self.result, self.baseline, self.ratio, self.target
        )
    }
}

pub fn times(ratio: f64) -> String {
    let decimals = if ratio < 10.0 { 2 } else { 0 };
    format!("{ratio:.decimals$}x")
}

pub fn mebibytes(bytes: u64) -> f64 {
    bytes as f64 / f64::from(1 << 20)
}

/// The middle one of at least one sample, which a busy machine disturbs least.
pub fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}
