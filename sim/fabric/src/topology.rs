//! The cabling of the fabric, as ibsim understood it.

use std::collections::HashMap;

use crate::{DUT, Error};

#[derive(Default)]
struct Node {
    is_switch: bool,
    /// For each cabled port, the node and port at the other end.
    cables: HashMap<u8, (String, u8)>,
}

pub struct Topology {
    nodes: HashMap<String, Node>,
}

impl Topology {
    /// Reads the output of ibsim's `Dump`, which has includes and aliases resolved.
    pub fn from_dump(dump: &str) -> Result<Self, Error> {
        let mut nodes = HashMap::new();
        for record in dump.split("\n\n") {
            let mut lines = record.lines().filter(|line| !line.starts_with('#'));
            let Some(heading) = lines.next() else {
                continue;
            };
            let Some(name) = heading.split('"').nth(1) else {
                continue;
            };
            let node = Node {
                is_switch: heading.starts_with("Switch"),
                cables: lines.filter_map(cable).collect(),
            };
            nodes.insert(name.to_owned(), node);
        }
        let fault = match nodes.get(DUT) {
            None => "it has no node named \"dut\", which adapter 0 stands in for",
            Some(node) if node.is_switch => "its node \"dut\" is a switch, and must be an Hca",
            Some(node) if !node.cables.contains_key(&1) => "port 1 of \"dut\" has no cable",
            Some(_) => return Ok(Self { nodes }),
        };
        Err(Error::Topology(fault.into()))
    }

    /// Whether leaving `start` by these ports, one for each hop, ends at port 1 of `dut`.
    pub fn leads_to_dut(&self, start: &str, route: &[u8]) -> bool {
        let end = route.iter().try_fold((start, 0), |(name, _), port| {
            let (next, arrival) = self.nodes.get(name)?.cables.get(port)?;
            Some((next.as_str(), *arrival))
        });
        end == Some((DUT, 1))
    }
}

/// Reads `GUID <tab> [port] <tab> "node"[port] ...`.
fn cable(line: &str) -> Option<(u8, (String, u8))> {
    let bracketed = |text: &str| text.split(['[', ']']).nth(1)?.parse().ok();
    let mut parts = line.split('"');
    let port = bracketed(parts.next()?)?;
    let node = parts.next()?.to_owned();
    Some((port, (node, bracketed(parts.next()?)?)))
}
