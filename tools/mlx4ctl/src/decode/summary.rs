//! Counts, round-trip times and unanswered requests.

use std::collections::BTreeMap;
use std::io::{self, Write};

use ib_mad::names;
use serde::Serialize;

use super::View;
use super::event::Event;
use super::exchanges::{Cause, Fate, Reply};
use super::json::{self, Subject};
use super::output::{Text, microseconds};
use super::source::Totals;
use crate::table::{BAD, Cell, HEADING, Table, WARNING};

/// With these two limits, memory does not grow with the input. The totals stay exact.
const MAX_ROWS: usize = 4096;
const MAX_LISTED: usize = 1000;

#[derive(Default, Serialize)]
struct Counts {
    mads: u64,
    /// MADs with a status other than 0.
    errors: u64,
    retries: u64,
    answered: u64,
    /// Requests that got no reply.
    #[serde(rename = "unanswered_count")]
    unanswered: u64,
    /// Requests whose replies may have been lost.
    undecided: u64,
    round_trip_ns: Option<RoundTrips>,
}

#[derive(Clone, Copy, Serialize)]
struct RoundTrips {
    min: u64,
    mean: u64,
    max: u64,
    #[serde(skip)]
    sum: u128,
}

impl Counts {
    fn add_round_trip(&mut self, time: u64) {
        self.answered += 1;
        let first = RoundTrips {
            min: time,
            mean: time,
            max: time,
            sum: 0,
        };
        let times = self.round_trip_ns.get_or_insert(first);
        times.sum += u128::from(time);
        times.mean = (times.sum / u128::from(self.answered)) as u64;
        (times.min, times.max) = (times.min.min(time), times.max.max(time));
    }

    fn cells(&self) -> impl Iterator<Item = Cell> {
        let count = |count: u64, style| match count {
            0 => Cell::plain("-"),
            _ => Cell::styled(count, style),
        };
        let times = self
            .round_trip_ns
            .map(|times| [times.min, times.mean, times.max]);
        let time = |time| Cell::plain(Text::of(|out| microseconds(out, time)));
        let counts = [
            Cell::plain(self.mads),
            count(self.errors, BAD),
            count(self.retries, WARNING),
            count(self.unanswered, BAD),
        ];
        counts
            .into_iter()
            .chain(times.into_iter().flatten().map(time))
    }
}

#[derive(Serialize)]
struct Row<'a> {
    #[serde(flatten)]
    subject: Subject,
    #[serde(flatten)]
    counts: &'a Counts,
}

#[derive(Serialize)]
struct Report<'a> {
    frames: u64,
    lost: u64,
    failed_completions: u64,
    duration_ns: u64,
    #[serde(flatten)]
    total: &'a Counts,
    kinds: Vec<Row<'a>>,
    unanswered: Vec<serde_json::Value>,
}

#[derive(Default)]
pub struct Summary {
    json: bool,
    total: Counts,
    rows: BTreeMap<Subject, Counts>,
    listed: Vec<Fate>,
    failed_completions: u64,
    /// The earliest and the latest time.
    span_ns: Option<(u64, u64)>,
}

impl Summary {
    pub fn new(json: bool) -> Self {
        Self {
            json,
            ..Self::default()
        }
    }

    /// Applies `change` to the totals and to the row for `subject`.
    fn count(&mut self, subject: Subject, change: impl Fn(&mut Counts)) {
        change(&mut self.total);
        if let Some(row) = self.rows.get_mut(&subject) {
            change(row);
        } else if self.rows.len() < MAX_ROWS {
            change(self.rows.entry(subject).or_default());
        }
    }

    fn duration_ns(&self) -> u64 {
        self.span_ns.map_or(0, |(first, last)| last - first)
    }

    fn write_json(&self, out: &mut impl Write, totals: &Totals) -> io::Result<()> {
        let report = Report {
            frames: totals.frames,
            lost: totals.lost,
            failed_completions: self.failed_completions,
            duration_ns: self.duration_ns(),
            total: &self.total,
            kinds: self
                .rows
                .iter()
                .map(|(&subject, counts)| Row { subject, counts })
                .collect(),
            unanswered: self.listed.iter().map(json::unanswered).collect(),
        };
        writeln!(out, "{}", serde_json::to_string(&report)?)
    }

    fn write_text(&self, out: &mut impl Write, totals: &Totals) -> io::Result<()> {
        let total = &self.total;
        let seconds = self.duration_ns() as f64 / 1e9;
        writeln!(
            out,
            "{} MADs in {seconds:.6} s, of {} frames; {} lost\n",
            total.mads, totals.frames, totals.lost
        )?;
        self.table().write(out)?;
        if self.rows.len() == MAX_ROWS {
            writeln!(out, "Only the first {MAX_ROWS} kinds have a row.")?;
        }
        writeln!(
            out,
            "\n{HEADING}Unanswered requests: {}{HEADING:#}",
            total.unanswered
        )?;
        for fate in &self.listed {
            writeln!(out, "  {}", fate.describe())?;
        }
        if total.unanswered > self.listed.len() as u64 {
            writeln!(
                out,
                "  Those are the first {MAX_LISTED}; --pair lists them all."
            )?;
        }
        if total.undecided > 0 {
            writeln!(
                out,
                "Requests not followed to their end, after a loss or an overflow: {}",
                total.undecided
            )?;
        }
        if self.failed_completions > 0 {
            writeln!(
                out,
                "{BAD}Failed completions: {}{BAD:#}",
                self.failed_completions
            )?;
        }
        Ok(())
    }

    fn table(&self) -> Table {
        let mut table = Table::new(&[
            "Class",
            "Attribute",
            "Method",
            ">MADs",
            ">Errors",
            ">Retries",
            ">Unanswered",
            ">RTT min",
            ">RTT mean",
            ">RTT max",
        ]);
        let label = |name: Option<&str>, code: u16| match name {
            Some(name) => Cell::plain(name),
            None => Cell::plain(format!("{code:#04x}")),
        };
        for (
            &Subject {
                class,
                attribute,
                method,
            },
            counts,
        ) in &self.rows
        {
            let labels = [
                label(names::class_name(class), class.into()),
                label(names::attribute_name(class, attribute), attribute),
                label(names::method_name(class, method), method.into()),
            ];
            table.row(labels.into_iter().chain(counts.cells()));
        }
        let labels = [
            Cell::styled("Total", HEADING),
            Cell::plain(""),
            Cell::plain(""),
        ];
        table.row(labels.into_iter().chain(self.total.cells()));
        table
    }
}

impl View for Summary {
    fn event(&mut self, event: &Event<'_>, reply: Reply) -> io::Result<()> {
        let (first, last) = self.span_ns.unwrap_or((event.time_ns, event.time_ns));
        self.span_ns = Some((first.min(event.time_ns), last.max(event.time_ns)));
        let Some(datagram) = event.datagram() else {
            self.failed_completions += 1;
            return Ok(());
        };
        let subject = Subject::of(datagram.mad);
        self.count(subject, |counts| {
            counts.mads += 1;
            counts.errors += u64::from(datagram.mad.status() != 0);
            counts.retries += u64::from(matches!(reply, Reply::Retry));
        });
        if let Reply::Answers {
            method,
            round_trip_ns,
            ..
        } = reply
        {
            self.count(Subject { method, ..subject }, |counts| {
                counts.add_round_trip(round_trip_ns)
            });
        }
        Ok(())
    }

    fn fate(&mut self, fate: &Fate) -> io::Result<()> {
        let subject = Subject::of(&fate.request.mad());
        if fate.cause == Cause::Unknown {
            self.count(subject, |counts| counts.undecided += 1);
        } else {
            self.count(subject, |counts| counts.unanswered += 1);
            if self.listed.len() < MAX_LISTED {
                self.listed.push(fate.clone());
            }
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn finish(&mut self, totals: &Totals) -> io::Result<()> {
        let out = &mut anstream::stdout().lock();
        if self.json {
            self.write_json(out, totals)
        } else {
            self.write_text(out, totals)
        }
    }
}
