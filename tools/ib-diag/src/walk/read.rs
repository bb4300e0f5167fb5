//! The requests of a pass.

use std::collections::BTreeMap;

use anyhow::Result;
use ib_mad::attribute::{NODE_DESCRIPTION, NODE_INFO, PORT_INFO, SWITCH_INFO};
use ib_mad::{Mad, PortInfo};
use ib_topology::End;

use crate::fabric::Fault;
use crate::identity::{description, has_link};
use crate::{Answer, Fabric, Failure, Identity, Request, Session};

const TOO_FAR: &str = "a directed route has at most 63 hops";

/// Who answered behind a port, and to which key.
#[derive(Clone, Copy)]
pub(super) struct Probe {
    pub identity: Identity,
    pub m_key: u64,
}

pub(super) type Probes = BTreeMap<End, Probe>;

/// Whether asking more of a port's node is pointless: it has gone, or is not who it was.
fn is_lost(fabric: &Fabric, end: End) -> bool {
    matches!(
        fabric.faults.get(&fabric.end_port(end)),
        Some(Fault::Read(PORT_INFO, Failure::Silent) | Fault::Read(NODE_INFO, _))
    )
}

fn record_failure(fabric: &mut Fabric, end: End, attribute: u16, failure: Failure) {
    // Silence says nothing about the port that was asked for.
    let end = match failure {
        Failure::Silent => fabric.end_port(end),
        _ => end,
    };
    if !is_lost(fabric, end) {
        fabric.faults.insert(end, Fault::Read(attribute, failure));
    }
}

fn port_info(fabric: &Fabric, end: End, reply: Mad) -> Answer<PortInfo> {
    let arrival = fabric.access(end).map_or(0, |access| access.arrival);
    (fabric.nodes[end.node].identity).port_info(reply, end.port, arrival)
}

/// Reads the nodes of end ports that have just been reached.
pub(super) fn end_ports(
    session: &mut Session<'_>,
    fabric: &mut Fabric,
    ends: &[End],
) -> Result<()> {
    let mut jobs = Vec::new();
    for &end in ends {
        jobs.push((end, PORT_INFO));
        if fabric.nodes[end.node].description.is_empty() {
            jobs.push((end, NODE_DESCRIPTION));
        }
        if fabric.is_switch(end.node) {
            // A switch that gives a new GUID each time would make the fabric endless.
            jobs.extend([(end, SWITCH_INFO), (end, NODE_INFO)]);
            jobs.extend(fabric.ends_of(end.node).map(|end| (end, PORT_INFO)));
        }
    }
    // Taking the nodes in turns spares each one a burst, which it would drop.
    jobs.sort_by_key(|&(end, attribute)| (end.port, attribute != PORT_INFO, attribute, end.node));
    let request = |fabric: &Fabric, &(end, attribute): &(End, u16)| {
        let modifier = if attribute == PORT_INFO { end.port } else { 0 };
        fabric
            .get(end, attribute, modifier)
            .filter(|_| !is_lost(fabric, end))
    };
    session.run(
        "nodes",
        fabric,
        jobs,
        request,
        |fabric, (end, attribute), answer| {
            if let Err(failure) = answer.and_then(|reply| store(fabric, end, reply)) {
                record_failure(fabric, end, attribute, failure);
            }
            None
        },
    )
}

fn store(fabric: &mut Fabric, end: End, reply: Mad) -> Answer<()> {
    const ENHANCED_PORT_0: (usize, u8) = (16, 0x08);
    let node = &mut fabric.nodes[end.node];
    match reply.attribute() {
        NODE_DESCRIPTION => node.description = description(reply.smp_data()),
        SWITCH_INFO => {
            node.enhanced_port_0 = reply.smp_data()[ENHANCED_PORT_0.0] & ENHANCED_PORT_0.1 != 0;
        }
        NODE_INFO if Identity::of(reply.clone())? == node.identity => {}
        NODE_INFO => return Err(Failure::Nonsense("another identity than a moment before")),
        _ => fabric.port_mut(end).info = Some(port_info(fabric, end, reply)?),
    }
    Ok(())
}

enum Job {
    /// NodeInfo of the node behind the port, with the key that comes at this place in the order.
    Probe(End, usize),
    /// PortInfo once more, to tell a silent neighbour from a link or a route that has failed.
    Recheck(End),
}

/// Asks for the NodeInfo behind each of `ends`. A failure becomes a fault of that port.
pub(super) fn neighbours(
    session: &mut Session<'_>,
    fabric: &mut Fabric,
    mut ends: Vec<End>,
    m_keys: &[u64],
) -> Result<Probes> {
    // Each wrong key costs a timeout and raises a trap, so start with the near node's.
    let key = |fabric: &Fabric, end: End, turn: usize| {
        let near = fabric.access(end).map(|access| access.m_key);
        let first = m_keys.iter().position(|&key| Some(key) == near);
        m_keys[(first.unwrap_or(0) + turn) % m_keys.len()]
    };
    for &end in &ends {
        if fabric.route_through(end).is_none() {
            fabric.faults.insert(end, Fault::Limit(TOO_FAR));
        }
    }
    ends.sort_by_key(|end| (end.port, end.node));
    let jobs = ends.into_iter().map(|end| Job::Probe(end, 0)).collect();
    let mut state = (fabric, Probes::new());
    session.run(
        "cables",
        &mut state,
        jobs,
        |(fabric, _), job| match *job {
            Job::Probe(end, _) | Job::Recheck(end) if is_lost(fabric, end) => None,
            Job::Probe(end, turn) => {
                let route = fabric.route_through(end)?;
                Some(Request::smp(&route, NODE_INFO, 0, key(fabric, end, turn)))
            }
            Job::Recheck(end) => fabric.get(end, PORT_INFO, end.port),
        },
        |(fabric, probes), job, answer| {
            match job {
                Job::Probe(end, turn) => match answer.and_then(Identity::of) {
                    Ok(identity) => {
                        let m_key = key(fabric, end, turn);
                        probes.insert(end, Probe { identity, m_key });
                    }
                    Err(Failure::Silent) if turn + 1 < m_keys.len() => {
                        return Some(Job::Probe(end, turn + 1));
                    }
                    Err(Failure::Silent) => return Some(Job::Recheck(end)),
                    Err(failure) => _ = fabric.faults.insert(end, Fault::Probe(failure)),
                },
                Job::Recheck(end) => match answer.and_then(|reply| port_info(fabric, end, reply)) {
                    Ok(info) if has_link(&info) => {
                        fabric.faults.insert(end, Fault::Probe(Failure::Silent));
                    }
                    Ok(_) => _ = fabric.faults.insert(end, Fault::WentDown),
                    Err(failure) => record_failure(fabric, end, PORT_INFO, failure),
                },
            }
            None
        },
    )?;
    Ok(state.1)
}

/// The NodeDescription behind each of `ends` that gives one.
pub(super) fn descriptions(
    session: &mut Session<'_>,
    fabric: &Fabric,
    ends: Vec<End>,
    probes: &Probes,
) -> Result<BTreeMap<End, String>> {
    let mut found = BTreeMap::new();
    let request = |_: &_, &end: &End| {
        let (route, probe) = (fabric.route_through(end)?, probes.get(&end)?);
        Some(Request::smp(&route, NODE_DESCRIPTION, 0, probe.m_key))
    };
    session.run("nodes", &mut found, ends, request, |found, end, answer| {
        found.insert(end, description(answer.ok()?.smp_data()));
        None
    })?;
    Ok(found)
}
