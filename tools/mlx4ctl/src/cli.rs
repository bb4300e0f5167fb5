//! The command line.

use clap::{Parser, Subcommand};

use crate::options::Global;
use crate::{
    capture, counters, decode, dump, fabric, filter, flags, perf, port, route, sa, smp, trace,
};

/// Shows the management traffic, counters and state of ConnectX adapters run by mlx4_bus
#[derive(Parser)]
#[command(
    version,
    after_help = "\
Examples:
  mlx4ctl doctor                  Why is there no link?
  mlx4ctl fabric                  What is wrong with the fabric?
  mlx4ctl trace                   Requests, replies and what went unanswered
  mlx4ctl capture -w mads.pcapng  The same, for Wireshark

Exit status: 0 for success, 1 for a failure, 2 for wrong usage."
)]
pub struct Cli {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Show the adapters, their slots, firmware and ports
    #[command(after_help = "Examples:\n  mlx4ctl status\n  mlx4ctl status --adapter 1 --json")]
    Status,
    /// Show or change what the driver prints to the debugger (StatFlags)
    Flags(flags::Args),
    /// Show or change which packets are traced
    Filter(filter::Args),
    /// Follow the management traffic, with no debugger
    Trace(trace::Args),
    /// Save the management traffic for Wireshark
    Capture(capture::Args),
    /// Read a capture, or a ring saved from a debugger; needs no driver
    Decode(decode::Args),
    /// Ask a node for a subnet management attribute
    Smp(smp::Args),
    /// Walk the whole fabric, and say what is wrong with it
    Fabric(fabric::Args),
    /// Show or clear another node's counters
    Perf(perf::Args),
    /// Ask the subnet administrator for a table
    Sa(sa::Args),
    /// Show the hops between two LIDs
    Route(route::Args),
    /// Enable, disable or reset a port of any node
    Port(port::Args),
    /// Show the 64-bit totals of the ports and the driver
    Counters(counters::Args),
    /// Show the card's contexts and queue entries, or write a bug report
    Dump(dump::Args),
    /// List the card's queues and memory regions by owner
    #[command(after_help = "Examples:\n  mlx4ctl objects\n  mlx4ctl objects --port 1 --json")]
    Objects,
    /// Say why there is no trace or no link
    #[command(
        after_help = "Exits with 1 if it finds a problem.\n\nExamples:\n  mlx4ctl doctor\n  mlx4ctl doctor --port 2 --json"
    )]
    Doctor,
    /// Print a completion script for a shell
    #[command(after_help = "\
Examples:
  mlx4ctl completions powershell | Out-String | Invoke-Expression
  source <(mlx4ctl completions bash)")]
    Completions { shell: clap_complete::Shell },
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    use super::*;

    #[test]
    fn every_command_has_examples_and_they_parse() {
        Cli::command().debug_assert();
        for command in Cli::command().get_subcommands() {
            let help = command
                .get_after_help()
                .map(ToString::to_string)
                .unwrap_or_default();
            let examples = help
                .lines()
                .filter_map(|line| line.strip_prefix("  mlx4ctl "));
            assert_ne!(examples.clone().count(), 0, "{}", command.get_name());
            for example in examples {
                let arguments = example
                    .split("  ")
                    .next()
                    .unwrap()
                    .split(" | ")
                    .next()
                    .unwrap();
                let parsed =
                    Cli::try_parse_from(["mlx4ctl"].into_iter().chain(arguments.split(' ')));
                assert!(parsed.is_ok(), "{example}");
            }
        }
    }
}
