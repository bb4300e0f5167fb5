//! Nodes that do not answer, or answer with nonsense.

use ib_topology::End;

use crate::Severity::{Note, Problem, Warning};
use crate::fabric::Fault;
use crate::finding::{count, list};
use crate::identity::attribute_name;
use crate::{Fabric, Failure, Finding};

/// From this level on, a port also drops a Get that has the wrong M_Key.
const PROTECTS_GETS: u8 = 2;
const NONSENSE_ADVICE: &str =
    "Restart the node. If that does not help, update its firmware or replace it.";

pub(super) fn faults(fabric: &Fabric) -> impl Iterator<Item = Finding> {
    fabric.faults.iter().filter_map(|(&end, &fault)| {
        let port = fabric.port_name(end);
        let behind = |finding: Finding| finding.at([end], fabric.route_through(end));
        let here = |finding: Finding| finding.at([end], fabric.route(end).cloned());
        Some(match fault {
            Fault::Probe(Failure::Silent) => behind(silent_neighbour(fabric, end)),
            Fault::Probe(failure) => {
                let known = last_known(fabric, end);
                let message = format!("Asking the node behind {port} for NodeInfo gives {failure}.{known}");
                behind(Finding::new(Problem, "bad_answer", message, NONSENSE_ADVICE))
            }
            Fault::Read(attribute, failure) => here(unread(fabric, end, attribute, failure)?),
            Fault::WentDown => here(Finding::new(
                Warning,
                "fabric_changed",
                format!("The link at {port} went down during the walk."),
                "If nobody is working on it, it is flapping: reseat or replace the cable.",
            )),
            Fault::SameGuid(node) => behind(Finding::new(
                Problem,
                "duplicate_guid",
                format!("The node behind {port} has the GUID of {}, and was not read.", fabric.nodes[node].name()),
                super::subnet::GUID_ADVICE,
            )),
            Fault::Loopback => here(Finding::new(
                Note,
                "loopback",
                format!("{port} receives what it sends."),
                "It holds a loopback plug.",
            )),
            Fault::Limit(limit) => here(Finding::new(
                Problem,
                "not_walked",
                format!("The walk did not go beyond {port}: {limit}."),
                "No subnet manager can reach that far either. Look for a node that invents neighbours.",
            )),
        })
    })
}

fn last_known(fabric: &Fabric, end: End) -> String {
    let known = fabric.last_known.get(&end);
    known.map_or_else(String::new, |(name, source)| {
        format!(" {source} has {name:?} there.")
    })
}

fn silent_neighbour(fabric: &Fabric, end: End) -> Finding {
    let port = fabric.port_name(end);
    let is_protected = |end| {
        let info = fabric.info(fabric.end_port(end));
        info.is_some_and(|info| info.m_key_protect_bits() >= PROTECTS_GETS)
    };
    let (message, advice) = match fabric.peer(end) {
        Some(far) => (
            format!(
                "{} does not answer through {port}, though it does by another route.",
                fabric.port_name(far)
            ),
            "That link loses packets: reseat or replace its cable.",
        ),
        None => (
            format!(
                "The node behind {port} does not answer, though its link is up.{}",
                last_known(fabric, end)
            ),
            if is_protected(end) {
                "M_Keys protect this subnet: give the node's with --m-key. Otherwise it is hung: restart it."
            } else {
                "It is hung or has no driver loaded: restart it. If it has an M_Key, give that with --m-key."
            },
        ),
    };
    Finding::new(Problem, "silent_node", message, advice)
}

/// Of the ports of one node that fail alike, the first speaks for all.
fn unread(fabric: &Fabric, end: End, attribute: u16, failure: Failure) -> Option<Finding> {
    let of_node = fabric.faults.range(
        End { port: 0, ..end }..=End {
            port: u8::MAX,
            ..end
        },
    );
    let mut alike = of_node.filter(|(_, fault)| matches!(fault, Fault::Read(..)));
    alike.next().filter(|(first, _)| **first == end)?;
    let more = match alike.count() {
        0 => String::new(),
        more => format!(" It also fails for {}.", count(more, "other port")),
    };
    let node = &fabric.nodes[end.node];
    let arrival = End {
        port: fabric.access(end).map_or(end.port, |access| access.arrival),
        ..end
    };
    let place = (fabric.peer(arrival)).map_or_else(String::new, |near| {
        format!(", behind {},", fabric.port_name(near))
    });
    let (name, attribute) = (node.name(), attribute_name(attribute));
    Some(match failure {
        Failure::Silent => Finding::new(
            Problem,
            "silent_node",
            format!("{name}{place} answered at first, but not when asked for {attribute}.{more}"),
            "The node is failing, or a link on the route to it loses packets. Look at the errors of those links, then restart it.",
        ),
        _ => Finding::new(
            Problem,
            "bad_answer",
            format!("Asking {name}{place} for {attribute} gives {failure}.{more}"),
            NONSENSE_ADVICE,
        ),
    })
}

pub(super) fn unread_counters(fabric: &Fabric) -> Option<Finding> {
    let unread = &fabric.unread_counters;
    let (&first, failure) = unread.first_key_value()?;
    let names = list(unread.keys().map(|&end| fabric.end_port_name(end)));
    let finding = Finding::new(
        Warning,
        "no_counters",
        format!("The error counters of {names} could not be read: {failure}."),
        "These requests go by LID. `mlx4ctl route` shows whether the switches' tables lead there; both ends also need the default partition.",
    );
    Some(finding.at([], fabric.route(first).cloned()))
}
