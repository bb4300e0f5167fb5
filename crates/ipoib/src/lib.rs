//! IP over InfiniBand (RFC 4391) in datagram mode, for a host that expects Ethernet.
//!
//! An [`Interface`] has Ethernet frames on one side, and datagrams and queries to the subnet
//! administrator (SA) on the other. It does no I/O and reads no clock, and only [`Interface::new`]
//! allocates. Its owner keeps it behind one lock, and has three duties:
//!
//! | When | Call |
//! |---|---|
//! | A frame is to be sent, or a datagram has arrived | [`Interface::transmit`], [`Interface::receive`] |
//! | Something else has happened | [`Interface::set_port`], [`Interface::reregister`], [`Interface::sa_response`], [`Interface::set_multicast_list`], [`Interface::close`] |
//! | [`Interface::wants_poll`] holds, and every [`POLL_INTERVAL`] | [`Interface::poll`] and [`Interface::next_held`], until each gives `None` |

#![no_std]
#![forbid(unsafe_code)]
// A panic in the driver is a bug check.
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

extern crate alloc;

mod action;
mod address;
mod bounded;
mod dropped;
mod groups;
mod held;
mod interface;
mod neighbours;
mod paths;
mod sa;
mod subscriptions;
mod translate;

pub use action::{Action, Link, LinkDown};
pub use address::{Cast, Destination, Mac, Port, Source};
pub use dropped::Dropped;
pub use interface::{Config, Datagram, Error, Interface, POLL_INTERVAL};
pub use subscriptions::MAX_MULTICAST_LIST;

/// The bytes before the IP packet in a frame.
pub const ETHERNET_HEADER_SIZE: usize = 14;
/// The bytes before the IP packet in a datagram.
pub const HEADER_SIZE: usize = 4;
/// The IP MTU of a subnet manager's default broadcast group.
pub const DEFAULT_MTU: u16 = 2044;
/// What a receive buffer must hold after its GRH. A peer may send this much whatever our MTU is.
pub const MAX_DATAGRAM: usize = 4096;
