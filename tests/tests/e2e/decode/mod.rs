//! `mlx4ctl decode`, as a user runs it.

mod forms;
mod libibmad;
mod listing;
mod ring;
mod support;
mod sweeps;
mod wireshark;
mod worked_cases;
