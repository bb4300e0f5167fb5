//! `mlx4ctl port`.

use std::io::Write;

use anyhow::Result;
use ib_diag::Target;
use ib_diag::port::{self, Change};
use ib_diag::route::Tracer;
use ib_mad::PortInfo;
use serde_json::json;

use crate::options::Global;
use crate::remote::{self, Connection, MKey, Timing};
use crate::{number, output};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mlx4ctl port 12 7 disable   Port 7 of the switch at LID 12
  mlx4ctl port 0,1 7 enable   Port 7 of the switch on this adapter's port 1
  mlx4ctl port 0 1 reset --force  This adapter's own port 1")]
pub struct Args {
    /// The node: a LID or a route, as `smp` takes them
    #[arg(value_parser = remote::parse_target)]
    target: Target,
    /// The number of its port
    #[arg(value_name = "PORT", value_parser = number::parse::<u8>)]
    number: u8,
    action: Action,
    /// Go on even if that cuts a link which this command uses
    #[arg(long, short)]
    force: bool,
    #[command(flatten)]
    key: MKey,
    #[command(flatten)]
    timing: Timing,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Action {
    /// Let a disabled port bring its link up
    Enable,
    /// Take the link down, and keep it down
    Disable,
    /// Take the link down, so that it trains again
    Reset,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let own_port = (args.target == Target::LOCAL).then_some(args.number);
    let mut connection = Connection::to(global, &args.target, own_port, args.timing)?;
    let mut tracer = Tracer {
        session: &mut connection.session(),
        m_key: args.key.m_key,
    };
    let (action, done) = match args.action {
        Action::Enable => (port::Action::Enable, "enabled"),
        Action::Disable => (port::Action::Disable, "disabled"),
        Action::Reset => (port::Action::Reset, "reset"),
    };
    let Change {
        node,
        before,
        after,
        was_sent,
    } = port::change(&mut tracer, &args.target, args.number, action, args.force)?;
    if global.json {
        let state = |info: &PortInfo| json!({ "state": info.state().name(), "physical_state": info.physical_state().name() });
        return output::print_json(&json!({
            "guid": remote::guid(node.identity.guid),
            "description": node.description,
            "port": args.number,
            "changed": was_sent,
            "before": state(&before),
            "after": after.as_ref().map(state),
        }));
    }
    let port = format!("{} port {}", node.name(), args.number);
    let before = format!("{} ({})", before.state(), before.physical_state());
    let mut out = anstream::stdout();
    match (was_sent, after) {
        (false, _) => writeln!(out, "{port} is already {done}: {before}.")?,
        (true, Some(_)) => writeln!(out, "{port} has been {done}. It was {before}.")?,
        (true, None) => writeln!(
            out,
            "{port} no longer answers, as expected once it is {done}. It was {before}."
        )?,
    }
    Ok(())
}
