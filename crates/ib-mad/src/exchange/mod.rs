//! Follows requests to their replies, and says how each exchange ended. The driver's `pair` and
//! counters, `mlx4ctl trace` and `mlx4ctl decode` all judge by this model.
//!
//! It knows Get and Set, SA's table queries, traps and reports, baseboard management, CM's
//! exchanges and RMPP transfers. It reads no clock, and allocates only in [`Tracker::new`].
//!
//! ```
//! use ib_mad::exchange::{Address, Outcome, Packet, Progress, Tracker};
//! use ib_mad::{Mad, attribute, class, method};
//!
//! let mut tracker = Tracker::new(64)?;
//! let mut outcomes = Vec::new();
//! let mut see = |mad: &Mad, source, destination, time_ns| {
//!     let packet = Packet::between(Address::lid(source), Address::lid(destination), time_ns);
//!     tracker.observe(&packet, mad, || "the query", |progress, exchange| {
//!         if let Progress::Settled(outcome) = progress {
//!             outcomes.push((exchange.request, outcome));
//!         }
//!     });
//! };
//! let mut mad = Mad::get(class::SUBN_ADM, attribute::PATH_RECORD, 0, 7);
//! see(&mad, 2, 1, 0);
//! mad.set_method(method::GET_RESP);
//! see(&mad, 1, 2, 2_500_000_000);
//! assert_eq!(outcomes, [("the query", Outcome::Late)]);
//! # Ok::<(), std::collections::TryReserveError>(())
//! ```

mod message;
mod packet;
mod state;
mod steps;
mod table;
mod tracker;
mod transfer;

pub use packet::{Address, MadWords, Packet};
pub use state::{Exchange, Outcome, TIMEOUT_NS};
pub use steps::Progress;
pub use tracker::Tracker;
pub use transfer::Transfer;
