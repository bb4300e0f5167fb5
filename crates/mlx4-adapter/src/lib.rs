//! One ConnectX adapter: the policy on top of the card's objects.
//!
//! | Type | Lasts | Owns | Lock |
//! |---|---|---|---|
//! | [`Adapter`] | From device add to cleanup | The ports, the monitor and the current run | Life cycle |
//! | [`Monitor`] | As long as the adapter | The trace, the totals and the log | None on the data path |
//! | `Port` | As long as the adapter | The link's state, the MAD service and its clients | A spin lock |
//! | `Run` | From one start of the firmware to its stop | Each open port's CQ and QPs, and the watchdog | Revocable |
//! | [`Owner`] | From an open to its close | MAD agents, DMA buffers and verbs objects | A spin lock for its queues |
//!
//! Wait locks are taken before spin locks. A [`Sink`] is called with spin locks held.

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

mod adapter;
mod error;
mod events;
mod inspect;
pub mod ioctl;
mod lifecycle;
mod monitor;
mod owner;
mod port;
mod run;
mod stall;
mod verbs;

pub use adapter::Adapter;
pub use error::{Error, PostError};
pub use lifecycle::State;
pub use monitor::{Identity, Monitor, PortTotals, Severity, Sink, Statistics, Work};
pub use owner::{Next, Owner};
pub use port::{RawSend, Wake};
pub use run::{CHECK_PERIOD, Options};
pub use verbs::{CqCallback, Verbs};
