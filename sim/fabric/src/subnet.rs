//! The state of the whole fabric, and how it is built from a topology.

use std::collections::{BTreeSet, VecDeque};

use ib_topology::{End, NodeType, Rate, Speed, Topology};
use mlx4_card::PortState;

use crate::{
    Error,
    node::{Garble, Node, Owner},
    packet::Packet,
    port::Port,
    rate::{DEFAULT_RATE, Rates},
    switch::Switch,
};

/// The share of packets, other than SMPs, that reach a card or a host wrongly; each in percent.
#[derive(Clone, Copy, Default)]
pub struct Impairment {
    pub loss: f64,
    pub duplication: f64,
    pub reordering: f64,
}

pub struct Subnet {
    pub nodes: Vec<Node>,
    /// Packets that are about to leave a port.
    pub leaving: VecDeque<(End, Packet)>,
    /// Links that train again once those have gone.
    pub retraining: Vec<End>,
    /// The card or host that is inside a call to the fabric.
    pub caller: Option<usize>,
    /// How many packets have been queued for other cards and hosts than the caller.
    pub handed_to_others: u64,
    pub impairment: Impairment,
    /// Commands, each with the number of packets that hosts and cards may still send before it.
    pub scheduled: Vec<(u64, String)>,
    pub random: fastrand::Rng,
    pub traps_sent: u64,
}

impl Subnet {
    /// Every link is still down.
    pub fn new(topology: &Topology) -> Result<Self, Error> {
        let mut guids = Guids::new(topology);
        let mut settings = Vec::new();
        let mut nodes = Vec::with_capacity(topology.nodes.len());
        for described in &topology.nodes {
            settings.extend(&described.settings);
            nodes.push(build_node(described, guids.assign(described), &settings)?);
        }
        Ok(Self {
            nodes,
            leaving: VecDeque::new(),
            retraining: Vec::new(),
            caller: None,
            handed_to_others: 0,
            impairment: Impairment::default(),
            scheduled: Vec::new(),
            random: fastrand::Rng::with_seed(1),
            traps_sent: 0,
        })
    }

    pub fn port(&self, end: End) -> &Port {
        &self.nodes[end.node].ports[usize::from(end.port)]
    }

    pub fn port_mut(&mut self, end: End) -> &mut Port {
        &mut self.nodes[end.node].ports[usize::from(end.port)]
    }

    pub fn port_is_down(&self, end: End) -> bool {
        let port = self.nodes[end.node].ports.get(usize::from(end.port));
        port.is_none_or(|port| port.state == PortState::Down)
    }

    /// The ports of a node that can take a cable.
    pub fn ends(&self, node: usize) -> impl Iterator<Item = End> + use<> {
        (1..=self.nodes[node].port_count()).map(move |port| End { node, port })
    }

    /// Finds a node by its name, or else by its description.
    pub fn find(&self, name: &str) -> Result<usize, Error> {
        if let Some(index) = self.nodes.iter().position(|node| node.name == name) {
            return Ok(index);
        }
        let described = |&index: &usize| self.nodes[index].description.trim() == name.trim();
        match (0..self.nodes.len()).filter(described).collect::<Vec<_>>()[..] {
            [] => Err(Error::NoSuchNode),
            [index] => Ok(index),
            ref several => Err(Error::Ambiguous {
                count: several.len(),
                example: self.nodes[several[0]].name.clone(),
            }),
        }
    }

    pub fn chance(&mut self, percent: f64) -> bool {
        percent > 0.0 && self.random.f64() * 100.0 < percent
    }
}

/// What a port faced by a card supports unless the topology says otherwise: all that a card does.
pub fn rates_for_any_card() -> Rates {
    Rates::of_port(Rate {
        speed: Speed::Fdr,
        ..DEFAULT_RATE
    })
}

/// Numbers the nodes that have no GUID as ibsim does: on from the last of their type.
struct Guids {
    next: [u64; 3],
    stated: BTreeSet<u64>,
}

impl Guids {
    fn new(topology: &Topology) -> Self {
        Self {
            // Switches, hosts and routers.
            next: [0x20_0000, 0x10_0000, 0x30_0000],
            stated: topology.nodes.iter().filter_map(|node| node.guid).collect(),
        }
    }

    fn assign(&mut self, node: &ib_topology::Node) -> u64 {
        let step = match node.node_type {
            NodeType::Switch => 1,
            _ => 1 + u64::from(node.port_count),
        };
        let next = &mut self.next[node.node_type as usize];
        while self.stated.contains(next) {
            *next = next.wrapping_add(step);
        }
        let guid = node.guid.unwrap_or(*next);
        *next = guid.wrapping_add(step);
        guid
    }
}

fn build_node(
    described: &ib_topology::Node,
    guid: u64,
    settings: &[&String],
) -> Result<Node, Error> {
    let is_switch = described.node_type == NodeType::Switch;
    let build_port = |number: u8| {
        let cabled = described.ports.get(&number);
        let rate = cabled.and_then(|port| port.rate);
        let options = cabled.into_iter().flat_map(|port| &port.options);
        let mut rates = Rates::of_port(rate.unwrap_or(DEFAULT_RATE));
        let mut rate_is_stated = rate.is_some();
        // A rate that was seen on this very link counts for more than the file's defaults.
        let defaults = settings.iter().copied().filter(|_| rate.is_none());
        for setting in defaults.chain(options) {
            rate_is_stated = true;
            rates.apply(setting).map_err(|cause| Error::Command {
                command: setting.clone(),
                cause,
            })?;
        }
        let mut port = Port::new(guid, rates, !is_switch || number == 0);
        port.rate_is_stated = rate_is_stated;
        port.cable = rate.map_or(Rates::ALL, Rates::up_to);
        port.peer = cabled.map(|port| port.peer);
        let lids = match number {
            0 => described.lids,
            _ => cabled.and_then(|port| port.lids).filter(|_| !is_switch),
        };
        port.set_lids(lids.unwrap_or_default());
        if is_switch && number == 0 {
            port.state = PortState::Active;
        }
        Ok(port)
    };
    let mut node = Node {
        name: described.name.clone(),
        description: described.label().into(),
        node_type: described.node_type,
        guid,
        system_guid: described.system_guid.unwrap_or(guid),
        vendor_id: described.vendor_id.unwrap_or(0),
        device_id: described.device_id.unwrap_or(0),
        ports: (0..=described.port_count)
            .map(build_port)
            .collect::<Result<_, Error>>()?,
        switch: is_switch.then(|| Switch::new(described.enhanced_port_0)),
        owner: Owner::Nobody,
        card_links: Vec::new(),
        garble: Garble::Nothing,
    };
    node.set_guid(guid);
    for (&number, cabled) in &described.ports {
        let port = &mut node.ports[usize::from(number)];
        port.guid = cabled.guid.unwrap_or(port.guid);
    }
    Ok(node)
}
