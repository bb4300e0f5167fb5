//! The command line of `mlx4_bus`.

mod capture;
mod cli;
mod counters;
mod decode;
mod device;
mod doctor;
mod dump;
mod fabric;
mod filter;
mod finding;
mod flags;
mod notes;
mod number;
mod objects;
mod options;
mod output;
mod perf;
mod port;
mod progress;
mod records;
mod remote;
mod route;
mod sa;
mod smp;
mod status;
mod stop;
mod table;
mod trace;
mod watch;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};

use cli::{Cli, Command};
use options::Usage;
use table::BAD;

fn main() -> ExitCode {
    let result = if capture::extcap::is_called() {
        capture::extcap::run()
    } else {
        run(&Cli::parse())
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            output::inform(format_args!("{BAD}error:{BAD:#} {error:#}"));
            if let Some(advice) = device::advice(&error) {
                output::inform(advice);
            }
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

fn run(Cli { global, command }: &Cli) -> anyhow::Result<()> {
    match command {
        Command::Status => status::run(global),
        Command::Flags(args) => flags::run(args, global),
        Command::Filter(args) => filter::run(args, global),
        Command::Trace(args) => trace::run(args, global),
        Command::Capture(args) => capture::run(args, global),
        Command::Decode(args) => decode::run(args, global),
        Command::Smp(args) => smp::run(args, global),
        Command::Fabric(args) => fabric::run(args, global),
        Command::Perf(args) => perf::run(args, global),
        Command::Sa(args) => sa::run(args, global),
        Command::Route(args) => route::run(args, global),
        Command::Port(args) => port::run(args, global),
        Command::Counters(args) => counters::run(args, global),
        Command::Dump(args) => dump::run(args, global),
        Command::Objects => objects::run(global),
        Command::Doctor => doctor::run(global),
        Command::Completions { shell } => {
            // The generator panics if it cannot write, so it gets a buffer.
            let mut script = Vec::new();
            clap_complete::generate(*shell, &mut Cli::command(), "mlx4ctl", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
    }
}

/// Whether whoever read our output has seen enough.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.chain().any(|cause| {
        let io = cause.downcast_ref::<io::Error>().map(io::Error::kind);
        let json = cause
            .downcast_ref()
            .and_then(serde_json::Error::io_error_kind);
        io.or(json) == Some(io::ErrorKind::BrokenPipe)
    })
}
