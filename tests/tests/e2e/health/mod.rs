//! The card's failures, and what the driver does about them.

mod dumps;
mod events;
mod fault_sweeps;
mod survival;
mod watchdog;
