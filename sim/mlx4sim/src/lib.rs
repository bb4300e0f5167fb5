//! Runs `mlx4_bus.sys` against modelled cards and a simulated fabric.
//!
//! A [`Machine`] is the kernel host with card models in its slots. The `mlx4sim` program, the
//! end-to-end tests and the benchmarks are all built on it.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! use ib_mad::{Mad, attribute, class};
//! use mlx4sim::Machine;
//!
//! let machine = Machine::builder().set("StatFlags", 0x7f).start()?;
//! let adapter = machine.adapter(0);
//! adapter.activate(1, 3)?;
//! let request = Mad::get(class::SUBN_LID_ROUTED, attribute::NODE_INFO, 0, 1);
//! adapter.open_port(1)?.send(7, &request)?;
//! assert_eq!(adapter.take_sent().len(), 1);
//! print!("{}", machine.drain_debug_text()?);
//! machine.finish()?;
//! # Ok(())
//! # }
//! ```

pub mod devfund;
mod driver;
pub mod g_stat;
mod ioctl_server;
pub mod ipoib_peer;
mod machine;
mod network;
pub mod packet;
pub mod registry;
mod remote;
mod server;
mod wire_file;

pub use driver::{built_driver, built_driver_path, built_ipoib};
pub use machine::{
    Adapter, Buffer, Builder, CallError, ChildDriver, Machine, Posted, Program, SM_LID, Sent, Work,
};
pub use network::Network;
pub use server::Server;
pub use wire_file::WireFile;

/// Locks a mutex whose data stays valid if another thread panics.
pub fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex
        .lock()
        .unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// Tells the user something, unless nobody reads standard error any more.
pub fn note(message: impl std::fmt::Display) {
    use std::io::Write;
    let _ = std::io::stderr().write_all(format!("mlx4sim: {message}\n").as_bytes());
}
