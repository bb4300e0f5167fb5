//! An NDIS 6.30 miniport that offers a port of `mlx4_bus` as an Ethernet adapter.
//!
//! The `ipoib` crate is the protocol. Frames are copied in both directions, so no buffer list ever
//! points into DMA memory. `unsafe` is at the two C boundaries: `ndis` above, and `bus` below.

#![no_std]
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

mod adapter;
mod bus;
mod control;
mod data_path;
mod log;
mod ndis;
mod oids;
mod statistics;

use kmdf::allocator::Pool;
use wdk_sys::{NTSTATUS, PCUNICODE_STRING, PDRIVER_OBJECT};

#[global_allocator]
static ALLOCATOR: Pool = Pool::NON_PAGED;

#[allow(unsafe_code)]
#[unsafe(export_name = "DriverEntry")]
unsafe extern "system" fn driver_entry(object: PDRIVER_OBJECT, path: PCUNICODE_STRING) -> NTSTATUS {
    // SAFETY: the framework's entry stub passes on what the I/O manager gave it.
    kmdf::status_of(unsafe { ndis::register::<adapter::Adapter>(object, path) })
}
