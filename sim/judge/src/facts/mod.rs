//! Turns two recordings into named values, and compares those.
//!
//! Addresses, indices and table sizes are left out. Every other bit of a mailbox, a WQE or a packet
//! belongs to some fact, whether or not its field has a name.

mod commands;
mod layouts;
mod mads;
mod registers;

use std::collections::{BTreeMap, BTreeSet};

use mlx4_card::be::{bits, get32};

use crate::script::{Recording, zero_hop_command};
use layouts::{Field, Shown};

/// Values by `subject: field`.
#[derive(Default)]
struct Facts {
    values: BTreeMap<String, String>,
    /// The subjects that are commands.
    commands: BTreeSet<String>,
}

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
    let (mut linux_facts, mut our_facts) = (Facts::of(linux), Facts::of(ours));
    commands::compare_order([(&mut linux_facts, linux), (&mut our_facts, ours)]);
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
        let [linux, ours] = [&linux_facts, &our_facts]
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

impl Facts {
    fn of(recording: &Recording) -> Self {
        let mut facts = Self::default();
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

    /// A fact that comes up again with another value holds both.
    fn add(&mut self, subject: &str, field: &str, value: impl ToString) {
        let value = value.to_string();
        let known = self
            .values
            .entry(format!("{subject}: {field}"))
            .or_insert_with(|| value.clone());
        let mut values: Vec<_> = known.split(" or ").chain([value.as_str()]).collect();
        values.sort_unstable();
        values.dedup();
        *known = values.join(" or ");
    }

    /// Adds each field of a structure, and then what is left of each word.
    fn add_fields(&mut self, subject: &str, layout: &[Field], bytes: &[u8]) {
        for offset in (0..bytes.len() / 4).map(|word| 4 * word) {
            let mut rest = get32(bytes, offset);
            for field in layout
                .iter()
                .filter(|field| field.words().contains(&offset))
            {
                let value = bits(rest, field.high, field.low);
                rest &= !(value << field.low);
                match field.shown {
                    Shown::Value => self.add(subject, field.name, format!("{value:#x}")),
                    Shown::Never => {}
                }
            }
            self.add(
                subject,
                &format!("word {offset:#04x}"),
                format!("{rest:#x}"),
            );
        }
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
