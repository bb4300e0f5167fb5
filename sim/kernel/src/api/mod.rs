//! The host's interface.

mod debugger;
mod io;
mod kernel;
mod runner;

pub use io::{Handle, Request};
pub use kernel::Kernel;
pub use runner::Pending;
