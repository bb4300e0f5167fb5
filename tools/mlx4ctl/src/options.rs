//! What the command lines of all commands have in common.

use ib_mad::Keys;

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

impl Global {
    pub fn keys(&self) -> Keys {
        if self.show_keys {
            Keys::Shown
        } else {
            Keys::Masked
        }
    }
}

/// A wrong command line that the parser cannot see; like those that it can, it exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);
