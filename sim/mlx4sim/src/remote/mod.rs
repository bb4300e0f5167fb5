//! Programs on the nodes that no adapter stands for.
//!
//! Such a node answers the IOCTLs that libibumad needs, with the MAD service that the driver has
//! too, so one library serves every program.

mod handle;
mod node;

use std::{
    collections::{HashMap, HashSet, hash_map::Entry},
    sync::{Arc, Mutex},
};

use mlx4_client::Transport;
use mlx4_fabric::{Error, Fabric};

use crate::{lock, note};
use handle::Handle;
use node::Node;

/// Where a program sits.
#[derive(Clone)]
pub enum Location {
    /// On the node that the adapter with this number stands for.
    Adapter(usize),
    Remote(Remote),
}

/// A node without an adapter.
#[derive(Clone)]
pub struct Remote(Arc<Node>);

impl Remote {
    pub fn open(&self) -> Box<dyn Transport> {
        Box::new(Handle::new(self.0.clone()))
    }
}

/// The nodes of a fabric that programs have asked for, by their index.
pub struct Locations {
    fabric: Fabric,
    known: Mutex<HashMap<usize, Location>>,
    refused: Mutex<HashSet<String>>,
}

impl Locations {
    /// Adapter `n` stands for the node `adapters[n]`.
    pub fn new(fabric: &Fabric, adapters: impl Iterator<Item = usize>) -> Self {
        Self {
            fabric: fabric.clone(),
            known: Mutex::new(adapters.zip((0..).map(Location::Adapter)).collect()),
            refused: Mutex::default(),
        }
    }

    /// Finds a node by its name or description. A program can only say that it has found no port,
    /// so the cause is printed here, once for each name.
    pub fn find(&self, name: &str) -> Option<Location> {
        let explain = |error: &Error| {
            if lock(&self.refused).insert(name.into()) {
                note(format_args!("SIM_HOST={name:?}: {error}"));
            }
        };
        let location = self.fabric.find(name).and_then(|index| self.get(index));
        location.inspect_err(explain).ok()
    }

    fn get(&self, index: usize) -> Result<Location, Error> {
        Ok(match lock(&self.known).entry(index) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(place) => {
                let node = Node::attach(&self.fabric, index)?;
                place.insert(Location::Remote(Remote(node))).clone()
            }
        })
    }
}
