//! InfiniBand management datagrams: names, fields and key masking.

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

mod bits;
pub mod codes;
mod decode;
mod mad;
mod node_info;
mod port_info;

pub use codes::{attribute, class, method, status};
pub use decode::{Field, Keys, Summary};
pub use mad::{DirectedRoute, MAD_SIZE, MAX_HOPS, Mad, PERMISSIVE_LID, SMP_DATA_SIZE};
pub use node_info::NodeInfo;
pub use port_info::{PhysicalState, PortInfo, PortState, capability};
