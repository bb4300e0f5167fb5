//! A ConnectX card as objects. It knows nothing of MADs, the trace or clients.
//!
//! | Type | Lasts | Owns |
//! |---|---|---|
//! | [`Function`] | While the registers are mapped | The PCI function, and DMA memory that is kept for the next start |
//! | [`Hca`] | From one reset to the next | Commands, ICM, numbers, the event queue, and all memory that the card holds |
//! | [`Pd`], [`Mr`], [`Cq`], [`Qp`] | Until `destroy` | Its number, its memory, and references to what it depends on |
//! | [`CompletionRing`], [`SendQueue`], [`ReceiveQueue`] | As long as their `Cq` or `Qp` | The host's end of one ring |
//!
//! The rings take no lock and never wait, so that their owner can use them under one spin lock
//! of its own. Everything else sends commands, and needs `PASSIVE_LEVEL`.
//!
//! An object that is dropped without `destroy`, or whose `destroy` fails, keeps its number and
//! its memory until the [`Hca`] stops. So the card never sees memory go that it still holds.

#![no_std]
#![forbid(unsafe_code)]
// A panic in the driver is a bug check.
#![cfg_attr(
    not(test),
    deny(
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

extern crate alloc;

mod bring_up;
mod commands;
mod cq;
mod device_owned;
pub mod dma;
mod entry_ring;
mod eq;
mod fault;
mod firmware;
mod function;
mod hca;
mod icm;
mod multicast;
mod numbers;
mod pci_state;
pub mod platform;
mod qp;
mod region;
mod reset;
#[cfg(test)]
mod tests;
mod work_queue;

pub use bring_up::{Description, Release};
pub use commands::{Commands, Priority};
pub use cq::{CompletionRing, Cq};
pub use eq::EventQueue;
pub use fault::{Fault, passive};
pub use function::{Function, InterruptKind, Sink};
pub use hca::Hca;
pub use qp::{Qp, QpSpec, WorkQueues};
pub use region::{Mr, Pd};
pub use triomphe::Arc;
pub use work_queue::{DATAGRAM_WORDS, MLX_WORDS, ReceiveQueue, SendQueue};
