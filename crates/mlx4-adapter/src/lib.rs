//! One ConnectX adapter, from reset to management datagrams.
//!
//! [`Adapter`] is the whole interface, and [`Platform`] is all that it asks of its host. Inside,
//! the code is divided by the lock that it runs under:
//!
//! | Module | Lock | Work |
//! |---|---|---|
//! | `card` | The wait lock | Whatever needs a firmware command: start, stop, agent, watchdog, dumps |
//! | `port` | A spin lock for each port | Queues, clients, posting and completions |
//! | `events` | A spin lock; none in the ISR | The event queue |
//!
//! The wait lock is taken first, and no two spin locks are held at once.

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
mod card;
mod client;
mod client_calls;
mod error;
mod events;
mod hardware;
mod heap;
mod mad_calls;
mod platform;
mod port;
mod status;

pub use adapter::{Adapter, InterruptKind, MAX_PORTS, Options, SERVICE_PERIOD};
pub use client::*;
pub use error::{Error, Fault, PostError};
pub use mad_calls::Next;
pub use platform::{Bar, DmaBuffer, Lock, MAX_DMA_BYTES, Platform, Severity, Signal};
pub use status::{FirmwareVersion, Identity, LinkLayer, PortStatus, State};
