//! The differences from Linux that are meant. Their one list is a table in the manual.

use anyhow::{Context, Result, bail, ensure};

use crate::facts::Difference;

pub const PAGE: &str = "docs/verification.md";
const TEXT: &str = include_str!("../../../docs/verification.md");
const HEADER: &str = "| Fact | Linux | Ours | Reason | Source |";

/// A row's cells hold patterns in backticks, in which `*` stands for any text.
pub struct Row {
    pub facts: Vec<&'static str>,
    linux: Vec<&'static str>,
    ours: Vec<&'static str>,
}

impl Row {
    /// The pattern of this row that allows a difference.
    pub fn allows(&self, difference: &Difference) -> Option<&'static str> {
        let find = |patterns: &[&'static str], text: &str| {
            patterns
                .iter()
                .copied()
                .find(|pattern| matches(pattern, text))
        };
        find(&self.linux, &difference.linux)
            .and(find(&self.ours, &difference.ours))
            .and(find(&self.facts, &difference.fact))
    }
}

pub fn table() -> Result<Vec<Row>> {
    parse(TEXT).context(PAGE)
}

fn parse(page: &'static str) -> Result<Vec<Row>> {
    let (_, rest) = page
        .split_once(HEADER)
        .context("the table of differences is missing")?;
    let lines = rest
        .lines()
        .skip(2)
        .take_while(|line| line.starts_with('|'));
    lines
        .map(|line| {
            let cells: Vec<_> = line.trim_matches('|').split('|').map(str::trim).collect();
            let [facts, linux, ours, reason, source] = cells[..] else {
                bail!("this row does not have five cells: {line}");
            };
            ensure!(
                !reason.is_empty() && !source.is_empty(),
                "this row lacks its reason or its source: {line}"
            );
            let [facts, linux, ours] =
                [facts, linux, ours].map(|cell| cell.split('`').skip(1).step_by(2).collect());
            Ok(Row { facts, linux, ours })
        })
        .collect()
}

fn matches(pattern: &str, text: &str) -> bool {
    let Some((start, rest)) = pattern.split_once('*') else {
        return pattern == text;
    };
    let mut tails = text
        .strip_prefix(start)
        .into_iter()
        .flat_map(|tail| (0..=tail.len()).filter_map(|cut| tail.get(cut..)));
    tails.any(|tail| matches(rest, tail))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_row_allows_only_its_own_facts_with_its_own_values() {
        let rows = parse("| Fact | Linux | Ours | Reason | Source |\n|-|\n| `A port *: x` | `1` | `2`, `3` | r | s |").unwrap();
        let allows = |fact: &str, linux: &str, ours: &str| {
            rows[0]
                .allows(&Difference {
                    fact: fact.into(),
                    linux: linux.into(),
                    ours: ours.into(),
                })
                .is_some()
        };
        assert!(allows("A port 1: x", "1", "2") && allows("A port 2: x", "1", "3"));
        assert!(
            !allows("A port 1: xy", "1", "2")
                && !allows("A port 1: x", "1", "4")
                && !allows("A port 1: x", "0", "2")
        );
    }

    #[test]
    fn a_row_without_a_source_is_refused() {
        assert!(
            parse("| Fact | Linux | Ours | Reason | Source |\n|-|\n| `a` | `1` | `2` | r |  |")
                .is_err()
        );
    }
}
