//! The topology files that `ibnetdiscover` writes and ibsim loads.
//!
//! ```
//! use ib_topology::Topology;
//!
//! let topology = Topology::parse(b"Switch 8 \"sw\"\n[3] \"host\"[1]\n\nHca 1 \"host\"\n")?;
//! let peer = topology.nodes[1].ports[&1].peer;
//! assert_eq!((topology.nodes[peer.node].name.as_str(), peer.port), ("sw", 3));
//! # Ok::<(), ib_topology::Error>(())
//! ```

#![forbid(unsafe_code)]

mod parse;
mod rate;
mod write;

use std::collections::BTreeMap;

pub use parse::{Error, parse_number};
pub use rate::{Rate, Speed};

/// Nodes and the cables between them. It displays as a file that ibsim loads.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Topology {
    /// In the order of the file. Each cable is in the `ports` of both its ends.
    pub nodes: Vec<Node>,
    /// The port from which the fabric was discovered; port 0 if only the node is known.
    pub origin: Option<End>,
    /// The ibsim console commands of `do` lines.
    pub commands: Vec<String>,
}

/// One end of a cable.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct End {
    /// An index into the list of nodes.
    pub node: usize,
    /// The port's number.
    pub port: u8,
}

/// What a node is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum NodeType {
    /// A switch.
    Switch,
    /// A channel adapter.
    #[default]
    Ca,
    /// A router.
    Router,
}

/// A node. What a file does not state is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    /// What the file calls it. It is unique, and holds no double quote.
    pub name: String,
    /// What it is.
    pub node_type: NodeType,
    /// How many ports it has, cabled or not.
    pub port_count: u8,
    /// Its NodeDescription. ibsim takes the name for a missing one.
    pub description: Option<String>,
    /// Its GUID.
    pub guid: Option<u64>,
    /// The GUID of the system that it is part of.
    pub system_guid: Option<u64>,
    /// Its vendor's OUI.
    pub vendor_id: Option<u32>,
    /// Its device ID.
    pub device_id: Option<u16>,
    /// A switch's LIDs. Those of other nodes are in their ports.
    pub lids: Option<Lids>,
    /// Whether a switch has an enhanced port 0.
    pub enhanced_port_0: bool,
    /// The ports that have a cable, by number.
    pub ports: BTreeMap<u8, Port>,
    /// ibsim's lines, such as `width=1`, that hold for this node and all after it.
    pub settings: Vec<String>,
}

/// A port with a cable.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Port {
    /// The other end.
    pub peer: End,
    /// Its GUID. A switch's ports have none.
    pub guid: Option<u64>,
    /// Its LIDs. A switch's ports have none.
    pub lids: Option<Lids>,
    /// What the link runs at.
    pub rate: Option<Rate>,
    /// ibsim's options, such as `w=1`.
    pub options: Vec<String>,
}

/// The LIDs of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lids {
    /// The first, or 0 if it has none yet.
    pub base: u16,
    /// The port has two to this power.
    pub lmc: u8,
}

impl NodeType {
    /// The name that `ibnetdiscover` gives such a node.
    pub fn node_name(self, guid: u64) -> String {
        let letter = match self {
            Self::Switch => 'S',
            Self::Ca => 'H',
            Self::Router => 'R',
        };
        format!("{letter}-{guid:016x}")
    }
}

impl Node {
    /// Its description, or else its name.
    pub fn label(&self) -> &str {
        self.description.as_deref().unwrap_or(&self.name)
    }
}

impl Port {
    /// A port of which only the cable is known.
    pub fn to(peer: End) -> Self {
        Self {
            peer,
            guid: None,
            lids: None,
            rate: None,
            options: Vec::new(),
        }
    }
}

impl Topology {
    /// Each cable once: its lesser end, and the port there.
    pub fn cables(&self) -> impl Iterator<Item = (End, &Port)> {
        let ends = self.nodes.iter().enumerate().flat_map(|(node, each)| {
            (each.ports.iter()).map(move |(&port, cabled)| (End { node, port }, cabled))
        });
        ends.filter(|(end, port)| *end < port.peer)
    }
}
