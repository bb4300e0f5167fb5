//! One line, or one JSON object, for each entry.

use std::io::{self, Write};
use std::net::Ipv6Addr;

use anstyle::{AnsiColor, Style};
use ib_capture::Link;
use ib_mad::exchange::Outcome;
use ib_mad::{Keys, LineWriter, MAD_SIZE, Mad, Part, Role, attribute, sa};
use mlx4_trace::Observed;

use super::consumer::Totals;
use super::entry::{Body, Datagram, Entry, Place};
use super::exchanges::Verdict;
use super::json;
use super::output::{Microseconds, Output};
use super::pipeline::{Undecided, View};
use super::tables::{Record, Tables};
use crate::table::{BAD, HEADING, WARNING};

const RESPONSE: Style = AnsiColor::Cyan.on_default();
const DEFAULT_PKEY: u16 = 0xffff;
const INDENT: &str = "        ";

#[derive(clap::Args, Clone, Copy)]
pub struct Options {
    /// Print the fields of each MAD too (JSON always has them)
    #[arg(long, short = 'v', visible_alias = "verbose")]
    detail: bool,
    /// Print the bytes of each MAD too
    #[arg(long, short = 'x')]
    hex: bool,
    /// Add each reply's round-trip time, and a line for each request that got no whole reply
    #[arg(long)]
    pair: bool,
    /// Give times in seconds since 1970, not since the first MAD or event
    #[arg(long)]
    epoch: bool,
}

pub struct Listing {
    out: Output,
    options: Options,
    json: bool,
    keys: Keys,
    /// The time that is shown as zero.
    start_ns: u64,
    /// Only if fields are shown.
    tables: Option<Tables>,
}

impl Listing {
    pub fn new(options: Options, json: bool, keys: Keys) -> Self {
        Self {
            out: Output::new(),
            options,
            json,
            keys,
            start_ns: 0,
            tables: (json || options.detail).then(Tables::default),
        }
    }

    #[inline]
    fn heading(&mut self, place: &Place) {
        let elapsed_us = place.time_ns.abs_diff(self.start_ns) / 1000;
        let out = self.out.padded(place.frame, 6, b' ');
        // Merged captures need not be in order of time.
        match place.time_ns < self.start_ns {
            true => out.text(" -").decimal(elapsed_us / 1_000_000),
            false => out.text(" ").padded(elapsed_us / 1_000_000, 3, b' '),
        };
        out.text(".").padded(elapsed_us % 1_000_000, 6, b'0');
        if let Some(origin) = place.origin {
            out.text(" ")
                .decimal(origin.adapter.into())
                .text(":")
                .decimal(origin.port.into());
        }
        if let Some(direction) = place.direction {
            out.text(" ").text(direction.name());
        }
    }

    #[inline]
    fn line(&mut self, entry: &Entry<'_>, datagram: &Datagram<'_>, observed: &Observed) {
        let &Datagram {
            header,
            mad,
            length,
            ..
        } = datagram;
        let (out, lids) = (&mut self.out, datagram.lids());
        if datagram.link == Link::InfiniBand {
            out.padded(lids.0.into(), 6, b' ')
                .text(" >")
                .padded(lids.1.into(), 6, b' ')
                .text(" ");
        } else {
            let [from, to] = datagram.ends();
            out.display(format_args!(" {from} > {to} "));
        }
        out.styled(
            || style(mad),
            |out| entry.place.summary(mad, length, lids).write_to(out),
        );
        if entry.qp == 1 && header.bth.pkey != DEFAULT_PKEY {
            out.text(" pkey 0x").hex(header.bth.pkey.into(), 4);
        }
        if length < MAD_SIZE {
            out.text(" (only ").decimal(length as u64).text(" bytes)");
        }
        if let Some(answer) = observed.answer {
            out.text(" answers ").decimal(answer.request).text(" in ");
            out.display(Microseconds(answer.round_trip_ns));
            if answer.is_late {
                out.styled(|| WARNING, |out| _ = out.text(" late"));
            }
        }
        if observed.is_retry {
            out.styled(|| WARNING, |out| _ = out.text(" retry"));
        }
        out.text("\n");
    }

    /// `records` are those that a segment of a table completes.
    fn fields(&mut self, datagram: &Datagram<'_>, records: Option<&[Record]>) {
        let &Datagram {
            header,
            mad,
            length,
            ..
        } = datagram;
        let (lrh, bth, deth) = (&header.lrh, &header.bth, &header.deth);
        let out = self.out.text(INDENT);
        match datagram.link {
            Link::InfiniBand => out.display(format_args!(
                "VL {} SL {}",
                lrh.virtual_lane, lrh.service_level
            )),
            roce => out.text(json::link_name(roce)),
        };
        out.display(format_args!(
            " P_Key {:#06x} Q_Key {:#010x} QP {:#x} > {:#x} PSN {:#x}",
            bth.pkey, deth.qkey, deth.source_qpn, bth.destination_qpn, bth.psn
        ));
        if let Some(grh) = &header.grh {
            let [from, to] = [grh.source_gid, grh.destination_gid].map(Ipv6Addr::from);
            out.display(format_args!(" GID {from} > {to}"));
        }
        out.text("\n");
        let own = (mad.fields(self.keys)).filter(|field| {
            field.end <= length && (records.is_none() || field.part == Part::Header)
        });
        let joined = (records.unwrap_or_default().iter())
            .flat_map(|record| {
                sa::record_fields(mad.attribute(), record.index, &record.bytes, self.keys)
            })
            .flat_map(|field| field.lines());
        for field in own.chain(joined) {
            out.text(INDENT).display(field).text("\n");
        }
    }

    fn hex(&mut self, datagram: &Datagram<'_>) {
        for (row, bytes) in datagram.bytes(self.keys).chunks(16).enumerate() {
            self.out.text(INDENT).hex(row as u64 * 16, 2).text(":");
            for word in bytes.chunks(4) {
                word.iter()
                    .fold(self.out.text(" "), |out, &byte| out.hex(byte.into(), 2));
            }
            self.out.text("\n");
        }
    }

    #[inline]
    fn join(&mut self, entry: &Entry<'_>) -> Option<Vec<Record>> {
        self.tables.as_mut()?.add(&entry.place, entry.datagram()?)
    }

    #[inline(never)]
    fn object(&mut self, object: &impl serde::Serialize) {
        serde_json::to_writer(&mut self.out, object)
            .expect("the buffer grows, and keys are strings");
        self.out.text("\n");
    }

    #[cold]
    fn highlighted(&mut self, style: Style, text: std::fmt::Arguments<'_>) {
        self.out
            .styled(|| style, |out| _ = out.display(text))
            .text("\n");
    }
}

fn style(mad: &Mad) -> Style {
    if mad.is_error() {
        BAD
    } else if mad.attribute() == attribute::NOTICE {
        WARNING
    } else if mad.is_response() || matches!(mad.role(), Role::Reply | Role::ReplyAndRequest) {
        RESPONSE
    } else {
        Style::new()
    }
}

impl View for Listing {
    fn wants_verdicts(&self) -> bool {
        self.options.pair
    }

    fn is_listing(&self) -> bool {
        true
    }

    fn start(&mut self, time_ns: u64) {
        if !self.options.epoch {
            self.start_ns = time_ns;
        }
    }

    fn skip(&mut self, entry: &Entry<'_>) -> io::Result<()> {
        if let Some((tables, datagram)) = self.tables.as_mut().zip(entry.datagram()) {
            tables.restart(&entry.place, datagram);
        }
        self.out.flush_if_full()
    }

    #[inline]
    fn entry(&mut self, entry: &Entry<'_>, observed: &Observed) -> io::Result<()> {
        let records = self.join(entry);
        if self.json {
            match entry.body {
                Body::Event(event) => self.object(&json::placed_event(&entry.place, event)),
                _ => self.object(&json::entry(
                    entry,
                    observed,
                    records.as_deref(),
                    self.keys,
                    self.options.hex,
                )),
            }
            return self.out.flush_if_full();
        }
        self.heading(&entry.place);
        match &entry.body {
            Body::Datagram(datagram) => {
                self.line(entry, datagram, observed);
                if self.options.detail {
                    self.fields(datagram, records.as_deref());
                }
                if self.options.hex {
                    self.hex(datagram);
                }
            }
            Body::Failed(failure) => self.highlighted(
                BAD,
                format_args!(
                    " QP{} failed: {} (syndrome {:#04x}, vendor {:#04x}), wr_id {:#x}",
                    entry.qp,
                    failure.cause(),
                    failure.syndrome,
                    failure.vendor_syndrome,
                    failure.wr_id
                ),
            ),
            Body::Event(event) => self.highlighted(
                if event.is_error() { BAD } else { HEADING },
                format_args!(" {event}"),
            ),
        }
        self.out.flush_if_full()
    }

    fn verdict(&mut self, verdict: &Verdict<'_>) {
        let name = verdict.outcome.name();
        match verdict.outcome {
            Outcome::Unanswered | Outcome::Incomplete if self.json => {
                self.object(&serde_json::json!({ name: json::verdict(verdict) }));
            }
            Outcome::Unanswered | Outcome::Incomplete => {
                self.highlighted(BAD, format_args!("{name}: {verdict}"))
            }
            _ => {}
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn finish(&mut self, totals: &mut Totals, undecided: &Undecided) -> io::Result<()> {
        totals.warnings.extend(undecided.sentences());
        if let Some(partial @ 1..) = self.tables.as_ref().map(|tables| tables.partial) {
            totals.warn(format!(
                "records of SA tables that lack a segment, and are not shown: {partial}"
            ));
        }
        self.out.flush()
    }
}
