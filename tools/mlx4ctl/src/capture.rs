//! `mlx4ctl capture`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use anyhow::{Context, Result, bail};
use ib_capture::{Direction, Origin, Writer};
use mlx4_trace::Record;
use serde_json::json;

use crate::cli::{Global, Usage};
use crate::records::{Event, Selection, Source};
use crate::{output, stop};

#[derive(clap::Args)]
#[command(after_help = "\
While this runs the adapters record both directions, whatever their flags.

Examples:
  mlx4ctl capture -w mads.pcapng                Until Ctrl-C
  mlx4ctl capture -w sweep.pcapng -- opensm -o  While a command runs
  mlx4ctl capture -w - | wireshark -k -i -      Live in Wireshark
  mlx4ctl capture -w last.pcapng --ring         What the flight recorder holds")]
pub struct Args {
    /// The pcapng file; - is standard output
    #[arg(long, short, value_name = "FILE")]
    write: PathBuf,
    #[command(flatten)]
    records: Selection,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let streaming = output::is_stdout(&args.write);
    if streaming && io::stdout().is_terminal() {
        bail!(Usage(
            "a capture is binary: pipe it to a program, or name a file".into()
        ));
    }
    // The file is created last, so that a refusal leaves an earlier capture alone.
    let source = Source::attach(&args.records, global)?;
    if streaming {
        stop::on_closed_output();
    }
    let cannot_write = || format!("cannot write {}", args.write.display());
    let mut capture =
        Capture::start(output::create(&args.write)?, &source, global).with_context(cannot_write)?;
    let ended =
        source.read(&mut |adapter, event| capture.add(adapter, event).with_context(cannot_write));

    let Capture {
        mut writer,
        packets,
        lost,
        last_time_ns,
    } = capture;
    let now_ns = SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_nanos() as u64);
    writer
        .finish(now_ns.max(last_time_ns))
        .with_context(cannot_write)?;
    if global.json && !streaming {
        output::print_json(&json!({ "packets": packets, "lost": lost }))?;
    } else {
        output::remark(format_args!(
            "Packets captured: {packets}. Records lost: {lost}."
        ));
    }
    ended
}

struct Capture<W> {
    writer: Writer<W>,
    packets: u64,
    lost: u64,
    last_time_ns: u64,
}

impl<W: Write> Capture<W> {
    fn start(out: W, source: &Source<'_>, global: &Global) -> io::Result<Self> {
        let mut writer = Writer::new(out, global.keys())?;
        for &(adapter, port) in &source.ports {
            writer.add_port(Origin { adapter, port }, None)?;
        }
        writer.get_mut().flush()?;
        Ok(Self {
            writer,
            packets: 0,
            lost: 0,
            last_time_ns: 0,
        })
    }

    fn add(&mut self, adapter: u32, event: Event<'_>) -> io::Result<()> {
        match event {
            Event::Record(record) => self.add_packet(adapter, record)?,
            Event::Lost(records) => {
                self.lost += records;
                self.writer.add_lost(adapter, records);
            }
            Event::CaughtUp(_) => {}
            Event::Pause => self.writer.get_mut().flush()?,
        }
        Ok(())
    }

    fn add_packet(&mut self, adapter: u32, record: &Record) -> io::Result<()> {
        let Some(header) = record.wire_header().filter(|_| !record.is_hidden()) else {
            return Ok(());
        };
        let direction = match record.direction() {
            mlx4_trace::Direction::Send => Direction::Sent,
            mlx4_trace::Direction::Receive => Direction::Received,
        };
        self.packets += 1;
        self.last_time_ns = record.unix_time_ns();
        let origin = Origin {
            adapter,
            port: record.origin().port,
        };
        self.writer.write(
            origin,
            direction,
            self.last_time_ns,
            &header,
            record.payload(),
        )
    }
}
