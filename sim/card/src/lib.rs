//! A strict model of a ConnectX InfiniBand adapter: QP0, QP1 and unreliable datagrams.
//!
//! A [`Card`] is passive and knows nothing of its host. The host passes on the driver's config and
//! register accesses, calls [`Card::poll`] when its clock passes [`Card::next_deadline`], and
//! supplies memory, interrupts and the wire through [`Host`]. What a working driver never does is
//! reported as a [`Violation`] of a named [`Rule`].
//!
//! The layouts here are written apart from the driver's, so that one misreading cannot pass on both
//! sides. Nothing depends on who is driving: Linux's mlx4 driver meets the same model.

#![forbid(unsafe_code)]

#[macro_use]
mod rule;

pub mod be;
mod card;
mod command;
mod config;
mod dma;
mod fault;
mod host;
mod icm;
mod inspect;
mod interrupt;
mod pci;
mod port;
mod profile;
mod queue;
mod registers;
mod wire;

pub use card::Card;
pub use command::Opcode;
pub use config::{Config, Peer, PortConfig, Speed, Vpi};
pub use fault::{CommandFault, Effect, Event, Trigger};
pub use host::{Activity, Command, DmaFault, Fate, Host, MsixMessage, Packet};
pub use inspect::{DmaUse, Group, PortStatus, QpStatus, Statistics};
pub use pci::{Assignment, BAR0_SIZE, BAR2_SIZE};
pub use port::{Counter, PortState};
pub use profile::Profile;
pub use rule::{Rule, Violation};
pub use wire::seal;
