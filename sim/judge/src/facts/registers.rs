//! The reset sequence and the doorbells.

use std::time::Duration;

use mlx4_card::be::{bits, get32};

use super::table::Facts;
use crate::{
    journal::{Action, Entry},
    script::Recording,
};

const OWNERSHIP: u64 = 0x8069c;
const RESET: u64 = 0xf0010;
const FLASH_SEMAPHORE: u64 = 0xf03fc;

/// A step of taking, resetting or releasing the card.
fn step(entry: &Entry) -> Option<String> {
    match &entry.action {
        Action::Read { offset: OWNERSHIP } => Some("take ownership".into()),
        Action::Read {
            offset: FLASH_SEMAPHORE,
        } => Some("take the flash semaphore".into()),
        Action::Write {
            bar: 0,
            offset: RESET,
            bytes,
        } => Some(format!("reset with {bytes:02x?}")),
        Action::Write {
            bar: 0,
            offset: OWNERSHIP,
            bytes,
        } => Some(format!("release with {bytes:02x?}")),
        Action::Write {
            bar: 0,
            offset: FLASH_SEMAPHORE,
            ..
        } => Some("release the flash semaphore".into()),
        _ => None,
    }
}

pub fn reset(facts: &mut Facts, recording: &Recording) {
    let steps = |entries: &[Entry]| {
        entries
            .iter()
            .filter_map(step)
            .collect::<Vec<_>>()
            .join(", ")
    };
    facts.add("reset", "steps at the start", steps(&recording.bring_up));
    facts.add("reset", "steps at the end", steps(&recording.teardown));

    let is_reset = |entry: &Entry| {
        matches!(
            entry.action,
            Action::Write {
                bar: 0,
                offset: RESET,
                ..
            }
        )
    };
    let Some(position) = recording.bring_up.iter().position(is_reset) else {
        return;
    };
    let after = &recording.bring_up[position + 1..];
    if let Some(next) = after.first() {
        let waited = next.time - recording.bring_up[position].time >= Duration::from_secs(1);
        facts.add("reset", "leaves the card alone for a second", waited);
        facts.add(
            "reset",
            "then reads the vendor ID",
            matches!(next.action, Action::ConfigRead { offset: 0 }),
        );
    }
    // What is restored is what is written up to the command register, which must be last.
    let mut restored = Vec::new();
    for entry in after {
        match entry.action {
            Action::ConfigWrite { offset } if restored.last() != Some(&"0x04".into()) => {
                restored.push(format!("{offset:#04x}"))
            }
            Action::ConfigWrite { .. } | Action::ConfigRead { .. } => {}
            _ => break,
        }
    }
    facts.add("reset", "config space restored", restored.join(" "));
}

pub fn doorbells(facts: &mut Facts, recording: &Recording) {
    let exchanges = recording
        .exchanges
        .iter()
        .flat_map(|exchange| &exchange.entries);
    let mut armed = std::collections::BTreeSet::new();
    for entry in recording
        .bring_up
        .iter()
        .chain(exchanges)
        .chain(&recording.laps)
    {
        let Action::Write { bar, offset, bytes } = &entry.action else {
            continue;
        };
        let word = get32(bytes, 0);
        let subject = match (bar, offset % 4096) {
            _ if matches!((bar, offset), (0, 0xf0058..0xf0060) | (2, 0x1000..0x1008)) => {
                facts.add(
                    "INTx clear",
                    "write",
                    format!("{bytes:02x?} at {offset:#x} of BAR {bar}"),
                );
                continue;
            }
            (0, _) => continue,
            (_, 0x14) => {
                facts.add("send doorbell", "low byte", word & 0xff);
                "send doorbell"
            }
            (_, 0x20) => {
                facts.add("CQ doorbell", "command", bits(word, 27, 24));
                facts.add(
                    "CQ doorbell",
                    "reserved bits",
                    word >> 30 | u32::from(bytes[4]),
                );
                if armed.insert(bits(word, 23, 0)) {
                    facts.add("CQ doorbell", "first sequence number", bits(word, 29, 28));
                }
                "CQ doorbell"
            }
            _ => {
                // Linux reports progress without arming only when 128 events come at once.
                facts.add("EQ doorbell", "top byte", format!("{:#x}", word >> 24));
                "EQ doorbell"
            }
        };
        facts.add(subject, "bytes", bytes.len());
    }
}
