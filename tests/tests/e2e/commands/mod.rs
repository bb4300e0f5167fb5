//! The commands of `mlx4ctl` that read one adapter.

mod capture;
mod capture_files;
mod counters;
mod doctor;
mod doctor_link;
mod evidence;
mod extcap;
mod mlx4ctl;
mod monitoring;
mod objects;
