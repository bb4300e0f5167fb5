//! `mlx4ctl decode`: a source yields entries, a filter picks some, and a view shows them.

mod capture;
mod consumer;
mod counts;
mod digits;
mod entry;
mod exchanges;
mod json;
mod listing;
mod mad_json;
mod output;
mod pipe;
mod pipeline;
mod progress;
mod ring;
mod selection;
mod senders;
mod source;
mod summary;
mod tables;

use std::path::PathBuf;

use anyhow::Result;

use crate::options::Global;
use crate::stop;
pub use json::{add_transfer, event_json};
use listing::Listing;
pub use mad_json::{mad_json, summary_json};
use pipeline::Pipeline;
use selection::Selection;
use summary::Summary;

const EXAMPLES: &str = "\
Examples:
  mlx4ctl decode sweep.pcapng                    One line for each MAD
  mlx4ctl decode --summary sweep.pcap.gz         Counts, round-trip times, unanswered requests
  mlx4ctl decode -v --attribute PortInfo ring.bin
  mlx4ctl capture -w - | mlx4ctl decode --pair -";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// A pcap, pcapng or ERF capture or a saved ring, also as gzip, zstd or lz4; `-` is standard input
    file: PathBuf,
    /// Print counts, round-trip times and unanswered requests instead of the MADs
    #[arg(long, short, conflicts_with_all = ["detail", "hex", "pair", "epoch"])]
    summary: bool,
    #[command(flatten)]
    listing: listing::Options,
    #[command(flatten)]
    conditions: crate::filter::Conditions,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let selection = Selection {
        adapter: global.adapter,
        filter: args.conditions.filter(global.port)?.unwrap_or_default(),
    };
    stop::on_ctrl_c()?;
    if args.summary {
        Pipeline::new(selection, Summary::new(global.json)).run(&args.file)
    } else {
        let listing = Listing::new(args.listing, global.json, global.keys());
        Pipeline::new(selection, listing).run(&args.file)
    }
}
