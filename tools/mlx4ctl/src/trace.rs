//! `mlx4ctl trace`.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::fmt;
use std::io::Write;

use anstyle::Style;
use anyhow::Result;
use ib_mad::Keys;
use ib_mad::exchange::{Exchange, Outcome};
use mlx4_trace::{Exchanges, Heading, Kind, Observed, Record, Request, StatFlags, text};
use serde_json::{Map, Value, json};

use crate::options::Global;
use crate::records::{EXCHANGES, Event, Selection, Source};
use crate::table::{BAD, HEADING, WARNING};
use crate::{decode, output, stop};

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
    args.records.announce();
    let mut printer = Printer {
        json: global.json,
        keys: global.keys(),
        flags: args.show | StatFlags::RECV | StatFlags::PAIR,
        is_live: !args.records.ring,
        pending: Vec::new(),
        without_replies: 0,
        undecided: 0,
    };
    let mut adapters = BTreeMap::new();
    let result = source.read(&mut |adapter, event| {
        let exchanges = match adapters.entry(adapter) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => new.insert(Exchanges::new(EXCHANGES)?),
        };
        printer.print(adapter, exchanges, event)
    });
    text::undecided(printer.without_replies, printer.undecided).for_each(output::warn);
    result
}

struct Printer {
    json: bool,
    keys: Keys,
    flags: StatFlags,
    /// Otherwise verdicts wait for the end, by when every late reply and slow retry is known.
    is_live: bool,
    /// What has been printed since the last pause.
    pending: Vec<u8>,
    /// Requests that are undecided because replies were not recorded, and for other causes.
    without_replies: u64,
    undecided: u64,
}

impl Printer {
    fn print(&mut self, adapter: u32, exchanges: &mut Exchanges, event: Event<'_>) -> Result<()> {
        match event {
            Event::Record(record) => {
                exchanges.advance_to(record);
                self.overdue(adapter, exchanges)?;
                let mut evicted = Ok(());
                let observed = exchanges.observe(record, &mut |outcome, exchange| {
                    evicted = self.verdict(adapter, outcome, exchange);
                });
                evicted.and_then(|()| self.record(adapter, record, &observed))
            }
            Event::Lost(records) => {
                exchanges.gap();
                self.lost(adapter, records)
            }
            Event::Gap | Event::Removed | Event::Returned(_) => {
                exchanges.gap();
                Ok(())
            }
            Event::End => {
                while let Some((outcome, exchange)) = exchanges.pop_at_end() {
                    self.verdict(adapter, outcome, exchange)?;
                }
                Ok(())
            }
            Event::CaughtUp(uptime_ns) => {
                exchanges.advance(uptime_ns);
                self.overdue(adapter, exchanges)
            }
            Event::Pause => Ok(anstream::stdout().write_all(&std::mem::take(&mut self.pending))?),
        }
    }

    fn record(&mut self, adapter: u32, record: &Record, observed: &Observed) -> Result<()> {
        if record.is_hidden() {
            return Ok(());
        }
        if self.json {
            let mut object = record_json(adapter, record, self.keys);
            if let Some(answer) = observed.answer {
                extend(
                    &mut object,
                    json!({ "request_sequence": answer.request, "round_trip_ns": answer.round_trip_ns }),
                );
            }
            let marks = [
                ("late", observed.answer.is_some_and(|answer| answer.is_late)),
                ("retry", observed.is_retry),
            ];
            object.extend(
                marks
                    .into_iter()
                    .filter(|mark| mark.1)
                    .map(|(key, _)| (key.into(), true.into())),
            );
            return output::json_line(&mut self.pending, &object);
        }
        let is_error = matches!(record.kind(), Kind::Failed(_))
            || record.as_event().is_some_and(|event| event.is_error())
            || record.mad().is_some_and(|mad| mad.is_error());
        let (flags, keys) = (self.flags, self.keys);
        self.text(if is_error { BAD } else { HEADING }, |out| {
            text::write_record(out, record, flags, keys, observed.answer)
        })
    }

    fn overdue(&mut self, adapter: u32, exchanges: &mut Exchanges) -> Result<()> {
        while self.is_live
            && let Some((outcome, exchange)) = exchanges.pop_overdue()
        {
            self.verdict(adapter, outcome, exchange)?;
        }
        Ok(())
    }

    fn verdict(
        &mut self,
        adapter: u32,
        outcome: Outcome,
        exchange: &Exchange<Request>,
    ) -> Result<()> {
        match outcome {
            Outcome::Unanswered | Outcome::Incomplete if self.json => {
                output::json_line(&mut self.pending, &verdict_json(adapter, outcome, exchange))?;
            }
            Outcome::Undecided if exchange.request.covers_reply => self.undecided += 1,
            Outcome::Undecided => self.without_replies += 1,
            _ => self.text(BAD, |out| text::write_verdict(out, outcome, exchange))?,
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

/// A packet, a failed completion or an event.
pub fn record_json(adapter: u32, record: &Record, keys: Keys) -> Map<String, Value> {
    if let Some(event) = record.as_event() {
        let mut object = Map::new();
        extend(&mut object, decode::event_json(&event));
        extend(
            &mut object,
            json!({ "adapter": adapter, "sequence": record.sequence(), "uptime_ns": record.origin().uptime_ns, "unix_time_ns": record.unix_time_ns() }),
        );
        return object;
    }
    let heading = Heading::of(record);
    let summary = (record.mad().zip(record.lids())).map(|(mad, lids)| heading.summary(mad, lids));
    let mut object = summary
        .map(|summary| decode::summary_json(summary, keys))
        .unwrap_or_default();
    extend(&mut object, heading_json("packet", adapter, &heading));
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

fn verdict_json(
    adapter: u32,
    outcome: Outcome,
    exchange: &Exchange<Request>,
) -> Map<String, Value> {
    let request = &exchange.request;
    let mut object = decode::summary_json(
        request.heading.summary(&request.mad, request.lids),
        Keys::Masked,
    );
    object.retain(|key, _| !matches!(key.as_str(), "header" | "data" | "records"));
    extend(
        &mut object,
        heading_json(outcome.name(), adapter, &request.heading),
    );
    let mut more =
        json!({ "tries": exchange.tries(), "slid": request.lids.0, "dlid": request.lids.1 });
    if let Some(transfer) = exchange
        .transfer()
        .filter(|_| outcome == Outcome::Incomplete)
    {
        decode::add_transfer(&mut more, transfer);
    }
    extend(&mut object, more);
    object
}

fn heading_json(event: &str, adapter: u32, heading: &Heading) -> Value {
    json!({
        "event": event,
        "adapter": adapter,
        "port": heading.port,
        "qp": heading.qp,
        "direction": heading.direction.name(),
        "sequence": heading.sequence,
        "uptime_ns": heading.uptime_ns,
    })
}

fn extend(object: &mut Map<String, Value>, more: Value) {
    if let Value::Object(more) = more {
        object.extend(more);
    }
}
