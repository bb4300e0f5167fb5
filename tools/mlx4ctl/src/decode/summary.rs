//! Counts, round-trip times, and the exchanges that went wrong.

use std::collections::BTreeMap;
use std::io::{self, Write};

use ib_mad::exchange::Outcome;
use ib_mad::{Role, names};
use mlx4_trace::{Event, Observed};
use serde::Serialize;
use serde_json::{Value, json};

use super::consumer::Totals;
use super::counts::Counts;
use super::entry::{Body, Entry};
use super::exchanges::Verdict;
use super::json;
use super::mad_json::Subject;
use super::pipeline::{Undecided, View};
use super::senders::Senders;
use crate::table::{BAD, Cell, HEADING, Table};

/// With these two limits, memory does not grow with the input. The totals stay exact.
const MAX_ROWS: usize = 4096;
const MAX_LISTED: usize = 1000;

/// The first few of a kind, each already as text or as JSON.
#[derive(Default)]
struct List(Vec<String>);

impl List {
    fn add(&mut self, item: impl FnOnce() -> String) {
        if self.0.len() < MAX_LISTED {
            self.0.push(item());
        }
    }

    fn write(&self, out: &mut impl Write, title: &str, total: u64, option: &str) -> io::Result<()> {
        writeln!(out, "\n{HEADING}{title}: {total}{HEADING:#}")?;
        self.0
            .iter()
            .try_for_each(|line| writeln!(out, "  {line}"))?;
        if total > self.0.len() as u64 {
            writeln!(
                out,
                "  Those are the first {MAX_LISTED}; {option} lists them all."
            )?;
        }
        Ok(())
    }
}

impl Serialize for List {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(
            self.0
                .iter()
                .map(|item| serde_json::from_str::<Value>(item).ok()),
        )
    }
}

#[derive(Default, Serialize)]
struct Lists {
    unanswered: List,
    incomplete_transfers: List,
    late_replies: List,
    events: List,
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
    passed_over: Vec<Value>,
    failed_completions: u64,
    port_changes: u64,
    adapter_failures: u64,
    duration_ns: u64,
    #[serde(flatten)]
    total: &'a Counts,
    replies_not_recorded: u64,
    kinds: Vec<Row<'a>>,
    senders: Vec<Value>,
    #[serde(flatten)]
    lists: &'a Lists,
}

#[derive(Default)]
pub struct Summary {
    json: bool,
    total: Counts,
    rows: BTreeMap<Subject, Counts>,
    senders: Senders,
    lists: Lists,
    failed_completions: u64,
    events: u64,
    port_changes: u64,
    adapter_failures: u64,
    start_ns: u64,
    /// The earliest and the latest time of a MAD.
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

    fn event(&mut self, entry: &Entry<'_>, event: &Event) {
        self.events += 1;
        self.port_changes += u64::from(matches!(event, Event::Port(_)));
        self.adapter_failures += u64::from(matches!(event, Event::Failed(_)));
        let place = &entry.place;
        let seconds = (i128::from(place.time_ns) - i128::from(self.start_ns)) as f64 / 1e9;
        let adapter = place.origin.map_or(0, |origin| origin.adapter);
        self.lists.events.add(|| match self.json {
            true => json::placed_event(place, event).to_string(),
            false => format!(
                "frame {} at {seconds:.6} s, adapter {adapter}: {event}",
                place.frame
            ),
        });
    }

    fn duration_ns(&self) -> u64 {
        self.span_ns.map_or(0, |(first, last)| last - first)
    }

    fn write_json(
        &self,
        out: &mut impl Write,
        totals: &Totals,
        undecided: &Undecided,
    ) -> io::Result<()> {
        let passed_over = totals
            .passed_over
            .iter()
            .map(|(kind, frames)| json!({ "kind": kind, "frames": frames }));
        let report = Report {
            frames: totals.frames,
            lost: totals.lost,
            passed_over: passed_over.collect(),
            failed_completions: self.failed_completions,
            port_changes: self.port_changes,
            adapter_failures: self.adapter_failures,
            duration_ns: self.duration_ns(),
            total: &self.total,
            replies_not_recorded: undecided.without_replies,
            kinds: self
                .rows
                .iter()
                .map(|(&subject, counts)| Row { subject, counts })
                .collect(),
            senders: self
                .senders
                .requests
                .iter()
                .map(|(source, &count)| source.json(count))
                .collect(),
            lists: &self.lists,
        };
        writeln!(out, "{}", serde_json::to_string(&report)?)
    }

    fn write_text(
        &self,
        out: &mut impl Write,
        totals: &Totals,
        undecided: &Undecided,
    ) -> io::Result<()> {
        let (total, lists) = (&self.total, &self.lists);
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
        self.write_senders(out)?;
        if self.events > 0 {
            lists
                .events
                .write(out, "Events", self.events, "decode without --summary")?;
        }
        if total.late > 0 {
            lists
                .late_replies
                .write(out, "Answered late", total.late, "--pair")?;
        }
        if total.incomplete > 0 {
            lists.incomplete_transfers.write(
                out,
                "Incomplete transfers",
                total.incomplete,
                "--pair",
            )?;
        }
        lists
            .unanswered
            .write(out, "Unanswered requests", total.unanswered, "--pair")?;
        undecided
            .sentences()
            .try_for_each(|sentence| writeln!(out, "Note: {sentence}."))?;
        if total.refused > 0 {
            writeln!(
                out,
                "{BAD}Refused or aborted: {}{BAD:#}; --errors lists the reasons.",
                total.refused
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

    fn write_senders(&self, out: &mut impl Write) -> io::Result<()> {
        if self.senders.requests.is_empty() {
            return Ok(());
        }
        let mut table = Table::new(&["Sender", ">Requests"]);
        for (source, &count) in &self.senders.requests {
            table.row([Cell::plain(source), Cell::plain(count)]);
        }
        if self.senders.unlisted > 0 {
            table.row([Cell::plain("Others"), Cell::plain(self.senders.unlisted)]);
        }
        writeln!(out)?;
        table.write(out)
    }

    fn table(&self) -> Table {
        let mut table =
            Table::new(&[&["Class", "Attribute", "Method"][..], &Counts::HEADINGS].concat());
        let label = |name: Option<&str>, code: u16| match name {
            Some(name) => Cell::plain(name),
            None => Cell::plain(format!("{code:#04x}")),
        };
        for (subject, counts) in &self.rows {
            let Subject {
                class,
                attribute,
                method,
            } = *subject;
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
    fn wants_verdicts(&self) -> bool {
        true
    }

    fn is_listing(&self) -> bool {
        false
    }

    fn start(&mut self, time_ns: u64) {
        self.start_ns = time_ns;
    }

    fn entry(&mut self, entry: &Entry<'_>, observed: &Observed) -> io::Result<()> {
        match &entry.body {
            Body::Event(event) => self.event(entry, event),
            Body::Failed(_) => self.failed_completions += 1,
            Body::Datagram(datagram) => {
                let (mad, time_ns) = (datagram.mad, entry.place.time_ns);
                let (first, last) = self.span_ns.unwrap_or((time_ns, time_ns));
                self.span_ns = Some((first.min(time_ns), last.max(time_ns)));
                let is_error = mad.is_error();
                self.count(Subject::of(mad), |counts| {
                    counts.mads += 1;
                    counts.errors += u64::from(is_error);
                    counts.retries += u64::from(observed.is_retry);
                });
                if mad.role() == Role::Request {
                    self.senders.count(&entry.place, datagram);
                }
            }
        }
        Ok(())
    }

    fn verdict(&mut self, verdict: &Verdict<'_>) {
        self.count(Subject::of(&verdict.exchange.request.mad), |counts| {
            counts.add_verdict(verdict)
        });
        let list = match verdict.outcome {
            Outcome::Unanswered => &mut self.lists.unanswered,
            Outcome::Incomplete => &mut self.lists.incomplete_transfers,
            Outcome::Late => &mut self.lists.late_replies,
            Outcome::Answered | Outcome::Refused | Outcome::Undecided => return,
        };
        list.add(|| match self.json {
            true => json::verdict(verdict).to_string(),
            false => verdict.to_string(),
        });
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }

    fn finish(&mut self, totals: &mut Totals, undecided: &Undecided) -> io::Result<()> {
        let out = &mut anstream::stdout().lock();
        if !self.json {
            return self.write_text(out, totals, undecided);
        }
        totals.warnings.extend(undecided.sentences());
        self.write_json(out, totals, undecided)
    }
}
