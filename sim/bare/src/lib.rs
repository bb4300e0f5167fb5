//! The least host that the adapter runs on: one thread, the card model and a clock that skips waits.
//! That is fast enough for runs that would take minutes through the kernel host.
//!
//! A post pays what it does in the driver: the `kmdf` crate's spin lock, and a doorbell with its
//! fence. The card hears of the doorbell at its next step, outside any measured time.

mod board;
mod host;
mod rig;

pub use board::Board;
pub use host::Bare;
pub use rig::Rig;

/// The adapter on this host.
pub type Adapter = mlx4_adapter::Adapter<Bare>;
/// One of its owners.
pub type Owner = mlx4_adapter::Owner<Bare>;
