//! `mlx4ctl trace`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::io::Write;

use anstyle::Style;
use anyhow::Result;
use ib_mad::Keys;
use mlx4_trace::{Changed, Kind, Outcome, Pairing, Record, Request, Sighting, StatFlags, text};
use serde_json::{Map, Value, json};

use crate::cli::Global;
use crate::records::{Event, Selection, Source};
use crate::table::{BAD, HEADING, WARNING};
use crate::{decode, output, stop};

/// Requests of one adapter that are followed at once.
const WAITING_REQUESTS: usize = 4096;

#[derive(clap::Args)]
#[command(after_help = "\
While this runs the adapters record both directions, whatever their flags.

Examples:
  mlx4ctl trace                              Follow every adapter
  mlx4ctl trace --show mad,data              With each attribute decoded
  mlx4ctl trace -- mlx4ctl smp NodeInfo 0,1  The packets of one command
  mlx4ctl trace --ring --json                The flight recorder, one object a line")]
pub struct Args {
    /// The blocks to print, named as for `flags`
    #[arg(long, value_name = "FLAGS", default_value = "mad")]
    show: StatFlags,
    #[command(flatten)]
    records: Selection,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let source = Source::attach(&args.records, global)?;
    stop::on_closed_output();
    let mut printer = Printer {
        json: global.json,
        keys: global.keys(),
        flags: args.show | StatFlags::RECV | StatFlags::PAIR,
        pending: Vec::new(),
    };
    let mut adapters = BTreeMap::new();
    source.read(&mut |adapter, event| {
        let pairing = match adapters.entry(adapter) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Pairing::new(WAITING_REQUESTS)?),
        };
        printer.print(adapter, pairing, event)
    })
}

struct Printer {
    json: bool,
    keys: Keys,
    flags: StatFlags,
    /// What has been printed since the last pause.
    pending: Vec<u8>,
}

impl Printer {
    fn print(&mut self, adapter: u32, pairing: &mut Pairing, event: Event<'_>) -> Result<()> {
        match event {
            Event::Record(record) => {
                self.overdue(adapter, pairing, record.origin().uptime_ns)?;
                match record
                    .mad()
                    .map(|mad| pairing.observe(&Sighting::of(record), mad))
                {
                    Some(Outcome::Answered(request)) => {
                        self.record(adapter, record, Some(&request))
                    }
                    _ => self.record(adapter, record, None),
                }
            }
            Event::Lost(records) => {
                pairing.forget();
                self.lost(adapter, records)
            }
            Event::CaughtUp(uptime_ns) => self.overdue(adapter, pairing, uptime_ns),
            Event::Pause => Ok(anstream::stdout().write_all(&std::mem::take(&mut self.pending))?),
        }
    }

    fn record(&mut self, adapter: u32, record: &Record, answered: Option<&Request>) -> Result<()> {
        if record.is_hidden() {
            return Ok(());
        }
        if self.json {
            let mut object = record_json(adapter, record, self.keys);
            if let Some(request) = answered {
                let round_trip_ns = request.round_trip_ns(&Sighting::of(record));
                extend(
                    &mut object,
                    json!({ "request_sequence": request.first.id, "round_trip_ns": round_trip_ns }),
                );
            }
            return output::json_line(&mut self.pending, &object);
        }
        let is_error = matches!(record.kind(), Kind::Failed(_))
            || record.as_event().is_some_and(|event| event.is_error())
            || record.mad().is_some_and(|mad| mad.is_error());
        let (flags, keys) = (self.flags, self.keys);
        self.text(if is_error { BAD } else { HEADING }, |out| {
            text::write_record(out, record, flags, keys, answered)
        })
    }

    fn overdue(&mut self, adapter: u32, pairing: &mut Pairing, uptime_ns: u64) -> Result<()> {
        while let Some(request) = pairing.pop_unanswered(uptime_ns) {
            if self.json {
                output::json_line(&mut self.pending, &unanswered_json(adapter, &request))?;
            } else {
                self.text(BAD, |out| text::write_unanswered(out, &request))?;
            }
        }
        Ok(())
    }

    fn lost(&mut self, adapter: u32, records: u64) -> Result<()> {
        if self.json {
            return output::json_line(
                &mut self.pending,
                &json!({ "event": "lost", "adapter": adapter, "lost": records }),
            );
        }
        self.text(WARNING, |out| {
            writeln!(out, "adapter {adapter} lost {records} records")
        })
    }

    /// Prints what `write` writes, with its first line in `style`.
    fn text(
        &mut self,
        style: Style,
        write: impl FnOnce(&mut dyn fmt::Write) -> fmt::Result,
    ) -> Result<()> {
        let mut lines = String::new();
        write(&mut lines)?;
        if let Some((first, rest)) = lines.split_once('\n') {
            write!(self.pending, "{style}{first}{style:#}\n{rest}")?;
        }
        Ok(())
    }
}

/// What changed, or why the adapter failed. A value appears only if it changed.
pub fn event_json(event: &mlx4_trace::Event) -> Value {
    match event {
        mlx4_trace::Event::Port(change) => {
            let changed: Vec<_> = change.changed.names().collect();
            let mut object = json!({ "event": "port", "port": change.port, "changed": changed });
            for (bit, key, value) in [
                (Changed::STATE, "state", json!(change.state.name())),
                (Changed::LID, "lid", json!(change.lid)),
                (Changed::MANAGER, "sm_lid", json!(change.sm_lid)),
            ] {
                if change.changed.contains(bit) {
                    object[key] = value;
                }
            }
            object
        }
        mlx4_trace::Event::Failed(cause) => {
            json!({ "event": "adapter_failed", "cause": cause.to_string() })
        }
        mlx4_trace::Event::Restarted => json!({ "event": "adapter_restarted" }),
    }
}

/// A packet, a failed completion or an event.
pub fn record_json(adapter: u32, record: &Record, keys: Keys) -> Map<String, Value> {
    if let Some(event) = record.as_event() {
        let mut object = Map::new();
        extend(&mut object, event_json(&event));
        extend(
            &mut object,
            json!({ "adapter": adapter, "sequence": record.sequence(), "uptime_ns": record.origin().uptime_ns, "unix_time_ns": record.unix_time_ns() }),
        );
        return object;
    }
    let mut object = record
        .mad()
        .map(|mad| decode::mad_json(mad, keys))
        .unwrap_or_default();
    extend(
        &mut object,
        sighting_json("packet", adapter, &Sighting::of(record)),
    );
    extend(
        &mut object,
        json!({ "unix_time_ns": record.unix_time_ns() }),
    );
    if let Kind::Failed(failure) = record.kind() {
        extend(
            &mut object,
            json!({ "event": "failed", "syndrome": failure.syndrome, "cause": failure.cause() }),
        );
    }
    if let Some(header) = record.wire_header() {
        let (lrh, pkey) = (header.lrh, header.bth.pkey);
        extend(
            &mut object,
            json!({ "slid": lrh.source_lid, "dlid": lrh.destination_lid, "sl": lrh.service_level, "pkey": pkey }),
        );
    }
    object
}

fn unanswered_json(adapter: u32, request: &Request) -> Map<String, Value> {
    let mut object = decode::mad_json(&request.mad(), Keys::Masked);
    // Pairing keeps only the header and the route.
    object.retain(|key, _| !matches!(key.as_str(), "header" | "data" | "records"));
    extend(
        &mut object,
        sighting_json("unanswered", adapter, &request.first),
    );
    extend(&mut object, json!({ "tries": request.tries }));
    object
}

fn sighting_json(event: &str, adapter: u32, seen: &Sighting) -> Value {
    json!({
        "event": event,
        "adapter": adapter,
        "port": seen.port,
        "qp": seen.qp,
        "direction": seen.direction.map(|direction| direction.name()),
        "sequence": seen.id,
        "uptime_ns": seen.time_ns,
    })
}

fn extend(object: &mut Map<String, Value>, more: Value) {
    if let Value::Object(more) = more {
        object.extend(more);
    }
}
