//! Cables adapters to a fabric, and lets programs use both.

use std::{
    ffi::OsString,
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    process::Command,
    time::Duration,
};

use anyhow::{Context, Result};
use mlx4_client::frame::PATH_VARIABLE;
use mlx4_fabric::{Fabric, LIBIBUMAD, Tools};
use tempfile::TempDir;

use crate::{Adapter, Machine, Server, ioctl_server, remote::Locations};

const SOCKET: &str = "ioctl";

/// A fabric in which a machine's adapters stand for some of the nodes.
///
/// Programs need a machine with a real-time clock. Drop this before finishing the machine.
pub struct Network {
    server: Option<Server>,
    adapters: Vec<Adapter>,
    fabric: Fabric,
    tools: Tools,
    mad_timeout: Option<Duration>,
    directory: TempDir,
}

impl Network {
    /// Puts adapter `n` in the place of `nodes[n]`. Any further adapters stay off the fabric.
    pub fn connect(machine: &Machine, fabric: &Fabric, nodes: &[&str]) -> Result<Self> {
        Self::with_tools(machine, fabric, nodes, Tools::find())
    }

    /// The same, with programs and a libibumad from elsewhere.
    pub fn with_tools(
        machine: &Machine,
        fabric: &Fabric,
        nodes: &[&str],
        tools: Tools,
    ) -> Result<Self> {
        let mut network = Self {
            server: None,
            adapters: Vec::new(),
            fabric: fabric.clone(),
            tools,
            mad_timeout: None,
            directory: tempfile::Builder::new()
                .prefix("mlx4sim-")
                .permissions(fs::Permissions::from_mode(0o700))
                .tempdir()?,
        };
        for (adapter, node) in machine.adapters().iter().zip(nodes) {
            adapter
                .connect(fabric, node)
                .with_context(|| format!("node {node:?}"))?;
            network.adapters.push(adapter.clone());
        }

        let directory = network.directory.path();
        match network.tools.libibumad() {
            // LD_PRELOAD cannot hold a path with a space in it, as a checkout's may have.
            Ok(library) => symlink(library, directory.join(LIBIBUMAD))?,
            // The loader stops at this file. With the system's library, OpenSM would manage the
            // real fabric of a computer that has one.
            Err(_) => fs::write(directory.join(LIBIBUMAD), "")?,
        }
        let locations = Locations::new(fabric, network.adapters.iter().filter_map(Adapter::node));
        let machine = machine.clone();
        network.server = Some(Server::start(&directory.join(SOCKET), move |stream| {
            ioctl_server::serve(&machine, Some(&locations), stream);
        })?);
        Ok(network)
    }

    /// Replaces the timeout of every request that libibumad programs send.
    #[must_use]
    pub fn mad_timeout(mut self, timeout: Option<Duration>) -> Self {
        self.mad_timeout = timeout;
        self
    }

    /// The fabric, for its commands.
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// Where the programs are.
    pub fn tools(&self) -> &Tools {
        &self.tools
    }

    /// The variables under which `mlx4ctl` and libibumad programs use this network.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        let directory = self.directory.path();
        let mut variables = vec![
            (PATH_VARIABLE, directory.join(SOCKET).into()),
            ("OSM_CACHE_DIR", directory.into()),
            ("OSM_TMP_DIR", directory.into()),
            match self.tools.libibumad() {
                // A preloaded library is also the one that a program gets by its soname.
                Ok(_) => ("LD_PRELOAD", directory.join(LIBIBUMAD).into()),
                Err(_) => ("LD_LIBRARY_PATH", directory.into()),
            },
        ];
        if let Some(timeout) = self.mad_timeout {
            variables.push((
                "MLX4SIM_MAD_TIMEOUT",
                timeout.as_millis().to_string().into(),
            ));
        }
        variables
    }

    /// One of the InfiniBand tools, on the adapters unless `SIM_HOST` names another node.
    pub fn command(&self, tool: &'static str) -> Result<Command> {
        self.tools.libibumad()?;
        let mut command = Command::new(self.tools.program(tool)?);
        command.envs(self.environment());
        Ok(command)
    }
}

impl Drop for Network {
    fn drop(&mut self) {
        self.server = None;
        self.adapters.iter().for_each(Adapter::disconnect);
    }
}
