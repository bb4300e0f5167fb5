//! `mlx4ctl capture`.

pub mod extcap;
mod files;
mod recorder;
mod rotation;

use std::io::{self, IsTerminal};
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde_json::json;

use crate::options::{Global, Usage};
use crate::records::{Selection, Source};
use crate::{output, stop};
use files::Files;
use recorder::Recorder;
use rotation::Rule;

#[derive(clap::Args)]
#[command(after_help = "\
While this runs the adapters record both directions, whatever their flags.
An old FILE stays as it is until something has been captured.

Examples:
  mlx4ctl capture -w mads.pcapng                Until Ctrl-C
  mlx4ctl capture -w sweep.pcapng -- opensm -o  While a command runs
  mlx4ctl capture -w - | wireshark -k -i -      Live in Wireshark
  mlx4ctl capture -w last.pcapng --ring         What the flight recorder holds
  mlx4ctl capture -w night.pcapng -b filesize:10000 -b files:20")]
pub struct Args {
    /// The pcapng file; - is standard output
    #[arg(long, short, value_name = "FILE")]
    write: PathBuf,
    /// Go on in a new file after filesize:KB, packets:N, duration:SECONDS or interval:SECONDS, and keep files:N
    #[arg(long, short = 'b', value_name = "RULE", value_parser = Rule::parse)]
    ring_buffer: Vec<Rule>,
    #[command(flatten)]
    records: Selection,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let (is_stream, rules) = (output::is_stdout(&args.write), &args.ring_buffer[..]);
    let is_series = !rules.is_empty();
    if is_stream && io::stdout().is_terminal() {
        bail!(Usage(
            "a capture is binary: pipe it to a program, or name a file".into()
        ));
    } else if is_stream && is_series {
        bail!(Usage("--ring-buffer needs a file".into()));
    } else if is_series && rules.iter().all(|rule| rule.files().is_some()) {
        bail!(Usage(
            "files:N needs a rule for when a file ends, such as -b filesize:10000".into()
        ));
    }
    let source = Source::attach(&args.records, global)?;
    let files = if is_stream {
        stop::on_closed_output();
        Files::stream(&args.write, io::stdout())
    } else {
        Files::new(&args.write, rules)
    };
    let mut recorder = Recorder::start(files, &source.adapters, !args.records.ring, global.keys())?;
    args.records.announce();
    let ended = source.read(&mut |adapter, event| recorder.add(adapter, event));
    recorder.finish(ended.is_err())?;

    let totals = &recorder.totals;
    let mut summary = json!({ "packets": totals.packets, "lost": totals.lost });
    let mut text = format!(
        "Packets captured: {}. Records lost: {}.",
        totals.packets, totals.lost
    );
    if totals.interruptions != 0 {
        summary["interruptions"] = totals.interruptions.into();
        text += &format!(" Times that an adapter was gone: {}.", totals.interruptions);
    }
    if is_series {
        let files = &recorder.files;
        summary["files"] = files
            .kept
            .iter()
            .map(|path| path.to_string_lossy())
            .collect();
        text += &format!(
            " Files: {}, up to {}.",
            files.kept.len(),
            files.current().display()
        );
    }
    if totals.kept_old_file {
        summary["kept_old_file"] = true.into();
        output::warn(format_args!(
            "no packet was captured, so {} is left as it was",
            args.write.display()
        ));
    }
    if global.json && !is_stream {
        output::print_json(&summary)?;
    } else {
        output::inform(text);
    }
    ended
}
