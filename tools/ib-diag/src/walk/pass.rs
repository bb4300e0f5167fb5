//! One breadth-first pass over the fabric.
//!
//! The requests of a step run side by side, and their answers are used in the order of the ports.
//! So the result does not depend on which reply comes first, and every route is a shortest one.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use ib_mad::attribute;
use ib_topology::End;

use super::read::{self, Probe, Probes};
use super::{PortId, id};
use crate::fabric::{Access, Fault, Port};
use crate::identity::has_link;
use crate::{Fabric, Identity, Node, Request, Session, Target};

/// A subnet has no more unicast LIDs.
const MAX_NODES: usize = 49_151;
/// Bounds the memory that a node can claim by inventing switches.
const MAX_PORTS: usize = 500_000;
const TOO_LARGE: &str = "it reads at most 49,151 nodes with 500,000 ports";
/// Of the nodes that share a GUID, so many are told apart when they are met again.
const MAX_TWINS: usize = 64;

struct Pass<'a, 'b> {
    session: &'a mut Session<'b>,
    m_keys: &'a [u64],
    fabric: Fabric,
    probes: Probes,
    by_guid: BTreeMap<u64, Vec<usize>>,
    port_count: usize,
}

/// The links at `suspects` are followed only when nothing else is left, so that routes avoid them.
pub(super) fn run(
    session: &mut Session<'_>,
    m_keys: &[u64],
    suspects: &BTreeSet<PortId>,
) -> Result<Fabric> {
    let m_key = m_keys[0];
    let answer = session.ask(Request::smp(&Target::LOCAL, attribute::NODE_INFO, 0, m_key))?;
    let identity =
        (answer.and_then(Identity::of)).context("cannot read this adapter's NodeInfo")?;
    let mut pass = Pass {
        session,
        m_keys,
        fabric: Fabric::default(),
        probes: Probes::new(),
        by_guid: BTreeMap::new(),
        port_count: 0,
    };
    let node = pass.add_node(identity);
    let origin = pass.reach(node, Target::LOCAL, Probe { identity, m_key });
    read::end_ports(pass.session, &mut pass.fabric, &[origin])?;

    let (mut next, mut deferred) = (vec![pass.fabric.origin()], Vec::new());
    while !next.is_empty() {
        let known = pass.fabric.nodes.len();
        pass.follow(next)?;
        let fabric = &pass.fabric;
        let switches = (known..fabric.nodes.len()).filter(|&node| fabric.is_switch(node));
        let (suspect, sound): (Vec<_>, Vec<_>) = (switches.flat_map(|node| fabric.ends_of(node)))
            .partition(|&end| suspects.contains(&id(fabric, end)));
        deferred.extend(suspect);
        next = if sound.is_empty() {
            std::mem::take(&mut deferred)
        } else {
            sound
        };
    }
    Ok(pass.fabric)
}

impl Pass<'_, '_> {
    /// Finds what is behind each of `ends`, and reads it.
    fn follow(&mut self, mut ends: Vec<End>) -> Result<()> {
        self.probe(ends.iter().copied())?;
        let mut ruled_out = BTreeSet::new();
        while !ends.is_empty() {
            let (mut reached, mut guesses) = (Vec::new(), Vec::new());
            for near in ends.drain(..) {
                let Some(probe) = self.open_probe(near) else {
                    continue;
                };
                match self.candidate(near, probe.identity, &ruled_out) {
                    Ok(Some(far)) => guesses.push((near, far)),
                    Ok(None) => {
                        let node = self.add_node(probe.identity);
                        reached.extend(self.connect(near, node, probe));
                    }
                    Err(fault) => _ = self.fabric.faults.insert(near, fault),
                }
            }
            read::end_ports(self.session, &mut self.fabric, &reached)?;

            let verdicts = self.verify(&guesses)?;
            reached.clear();
            for ((near, far), is_same) in guesses.into_iter().zip(verdicts) {
                match self.open_probe(near) {
                    Some(probe) if is_same && self.fabric.peer(far).is_none() => {
                        reached.extend(self.connect(near, far.node, probe));
                    }
                    Some(_) => {
                        ruled_out.insert((near, far.node));
                        ends.push(near);
                    }
                    None => {}
                }
            }
            read::end_ports(self.session, &mut self.fabric, &reached)?;
        }
        Ok(())
    }

    /// Asks who is behind those of `ends` that have a link and have not been asked.
    fn probe(&mut self, ends: impl Iterator<Item = End>) -> Result<()> {
        let is_open = |&end: &End| {
            self.fabric.info(end).is_some_and(has_link)
                && self.fabric.peer(end).is_none()
                && !self.probes.contains_key(&end)
                && !self.fabric.faults.contains_key(&end)
        };
        let ends = ends.filter(is_open).collect();
        let found = read::neighbours(self.session, &mut self.fabric, ends, self.m_keys)?;
        self.probes.extend(found);
        Ok(())
    }

    /// Who answered behind `near`, if the cable is not yet on the map.
    fn open_probe(&self, near: End) -> Option<Probe> {
        let probe = self.probes.get(&near).copied();
        probe.filter(|_| self.fabric.peer(near).is_none())
    }

    /// The port of a known node that may be the one behind `near`; `None` for a new node.
    fn candidate(
        &self,
        near: End,
        seen: Identity,
        ruled_out: &BTreeSet<(End, usize)>,
    ) -> Result<Option<End>, Fault> {
        let fabric = &self.fabric;
        let mut taken_by_twin = None;
        for &node in self.by_guid.get(&seen.guid).into_iter().flatten() {
            let known = fabric.nodes[node].identity;
            if (known.node_type, known.port_count) != (seen.node_type, seen.port_count) {
                continue;
            }
            let far = End {
                node,
                port: seen.port,
            };
            match fabric.peer(far) {
                None if far == near => return Err(Fault::Loopback),
                None if ruled_out.contains(&(near, node)) => {}
                None => return Ok(Some(far)),
                Some(other) if id(fabric, other) == id(fabric, near) => taken_by_twin = Some(node),
                Some(_) => {}
            }
        }
        match taken_by_twin {
            // If a moved cable made one switch seem two, following on would copy the whole fabric.
            Some(node) => Err(Fault::SameGuid(node)),
            None if fabric.nodes.len() >= MAX_NODES => Err(Fault::Limit(TOO_LARGE)),
            None if self.port_count >= MAX_PORTS => Err(Fault::Limit(TOO_LARGE)),
            None => Ok(None),
        }
    }

    /// Whether each pair of ports is one cable. An equal GUID does not prove it: a switch must
    /// find the near port behind its own, and a host must give the same description on both ports.
    fn verify(&mut self, guesses: &[(End, End)]) -> Result<Vec<bool>> {
        let (switches, hosts): (Vec<(End, End)>, Vec<_>) =
            (guesses.iter()).partition(|(_, far)| self.fabric.is_switch(far.node));
        let far_ends: BTreeSet<End> = switches.iter().map(|&(_, far)| far).collect();
        self.probe(far_ends.into_iter())?;
        let near_ends = hosts.iter().map(|&(near, _)| near).collect();
        let descriptions = read::descriptions(self.session, &self.fabric, near_ends, &self.probes)?;
        let fabric = &self.fabric;
        let is_same = |&(near, far): &(End, End)| match self.probes.get(&far) {
            Some(back) => (back.identity.guid, back.identity.port) == id(fabric, near),
            None if fabric.is_switch(far.node) => fabric.info(far).is_none_or(has_link),
            None => {
                let known = &fabric.nodes[far.node].description;
                known.is_empty() || descriptions.get(&near).is_none_or(|seen| seen == known)
            }
        };
        Ok(guesses.iter().map(is_same).collect())
    }

    fn add_node(&mut self, identity: Identity) -> usize {
        let (node, ports) = (self.fabric.nodes.len(), usize::from(identity.port_count));
        self.port_count += ports;
        let twins = self.by_guid.entry(identity.guid).or_default();
        if twins.len() < MAX_TWINS {
            twins.push(node);
        }
        self.fabric.nodes.push(Node {
            identity,
            description: String::new(),
            is_ambiguous: false,
            enhanced_port_0: false,
            ports: vec![Port::default(); ports + 1],
        });
        node
    }

    /// Records the cable from `near` to `node`. Returns the end port there, if it is new.
    fn connect(&mut self, near: End, node: usize, probe: Probe) -> Option<End> {
        let port = probe.identity.port;
        let far = End { node, port };
        self.fabric.port_mut(near).peer = Some(far);
        self.fabric.port_mut(far).peer = Some(near);
        let route = self.fabric.route_through(near)?;
        (self.fabric.access(far).is_none()).then(|| self.reach(node, route, probe))
    }

    fn reach(&mut self, node: usize, route: Target, Probe { identity, m_key }: Probe) -> End {
        let port = identity.end_port(identity.port);
        let end = End { node, port };
        self.fabric.port_mut(end).access = Some(Access {
            route,
            arrival: identity.port,
            guid: identity.port_guid,
            m_key,
        });
        end
    }
}
