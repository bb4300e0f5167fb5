//! What lasts from one start of the firmware to its stop, and sends firmware commands.
//! All of it runs at `PASSIVE_LEVEL`.

mod accumulator;
mod agent;
mod counters;
mod link_reader;
mod open_port;
mod port_type;
mod queue_set;
mod running;
mod sma;
mod watchdog;

pub use self::running::{Options, Run};
pub use self::watchdog::CHECK_PERIOD;
