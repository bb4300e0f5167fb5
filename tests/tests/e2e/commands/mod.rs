//! The commands of `mlx4ctl` that read one adapter.

mod capture;
mod counters;
mod doctor;
mod mlx4ctl;
