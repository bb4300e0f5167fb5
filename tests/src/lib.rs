//! What the end-to-end tests share. They need `cargo xtask build --dev` to have run.
//!
//! A test drives the built `.sys` in one of two ways:
//!
//! - in its own process, through [`mlx4sim::Machine`], which is fast and repeatable;
//! - as a user would, through [`Run`], when OpenSM, `mlx4ctl` or the command line take part.
//!
//! Helpers panic with an explanation instead of returning errors.

mod mlx4ctl;
mod paths;
mod run;
pub mod trace_text;
pub mod tshark;

pub use mlx4ctl::Mlx4ctl;
pub use mlx4sim::g_stat;
pub use paths::{checkout, data, program, tool};
pub use run::{Outcome, Run, finish};

use mlx4sim::{Builder, Machine};

/// The LID that [`active`] gives port 1 of adapter 0. Each further adapter gets the next.
pub const LID: u16 = 3;

/// Starts a machine and makes port 1 of every adapter Active, without a fabric.
#[track_caller]
pub fn active(builder: Builder) -> Machine {
    let machine = builder.start().unwrap_or_else(|error| panic!("{error}"));
    for (adapter, lid) in machine.adapters().iter().zip(LID..) {
        adapter
            .activate(1, lid)
            .unwrap_or_else(|error| panic!("{error}"));
    }
    machine
}

/// The value of `Name:....value` in what a program of infiniband-diags has printed.
#[track_caller]
pub fn field<'a>(output: &'a str, name: &str) -> &'a str {
    let value = |line: &'a str| line.trim().strip_prefix(name)?.strip_prefix(':');
    match output.lines().find_map(value) {
        Some(value) => value.trim_start_matches(['.', ' ']),
        None => panic!("no {name} in\n{output}"),
    }
}
