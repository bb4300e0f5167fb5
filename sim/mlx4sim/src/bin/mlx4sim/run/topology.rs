//! The fabric of a run, and the nodes that its adapters stand for.

use anyhow::{Context, Result, bail, ensure};
use ib_topology::{Node, NodeType, Topology};
use mlx4_fabric::{DUT, Fabric};

/// A fabric that is ready for its adapters.
pub struct Layout {
    pub fabric: Fabric,
    /// What adapter 0, 1 and so on stand for.
    pub nodes: Vec<Node>,
}

impl Layout {
    /// `chosen` are names or descriptions. Without any, one node is found if `needs_node`.
    pub fn new(file: &[u8], chosen: &[String], needs_node: bool) -> Result<Self> {
        let topology = Topology::parse(file)?;
        let fabric = Fabric::new(&topology)?;
        let find = |name: &String| {
            fabric
                .find(name)
                .with_context(|| format!("--node {name:?}"))
        };
        let mut indexes = chosen.iter().map(find).collect::<Result<Vec<_>>>()?;
        if indexes.is_empty() && needs_node {
            let origin = topology.origin.map(|end| end.node);
            let Some(index) = fabric.find(DUT).ok().or(origin) else {
                bail!(
                    "it has no node named {DUT:?}, and no \"Initiated from\" line; {}",
                    advice(&topology)
                );
            };
            indexes.push(index);
        }
        let mut nodes = Vec::new();
        for (position, &index) in indexes.iter().enumerate() {
            let node = &topology.nodes[index];
            let label = node.label();
            ensure!(
                node.node_type == NodeType::Ca,
                "{label:?} is a switch or a router; {}",
                advice(&topology)
            );
            ensure!(
                !indexes[..position].contains(&index),
                "--node names {label:?} twice"
            );
            nodes.push(node.clone());
        }
        Ok(Self { fabric, nodes })
    }

    /// Fails if a cable leads to a port that the cards do not have.
    pub fn check_ports(&self, ports: u8) -> Result<()> {
        for node in &self.nodes {
            if let Some((port, _)) = node.ports.range(ports + 1..).next() {
                let label = node.label();
                bail!("port {port} of {label:?} has a cable, but the cards have no such port");
            }
        }
        Ok(())
    }

    /// The first word of the first node's description, or else its name as Windows would spell it.
    pub fn computer_name(&self) -> String {
        let node = self.nodes.first();
        match node.and_then(|node| node.description.as_ref()?.split_whitespace().next()) {
            Some(word) => word.into(),
            None => node.map_or(DUT, |node| &node.name).to_uppercase(),
        }
    }

    pub fn names(&self) -> Vec<&str> {
        self.nodes.iter().map(|node| &*node.name).collect()
    }
}

fn advice(topology: &Topology) -> String {
    let mut nodes = topology.nodes.iter();
    match nodes.find(|node| node.node_type == NodeType::Ca) {
        Some(host) => format!("choose the adapter's host, as in --node {:?}", host.name),
        None => "an adapter needs a Ca or Hca to stand for".into(),
    }
}
