//! A KMDF bus driver for Mellanox ConnectX InfiniBand adapters.
//!
//! This crate connects the portable crates to Windows. `unsafe` is confined to three places:
//! [`nt`] and [`wdf`] wrap the kernel and the framework, and `bus::routines` faces child drivers.

#![no_std]
#![debugger_visualizer(natvis_file = "../mlx4_bus.natvis")]
// A panic in the driver is a bug check.
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

extern crate alloc;
extern crate wdk_panic;

mod bus;
mod control;
mod device;
mod driver;
mod etw;
mod hardware;
mod host;
mod log;
mod nt;
mod reporter;
mod settings;
mod stat;
mod wdf;

use mlx4_trace::Stat;
use wdk_sys::{NTSTATUS, PCUNICODE_STRING, PDRIVER_OBJECT};

use crate::device::DeviceContext;

#[global_allocator]
static ALLOCATOR: wdk_alloc::WdkAllocator = wdk_alloc::WdkAllocator;

/// The global from which a debugger finds everything else. It is defined here because its typed
/// name in the PDB includes its module.
#[allow(unsafe_code)]
#[unsafe(no_mangle)]
static g_stat: Stat<DeviceContext> = Stat::new();

#[allow(unsafe_code)]
#[unsafe(export_name = "DriverEntry")]
unsafe extern "system" fn driver_entry(
    object: PDRIVER_OBJECT,
    registry_path: PCUNICODE_STRING,
) -> NTSTATUS {
    // SAFETY: the framework's entry stub passes on what the I/O manager gave it.
    unsafe { wdf::driver::enter::<driver::Mlx4Bus>(object, registry_path) }
}
