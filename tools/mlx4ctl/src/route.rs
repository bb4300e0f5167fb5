//! `mlx4ctl route`.

use anyhow::Result;
use ib_diag::route::{Hop, Tracer};
use serde_json::json;

use crate::options::Global;
use crate::output;
use crate::remote::{self, Connection, MKey, Timing};
use crate::table::{Cell, Table};

#[derive(clap::Args)]
#[command(after_help = "\
If the path breaks off, it shows the hops up to there and exits with 1.

Examples:
  mlx4ctl route 1 4
  mlx4ctl route 4 1  The way back, which may differ")]
pub struct Args {
    /// The LID at which the packets start
    #[arg(value_parser = remote::parse_lid)]
    source: u16,
    /// The LID to which they go
    #[arg(value_parser = remote::parse_lid)]
    destination: u16,
    #[command(flatten)]
    key: MKey,
    #[command(flatten)]
    timing: Timing,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let mut connection = Connection::for_reading(global, args.timing)?;
    let mut tracer = Tracer {
        session: &mut connection.session(),
        m_key: args.key.m_key,
    };
    let mut hops = Vec::new();
    let traced = tracer.trace(args.source, args.destination, &mut hops);
    let lid = |hop: &Hop| hop.lids.map(|lids| lids.base);
    if global.json {
        let hops = hops.iter().map(|hop| {
            json!({
                "guid": remote::guid(hop.identity.guid),
                "type": hop.identity.type_name(),
                "description": hop.description,
                "lid": lid(hop),
                "in_port": hop.in_port,
                "out_port": hop.out_port,
            })
        });
        output::print_json(&json!({
            "source": args.source,
            "destination": args.destination,
            "complete": traced.is_ok(),
            "hops": Vec::from_iter(hops),
        }))?;
    } else if !hops.is_empty() {
        let mut table = Table::new(&[">HOP", "NODE", "TYPE", ">LID", ">IN", ">OUT", "GUID"]);
        for (index, hop) in hops.iter().enumerate() {
            table.row([
                Cell::plain(index),
                Cell::plain(hop.name()),
                Cell::plain(hop.identity.type_name()),
                Cell::optional(lid(hop)),
                Cell::optional(hop.in_port),
                Cell::optional(hop.out_port),
                Cell::plain(remote::guid(hop.identity.guid)),
            ]);
        }
        table.write(&mut anstream::stdout().lock())?;
    }
    traced
}
