//! A simulated InfiniBand fabric, loaded from a topology file of `ibnetdiscover` or ibsim.
//!
//! Switches forward every packet hop by hop: by its directed route, or by the tables that a subnet
//! manager has written. Each node has a subnet and a performance management agent.
//!
//! - [`Fabric`] holds the nodes and cables, and takes [commands](Fabric::command) that plant faults.
//! - [`Cables`] put a modelled card in the place of a node.
//! - [`Host`] sends and receives MADs on one of the other nodes.
//!
//! Crossing the fabric takes no time. Field offsets are written here apart from the driver's, so
//! that one misreading cannot pass on both sides.

#![forbid(unsafe_code)]

mod agents;
mod cables;
mod command;
mod counters;
mod directed;
mod error;
mod fabric;
mod forward;
mod host;
mod inbox;
mod link;
mod mad;
mod node;
mod packet;
mod port;
mod rate;
mod subnet;
mod switch;
#[cfg(test)]
mod tests;
mod tools;

pub use cables::Cables;
pub use command::COMMANDS;
pub use error::Error;
pub use fabric::Fabric;
pub use host::{Host, Received};
pub use tools::{LIBIBUMAD, Tools};

/// The node that the first adapter stands for, unless another is chosen.
pub const DUT: &str = "dut";

/// One switch with the hosts `sm`, `dut` and `peer` on its ports 1, 2 and 3.
pub const DEFAULT_TOPOLOGY: &str = include_str!("default.net");

/// Locks a mutex whose data stays valid if another thread panics.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}
