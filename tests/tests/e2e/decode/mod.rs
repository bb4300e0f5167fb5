//! `mlx4ctl decode`, as a user runs it.

mod forms;
mod libibmad;
mod listing;
mod ring;
mod stored;
mod support;
mod sweeps;
mod tables;
mod verdicts;
mod wireshark;
mod worked_cases;
