//! Who sent the requests of an input. Two managers that sweep one port differ only in this.

use std::collections::BTreeMap;
use std::fmt::{self, Write};

use ib_mad::{Direction, PERMISSIVE_LID};
use serde_json::{Value, json};

use super::entry::{Datagram, Endpoint, Place};

const MAX_SENDERS: usize = 1000;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Sender {
    Address(Endpoint),
    /// The ports by which its directed requests entered each node. None for their first node.
    ReturnPath(Vec<u8>),
}

/// A sender, and the adapter and port that saw it.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Source(Option<(u32, u8)>, Sender);

fn path<'a>(ports: impl Iterator<Item = &'a u8>) -> String {
    ports.fold("0".into(), |mut text, port| {
        let _ = write!(text, ",{port}");
        text
    })
}

impl Source {
    pub fn json(&self, requests: u64) -> Value {
        let (adapter, port) = self.0.unzip();
        let mut object = json!({ "adapter": adapter, "port": port, "requests": requests });
        match &self.1 {
            Sender::Address(Endpoint::Lid(lid)) => object["lid"] = json!(lid),
            Sender::Address(Endpoint::Gid(gid)) => object["gid"] = json!(gid),
            Sender::ReturnPath(ports) => {
                object["return_path"] = json!(path(ports.iter()));
                object["route"] = json!(path(ports.iter().rev()));
            }
        }
        object
    }
}

impl fmt::Display for Source {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((adapter, port)) = self.0 {
            write!(f, "{adapter}:{port} ")?;
        }
        match &self.1 {
            Sender::Address(address) => address.fmt(f),
            Sender::ReturnPath(ports) if ports.is_empty() => {
                f.write_str("this port, by directed routes")
            }
            Sender::ReturnPath(ports) => {
                write!(
                    f,
                    "the node at route {} (return {})",
                    path(ports.iter().rev()),
                    path(ports.iter())
                )
            }
        }
    }
}

#[derive(Default)]
pub struct Senders {
    pub requests: BTreeMap<Source, u64>,
    /// Requests of senders beyond the limit.
    pub unlisted: u64,
}

impl Senders {
    pub fn count(&mut self, place: &Place, datagram: &Datagram<'_>) {
        let mad = datagram.mad;
        let sender = if !mad.is_directed() {
            Sender::Address(datagram.ends()[0])
        } else if mad.dr_slid() != PERMISSIVE_LID {
            Sender::Address(Endpoint::Lid(mad.dr_slid()))
        } else {
            let arrived = place
                .summary(mad, datagram.length, datagram.lids())
                .return_path();
            let arrived = arrived.filter(|_| place.direction != Some(Direction::Send));
            Sender::ReturnPath(arrived.map_or_else(Vec::new, |path| path.ports().collect()))
        };
        let source = Source(
            place.origin.map(|origin| (origin.adapter, origin.port)),
            sender,
        );
        if self.requests.len() < MAX_SENDERS || self.requests.contains_key(&source) {
            *self.requests.entry(source).or_default() += 1;
        } else {
            self.unlisted += 1;
        }
    }
}
