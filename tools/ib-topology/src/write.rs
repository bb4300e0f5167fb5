//! Writing a topology in `ibnetdiscover`'s layout.

use std::fmt;

use crate::{Lids, Node, NodeType, Port, Topology};

/// The size of a NodeDescription. It also keeps a line within the 254 bytes that ibsim reads as one.
const DESCRIPTION_SIZE: usize = 64;

impl fmt::Display for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("#\n# Topology file\n#\n")?;
        if let Some(origin) = self.origin {
            let node = &self.nodes[origin.node];
            let port_guid = node.ports.get(&origin.port).and_then(|port| port.guid);
            if let Some(guid) = node.guid {
                let port_guid = port_guid.unwrap_or(guid);
                writeln!(f, "# Initiated from node {guid:016x} port {port_guid:016x}")?;
            }
        }
        for node in &self.nodes {
            writeln!(f)?;
            write_heading(f, node)?;
            for (&number, port) in &node.ports {
                self.write_port(f, number, port)?;
            }
        }
        (self.commands.iter()).try_for_each(|command| write!(f, "\ndo {command}\n"))
    }
}

fn write_heading(f: &mut fmt::Formatter<'_>, node: &Node) -> fmt::Result {
    for setting in &node.settings {
        writeln!(f, "{setting}")?;
    }
    let identifiers = [
        ("vendid", node.vendor_id.map(u64::from)),
        ("devid", node.device_id.map(u64::from)),
        ("sysimgguid", node.system_guid),
    ];
    for (key, value) in identifiers {
        if let Some(value) = value {
            writeln!(f, "{key}={value:#x}")?;
        }
    }
    match (node.guid, node.node_type) {
        (Some(guid), NodeType::Switch) => writeln!(f, "switchguid={guid:#x}({guid:x})")?,
        (Some(guid), NodeType::Ca) => writeln!(f, "caguid={guid:#x}")?,
        (Some(guid), NodeType::Router) => writeln!(f, "rtguid={guid:#x}")?,
        (None, _) => {}
    }
    let keyword = match node.node_type {
        NodeType::Switch => "Switch",
        NodeType::Ca => "Ca",
        NodeType::Router => "Rt",
    };
    write!(f, "{keyword}\t{} \"{}\"", node.port_count, node.name)?;
    if node.description.is_some() || node.lids.is_some() {
        write!(f, "\t\t# \"{}\"", quotable(node.label()))?;
    }
    if let Some(Lids { base, lmc }) = node.lids {
        let kind = if node.enhanced_port_0 {
            "enhanced"
        } else {
            "base"
        };
        write!(f, " {kind} port 0 lid {base} lmc {lmc}")?;
    }
    writeln!(f)
}

impl Topology {
    fn write_port(&self, f: &mut fmt::Formatter<'_>, number: u8, port: &Port) -> fmt::Result {
        let peer = &self.nodes[port.peer.node];
        let peer_port = peer.ports.get(&port.peer.port);
        write!(f, "[{number}]")?;
        if let Some(guid) = port.guid {
            write!(f, "({guid:x}) ")?;
        }
        write!(f, "\t\"{}\"[{}]", peer.name, port.peer.port)?;
        if let Some(guid) = peer_port.and_then(|port| port.guid) {
            write!(f, "({guid:x}) ")?;
        }
        for option in &port.options {
            write!(f, " {option}")?;
        }
        if port.lids.is_none() && port.rate.is_none() {
            return writeln!(f);
        }
        f.write_str("\t\t#")?;
        if let Some(Lids { base, lmc }) = port.lids {
            write!(f, " lid {base} lmc {lmc}")?;
        }
        // ibsim takes a `=` anywhere in this line for an option, even within quotes.
        let description = quotable(peer.label()).replace('=', " ");
        let peer_lids = peer.lids.or(peer_port.and_then(|port| port.lids));
        let peer_lid = peer_lids.unwrap_or_default().base;
        write!(f, " \"{description}\" lid {peer_lid}")?;
        if let Some(rate) = port.rate {
            write!(f, " {}x{}", rate.lanes, rate.speed.name())?;
        }
        writeln!(f)
    }
}

/// The format has no escapes, so whatever would end the quotes or the line is replaced.
fn quotable(description: &str) -> String {
    let kept = &description[..description.floor_char_boundary(DESCRIPTION_SIZE)];
    kept.replace('"', "'").replace(char::is_control, " ")
}
