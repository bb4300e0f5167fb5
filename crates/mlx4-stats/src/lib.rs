//! Counters and rate limits of mlx4_bus.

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

mod accumulator;
mod counter;
mod limit;
mod performance;
mod requests;
mod totals;

pub use accumulator::{Accumulator, Source, Step};
pub use counter::{AdapterCounter, ClassGroup, LinkCounter, MadCounter, QueueCounter};
pub use limit::{RateLimit, Repeats};
pub use performance::{Attribute, LinkReader, Reading, VanishedCard};
pub use requests::OpenRequests;
pub use totals::{AdapterSnapshot, PortSnapshot, PortTotals, Statistics};
