//! A host that runs a KMDF driver image in a Linux process, and holds it to the rules of Windows.

mod api;
mod config;
mod error;
mod pci;
mod status;
mod types;

pub use api::{Handle, Image, Kernel, Pending, Request};
pub use config::{Clock, Config, Fault, SlotConfig};
pub use error::{Error, Result, Rule, Violation};
pub use pci::{Bus, DmaFault, PciDevice};
pub use status::Status;
pub use types::*;
