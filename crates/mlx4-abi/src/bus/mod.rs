//! The interface that each port's child device gives to kernel drivers.
//!
//! A driver gets a [`PortInterface`] with `IRP_MN_QUERY_INTERFACE`. C code uses
//! `include/mlx4_bus_interface.h`, which is generated from this crate.

mod interface;
mod port;
pub mod status;
mod verbs;
mod work;

pub use interface::*;
pub use port::*;
pub use status::Status;
pub use verbs::*;
pub use work::*;
