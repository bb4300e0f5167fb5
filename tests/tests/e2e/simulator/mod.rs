//! `mlx4sim` as its users run it.

mod fabric;
mod run;
mod tap;
