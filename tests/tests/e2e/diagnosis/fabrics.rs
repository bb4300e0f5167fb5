//! Fabrics to test on, and their cables in a form that can be compared.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use ib_topology::{End, Node, NodeType, Port, Rate, Speed, Topology};

/// Two ports, each with its node's description.
pub type Cable = [(String, u8); 2];

pub fn cables(topology: &Topology) -> BTreeSet<Cable> {
    let named = |end: End| (topology.nodes[end.node].label().to_owned(), end.port);
    let cables = topology.cables().map(|(end, port)| {
        let mut cable = [named(end), named(port.peer)];
        cable.sort();
        cable
    });
    cables.collect()
}

/// Each node's type and number of ports, by its description.
pub fn nodes(topology: &Topology) -> BTreeMap<String, (NodeType, u8)> {
    let described = |node: &Node| (node.label().to_owned(), (node.node_type, node.port_count));
    topology.nodes.iter().map(described).collect()
}

#[derive(Default)]
struct Builder(Topology);

impl Builder {
    fn add(&mut self, name: String, node_type: NodeType, port_count: u8) -> usize {
        self.0.nodes.push(Node {
            name,
            node_type,
            port_count,
            ..Node::default()
        });
        self.0.nodes.len() - 1
    }

    fn cable(&mut self, a: End, b: End, rate: Option<Rate>) {
        for (end, peer) in [(a, b), (b, a)] {
            let port = Port {
                rate,
                ..Port::to(peer)
            };
            self.0.nodes[end.node].ports.insert(end.port, port);
        }
    }

    fn free_port(&self, node: usize, rng: &mut Rng) -> Option<End> {
        let each = &self.0.nodes[node];
        let free: Vec<u8> = (1..=each.port_count)
            .filter(|port| !each.ports.contains_key(port))
            .collect();
        rng.choice(free).map(|port| End { node, port })
    }
}

/// A healthy, connected fabric with loops, parallel cables, cables within one switch, hosts with
/// two ports, routers and mixed speeds. It has the hosts `dut` and `sm`, each on its port 1.
pub fn random(seed: u64) -> Topology {
    let (mut rng, mut fabric) = (Rng::with_seed(seed), Builder::default());
    let join = |fabric: &mut Builder, rng: &mut Rng, a: End, b: End| {
        let speed = rng.choice([Speed::Sdr, Speed::Ddr, Speed::Qdr, Speed::Qdr]);
        fabric.cable(a, b, speed.map(|speed| Rate { lanes: 4, speed }));
    };
    let switch_port = |fabric: &Builder, rng: &mut Rng, switches: usize| {
        let first = rng.usize(..switches);
        (0..switches).find_map(|step| fabric.free_port((first + step) % switches, rng))
    };
    let switches = rng.usize(2..12);
    for index in 0..switches {
        let node = fabric.add(format!("switch{index}"), NodeType::Switch, rng.u8(8..=24));
        if index > 0 {
            let (a, b) = (
                switch_port(&fabric, &mut rng, index),
                fabric.free_port(node, &mut rng),
            );
            join(&mut fabric, &mut rng, a.unwrap(), b.unwrap());
        }
    }
    let hosts = (0..rng.usize(1..3 * switches)).map(|index| format!("host{index}"));
    for (index, name) in ["dut".into(), "sm".into()]
        .into_iter()
        .chain(hosts)
        .enumerate()
    {
        let is_router = index >= 2 && rng.u8(..10) == 0;
        let node_type = if is_router {
            NodeType::Router
        } else {
            NodeType::Ca
        };
        let ports = match index {
            0 | 1 => &[1][..],
            _ => [&[1][..], &[1], &[2], &[1, 2]][rng.usize(..4)],
        };
        let node = fabric.add(name, node_type, 2);
        for &port in ports {
            let near =
                switch_port(&fabric, &mut rng, switches).expect("there are ports for all hosts");
            join(&mut fabric, &mut rng, near, End { node, port });
        }
    }
    for _ in 0..rng.usize(..2 * switches) {
        let ends = [(); 2].map(|()| switch_port(&fabric, &mut rng, switches));
        if let [Some(a), Some(b)] = ends
            && a != b
        {
            join(&mut fabric, &mut rng, a, b);
        }
    }
    fabric.0
}

/// `leaf0` to `leaf3`, each with three hosts and, on ports 7 and 8, `spine0` and `spine1`.
/// The first two hosts of `leaf0` are `dut` and `sm`; the others count on from `host2`.
pub fn small_tree() -> Topology {
    Topology::parse(&std::fs::read(mlx4_tests::data("small-tree.net")).unwrap()).unwrap()
}

/// `dut`, then `length` switches in a row.
pub fn chain(length: usize) -> Topology {
    let mut fabric = Builder::default();
    let mut last = End {
        node: fabric.add("dut".into(), NodeType::Ca, 1),
        port: 1,
    };
    for index in 1..=length {
        let node = fabric.add(format!("switch{index}"), NodeType::Switch, 2);
        fabric.cable(last, End { node, port: 1 }, None);
        last = End { node, port: 2 };
    }
    fabric.0
}
