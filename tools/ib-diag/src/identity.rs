//! What a node says about itself, checked before it is believed.

use std::fmt;

use ib_mad::{Mad, PhysicalState, PortInfo, PortState};
use ib_topology::{Lids, NodeType};

use crate::{Answer, Failure, unicast_lid};

/// A NodeInfo that makes sense.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    /// What the node is.
    pub node_type: NodeType,
    /// How many ports it has, without a switch's port 0.
    pub port_count: u8,
    /// The node's GUID.
    pub guid: u64,
    /// The GUID of the system that it is part of.
    pub system_guid: u64,
    /// Its vendor's OUI.
    pub vendor_id: u32,
    /// Its device ID.
    pub device_id: u16,
    /// The port by which the request arrived.
    pub port: u8,
    /// The GUID of that port or, on a switch, of port 0.
    pub port_guid: u64,
}

impl Identity {
    /// From a reply of NodeInfo.
    pub fn of(reply: Mad) -> Answer<Self> {
        let info = reply.node_info();
        let node_type = match info.node_type() {
            1 => NodeType::Ca,
            2 => NodeType::Switch,
            3 => NodeType::Router,
            _ => return Err(Failure::Nonsense("an unknown node type")),
        };
        let (port_count, port) = (info.num_ports(), info.local_port());
        require(
            (1..u8::MAX).contains(&port_count),
            "an impossible number of ports",
        )?;
        require(
            (1..=port_count).contains(&port),
            "a port that the node does not have",
        )?;
        require(
            (1..u64::MAX).contains(&info.node_guid()),
            "a GUID of all zeros or ones",
        )?;
        Ok(Self {
            node_type,
            port_count,
            guid: info.node_guid(),
            system_guid: info.system_image_guid(),
            vendor_id: info.vendor_id(),
            device_id: info.device_id(),
            port,
            port_guid: info.port_guid(),
        })
    }

    /// Whether it is a switch.
    pub fn is_switch(&self) -> bool {
        self.node_type == NodeType::Switch
    }

    /// `ca`, `switch` or `router`.
    pub fn type_name(&self) -> &'static str {
        match self.node_type {
            NodeType::Ca => "ca",
            NodeType::Switch => "switch",
            NodeType::Router => "router",
        }
    }

    /// The port that holds the LID of `port`.
    pub fn end_port(&self, port: u8) -> u8 {
        if self.is_switch() { 0 } else { port }
    }

    /// From a reply of PortInfo for `port`, to a request that arrived at port `arrival`.
    pub(crate) fn port_info(&self, reply: Mad, port: u8, arrival: u8) -> Answer<PortInfo> {
        let info = reply.port_info();
        require(info.local_port() == arrival, "the wrong LocalPortNum")?;
        // A switch's base port 0 has no link, and leaves these fields undefined.
        if port != 0 || !self.is_switch() {
            let states = PortState::DOWN..=PortState::ACTIVE;
            require(states.contains(&info.state()), "an unknown port state")?;
            require(
                !has_link(info) || info.lanes().is_some(),
                "an unknown link width",
            )?;
        }
        Ok(info.clone())
    }
}

fn require(holds: bool, otherwise: &'static str) -> Answer<()> {
    holds.then_some(()).ok_or(Failure::Nonsense(otherwise))
}

/// Whether SMPs can pass through the port.
pub(crate) fn has_link(info: &PortInfo) -> bool {
    info.state() > PortState::DOWN && info.physical_state() != PhysicalState::DISABLED
}

/// The LIDs of an end port, if it has been given any.
pub(crate) fn lids(info: &PortInfo) -> Option<Lids> {
    let lmc = info.lmc();
    unicast_lid(info.lid()).map(|base| Lids { base, lmc })
}

/// The text of a NodeDescription.
pub(crate) fn description(bytes: &[u8]) -> String {
    let text = bytes.split(|&byte| byte == 0).next().unwrap_or_default();
    String::from_utf8_lossy(text).into()
}

/// A node as sentences name it: its description in quotes, with whatever could act on a terminal
/// escaped, or else its GUID.
#[derive(Clone, Copy, Debug)]
pub struct Name<'a> {
    /// Empty if it has none.
    pub description: &'a str,
    /// The node's GUID.
    pub guid: u64,
}

impl fmt::Display for Name<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.description {
            "" => write!(f, "{:#018x}", self.guid),
            text => write!(f, "{text:?}"),
        }
    }
}

pub(crate) fn attribute_name(attribute: u16) -> &'static str {
    ib_mad::names::attribute_name(ib_mad::class::SUBN_LID_ROUTED, attribute)
        .unwrap_or("an attribute")
}
