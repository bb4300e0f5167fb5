//! One line, or one JSON object, for each MAD.

use std::io::{self, Write};
use std::net::Ipv6Addr;

use anstyle::{AnsiColor, Style};
use ib_mad::{Keys, MAD_SIZE, Mad, Sink, attribute};

use super::event::{Body, Datagram, Event};
use super::exchanges::{Cause, Fate, Reply};
use super::output::{Output, microseconds, write_hex};
use super::source::Totals;
use super::{Args, View, json};
use crate::table::{BAD, WARNING};

const RESPONSE: Style = AnsiColor::Cyan.on_default();
const DEFAULT_PKEY: u16 = 0xffff;
const INDENT: &str = "        ";

pub struct Listing<'a> {
    out: Output,
    args: &'a Args,
    json: bool,
    keys: Keys,
    /// The time that is shown as zero.
    start_ns: u64,
}

impl<'a> Listing<'a> {
    pub fn new(args: &'a Args, json: bool, keys: Keys) -> Self {
        Self {
            out: Output::new(),
            args,
            json,
            keys,
            start_ns: 0,
        }
    }

    #[inline]
    fn heading(&mut self, event: &Event<'_>) {
        let start_ns = self.start_ns;
        let elapsed_us = event.time_ns.abs_diff(start_ns) / 1000;
        // Merged captures need not be in order of time.
        let gap = if event.time_ns < start_ns { " -" } else { " " };
        let width = if event.time_ns < start_ns { 1 } else { 3 };
        let out = &mut self.out;
        out.padded_decimal(event.frame, 6, b' ').text(gap);
        out.padded_decimal(elapsed_us / 1_000_000, width, b' ')
            .text(".");
        out.padded_decimal(elapsed_us % 1_000_000, 6, b'0');
        if let Some(origin) = event.origin {
            out.text(" ")
                .decimal(origin.adapter.into())
                .text(":")
                .decimal(origin.port.into());
        }
        if let Some(direction) = event.direction {
            out.text(" ").text(direction.name());
        }
    }

    #[inline]
    fn datagram(&mut self, datagram: &Datagram<'_>, qp: u8, reply: Reply) -> io::Result<()> {
        let &Datagram {
            header,
            mad,
            length,
        } = datagram;
        let out = &mut self.out;
        out.padded_decimal(header.lrh.source_lid.into(), 6, b' ')
            .text(" >");
        out.padded_decimal(header.lrh.destination_lid.into(), 6, b' ')
            .text(" ");
        out.styled(style(mad), |out| mad.summary().within(length).write_to(out))?;
        if qp == 1 && header.bth.pkey != DEFAULT_PKEY {
            out.text(" pkey 0x").hex(header.bth.pkey.into(), 4);
        }
        if length < MAD_SIZE {
            out.text(" (only ").decimal(length as u64).text(" bytes)");
        }
        match reply {
            Reply::Unrelated => {}
            Reply::Retry => out.styled(WARNING, |out| _ = out.text(" retry"))?,
            Reply::Answers {
                request_frame,
                round_trip_ns,
                ..
            } => {
                microseconds(
                    out.text(" answers ").decimal(request_frame).text(" in "),
                    round_trip_ns,
                );
            }
        }
        out.end_line()?;
        if self.args.detail {
            self.fields(datagram)?;
        }
        if self.args.hex {
            self.hex(datagram)?;
        }
        Ok(())
    }

    fn fields(
        &mut self,
        &Datagram {
            header,
            mad,
            length,
        }: &Datagram<'_>,
    ) -> io::Result<()> {
        let (lrh, bth, deth) = (&header.lrh, &header.bth, &header.deth);
        write!(
            self.out,
            "{INDENT}VL {} SL {} P_Key {:#06x} Q_Key {:#010x} QP {:#x} > {:#x} PSN {:#x}",
            lrh.virtual_lane,
            lrh.service_level,
            bth.pkey,
            deth.qkey,
            deth.source_qpn,
            bth.destination_qpn,
            bth.psn
        )?;
        if let Some(grh) = &header.grh {
            let [from, to] = [grh.source_gid, grh.destination_gid].map(Ipv6Addr::from);
            write!(self.out, " GID {from} > {to}")?;
        }
        self.out.end_line()?;
        for field in mad.fields(self.keys).filter(|field| field.end <= length) {
            write!(self.out, "{INDENT}{field}")?;
            self.out.end_line()?;
        }
        Ok(())
    }

    fn hex(&mut self, datagram: &Datagram<'_>) -> io::Result<()> {
        for (row, bytes) in datagram.bytes(self.keys).chunks(16).enumerate() {
            self.out.text(INDENT).hex(row as u64 * 16, 2).text(":");
            for word in bytes.chunks(4) {
                write_hex(self.out.text(" "), word);
            }
            self.out.end_line()?;
        }
        Ok(())
    }
}

#[inline]
fn style(mad: &Mad) -> Style {
    if mad.status() != 0 {
        BAD
    } else if mad.attribute() == attribute::NOTICE {
        WARNING
    } else if mad.is_response() {
        RESPONSE
    } else {
        Style::new()
    }
}

impl View for Listing<'_> {
    fn start(&mut self, time_ns: u64) {
        if !self.args.epoch {
            self.start_ns = time_ns;
        }
    }

    #[inline]
    fn event(&mut self, event: &Event<'_>, reply: Reply) -> io::Result<()> {
        if self.json {
            serde_json::to_writer(
                &mut self.out,
                &json::event(event, reply, self.keys, self.args.hex),
            )?;
            return self.out.end_line();
        }
        self.heading(event);
        match &event.body {
            Body::Datagram(datagram) => self.datagram(datagram, event.qp, reply),
            Body::Failed(failure) => {
                let text = format!(
                    " QP{} failed: {} (syndrome {:#04x}, vendor {:#04x}), wr_id {:#x}",
                    event.qp,
                    failure.cause(),
                    failure.syndrome,
                    failure.vendor_syndrome,
                    failure.wr_id
                );
                self.out.styled(BAD, |out| _ = out.text(&text))?;
                self.out.end_line()
            }
        }
    }

    fn fate(&mut self, fate: &Fate) -> io::Result<()> {
        if fate.cause == Cause::Unknown {
            return Ok(());
        }
        if self.json {
            serde_json::to_writer(
                &mut self.out,
                &serde_json::json!({ "unanswered": json::unanswered(fate) }),
            )?;
        } else {
            self.out.styled(BAD, |out| {
                _ = out.text("unanswered: ").text(&fate.describe())
            })?;
        }
        self.out.end_line()
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }

    fn finish(&mut self, _: &Totals) -> io::Result<()> {
        self.out.flush()
    }
}
