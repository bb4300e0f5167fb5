//! What the boxes of the map stand for, and what they say.

use ib_topology::End;

use super::layout::{Item, MAX_NAME};
use crate::Fabric;

pub(super) fn is_switch(fabric: &Fabric, item: Item) -> bool {
    matches!(item, Item::Node(node) if fabric.is_switch(node))
}

pub(super) fn manager_on(fabric: &Fabric, node: usize) -> Option<&'static str> {
    let mut managers = fabric.managers.range(
        End { node, port: 0 }..=End {
            node,
            port: u8::MAX,
        },
    );
    let (_, manager) = managers.next()?;
    Some(manager.map_or("manager", |manager| manager.state_name()))
}

/// What a box says. Characters that XML forbids, or that would reorder text, are escaped.
pub(super) fn label(fabric: &Fabric, item: Item) -> String {
    let printable = |text: &str| {
        let escaped = |letter: char| match letter {
            '"' | '\'' | '\\' => letter.to_string(),
            _ => letter.escape_debug().to_string(),
        };
        text.chars().map(escaped).collect::<String>()
    };
    match item {
        Item::Behind(end) => match fabric.last_known.get(&end) {
            Some((name, _)) => format!("{}?", printable(name)),
            None => format!("port {}", end.port),
        },
        Item::Node(node) => {
            let each = &fabric.nodes[node];
            let name = if each.description.is_empty() {
                each.name()
            } else {
                printable(&each.description)
            };
            manager_on(fabric, node).map_or(name.clone(), |state| format!("{name} ({state})"))
        }
    }
}

/// Names often differ only at their end, so the middle goes.
pub(super) fn shortened(name: &str) -> String {
    let letters: Vec<char> = name.chars().collect();
    if letters.len() <= MAX_NAME {
        return name.into();
    }
    let (start, end) = (
        &letters[..MAX_NAME / 2],
        &letters[letters.len() + 1 - MAX_NAME / 2..],
    );
    start.iter().chain(&['…']).chain(end).collect()
}
