//! Reading a topology file.
//!
//! Like ibsim, the reader passes over lines that it does not know, such as a prompt or a tool's
//! warnings. A record that is lost that way does not go unnoticed: its cables lead nowhere.

use std::collections::BTreeMap;
use std::mem;

use crate::{End, Lids, Node, NodeType, Port, Rate, Topology};

/// Why a file is no topology. Text from the file is quoted with its control characters escaped.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// A line is malformed, or contradicts another.
    #[error("line {line}: {cause}")]
    Line {
        /// Counted from 1.
        line: usize,
        /// What is wrong with it.
        cause: String,
    },
    /// No line starts a node's record.
    #[error(
        "it describes no node; expected what `ibnetdiscover` prints without --ports or a list option"
    )]
    NoNode,
}

/// A port's line, whose peer may not have been read yet.
struct PortLine<'a> {
    line: usize,
    end: End,
    peer_name: &'a str,
    /// Complete but for `peer.node`.
    port: Port,
}

#[derive(Default)]
struct Parser<'a> {
    topology: Topology,
    by_name: BTreeMap<&'a str, usize>,
    by_guid: BTreeMap<u64, usize>,
    /// What the lines since the last record say about the next node.
    next: Node,
    port_lines: Vec<PortLine<'a>>,
    /// The GUIDs of the node and the port.
    origin: Option<(u64, u64)>,
}

impl Topology {
    /// Reads a file in UTF-8, or in UTF-16 with a byte-order mark.
    pub fn parse(bytes: &[u8]) -> Result<Self, Error> {
        let (text, ..) = encoding_rs::UTF_8.decode(bytes);
        let lines = text.lines().flat_map(|line| line.trim().split('\r'));
        let mut parser = Parser::default();
        for (text, line) in lines.zip(1..) {
            (parser.read(text.trim(), line)).map_err(|cause| Error::Line { line, cause })?;
        }
        parser.finish()
    }
}

impl<'a> Parser<'a> {
    fn read(&mut self, text: &'a str, line: usize) -> Result<(), String> {
        let keyword_length = text.find(|letter: char| !letter.is_ascii_alphabetic());
        let (keyword, rest) = text.split_at(keyword_length.unwrap_or(text.len()));
        let rest = rest.trim_start();
        let is_record = rest.starts_with(|letter: char| letter.is_ascii_digit());
        let next = &mut self.next;
        match (&*keyword.to_ascii_lowercase(), rest.split_at_checked(1)) {
            ("", Some(("#", comment))) => self.origin = self.origin.or(origin(comment)),
            // A shell's prompt may start with a bracket too.
            ("", Some(("[", port))) if port.starts_with(|first: char| first.is_ascii_digit()) => {
                self.read_port(rest, line)?;
            }
            ("switch", _) if is_record => self.read_node(NodeType::Switch, rest)?,
            ("ca" | "hca", _) if is_record => self.read_node(NodeType::Ca, rest)?,
            ("rt", _) if is_record => self.read_node(NodeType::Router, rest)?,
            ("vendid", Some(("=", value))) => next.vendor_id = Some(parse_number(value)?),
            ("devid", Some(("=", value))) => next.device_id = Some(parse_number(value)?),
            ("sysimgguid", Some(("=", value))) => next.system_guid = Some(parse_number(value)?),
            ("switchguid" | "caguid" | "hcaguids" | "rtguid", Some(("=", value))) => {
                next.guid = Some(parse_number(value)?);
            }
            (setting @ ("width" | "speed" | "extspeed"), Some(("=", value))) => {
                (next.settings).push(format!("{setting}={}", parse_number::<u8>(value)?));
            }
            ("do", Some(_)) => self.topology.commands.push(rest.into()),
            ("include" | "module", Some(("\"" | "=", _))) | ("", Some(("@", _))) => {
                return Err("ibsim's includes, modules and aliases are not supported".into());
            }
            _ => {}
        }
        Ok(())
    }

    /// `8 "S-0002c90300000500"  # "edge" base port 0 lid 3 lmc 0`
    fn read_node(&mut self, node_type: NodeType, text: &'a str) -> Result<(), String> {
        let (count, name, rest) = quoted(text).ok_or("expected the node's name in quotes")?;
        let mut node = Node {
            name: name.into(),
            node_type,
            port_count: parse_number(count)?,
            ..mem::take(&mut self.next)
        };
        if !(1..u8::MAX).contains(&node.port_count) {
            return Err("a node has 1 to 254 ports".into());
        }
        let comment = Comment::of(rest);
        node.description = comment.description.map(Into::into);
        node.enhanced_port_0 = comment.after.contains("enhanced port 0");
        node.lids = lids(comment.after)?;
        node.guid = node.guid.or_else(|| {
            let guid = u64::from_str_radix(name.get(2..)?, 16).ok()?;
            name.eq_ignore_ascii_case(&node_type.node_name(guid))
                .then_some(guid)
        });

        let index = self.topology.nodes.len();
        if self.by_name.insert(name, index).is_some() {
            return Err(format!(
                "{name:?} is described twice; does the file hold two dumps?"
            ));
        }
        if let Some(other) = node.guid.and_then(|guid| self.by_guid.insert(guid, index)) {
            let other = &self.topology.nodes[other].name;
            return Err(format!("{name:?} has the GUID of {other:?}"));
        }
        self.topology.nodes.push(node);
        Ok(())
    }

    /// `[2](2c90300000a12)  "S-0002c90300000500"[1]  # lid 7 lmc 0 "edge" lid 3 4xQDR`
    fn read_port(&mut self, text: &'a str, line: usize) -> Result<(), String> {
        let node = (self.topology.nodes.len().checked_sub(1))
            .ok_or("a port comes before any node; is the start of the file missing?")?;
        let (own, peer_name, rest) =
            quoted(text).ok_or("expected the name of the node at the other end, in quotes")?;
        let peer = rest.split('#').next().unwrap_or_default();
        let comment = Comment::of(rest);
        let is_option = |word: &&str| matches!(word.split_once('='), Some(("w" | "s" | "e", value)) if parse_number::<u8>(value).is_ok());
        let guid = |digits| u64::from_str_radix(digits, 16).map_err(|_| not_a_number(digits));
        self.port_lines.push(PortLine {
            line,
            end: End {
                node,
                port: parse_number(between(own, '[', ']').unwrap_or(own))?,
            },
            peer_name,
            port: Port {
                peer: End {
                    node,
                    port: between(peer, '[', ']').map_or(Ok(1), parse_number)?,
                },
                guid: between(own, '(', ')').map(guid).transpose()?,
                lids: lids(comment.before)?,
                rate: comment.after.split_whitespace().find_map(Rate::from_word),
                options: (peer.split(|letter: char| letter.is_whitespace() || letter == ']'))
                    .filter(is_option)
                    .map(Into::into)
                    .collect(),
            },
        });
        Ok(())
    }

    fn finish(mut self) -> Result<Topology, Error> {
        if self.topology.nodes.is_empty() {
            return Err(Error::NoNode);
        }
        for port_line in mem::take(&mut self.port_lines) {
            let line = port_line.line;
            (self.connect(port_line)).map_err(|cause| Error::Line { line, cause })?;
        }
        self.topology.origin = self.origin.and_then(|(node_guid, port_guid)| {
            let node = *self.by_guid.get(&node_guid)?;
            let mut ports = self.topology.nodes[node].ports.iter();
            let port = ports.find(|(_, port)| port.guid == Some(port_guid));
            Some(End {
                node,
                port: port.map_or(0, |(&number, _)| number),
            })
        });
        Ok(self.topology)
    }

    /// Enters a cable at both its ends, because a file may give only one.
    fn connect(&mut self, port_line: PortLine<'_>) -> Result<(), String> {
        let PortLine { end, mut port, .. } = port_line;
        let peer_name = port_line.peer_name;
        port.peer.node = *self.by_name.get(peer_name).ok_or_else(|| {
            format!(
                "the cable leads to {peer_name:?}, which is not described; is the file cut off?"
            )
        })?;
        let (nodes, peer) = (&mut self.topology.nodes, port.peer);
        if peer == end {
            return Err("the cable leads to its own port".into());
        }
        for (here, there) in [(end, peer), (peer, end)] {
            let node = &mut nodes[here.node];
            if !(1..=node.port_count).contains(&here.port) {
                return Err(format!("{:?} has no port {}", node.name, here.port));
            }
            let cabled = node.ports.entry(here.port).or_insert(Port {
                rate: port.rate,
                ..Port::to(there)
            });
            if cabled.peer != there {
                return Err(format!(
                    "port {} of {:?} has two cables",
                    here.port, node.name
                ));
            }
        }
        nodes[end.node].ports.insert(end.port, port);
        Ok(())
    }
}

/// What follows `#`, split around the description. `ibnetdiscover` does not escape a quote in a
/// description, so that runs from the first quote to the last.
#[derive(Default)]
struct Comment<'a> {
    before: &'a str,
    description: Option<&'a str>,
    after: &'a str,
}

impl<'a> Comment<'a> {
    fn of(text: &'a str) -> Self {
        let comment = text.split_once('#').unwrap_or_default().1;
        let split = comment.split_once('"').and_then(|(before, rest)| {
            let (description, after) = rest.rsplit_once('"')?;
            Some(Self {
                before,
                description: Some(description),
                after,
            })
        });
        split.unwrap_or(Self {
            after: comment,
            ..Self::default()
        })
    }
}

/// `Initiated from node 0002c90300000a10 port 0002c90300000a12`
fn origin(comment: &str) -> Option<(u64, u64)> {
    let guid = |digits| u64::from_str_radix(digits, 16).ok();
    match comment.split_whitespace().collect::<Vec<_>>()[..] {
        ["Initiated", "from", "node", node, "port", port] => Some((guid(node)?, guid(port)?)),
        _ => None,
    }
}

/// `lid 7 lmc 0`, among other words.
fn lids(text: &str) -> Result<Option<Lids>, String> {
    let after = |label| {
        let mut words = text.split_whitespace();
        words.find(|&word| word == label).and(words.next())
    };
    let (Some(base), Some(lmc)) = (after("lid"), after("lmc")) else {
        return Ok(None);
    };
    Ok(Some(Lids {
        base: parse_number(base)?,
        lmc: parse_number(lmc)?,
    }))
}

/// What is before, within and after the first pair of quotes.
fn quoted(text: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = text.split_once('"')?;
    let (within, after) = rest.split_once('"')?;
    Some((before, within, after))
}

fn between(text: &str, open: char, close: char) -> Option<&str> {
    Some(text.split_once(open)?.1.split_once(close)?.0)
}

/// The number at the start of `text`: decimal, or hex after `0x`.
pub fn parse_number<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let word = text.split(['(', '#']).next().unwrap_or_default().trim();
    let value = match word.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => u64::from_str_radix(digits, 16),
        _ => word.parse(),
    };
    let value = value.map_err(|_| not_a_number(word))?;
    T::try_from(value).map_err(|_| format!("{word} is too large"))
}

fn not_a_number(word: &str) -> String {
    format!("expected a number, not {word:?}")
}
