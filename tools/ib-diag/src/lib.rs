//! Walks an InfiniBand fabric and says what is wrong with it.
//!
//! Nothing here does I/O: requests go through a [`Transport`]. [`walk`] reads a [`Fabric`];
//! [`diagnose`], [`compare`] and [`map::svg`] work on that.

#![forbid(unsafe_code)]

mod compare;
mod diagnose;
mod fabric;
mod finding;
mod identity;
pub mod link;
pub mod map;
pub mod perf;
pub mod port;
pub mod route;
mod target;
mod transport;
mod walk;

pub use compare::{compare, name_silent_nodes};
pub use diagnose::diagnose;
pub use fabric::{Fabric, Link, Manager, Node};
pub use finding::{Finding, Severity};
pub use ib_topology::{End, NodeType};
pub use identity::{Identity, Name};
pub use target::{Target, unicast_lid};
pub use transport::{Answer, Failure, Progress, Request, Session, Transport};
pub use walk::walk;
