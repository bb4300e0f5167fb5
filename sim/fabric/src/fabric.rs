//! The handle through which threads share a fabric.

use std::sync::{Arc, Mutex};

use ib_topology::{End, Topology};

use crate::{Error, lock, subnet::Subnet};

/// A running fabric. Clones share it, and any thread may use it.
#[derive(Clone)]
pub struct Fabric(Arc<Mutex<Subnet>>);

impl Fabric {
    /// Builds the fabric with every link in Init, and runs the commands of its `do` lines.
    pub fn new(topology: &Topology) -> Result<Self, Error> {
        let mut subnet = Subnet::new(topology)?;
        for (end, _) in topology.cables() {
            subnet.train(end);
        }
        let fabric = Self(Arc::new(Mutex::new(subnet)));
        (topology.commands.iter()).try_for_each(|command| fabric.command(command))?;
        Ok(fabric)
    }

    /// The same from a topology file, such as [`DEFAULT_TOPOLOGY`](crate::DEFAULT_TOPOLOGY).
    pub fn parse(file: &[u8]) -> Result<Self, Error> {
        Self::new(&Topology::parse(file)?)
    }

    /// Runs one of the [`COMMANDS`](crate::COMMANDS), such as `Error "peer" 100`.
    pub fn command(&self, line: &str) -> Result<(), Error> {
        (self.with(|subnet| subnet.run_command(line))).map_err(|cause| Error::Command {
            command: line.into(),
            cause,
        })
    }

    /// The index in the topology of the node with this name, or else with this description.
    pub fn find(&self, name: &str) -> Result<usize, Error> {
        self.with(|subnet| subnet.find(name))
    }

    /// Pulls a port's cable, or puts it back. Returns `false` if the port has never had one.
    pub fn set_plugged(&self, end: End, plugged: bool) -> bool {
        self.with(|subnet| {
            let Some(port) = subnet.nodes[end.node].ports.get(usize::from(end.port)) else {
                return false;
            };
            match (port.peer, port.last_peer) {
                (None, None) => return false,
                (Some(_), _) if !plugged => subnet.unplug(end),
                (None, Some(peer)) if plugged && subnet.port(peer).peer.is_none() => {
                    subnet.plug(end, peer);
                }
                _ => {}
            }
            true
        })
    }

    /// Has the fabric to itself for `action`, and then carries the packets that it has sent.
    pub(crate) fn with<R>(&self, action: impl FnOnce(&mut Subnet) -> R) -> R {
        let mut subnet = lock(&self.0);
        let result = action(&mut subnet);
        subnet.settle();
        subnet.caller = None;
        result
    }
}
