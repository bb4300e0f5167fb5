//! The host's interface.

mod debugger;
mod io;
mod kernel;
mod nic;
mod runner;

pub use io::{Handle, Request};
pub use kernel::Kernel;
pub use nic::Nic;
pub use runner::Pending;
