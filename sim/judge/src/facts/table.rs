//! The named values that describe one driver.

use std::collections::{BTreeMap, BTreeSet};

use mlx4_card::be::{bits, get32};

use super::layouts::{Field, Shown};

/// Values by `subject: field`.
#[derive(Default)]
pub struct Facts {
    pub values: BTreeMap<String, String>,
    /// The subjects that are commands.
    pub commands: BTreeSet<String>,
}

impl Facts {
    /// A fact that comes up again with another value holds both.
    pub fn add(&mut self, subject: &str, field: &str, value: impl ToString) {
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
    pub fn add_fields(&mut self, subject: &str, layout: &[Field], bytes: &[u8]) {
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
