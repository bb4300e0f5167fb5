//! The differences from Linux that are meant, each with its reason.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use crate::{
    checkout::checkout,
    facts::{Comparison, Difference},
};

const FILE: &str = "tests/data/linux-differences.toml";

/// In the patterns, `*` stands for any text.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    facts: Vec<String>,
    linux: Vec<String>,
    ours: Vec<String>,
    reason: String,
    source: String,
}

impl Entry {
    /// The pattern of this entry that allows a difference.
    fn allows(&self, difference: &Difference) -> Option<&String> {
        let any = |patterns: &[String], text| patterns.iter().any(|pattern| matches(pattern, text));
        let fact = self
            .facts
            .iter()
            .find(|pattern| matches(pattern, &difference.fact));
        fact.filter(|_| any(&self.linux, &difference.linux) && any(&self.ours, &difference.ours))
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Allowed {
    difference: Vec<Entry>,
    #[serde(skip)]
    used: BTreeSet<String>,
    #[serde(skip)]
    unlisted: usize,
}

impl Allowed {
    pub fn load() -> Result<Self> {
        let text = fs::read_to_string(checkout().join(FILE)).context(FILE)?;
        Self::parse(&text).context(FILE)
    }

    fn parse(text: &str) -> Result<Self> {
        let allowed: Self = toml::from_str(text)?;
        for Entry {
            facts,
            reason,
            source,
            ..
        } in &allowed.difference
        {
            ensure!(
                !reason.is_empty() && !source.is_empty(),
                "{facts:?} lacks its reason or its source"
            );
        }
        Ok(allowed)
    }

    /// Prints the differences that are not listed, or with `verbose` all of them.
    pub fn review(&mut self, name: &str, comparison: &Comparison, verbose: bool) {
        let before = self.unlisted;
        for difference in &comparison.differences {
            let listed = self
                .difference
                .iter()
                .find_map(|entry| Some((entry.allows(difference)?, &entry.reason)));
            if let Some((pattern, reason)) = listed {
                self.used.insert(pattern.clone());
                if verbose {
                    println!("  listed: {difference}. {reason}");
                }
            } else {
                self.unlisted += 1;
                println!("  NOT LISTED: {difference}");
            }
        }
        println!(
            "{name}: of {} facts, ours differs from Linux in {}; {} not listed",
            comparison.facts,
            comparison.differences.len(),
            self.unlisted - before
        );
    }

    pub fn require_all_listed(&self) -> Result<()> {
        ensure!(
            self.unlisted == 0,
            "mend each difference that is not listed, or give its reason in {FILE}"
        );
        Ok(())
    }

    pub fn require_all_used(&self) -> Result<()> {
        let patterns = self.difference.iter().flat_map(|entry| &entry.facts);
        let stale: Vec<_> = patterns.filter(|&fact| !self.used.contains(fact)).collect();
        ensure!(
            stale.is_empty(),
            "{FILE} lists differences that are gone: {stale:?}"
        );
        Ok(())
    }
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

    const ENTRY: &str = "[[difference]]\nfacts = ['A port *: x']\nlinux = ['1']\nours = ['2', '3']\nreason = 'r'\nsource = 's'";

    #[test]
    fn an_entry_allows_only_its_own_facts_with_its_own_values() {
        let allows = |fact: &str, linux: &str, ours: &str| {
            let differences = vec![Difference {
                fact: fact.into(),
                linux: linux.into(),
                ours: ours.into(),
            }];
            let mut allowed = Allowed::parse(ENTRY).unwrap();
            allowed.review(
                "test",
                &Comparison {
                    facts: 1,
                    differences,
                },
                false,
            );
            let listed = allowed.require_all_listed().is_ok();
            assert_eq!(allowed.require_all_used().is_ok(), listed);
            listed
        };
        assert!(allows("A port 1: x", "1", "2") && allows("A port 2: x", "1", "3"));
        assert!(
            !allows("A port 1: xy", "1", "2")
                && !allows("A port 1: x", "1", "4")
                && !allows("A port 1: x", "0", "2")
        );
    }

    #[test]
    fn an_entry_without_a_source_is_refused() {
        assert!(Allowed::parse(&ENTRY.replace("'s'", "''")).is_err());
        Allowed::load().unwrap();
    }
}
