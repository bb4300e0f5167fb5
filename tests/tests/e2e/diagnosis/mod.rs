//! `mlx4ctl fabric`, `perf`, `sa`, `route` and `port`, and the library behind them.

mod commands;
mod compare;
mod fabrics;
mod files;
mod guide;
mod map;
mod planted;
mod reference;
mod rig;
mod walk;

use mlx4_tests::{Outcome, Run, data};

/// The codes of the findings in a report of `fabric --json`.
fn codes(report: &serde_json::Value) -> Vec<String> {
    let findings = report["findings"].as_array().unwrap().iter();
    findings
        .map(|each| each["code"].as_str().unwrap().into())
        .collect()
}

/// A run on [`fabrics::small_tree`]. In its script, `fabric COMMAND...` changes the fabric, and
/// `lid NAME` is a node's LID as `ibnetdiscover` sees it.
fn on_small_tree(script: &str) -> Outcome {
    const FUNCTIONS: &str = r#"
fabric() { for command; do mlx4sim event fabric "$command"; done; }
lid() { ibnetdiscover | sed -n "s/.*# \"$1\" .*lid \([0-9]*\) .*/\1/p" | head -n 1; }
"#;
    Run::new()
        .option("--fabric", data("small-tree.net"))
        .script(&format!("{FUNCTIONS}{script}"))
        .success()
}
