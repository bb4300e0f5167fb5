//! The command line.

use clap::{Parser, Subcommand};

use crate::decode;

/// Shows the management traffic, counters and state of ConnectX adapters run by mlx4_bus
#[derive(Parser)]
#[command(version)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

/// The options of every command.
#[derive(clap::Args)]
#[command(next_help_heading = "Common options")]
pub struct Global {
    /// Only this adapter, as `status` numbers them
    #[arg(long, short, global = true, value_name = "N")]
    pub adapter: Option<u32>,
    /// Only this port
    #[arg(long, short, global = true, value_name = "N", value_parser = clap::value_parser!(u8).range(1..=2))]
    pub port: Option<u8>,
    /// Print JSON, whose keys are stable
    #[arg(long, global = true)]
    pub json: bool,
    /// Show M_Key, SM_Key and the other management keys, which are otherwise masked
    #[arg(long, global = true)]
    pub show_keys: bool,
}

#[derive(Subcommand)]
pub enum Command {
    /// Read a capture, or a ring saved from a debugger; needs no driver
    Decode(decode::Args),
}
