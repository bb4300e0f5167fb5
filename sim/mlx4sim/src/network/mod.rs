//! Cables adapters to a fabric, and lets libibumad programs use it through the driver.

mod umad;

use std::{ffi::OsString, process::Command};

use anyhow::{Context, Result};
use mlx4_fabric::{Fabric, Patience, Relay, Tools};

use crate::{Adapter, Machine};

/// A fabric in which a machine's adapters stand for some of the nodes.
///
/// Programs need a machine with a real-time clock. Drop this before finishing the machine.
pub struct Network {
    relay: Option<Relay>,
    adapters: Vec<Adapter>,
    fabric: Fabric,
}

impl Network {
    /// Puts adapter `n` in the place of `nodes[n]`. Any further adapters stay off the fabric.
    pub fn connect(machine: &Machine, fabric: &Fabric, nodes: &[&str]) -> Result<Self> {
        Self::with_timeout(machine, fabric, nodes, None)
    }

    /// The same, with one timeout for all that libibumad programs send.
    pub fn with_timeout(
        machine: &Machine,
        fabric: &Fabric,
        nodes: &[&str],
        timeout: Option<std::time::Duration>,
    ) -> Result<Self> {
        let mut network = Self {
            relay: None,
            adapters: Vec::new(),
            fabric: fabric.clone(),
        };
        for (adapter, node) in machine.adapters().iter().zip(nodes) {
            adapter
                .connect(fabric, node)
                .with_context(|| format!("node {node:?}"))?;
            network.adapters.push(adapter.clone());
        }
        if let Some(first) = network.adapters.first() {
            let patience = timeout.map_or_else(Patience::default, Patience::of);
            network.relay = Relay::start(fabric, umad::Driver(first.clone()), patience).ok();
        }
        Ok(network)
    }

    /// The fabric, for its commands.
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// The variables under which libibumad programs use this fabric.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        self.relay
            .as_ref()
            .map(Relay::environment)
            .unwrap_or_default()
    }

    /// One of the InfiniBand tools, on the adapters unless `SIM_HOST` names another node.
    pub fn command(&self, tool: &'static str) -> Result<Command> {
        let mut command = Command::new(Tools::find().program(tool)?);
        command.envs(self.environment());
        Ok(command)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.relay = None;
        self.adapters.iter().for_each(Adapter::disconnect);
    }
}
