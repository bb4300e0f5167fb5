//! Wrappers of the bus interface of `mlx4_bus`.

#![allow(unsafe_code, reason = "this is the boundary with the bus driver")]

/// Calls a routine of the interface with its context, and names it if it fails.
macro_rules! call {
    ($bus:expr, $routine:ident $(, $argument:expr)* $(,)?) => {
        kmdf::check(stringify!($routine), ($bus.table.$routine)($bus.table.context $(, $argument)*))
    };
}

mod port;
mod queues;
mod rings;

pub use port::Bus;
pub use queues::{Completions, Queues, RECEIVE_SLOTS, SEND_SLOTS};
pub use rings::{RECEIVE_BATCH, Rings};
