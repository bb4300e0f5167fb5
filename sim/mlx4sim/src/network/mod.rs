//! Cables an adapter to a fabric, and lets libibumad programs use it through the driver.

mod umad;

use std::{
    ffi::OsString,
    process::Command,
    sync::{Arc, Mutex},
};

use mlx4_fabric::{Error, Fabric, Link, Patience, Port, PortStatus, Relay, Tools};

use crate::{Adapter, lock, machine::Cable};

/// The port of the adapter that is on the fabric.
const PORT: u8 = 1;

/// A fabric in which port 1 of one adapter is the node `dut`.
///
/// The machine needs a real-time clock. Drop this before finishing the machine.
pub struct Network {
    // The relay goes first, since its programs still use the link.
    relay: Relay,
    _plug: Plug,
    fabric: Fabric,
    tools: Tools,
}

impl Network {
    /// Starts a fabric from the text of an ibsim topology, such as [`mlx4_fabric::DEFAULT_TOPOLOGY`].
    pub fn connect(adapter: &Adapter, topology: &str, patience: Patience) -> Result<Self, Error> {
        let tools = Tools::find();
        let fabric = Fabric::start(&tools, topology)?;
        let plug = Plug::insert(adapter, &fabric)?;
        Ok(Self {
            relay: Relay::start(&plug.link, umad::Driver(adapter.clone()), patience)?,
            _plug: plug,
            fabric,
            tools,
        })
    }

    /// The fabric, for ibsim's console.
    pub fn fabric(&self) -> &Fabric {
        &self.fabric
    }

    /// The variables under which libibumad programs use this fabric.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        self.relay.environment()
    }

    /// One of the InfiniBand tools, on `dut` unless `SIM_HOST` is set. Run it in a writable directory.
    pub fn command(&self, tool: &'static str) -> Result<Command, Error> {
        let mut command = Command::new(self.tools.program(tool)?);
        command.envs(self.environment());
        Ok(command)
    }
}

/// The adapter and the link hold each other, until this is dropped.
struct Plug {
    adapter: Adapter,
    link: Arc<Link>,
}

impl Plug {
    fn insert(adapter: &Adapter, fabric: &Fabric) -> Result<Self, Error> {
        let status = Arc::<Mutex<PortStatus>>::default();
        let socket = Socket {
            adapter: adapter.clone(),
            status: status.clone(),
        };
        let link = Arc::new(Link::connect(fabric, socket)?);
        adapter.set_cable(Some(Cable {
            link: link.clone(),
            status,
        }));
        Ok(Self {
            adapter: adapter.clone(),
            link,
        })
    }
}

impl Drop for Plug {
    fn drop(&mut self) {
        self.adapter.set_cable(None);
    }
}

struct Socket {
    adapter: Adapter,
    status: Arc<Mutex<PortStatus>>,
}

impl Port for Socket {
    fn receive(&self, packet: &[u8]) {
        let mut packet = packet.to_vec();
        mlx4_card::seal(&mut packet);
        self.adapter.receive(PORT, &packet);
    }

    fn status(&self) -> PortStatus {
        *lock(&self.status)
    }
}
