//! What a walk has learnt.

use std::collections::{BTreeMap, BTreeSet};

use ib_mad::{PortInfo, PortState};
use ib_topology::{End, Lids, NodeType, Rate, Topology};

use crate::finding::{count, list};
use crate::identity::{self, Identity, Name};
use crate::link::{LinkEnd, LinkErrors};
use crate::{Answer, Failure, Finding, Request, Target};

/// The nodes that answered, and the cables between them.
#[derive(Default)]
pub struct Fabric {
    /// Nearest first. Node 0 is the one from which the walk started.
    pub nodes: Vec<Node>,
    /// The ports that say that a subnet manager runs on them.
    pub managers: BTreeMap<End, Answer<Manager>>,
    /// The ports that have counted physical errors.
    pub errors: BTreeMap<End, LinkErrors>,
    /// The end ports whose performance agent gave no counters.
    pub(crate) unread_counters: BTreeMap<End, Failure>,
    pub(crate) faults: BTreeMap<End, Fault>,
    /// Who was last known to be behind a port that gets no answer, and who says so.
    pub(crate) last_known: BTreeMap<End, (String, &'static str)>,
    /// What earlier passes met and a later one did not.
    pub(crate) changes: Vec<Finding>,
}

/// A node that answered.
pub struct Node {
    /// Its NodeInfo, by the first route that reached it.
    pub identity: Identity,
    /// Its NodeDescription as it came, so it may hold control characters. Empty if unknown.
    pub description: String,
    /// Another node has the same description, so that it does not tell which one is meant.
    pub(crate) is_ambiguous: bool,
    pub(crate) enhanced_port_0: bool,
    /// By number, from 0.
    pub(crate) ports: Vec<Port>,
}

#[derive(Clone, Default)]
pub(crate) struct Port {
    pub info: Option<PortInfo>,
    pub peer: Option<End>,
    pub is_fdr10: bool,
    /// Only end ports have one: port 0 of a switch, and the ports of other nodes.
    pub access: Option<Access>,
}

/// How an end port is reached.
#[derive(Clone)]
pub(crate) struct Access {
    pub route: Target,
    pub arrival: u8,
    pub guid: u64,
    pub m_key: u64,
}

/// What went wrong at a port during a pass.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    /// The node behind the port gave no NodeInfo.
    Probe(Failure),
    /// The port's own node did not give this attribute.
    Read(u16, Failure),
    /// The link was up, and then down.
    WentDown,
    /// The node behind the port answers as this one, which is cabled to a twin of the port.
    SameGuid(usize),
    /// The port receives what it sends.
    Loopback,
    /// A limit kept the walk from the node behind the port.
    Limit(&'static str),
}

/// A subnet manager's SMInfo.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Manager {
    /// From 0 to 15; the highest should be the master.
    pub priority: u8,
    /// Its SMState.
    pub state: u8,
}

impl Manager {
    /// From a reply of SMInfo.
    pub fn of(reply: &ib_mad::Mad) -> Self {
        const PRIORITY_AND_STATE: usize = 20;
        let byte = reply.smp_data()[PRIORITY_AND_STATE];
        Self {
            priority: byte >> 4,
            state: byte & 0xf,
        }
    }

    /// Whether it manages the subnet.
    pub fn is_master(self) -> bool {
        self.state == 3
    }

    /// Its state in a word.
    pub fn state_name(self) -> &'static str {
        let names = ["inactive", "discovering", "standby", "master"];
        names.get(usize::from(self.state)).unwrap_or(&"unknown")
    }
}

/// A cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    /// The end that was reached first.
    pub a: End,
    /// The other.
    pub b: End,
    /// What it runs at.
    pub rate: Option<Rate>,
    /// The lesser of the states of its ends.
    pub state: Option<PortState>,
}

impl Node {
    /// What sentences call it.
    pub fn name(&self) -> String {
        let (description, guid) = (&*self.description, self.identity.guid);
        let name = Name { description, guid };
        match self.is_ambiguous {
            true => format!("{name} ({guid:#018x})"),
            false => name.to_string(),
        }
    }
}

impl Fabric {
    /// The port from which the walk started.
    pub fn origin(&self) -> End {
        let port = self.nodes[0].identity.port;
        End { node: 0, port }
    }

    /// The port by which a node was first reached; on a switch, port 0.
    pub fn first_port(&self, node: usize) -> End {
        let port = self.nodes[node].identity.port;
        self.end_port(End { node, port })
    }

    /// `54 switches, 648 hosts and 1296 links`.
    pub fn census(&self) -> String {
        let kinds = [
            (NodeType::Switch, "switch"),
            (NodeType::Ca, "host"),
            (NodeType::Router, "router"),
        ];
        let nodes = kinds.into_iter().filter_map(|(kind, noun)| {
            let nodes = self
                .nodes
                .iter()
                .filter(|node| node.identity.node_type == kind);
            Some(nodes.count())
                .filter(|&nodes| nodes > 0)
                .map(|nodes| count(nodes, noun))
        });
        list(nodes.chain([count(self.links().count(), "link")]))
    }

    /// Each cable once.
    pub fn links(&self) -> impl Iterator<Item = Link> {
        self.ends().filter_map(|a| {
            let b = self.peer(a).filter(|&b| a < b)?;
            let states = [a, b].map(|end| self.info(end).map(PortInfo::state));
            Some(Link {
                a,
                b,
                rate: self.rate(a).or_else(|| self.rate(b)),
                state: states.into_iter().flatten().min(),
            })
        })
    }

    /// The LIDs at which a port is reached: on a switch, those of port 0.
    pub fn lids(&self, end: End) -> Option<Lids> {
        identity::lids(self.info(self.end_port(end))?)
    }

    /// The directed route to a port's node.
    pub fn route(&self, end: End) -> Option<&Target> {
        Some(&self.access(end)?.route)
    }

    /// `"leaf3" port 7`.
    pub fn port_name(&self, end: End) -> String {
        format!("{} port {}", self.nodes[end.node].name(), end.port)
    }

    /// An end port's name: a switch's needs no number.
    pub fn end_port_name(&self, end: End) -> String {
        match self.is_switch(end.node) {
            true => self.nodes[end.node].name(),
            false => self.port_name(end),
        }
    }

    /// In the form of `ibnetdiscover`, which lists switches first.
    pub fn topology(&self) -> Topology {
        let mut order: Vec<usize> = (0..self.nodes.len()).collect();
        order.sort_by_key(|&node| self.nodes[node].identity.node_type);
        let mut position = vec![0; order.len()];
        for (index, &node) in order.iter().enumerate() {
            position[node] = index;
        }
        let moved = |End { node, port }| End {
            node: position[node],
            port,
        };
        let mut guids = BTreeSet::new();
        let nodes = order.iter().map(|&node| {
            let mut saved = self.saved_node(node);
            for port in saved.ports.values_mut() {
                port.peer = moved(port.peer);
            }
            // The format knows a node by its name, which is made of its GUID.
            if !guids.insert(saved.guid) {
                (saved.name, saved.guid) = (format!("{}-{node}", saved.name), None);
            }
            saved
        });
        Topology {
            nodes: nodes.collect(),
            origin: Some(moved(self.origin())),
            commands: Vec::new(),
        }
    }

    /// A node for a file, with its peers still numbered as here.
    pub(crate) fn saved_node(&self, node: usize) -> ib_topology::Node {
        let each = &self.nodes[node];
        let identity = each.identity;
        let is_switch = identity.is_switch();
        let lids = |port| self.lids(End { node, port }).unwrap_or_default();
        let ports = self.ends_of(node).filter_map(|end| {
            let peer = self.peer(end)?;
            let port = ib_topology::Port {
                guid: self.port(end).access.as_ref().map(|access| access.guid),
                lids: (!is_switch).then(|| lids(end.port)),
                rate: self.rate(end).or_else(|| self.rate(peer)),
                ..ib_topology::Port::to(peer)
            };
            Some((end.port, port))
        });
        ib_topology::Node {
            name: identity.node_type.node_name(identity.guid),
            node_type: identity.node_type,
            port_count: identity.port_count,
            description: Some(each.description.clone()),
            guid: Some(identity.guid),
            system_guid: Some(identity.system_guid),
            vendor_id: Some(identity.vendor_id),
            device_id: Some(identity.device_id),
            lids: is_switch.then(|| lids(0)),
            enhanced_port_0: each.enhanced_port_0,
            ports: ports.collect(),
            ..Default::default()
        }
    }

    pub(crate) fn is_switch(&self, node: usize) -> bool {
        self.nodes[node].identity.node_type == NodeType::Switch
    }

    /// The ports of a node that can hold a cable.
    pub(crate) fn ends_of(&self, node: usize) -> impl Iterator<Item = End> + use<> {
        (1..=self.nodes[node].identity.port_count).map(move |port| End { node, port })
    }

    pub(crate) fn ends(&self) -> impl Iterator<Item = End> {
        (0..self.nodes.len()).flat_map(|node| self.ends_of(node))
    }

    /// The ports that were reached and can have a LID.
    pub(crate) fn end_ports(&self) -> impl Iterator<Item = End> {
        self.nodes.iter().enumerate().flat_map(|(node, each)| {
            let ports = (0..=u8::MAX).zip(&each.ports);
            ports.filter_map(move |(port, each)| each.access.as_ref().and(Some(End { node, port })))
        })
    }

    pub(crate) fn end_port(&self, end: End) -> End {
        let port = self.nodes[end.node].identity.end_port(end.port);
        End { port, ..end }
    }

    pub(crate) fn port(&self, end: End) -> &Port {
        &self.nodes[end.node].ports[usize::from(end.port)]
    }

    pub(crate) fn port_mut(&mut self, end: End) -> &mut Port {
        &mut self.nodes[end.node].ports[usize::from(end.port)]
    }

    pub(crate) fn peer(&self, end: End) -> Option<End> {
        self.port(end).peer
    }

    pub(crate) fn info(&self, end: End) -> Option<&PortInfo> {
        self.port(end).info.as_ref()
    }

    pub(crate) fn state(&self, end: End) -> Option<PortState> {
        self.info(end).map(PortInfo::state)
    }

    pub(crate) fn access(&self, end: End) -> Option<&Access> {
        self.port(self.end_port(end)).access.as_ref()
    }

    /// The route that leaves by this port.
    pub(crate) fn route_through(&self, end: End) -> Option<Target> {
        self.route(end)?.through(end.port)
    }

    /// A Get for a port's node.
    pub(crate) fn get(&self, end: End, attribute: u16, modifier: u8) -> Option<Request> {
        let Access { route, m_key, .. } = self.access(end)?;
        Some(Request::smp(route, attribute, modifier.into(), *m_key))
    }

    pub(crate) fn link_end(&self, end: End) -> Option<LinkEnd<'_>> {
        Some(LinkEnd {
            info: self.info(end)?,
            capability_mask: self.info(self.end_port(end))?.capability_mask(),
            is_fdr10: self.port(end).is_fdr10,
        })
    }

    pub(crate) fn rate(&self, end: End) -> Option<Rate> {
        self.link_end(end)?.rate()
    }
}
