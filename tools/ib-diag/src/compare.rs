//! What differs between a saved topology and the fabric.

use std::collections::{BTreeMap, BTreeSet};

use ib_topology::{End, Topology};

use crate::Severity::{Note, Problem, Warning};
use crate::finding::list;
use crate::{Fabric, Finding};

const SAVE_ADVICE: &str = "If that is intended, save the topology again.";

struct Comparison<'a> {
    saved: &'a Topology,
    fabric: &'a Fabric,
    /// For each saved node, the fabric's.
    now: Vec<Option<usize>>,
    /// For each of the fabric's nodes, the saved one.
    then: Vec<Option<usize>>,
}

/// The nodes and cables that have come, gone or moved, and the links that have become slower.
pub fn compare(saved: &Topology, fabric: &Fabric) -> Vec<Finding> {
    let comparison = Comparison::new(saved, fabric);
    let mut findings = comparison.missing_nodes();
    findings.extend(comparison.cables());
    findings.extend(comparison.added_nodes());
    findings
}

/// Takes from `saved` the names of the nodes that cannot say them.
pub fn name_silent_nodes(saved: &Topology, fabric: &mut Fabric) {
    let comparison = Comparison::new(saved, fabric);
    let name = |&end: &End| {
        let peer = comparison.saved_port(end)?.peer;
        Some((
            end,
            (
                saved.nodes[peer.node].label().to_owned(),
                "The saved topology",
            ),
        ))
    };
    let names: Vec<_> = fabric.faults.keys().filter_map(name).collect();
    for (end, name) in names {
        fabric.last_known.entry(end).or_insert(name);
    }
}

impl<'a> Comparison<'a> {
    /// A node is known by its GUID or, in a file that was written by hand, by its description.
    fn new(saved: &'a Topology, fabric: &'a Fabric) -> Self {
        let mut by_guid = BTreeMap::<u64, Vec<usize>>::new();
        let mut by_description = BTreeMap::<&str, Vec<usize>>::new();
        for (index, node) in fabric.nodes.iter().enumerate().rev() {
            by_guid.entry(node.identity.guid).or_default().push(index);
            by_description
                .entry(&node.description)
                .or_default()
                .push(index);
        }
        let (mut now, mut then) = (
            vec![None; saved.nodes.len()],
            vec![None; fabric.nodes.len()],
        );
        let mut order: Vec<_> = saved.nodes.iter().enumerate().collect();
        order.sort_by_key(|(_, node)| node.guid.is_none());
        for (index, node) in order {
            let candidates = match node.guid {
                Some(guid) => by_guid.get_mut(&guid),
                None => by_description.get_mut(node.label()),
            };
            let Some(candidates) = candidates else {
                continue;
            };
            let found =
                std::iter::from_fn(|| candidates.pop()).find(|&found| then[found].is_none());
            if let Some(found) = found {
                (now[index], then[found]) = (Some(found), Some(index));
            }
        }
        Self {
            saved,
            fabric,
            now,
            then,
        }
    }

    fn saved_port(&self, end: End) -> Option<&ib_topology::Port> {
        self.saved.nodes[self.then[end.node]?].ports.get(&end.port)
    }

    /// A saved port in the fabric, if its node is there and has it.
    fn current(&self, End { node, port }: End) -> Option<End> {
        let node = self.now[node]?;
        (port <= self.fabric.nodes[node].identity.port_count).then_some(End { node, port })
    }

    fn saved_name(&self, end: End) -> String {
        match self.current(end) {
            Some(end) => self.fabric.port_name(end),
            None => format!("{:?} port {}", self.saved.nodes[end.node].label(), end.port),
        }
    }

    fn at(&self, ends: impl IntoIterator<Item = End>, finding: Finding) -> Finding {
        let ends: Vec<End> = ends.into_iter().collect();
        let route = ends.first().and_then(|&end| self.fabric.route_through(end));
        finding.at(ends, route)
    }

    fn missing_nodes(&self) -> Vec<Finding> {
        let missing = self
            .saved
            .nodes
            .iter()
            .zip(&self.now)
            .filter(|(_, now)| now.is_none());
        let describe = |(node, _): (&ib_topology::Node, _)| {
            let peers = node.ports.values().map(|port| port.peer);
            let guid = node
                .guid
                .map_or_else(String::new, |guid| format!(" ({guid:#018x})"));
            let place = match list(peers.clone().map(|peer| self.saved_name(peer))) {
                names if names.is_empty() => names,
                names => format!(" It was cabled to {names}."),
            };
            let finding = Finding::new(
                Problem,
                "node_missing",
                format!("{:?}{guid} is missing.{place}", node.label()),
                format!("Check its power and its cables. {SAVE_ADVICE}"),
            );
            self.at(peers.filter_map(|peer| self.current(peer)), finding)
        };
        missing.map(describe).collect()
    }

    fn added_nodes(&self) -> impl Iterator<Item = Finding> {
        let fabric = self.fabric;
        let added = (0..fabric.nodes.len()).filter(|&node| self.then[node].is_none());
        added.map(move |node| {
            let each = &fabric.nodes[node];
            let peers = fabric.ends_of(node).filter_map(|end| fabric.peer(end));
            let place = match list(peers.map(|peer| fabric.port_name(peer))) {
                names if names.is_empty() => names,
                names => format!(" It is cabled to {names}."),
            };
            let end = fabric.first_port(node);
            Finding::new(
                Note,
                "node_added",
                format!("{} is new.{place}", each.name()),
                SAVE_ADVICE,
            )
            .at([end], fabric.route(end).cloned())
        })
    }

    /// The cables between nodes that are in both. The others are named with their nodes.
    fn cables(&self) -> Vec<Finding> {
        let fabric = self.fabric;
        let name = |end| fabric.port_name(end);
        let (mut findings, mut gone) = (Vec::new(), Vec::new());
        let between_known = |ends: &[End; 2]| ends.iter().all(|end| self.then[end.node].is_some());
        let mut come: BTreeSet<[End; 2]> = (fabric.links().map(|link| [link.a, link.b]))
            .filter(between_known)
            .collect();
        for (end, port) in self.saved.cables() {
            let (Some(a), Some(b)) = (self.current(end), self.current(port.peer)) else {
                continue;
            };
            let [a, b] = [a.min(b), a.max(b)];
            if !come.remove(&[a, b]) {
                gone.push([a, b]);
            } else if let (Some(then), Some(now)) = (port.rate, fabric.rate(a))
                && now.falls_short_of(then)
            {
                let message = format!(
                    "The link from {} to {} ran at {then}, and now runs at {now}.",
                    name(a),
                    name(b)
                );
                findings.push(self.at(
                    [a, b],
                    Finding::new(
                        Warning,
                        "link_slower",
                        message,
                        crate::link::DEGRADED_ADVICE,
                    ),
                ));
            }
        }
        // A cable has moved if one of its plugs has stayed. Where either could have, as when two
        // hosts swap ports, it is the host's.
        for on_switch in [false, true] {
            gone.retain(|&[a, b]| {
                let mut ends = [(a, b), (b, a)].into_iter();
                let moved = ends.find_map(|(stayed, old)| {
                    let new = fabric
                        .peer(stayed)
                        .filter(|_| fabric.is_switch(stayed.node) == on_switch)?;
                    come.remove(&[stayed.min(new), stayed.max(new)])
                        .then_some((stayed, old, new))
                });
                let Some((stayed, old, new)) = moved else {
                    return true;
                };
                let message = format!(
                    "The cable from {} has moved from {} to {}.",
                    name(stayed),
                    name(old),
                    name(new)
                );
                let advice = format!("Plug it back. {SAVE_ADVICE}");
                findings.push(self.at(
                    [new, stayed],
                    Finding::new(Warning, "cable_moved", message, advice),
                ));
                false
            });
        }
        for [a, b] in gone {
            let message = format!("The cable from {} to {} is missing.", name(a), name(b));
            let advice = format!("It is unplugged, disabled or broken. {SAVE_ADVICE}");
            findings.push(self.at(
                [a, b],
                Finding::new(Problem, "cable_missing", message, advice),
            ));
        }
        for [a, b] in come {
            let message = format!("The cable from {} to {} is new.", name(a), name(b));
            findings.push(self.at(
                [a, b],
                Finding::new(Note, "cable_added", message, SAVE_ADVICE),
            ));
        }
        findings
    }
}
