//! Turns the events of the rings into the packets and notes of a capture.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::SystemTime;

use anyhow::{Context, Result};
use ib_capture::{Direction, Note, Origin, Writer};
use ib_mad::Keys;
use mlx4_trace::Record;

use super::files::{Files, Output};
use crate::notes::Notes;
use crate::records::{Adapter, Event};

/// What a capture has seen.
#[derive(Default)]
pub struct Totals {
    pub packets: u64,
    pub lost: u64,
    /// How often an adapter was removed.
    pub interruptions: u64,
    /// Nothing was captured, so the old file was left as it was.
    pub kept_old_file: bool,
}

/// How far an adapter has been read, on the clock of its records.
#[derive(Clone, Copy)]
struct Clock {
    boot_ns: u64,
    /// Nothing went unseen between the last record and this time.
    seen_ns: u64,
    /// Packets went unrecorded after the last record.
    is_stopped: bool,
}

/// One file of the capture.
struct Part {
    writer: Writer<Output>,
    /// The time of its first packet or event.
    start_ns: Option<u64>,
    packets: BTreeMap<u32, u64>,
}

impl Part {
    fn start(out: Output, keys: Keys, ports: &[Origin], notes: &Notes) -> io::Result<Self> {
        let mut writer = Writer::new(out, keys)?;
        for &origin in ports {
            writer.add_port(origin, Some(&notes.current(origin)))?;
        }
        // Wireshark, on a pipe, waits for the ports.
        writer.get_mut().flush()?;
        Ok(Self {
            writer,
            start_ns: None,
            packets: BTreeMap::new(),
        })
    }
}

pub struct Recorder<'a> {
    pub files: Files<'a>,
    pub totals: Totals,
    part: Part,
    keys: Keys,
    ports: Vec<Origin>,
    notes: Notes,
    clocks: BTreeMap<u32, Clock>,
    /// A packet, a failure or the loss of a link has been written, which is worth an old file.
    has_evidence: bool,
}

impl<'a> Recorder<'a> {
    pub fn start(
        mut files: Files<'a>,
        adapters: &[Adapter],
        is_live: bool,
        keys: Keys,
    ) -> Result<Self> {
        let (mut ports, mut notes) = (Vec::new(), Notes::default());
        for &Adapter {
            number,
            status,
            ports: ref numbers,
        } in adapters
        {
            ports.extend(numbers.iter().map(|&port| Origin {
                adapter: number,
                port,
            }));
            // A ring's records may be older than the filter, and say for themselves what they cover.
            if is_live {
                notes.follow(number, &status.filter.into());
            }
        }
        let part = Part::start(files.open(now_ns())?, keys, &ports, &notes);
        Ok(Self {
            part: part.with_context(|| files.cannot_write())?,
            files,
            totals: Totals::default(),
            keys,
            ports,
            notes,
            clocks: BTreeMap::new(),
            has_evidence: false,
        })
    }

    pub fn add(&mut self, adapter: u32, event: Event<'_>) -> Result<()> {
        if let Event::Record(record) = event
            && is_written(record)
        {
            self.rotate(record.unix_time_ns())?;
        }
        self.write(adapter, event)
            .with_context(|| self.files.cannot_write())
    }

    /// Completes the file. A capture that failed before it had anything leaves no file.
    pub fn finish(&mut self, has_failed: bool) -> Result<()> {
        self.totals.kept_old_file =
            !self.has_evidence && self.part.writer.get_mut().would_replace();
        let is_wanted = self.has_evidence || !(has_failed || self.totals.kept_old_file);
        let finished = self
            .finish_part()
            .and_then(|()| if is_wanted { self.commit() } else { Ok(()) });
        finished.with_context(|| self.files.cannot_write())
    }

    fn write(&mut self, adapter: u32, event: Event<'_>) -> io::Result<()> {
        match event {
            Event::Record(record) => self.write_record(adapter, record)?,
            Event::Lost(records) => {
                self.totals.lost += records;
                self.part.writer.add_lost(adapter, records);
            }
            Event::CaughtUp(uptime_ns) => {
                if let Some(clock) = self
                    .clocks
                    .get_mut(&adapter)
                    .filter(|clock| !clock.is_stopped)
                {
                    clock.seen_ns = clock.seen_ns.max(clock.boot_ns.saturating_add(uptime_ns));
                }
            }
            Event::Gap => self.write_gap(&self.notes.current(Origin { adapter, port: 0 }))?,
            Event::Removed => {
                self.totals.interruptions += 1;
                let note = self.notes.removed(adapter);
                self.write_gap(&note)?;
            }
            Event::Returned(filter) => {
                let note = self.notes.returned(adapter, &filter);
                self.write_gap(&note)?;
            }
            Event::End => {}
            Event::Pause if self.has_evidence || !self.part.writer.get_mut().would_replace() => {
                self.commit()?
            }
            Event::Pause => {}
        }
        Ok(())
    }

    fn write_record(&mut self, adapter: u32, record: &Record) -> io::Result<()> {
        let time_ns = record.unix_time_ns();
        let boot_ns = time_ns - record.origin().uptime_ns;
        self.clocks.insert(
            adapter,
            Clock {
                boot_ns,
                seen_ns: time_ns,
                is_stopped: record.precedes_gap(),
            },
        );
        if let Some(note) = self.notes.before(adapter, record) {
            self.part.writer.write_note(time_ns, &note)?;
        }
        if is_written(record) {
            self.part.start_ns.get_or_insert(time_ns);
            self.has_evidence |= record.as_event().is_none_or(|event| event.is_error());
        }
        let Some(header) = record.wire_header().filter(|_| !record.is_hidden()) else {
            return Ok(());
        };
        let direction = match record.direction() {
            ib_mad::Direction::Send => Direction::Sent,
            ib_mad::Direction::Receive => Direction::Received,
        };
        self.totals.packets += 1;
        *self.part.packets.entry(adapter).or_default() += 1;
        let origin = Origin {
            adapter,
            port: record.origin().port,
        };
        self.part
            .writer
            .write(origin, direction, time_ns, &header, record.payload())
    }

    /// Writes a note that says that the adapter's packets after the last one seen may be missing.
    fn write_gap(&mut self, note: &Note) -> io::Result<()> {
        let clock = self.clocks.get_mut(&note.origin.adapter);
        let time_ns = clock.map_or_else(now_ns, |clock| {
            clock.is_stopped = true;
            clock.seen_ns
        });
        self.part.writer.write_note(time_ns, note)
    }

    /// A file ends only when there is something for the next, so that idle hours push out nothing.
    fn rotate(&mut self, time_ns: u64) -> Result<()> {
        let Some(start_ns) = self.part.start_ns else {
            return Ok(());
        };
        let (size, packets) = (self.part.writer.size(), self.part.packets.values().sum());
        if (self.files.rules.iter()).any(|rule| rule.ends(size, packets, start_ns, time_ns)) {
            self.finish_part()
                .and_then(|()| self.commit())
                .with_context(|| self.files.cannot_write())?;
            let part = Part::start(
                self.files.open(time_ns)?,
                self.keys,
                &self.ports,
                &self.notes,
            );
            self.part = part.with_context(|| self.files.cannot_write())?;
        }
        Ok(())
    }

    /// The file's end is a time up to which no reply can have been missed, so that `decode` does
    /// not call a request unanswered whose reply came after it.
    fn finish_part(&mut self) -> io::Result<()> {
        let clocks = self
            .part
            .packets
            .keys()
            .filter_map(|adapter| self.clocks.get(adapter));
        let end_ns = clocks.map(|clock| clock.seen_ns).min();
        self.part.writer.finish(end_ns.unwrap_or_else(now_ns))
    }

    fn commit(&mut self) -> io::Result<()> {
        self.part.writer.get_mut().commit()?;
        self.files.remove_oldest();
        Ok(())
    }
}

/// Whether `record` becomes a packet or an event of the capture.
fn is_written(record: &Record) -> bool {
    record.as_event().is_some() || (!record.is_hidden() && record.wire_header().is_some())
}

fn now_ns() -> u64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .map_or(0, |time| time.as_nanos() as u64)
}
