//! Reading a whole fabric. Only Gets are sent.

mod pass;
mod read;
mod survey;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use ib_topology::End;

use crate::fabric::Fault;
use crate::{Fabric, Failure, Finding, Session, Severity};

/// A fabric that has not held still by then is reported as the last pass found it.
const MAX_PASSES: usize = 3;

/// A port by its node's GUID, which means the same in every pass.
type PortId = (u64, u8);

/// Finds every node by directed routes, then asks for managers and error counters.
/// Each node is tried with each of `m_keys`, until it answers.
pub fn walk(session: &mut Session<'_>, m_keys: &[u64]) -> Result<Fabric> {
    let m_keys = if m_keys.is_empty() { &[0] } else { m_keys };
    let mut suspects = BTreeSet::new();
    let mut fabric = pass::run(session, m_keys, &suspects)?;
    let (mut doubts, mut changes) = (doubts_of(&fabric), BTreeMap::new());
    // A cable that moves during a pass looks like a duplicate GUID, and a link that fails on a
    // route looks like dead nodes beyond it. Only what the next pass finds again is believed.
    for _ in 1..MAX_PASSES {
        if doubts.is_empty() {
            break;
        }
        suspects.extend(links_to_lost_nodes(&fabric));
        fabric = pass::run(session, m_keys, &suspects)?;
        let earlier = std::mem::replace(&mut doubts, doubts_of(&fabric));
        let is_settled = earlier.keys().eq(doubts.keys());
        changes.extend(
            earlier
                .into_iter()
                .filter(|(id, _)| !doubts.contains_key(id)),
        );
        if is_settled {
            break;
        }
    }
    fabric.changes = changes.into_values().collect();
    survey::run(session, &mut fabric)?;
    Ok(fabric)
}

/// What a change during the pass could explain, each with the finding for that case.
fn doubts_of(fabric: &Fabric) -> BTreeMap<PortId, Finding> {
    let changed = |end: End, what: String| {
        let finding = Finding::new(
            Severity::Warning,
            "fabric_changed",
            format!("The fabric changed during the walk: {what}. It was walked again."),
            "If nobody is working on it, a link there is flapping or losing packets.",
        );
        (id(fabric, end), finding.at([], fabric.route(end).cloned()))
    };
    let faults = fabric.faults.iter().filter_map(|(&end, fault)| {
        let what = match fault {
            Fault::Read(_, Failure::Silent) => {
                format!("{} stopped answering", fabric.end_port_name(end))
            }
            Fault::WentDown => format!("the link at {} went down", fabric.port_name(end)),
            Fault::SameGuid(_) => format!("the cable in {} moved", fabric.port_name(end)),
            _ => return None,
        };
        Some(changed(end, what))
    });
    let mut guids = BTreeSet::new();
    let twins = (fabric.nodes.iter().enumerate())
        .filter(|(_, each)| !guids.insert(each.identity.guid))
        .map(|(node, each)| {
            let end = fabric.first_port(node);
            changed(end, format!("a cable of {} came or moved", each.name()))
        });
    faults.chain(twins).collect()
}

fn id(fabric: &Fabric, end: End) -> PortId {
    (fabric.nodes[end.node].identity.guid, end.port)
}

/// Both ends of each link on the routes to the nodes that stopped answering.
fn links_to_lost_nodes(fabric: &Fabric) -> Vec<PortId> {
    let mut links = Vec::new();
    for (&end, fault) in &fabric.faults {
        let (Fault::Read(_, Failure::Silent), Some(route)) = (fault, fabric.route(end)) else {
            continue;
        };
        let mut node = 0;
        for &port in route.hops() {
            let near = End { node, port };
            let Some(far) = fabric.peer(near) else { break };
            links.extend([id(fabric, near), id(fabric, far)]);
            node = far.node;
        }
    }
    links
}
