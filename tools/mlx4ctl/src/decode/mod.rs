//! `mlx4ctl decode`: a source yields events, a filter picks some, and a view shows them.

mod event;
mod exchanges;
mod json;
mod listing;
mod output;
mod pipe;
mod progress;
mod ring;
mod source;
mod summary;

use std::io;
use std::path::PathBuf;

use anyhow::Result;

use crate::cli::Global;
use crate::stop;
use event::{Event, Selection};
use exchanges::{Exchanges, Fate, Reply};
pub use json::mad_json;
use listing::Listing;
use source::{Consumer, Totals};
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
    /// A pcap, pcapng or ERF capture or a saved ring, gzipped or not; `-` is standard input
    file: PathBuf,
    /// Print counts, round-trip times and unanswered requests instead of the MADs
    #[arg(long, short, conflicts_with_all = ["detail", "hex", "pair", "epoch"])]
    summary: bool,
    /// Print the fields of each MAD too (JSON always has them)
    #[arg(long, short = 'v', visible_alias = "verbose")]
    detail: bool,
    /// Print the bytes of each MAD too
    #[arg(long, short = 'x')]
    hex: bool,
    /// Add each reply's round-trip time, and a line for each request that got none
    #[arg(long)]
    pair: bool,
    /// Give times in seconds since 1970, not since the first MAD
    #[arg(long)]
    epoch: bool,
    #[command(flatten)]
    conditions: crate::filter::Conditions,
}

/// One way to present what was read.
trait View {
    /// The time of the first event, whether or not it passes the filter.
    fn start(&mut self, _time_ns: u64) {}
    /// A MAD or a failed completion that passed the filter.
    fn event(&mut self, event: &Event<'_>, reply: Reply) -> io::Result<()>;
    /// A request whose reply will not be seen.
    fn fate(&mut self, fate: &Fate) -> io::Result<()>;
    fn flush(&mut self) -> io::Result<()>;
    fn finish(&mut self, totals: &Totals) -> io::Result<()>;
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let selection = Selection {
        adapter: global.adapter,
        filter: args.conditions.filter(global.port)?.unwrap_or_default(),
    };
    let keys = global.keys();
    stop::on_ctrl_c()?;
    if args.summary {
        Pipeline::new(args, selection, Summary::new(global.json))?.run(args)
    } else {
        Pipeline::new(args, selection, Listing::new(args, global.json, keys))?.run(args)
    }
}

struct Pipeline<V> {
    selection: Selection,
    exchanges: Option<Exchanges>,
    view: V,
    is_started: bool,
    /// Some MAD did not say which adapter and port it passed.
    saw_unplaced: bool,
}

impl<V: View> Pipeline<V> {
    fn new(args: &Args, selection: Selection, view: V) -> Result<Self> {
        Ok(Self {
            selection,
            exchanges: (args.summary || args.pair)
                .then(Exchanges::new)
                .transpose()?,
            view,
            is_started: false,
            saw_unplaced: false,
        })
    }

    fn run(mut self, args: &Args) -> Result<()> {
        // A bar between scrolling lines would only be in the way.
        let show_progress = args.summary || !output::is_terminal();
        let outcome = source::read(&args.file, show_progress, &mut self);
        // What was read before a failure is still shown.
        self.view.flush()?;
        let mut totals = outcome?;
        if let Some(exchanges) = &mut self.exchanges {
            exchanges.finish(&mut self.view)?;
        }
        self.view.finish(&totals)?;
        if self.saw_unplaced
            && (self.selection.adapter.is_some() || self.selection.filter.port.is_some())
        {
            totals.warn("MADs whose adapter and port the capture does not record were left out");
        }
        totals.warnings.iter().for_each(crate::output::warn);
        totals.failure.map_or(Ok(()), Err)
    }
}

impl<V: View> Consumer for Pipeline<V> {
    #[inline]
    fn event(&mut self, event: &Event<'_>) -> io::Result<()> {
        if !std::mem::replace(&mut self.is_started, true) {
            self.view.start(event.time_ns);
        }
        self.saw_unplaced |= event.origin.is_none();
        if !self.selection.passes_exchange(event) {
            return Ok(());
        }
        let reply = match &mut self.exchanges {
            Some(exchanges) => exchanges.observe(event, &mut self.view)?,
            None => Reply::Unrelated,
        };
        if self.selection.passes_packet(event) {
            self.view.event(event, reply)?;
        }
        Ok(())
    }

    fn gap(&mut self) -> io::Result<()> {
        match &mut self.exchanges {
            Some(exchanges) => exchanges.gap(&mut self.view),
            None => Ok(()),
        }
    }

    fn idle(&mut self) -> io::Result<()> {
        self.view.flush()
    }
}
