//! Turns two recordings into named values, and compares those.
//!
//! Addresses, indices and table sizes are left out. Every other bit of a mailbox, a WQE or a packet
//! belongs to some fact, whether or not its field has a name.

mod commands;
mod datagrams;
mod layouts;
mod mads;
mod registers;
mod table;

use std::collections::BTreeSet;

use anyhow::{Context, Result};

use crate::{
    journal::Entry,
    script::{Recording, zero_hop_command},
};
use table::Facts;

/// A fact on which the drivers disagree.
pub struct Difference {
    pub fact: String,
    pub linux: String,
    pub ours: String,
}

pub struct Comparison {
    /// How many facts were compared.
    pub facts: usize,
    pub differences: Vec<Difference>,
}

pub fn compare(linux: &Recording, ours: &Recording) -> Comparison {
    let (mut linux_facts, mut our_facts) = (describe(linux), describe(ours));
    commands::compare_order([(&mut linux_facts, linux), (&mut our_facts, ours)]);
    differences(&linux_facts, &our_facts)
}

/// Compares what two IPoIB drivers did, after the same traffic.
pub fn compare_datagrams(linux: &[Entry], ours: &[Entry]) -> Result<Comparison> {
    let (mut linux_facts, mut our_facts) = Default::default();
    datagrams::describe(&mut linux_facts, linux).context("under Linux")?;
    datagrams::describe(&mut our_facts, ours).context("under our drivers")?;
    Ok(differences(&linux_facts, &our_facts))
}

fn describe(recording: &Recording) -> Facts {
    let mut facts = Facts::default();
    registers::reset(&mut facts, recording);
    registers::doorbells(&mut facts, recording);
    commands::describe(&mut facts, recording);
    for exchange in &recording.exchanges {
        mads::describe(&mut facts, exchange);
    }
    if let Some((command, mailbox)) = zero_hop_command(&recording.zero_hop) {
        mads::mad_interface(&mut facts, "zero-hop request, MAD_IFC", command, mailbox);
    }
    facts
}

fn differences(linux_facts: &Facts, our_facts: &Facts) -> Comparison {
    // That only one driver sends a command is one difference, not one for each of its fields.
    let unmatched: Vec<_> = linux_facts
        .commands
        .symmetric_difference(&our_facts.commands)
        .map(|command| format!("{command}: "))
        .collect();
    let mut names: BTreeSet<_> = linux_facts
        .values
        .keys()
        .chain(our_facts.values.keys())
        .collect();
    names.retain(|name| !unmatched.iter().any(|subject| name.starts_with(subject)));
    let differences = names.iter().filter_map(|&fact| {
        let [linux, ours] = [linux_facts, our_facts]
            .map(|side| side.values.get(fact).map_or("none", String::as_str));
        (linux != ours).then(|| Difference {
            fact: fact.clone(),
            linux: linux.into(),
            ours: ours.into(),
        })
    });
    Comparison {
        facts: names.len(),
        differences: differences.collect(),
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(
            f,
            "`{}` is `{}` under Linux, and `{}` in ours",
            self.fact, self.linux, self.ours
        )
    }
}
