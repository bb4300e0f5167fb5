//! Measures the cost of tracing, each figure beside a baseline from the same run,
//! and prints the table of docs/development/performance.md.

mod decode;
mod fabric;
mod linux;
mod mads;
mod original;
mod post;
mod programs;
mod rig;

mod sweep;
mod table;

use std::alloc::System;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

/// Counts allocations, to show that a post makes none.
#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

/// Prints the benchmark table. A missed target is marked there, and is not an error.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    /// The groups of rows to measure; by default all
    groups: Vec<Group>,
    /// The mlx4sim of commit 2778ddb, whose relay is then the baseline of a sweep in `mads`
    #[arg(long, value_name = "FILE")]
    relay: Option<PathBuf>,
    /// Only post, for callgrind to count
    #[arg(long, hide = true)]
    counted: Option<post::Counted>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Group {
    // First, while this process is small: a child's peak memory starts from its parent's.
    /// mlx4ctl decode beside tshark
    Decode,
    /// mlx4ctl fabric beside infiniband-diags
    Fabric,
    /// The post path and the debugger calls
    Post,
    /// OpenSM sweeps of a large fabric
    Sweep,
    /// Large RMPP transfers
    Mads,
    /// Register accesses and DMA memory beside Linux's driver
    Linux,
}

fn measure(group: Group, relay: Option<&Path>) -> Result<Vec<table::Row>> {
    let scratch = tempfile::tempdir()?;
    match group {
        Group::Decode => decode::rows(scratch.path()),
        Group::Fabric => fabric::rows(scratch.path()),
        Group::Post => post::rows(scratch.path()),
        Group::Sweep => sweep::rows(scratch.path()),
        Group::Mads => mads::rows(scratch.path(), relay),
        Group::Linux => linux::rows(),
    }
}

fn main() -> Result<ExitCode> {
    let Arguments {
        groups,
        relay,
        counted,
    } = Arguments::parse();
    if let Some(counted) = counted {
        return post::run_counted(counted).map(|()| ExitCode::SUCCESS);
    }
    println!("{}", table::HEADING);
    let mut status = ExitCode::SUCCESS;
    let wanted = |group: &&Group| groups.is_empty() || groups.contains(group);
    for &group in Group::value_variants().iter().filter(wanted) {
        match measure(group, relay.as_deref()) {
            Ok(rows) => rows.iter().for_each(|row| println!("{row}")),
            Err(error) => {
                eprintln!("error: {error:#}");
                status = ExitCode::FAILURE;
            }
        }
    }
    Ok(status)
}
