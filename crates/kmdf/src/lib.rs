//! Sound wrappers of the Windows kernel and KMDF.
//!
//! Off Windows only [`sync`], [`Passive`], [`prefetch`] and [`allocator`] exist, over `std`, so that tests and
//! benchmarks run the types that ship.

#![cfg_attr(windows, no_std)]
#![allow(unsafe_code, reason = "this crate is the boundary with the kernel")]
// A panic in a driver is a bug check.
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

extern crate alloc;

pub mod allocator;
mod cache;
mod irql;
#[cfg(windows)]
pub mod nt;
pub mod sync;
#[cfg_attr(windows, path = "sys/kernel.rs")]
#[cfg_attr(not(windows), path = "sys/hosted.rs")]
mod sys;
#[cfg(windows)]
pub mod wdf;

pub use cache::prefetch;
pub use irql::{Passive, above_dispatch};
#[cfg(windows)]
pub use nt::error::{Error, Result, boxed, check, shared, status_of};
pub use triomphe::Arc;
#[cfg(windows)]
pub use wdk_sys;
