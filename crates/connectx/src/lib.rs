//! Registers, commands, contexts and queue entries of ConnectX-1, -2 and -3.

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

#[macro_use]
pub mod field;

pub mod command;
pub mod context;
pub mod dump;
pub mod entry;
pub mod icm;
pub mod mailbox;
pub mod number;
pub mod query;
pub mod registers;
pub mod wqe;

/// The size of every page that the card is told about.
pub const PAGE: usize = 4096;
