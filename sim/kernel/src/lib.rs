//! A host that runs KMDF and NDIS drivers in a Linux process, and holds them to the rules of Windows.
//!
//! [`Kernel`] is the way in. Behind it, `cpu` runs the image's code natively until it calls the
//! kernel or touches a register, `execute` serves that exit with a function from `nt`, `wdf` or `ndis`,
//! `scheduler` interleaves the simulated threads, and `pnp` takes devices through their lives.
#![allow(unsafe_code, reason = "`cpu` and `memory` run and map foreign code")]

#[cfg(not(all(target_os = "linux", target_arch = "x86_64")))]
compile_error!("the kernel host runs x64 code natively, on Linux");

mod api;
mod clock;
mod config;
mod cpu;
mod error;
mod execute;
mod faults;
mod functions;
mod host;
mod image;
mod mapping;
mod memory;
mod ndis;
mod nt;
mod pci;
mod pnp;
mod scheduler;
mod status;
mod timing;
mod trap;
mod types;
mod wdf;

pub use api::{Handle, Kernel, Nic, Pending, Request};
pub use config::{Clock, Config, Fault, SlotConfig};
pub use error::{Error, Result, Rule, Violation};
pub use image::Image;
pub use ndis::{NicCounts, NicLink, OidReply, ndis_number};
pub use pci::{Bus, DmaFault, PciDevice};
pub use status::Status;
pub use types::*;

#[cfg(test)]
mod tests;
