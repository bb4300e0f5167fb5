//! A simulated InfiniBand fabric around one modelled port.
//!
//! The switches and the other hosts are [ibsim](https://github.com/linux-rdma/ibsim)'s.
//!
//! - [`Fabric`] runs a private ibsim.
//! - [`Link`] is the cable between a card's [`Port`] and the node named `dut`.
//! - [`Relay`] serves unmodified libibumad programs, such as OpenSM, through `libumad2sim.so`.
//!   A program sits on another node, or on `dut`, where a [`Host`] carries its MADs.
//!
//! ```text
//! program on dut ---- Relay ---- Host ... Port ---- Link ----+
//!                                                          ibsim
//! program elsewhere - Relay ---------------------------------+
//! ```

mod client;
mod ibsim;
mod link;
mod mad;
mod placeholder;
mod protocol;
mod relay;
mod rmpp;
mod tools;
mod topology;
mod tunnel;
mod wire;

use std::{io, sync::Arc};

pub use link::{Link, Port};
pub use mad::MAD_SIZE;
pub use placeholder::{LinkState, PortStatus};
pub use protocol::Datagram;
pub use relay::{Attachment, Host, Identity, Inbox, Patience, Relay};
pub use tools::Tools;

use ibsim::Ibsim;
use topology::Topology;

/// The name of the node that the modelled card stands in for.
pub const DUT: &str = "dut";

/// One switch with the hosts `sm`, `dut` and `peer` on its ports 1, 2 and 3.
pub const DEFAULT_TOPOLOGY: &str = include_str!("default.net");

/// Why a fabric could not be set up.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// A program or library is not installed.
    #[error(
        "{0} was not found; run `cargo xtask build`, or set MLX4SIM_TOOLS to the target/tools that it fills"
    )]
    MissingTool(&'static str),
    /// ibsim, or this crate, does not accept the topology.
    #[error("{0}")]
    Topology(String),
    /// A socket, pipe or file failed.
    #[error("talking to ibsim: {0}")]
    Io(#[from] io::Error),
}

/// A running ibsim. It ends with the last clone, link and relay, or with this process.
#[derive(Clone)]
pub struct Fabric(Arc<Shared>);

struct Shared {
    ibsim: Ibsim,
    topology: Topology,
    tools: Tools,
}

impl Fabric {
    /// Starts ibsim on the text of a topology file, which must have a host named `dut`.
    pub fn start(tools: &Tools, topology: &str) -> Result<Self, Error> {
        let ibsim = Ibsim::start(tools, topology)?;
        let topology = Topology::from_dump(&ibsim.console("Dump")?)?;
        Ok(Self(Arc::new(Shared {
            ibsim,
            topology,
            tools: tools.clone(),
        })))
    }

    /// Runs one command of ibsim's console, such as `Error "peer" 100`, and returns its output.
    pub fn console(&self, command: &str) -> io::Result<String> {
        self.0.ibsim.console(command)
    }

    fn attach(&self, node: &str, takes_requests: bool) -> io::Result<client::Client> {
        client::Client::connect(self.0.ibsim.socket_name(), node, takes_requests)
    }

    fn topology(&self) -> &Topology {
        &self.0.topology
    }
}

/// Locks a mutex whose data stays valid if another thread panics.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

fn spawn(
    name: &str,
    body: impl FnOnce() + Send + 'static,
) -> io::Result<std::thread::JoinHandle<()>> {
    std::thread::Builder::new().name(name.into()).spawn(body)
}
