//! What must exist once in a subnet: a master, each GUID, and each LID.

use std::collections::{BTreeMap, BTreeSet};

use ib_mad::PortState;
use ib_topology::End;

use crate::Severity::{Problem, Warning};
use crate::finding::list;
use crate::{Fabric, Finding, Manager};

pub(super) const GUID_ADVICE: &str =
    "Unplug all but one of them, and burn new GUIDs into the others (flint -guid).";

/// An end port's name, with the switch port at which to find it.
fn located(fabric: &Fabric, end: End) -> String {
    let port = fabric.access(end).map_or(end.port, |access| access.arrival);
    let name = fabric.end_port_name(end);
    match fabric.peer(End { port, ..end }) {
        Some(near) => format!("{name} (behind {})", fabric.port_name(near)),
        None => name,
    }
}

fn about(fabric: &Fabric, ends: &[End], finding: Finding) -> Finding {
    let route = ends.last().and_then(|&end| fabric.route(end)).cloned();
    finding.at(ends.iter().copied(), route)
}

pub(super) fn managers(fabric: &Fabric) -> Vec<Finding> {
    let mut findings = Vec::new();
    let described = |&end: &End| match fabric.managers[&end] {
        Ok(manager) => format!(
            "{} is {} with priority {}",
            located(fabric, end),
            manager.state_name(),
            manager.priority
        ),
        Err(failure) => format!("{} gives {failure}", located(fabric, end)),
    };
    let select = |wanted: fn(Option<Manager>) -> bool| -> Vec<End> {
        let selected = fabric
            .managers
            .iter()
            .filter(|(_, manager)| wanted(manager.ok()));
        selected.map(|(&end, _)| end).collect()
    };
    let masters = select(|manager| manager.is_some_and(Manager::is_master));
    match masters.len() {
        // With nothing in reach, that is the finding.
        0 if fabric.nodes.len() == 1 => {}
        0 => {
            let others = select(|_| true);
            let is_working = fabric
                .links()
                .all(|link| link.state == Some(PortState::ACTIVE));
            let (message, advice) = match (others.is_empty(), is_working) {
                (false, _) => (
                    format!("No subnet manager is the master: {}.", list(others.iter().map(described))),
                    "One should take over within a minute. If none does, read its log.",
                ),
                (true, true) => (
                    "No subnet manager runs on any node that answered, though one has configured the links.".into(),
                    "Start one, such as OpenSM. Until then path queries fail, and a link that drops stays in Init.",
                ),
                (true, false) => (
                    "No subnet manager runs on any node that answered.".into(),
                    "Start one, such as OpenSM.",
                ),
            };
            let severity = if is_working { Warning } else { Problem };
            return vec![about(
                fabric,
                &others,
                Finding::new(severity, "no_master", message, advice),
            )];
        }
        1 => {}
        _ => {
            let finding = Finding::new(
                Problem,
                "several_masters",
                format!(
                    "The subnet has {} masters: {}.",
                    masters.len(),
                    list(masters.iter().map(described))
                ),
                "They undo each other's work. Stop all but one, or give them the same SM_Key so that they elect one.",
            );
            findings.push(about(fabric, &masters, finding));
        }
    }
    for end in select(|manager| manager.is_none()) {
        let finding = Finding::new(
            Warning,
            "silent_manager",
            format!(
                "A port says that it runs a subnet manager, but asking for SMInfo fails: {}.",
                described(&end)
            ),
            "That manager is hung, and could not take over: restart it.",
        );
        findings.push(about(fabric, &[end], finding));
    }
    findings
}

pub(super) fn duplicate_guids(fabric: &Fabric) -> Vec<Finding> {
    let (mut node_guids, mut port_guids) = (
        BTreeMap::<u64, Vec<End>>::new(),
        BTreeMap::<u64, Vec<End>>::new(),
    );
    for end in fabric.end_ports() {
        let users = node_guids
            .entry(fabric.nodes[end.node].identity.guid)
            .or_default();
        if users.last().is_none_or(|last| last.node != end.node) {
            users.push(end);
        }
        if let Some(access) = fabric.access(end) {
            port_guids.entry(access.guid).or_default().push(end);
        }
    }
    let mut findings = Vec::new();
    let mut reported = BTreeSet::new();
    for (kind, guids) in [("node", node_guids), ("port", port_guids)] {
        for (guid, ends) in guids.into_iter().filter(|(_, ends)| ends.len() > 1) {
            // Twins have the same port GUIDs too, which says nothing new.
            if ends.iter().all(|end| reported.contains(&end.node)) {
                continue;
            }
            reported.extend(ends.iter().map(|end| end.node));
            let names = list(ends.iter().map(|&end| located(fabric, end)));
            let message = format!("{names} have the same {kind} GUID, {guid:#018x}.");
            findings.push(about(
                fabric,
                &ends,
                Finding::new(Problem, "duplicate_guid", message, GUID_ADVICE),
            ));
        }
    }
    findings
}

pub(super) fn duplicate_lids(fabric: &Fabric) -> Vec<Finding> {
    let ranges = fabric.end_ports().filter_map(|end| {
        let lids = fabric.lids(end)?;
        // A port ignores the low LMC bits of a LID.
        let paths = (1 << lids.lmc) - 1;
        Some((lids.base & !paths, lids.base | paths, end))
    });
    let mut ranges: Vec<(u16, u16, End)> = ranges.collect();
    ranges.sort();
    // Each is the first shared LID, the last LID that its ports cover, and those ports.
    let mut groups: Vec<(u16, u16, Vec<End>)> = Vec::new();
    for (first, last, end) in ranges {
        match groups
            .last_mut()
            .filter(|(_, covered, _)| first <= *covered)
        {
            Some((shared, covered, ends)) => {
                if ends.len() == 1 {
                    *shared = first;
                }
                *covered = last.max(*covered);
                ends.push(end);
            }
            None => groups.push((first, last, vec![end])),
        }
    }
    let shared = groups.into_iter().filter(|(.., ends)| ends.len() > 1);
    let describe = |(lid, _, ends): (u16, u16, Vec<End>)| {
        let names = list(ends.iter().map(|&end| located(fabric, end)));
        let finding = Finding::new(
            Problem,
            "duplicate_lid",
            format!("{names} have the same LID, {lid}."),
            "Only one of them gets its packets. Make the subnet manager assign LIDs afresh (opensm -r).",
        );
        about(fabric, &ends, finding)
    };
    shared.map(describe).collect()
}
