//! The printer, as a state machine: the driver supplies the thread, the clock
//! and `DbgPrintEx`.
//!
//! With a kernel debugger attached, each call stops every processor. So the
//! printer makes one call at a time and then rests 19 times as long.

use alloc::collections::TryReserveError;
use alloc::string::String;
use core::fmt::{self, Write};

use crate::{Cursor, Exchanges, Observed, Record, StatFlags, Tracer, text};

/// One part in this many of elapsed time may be spent printing.
const TIME_SHARE: u64 = 20;
/// Unused time counts for this long. Without that, a timer that ticks every
/// 16 ms would allow only one call a tick, however fast the calls are.
const CREDIT_NS: u64 = 100_000_000;
/// A drain stops printing after this long, and counts the rest as lost.
const DRAIN_LIMIT_NS: u64 = 10_000_000_000;
/// Room for the longest text of one packet.
const TEXT_CAPACITY: usize = 16 * 1024;
/// Ends each call in the printer's text, which never holds it otherwise.
const CALL_END: char = '\0';
/// Exchanges that the printer keeps for each adapter.
const EXCHANGES: u16 = 1024;
/// How soon the printer looks again at a record that was being written.
const UNFINISHED_RECORD_NS: u64 = 10_000_000;

/// Records in a fatal-error report.
const REPORT_RECORDS: u64 = 16;

/// What the printer needs from the driver.
pub trait Debugger {
    /// Nanoseconds since boot, on the clock of the records.
    fn uptime_ns(&self) -> u64;

    /// Prints whole lines of ASCII, at most [`crate::MAX_CALL_LEN`] bytes, without a NUL.
    fn print(&mut self, text: &str);
}

/// When [`Printer::step`] should next be called for an adapter. They sort by urgency,
/// the most urgent first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Step {
    /// At once.
    Again,
    /// After this many nanoseconds. Waking for new records is of no use before then.
    Rest(u64),
    /// After a new record, or at the latest after this many nanoseconds.
    IdleFor(u64),
    /// After a new record.
    Idle,
}

/// The printer's place in one adapter's ring.
#[derive(Debug)]
pub struct PrintQueue {
    cursor: Cursor,
    exchanges: Exchanges,
    /// Taken from the ring, and held while what happened before it is printed.
    record: Record,
    holds_record: bool,
    lost: u64,
}

#[derive(PartialEq, Eq)]
enum Progress {
    Made,
    Idle,
}

impl PrintQueue {
    /// A queue that starts at the oldest record of `tracer`. A tracer has only one.
    pub fn new(tracer: &Tracer) -> Result<Self, TryReserveError> {
        Ok(Self {
            cursor: tracer.cursor_at_start(),
            exchanges: Exchanges::new(EXCHANGES)?,
            record: Record::default(),
            holds_record: false,
            lost: 0,
        })
    }

    /// How many records the printer has reported as lost since the last call.
    pub fn take_lost(&mut self) -> u64 {
        core::mem::take(&mut self.lost)
    }

    fn write_lost(&mut self, tracer: &Tracer, lost: u64, out: &mut dyn Write) -> fmt::Result {
        if lost == 0 {
            return Ok(());
        }
        self.lost += lost;
        self.exchanges.gap();
        text::write_lost(out, tracer.slot(), lost)
    }

    fn take_record(&mut self, tracer: &Tracer) -> bool {
        let record = zerocopy::transmute_mut!(&mut self.record);
        self.holds_record =
            self.holds_record || tracer.ring().take_for_printer(&mut self.cursor, record);
        self.holds_record
    }

    /// Writes the next thing to say as of `now_ns`, which may be nothing.
    fn write_next(
        &mut self,
        tracer: &Tracer,
        now_ns: u64,
        out: &mut dyn Write,
    ) -> Result<Progress, fmt::Error> {
        if tracer.take_report_request() {
            return write_report(tracer, out).map(|()| Progress::Made);
        }
        // Under overload there is a loss before every record. Both go out
        // together, or the lines about losses would leave no time for records.
        let has_record = self.take_record(tracer);
        let lost = tracer.ring().take_unprinted();
        self.write_lost(tracer, lost, out)?;
        // The cursor also passes over records that were made for others, and may be replies.
        if self.cursor.take_lost() != 0 || (!has_record && tracer.has_gap()) {
            self.exchanges.gap();
        }
        match has_record {
            true => self.exchanges.advance_to(&self.record),
            // A record that is still being written may be a reply.
            false if self.cursor.position() <= tracer.recorded() => {}
            false => self.exchanges.advance(now_ns),
        }
        if let Some((outcome, exchange)) = self.exchanges.pop_overdue() {
            text::write_verdict(out, outcome, exchange)?;
            return Ok(Progress::Made);
        }
        if has_record {
            self.holds_record = false;
            self.write_record(out)?;
        }
        Ok(if has_record || lost != 0 {
            Progress::Made
        } else {
            Progress::Idle
        })
    }

    fn write_record(&mut self, out: &mut dyn Write) -> fmt::Result {
        let record = &self.record;
        let mut flags = record.origin().flags;
        let (mut observed, mut written) = (Observed::default(), Ok(()));
        if flags.contains(StatFlags::PAIR) {
            observed = self.exchanges.observe(record, &mut |outcome, exchange| {
                written = text::write_evicted(out, outcome, exchange);
            });
        } else {
            self.exchanges.gap();
        }
        if flags.contains(StatFlags::SYNC) {
            // All but the pairing was printed when the record was made.
            flags = StatFlags::empty();
        }
        written.and(text::write_record(
            out,
            record,
            flags,
            record.keys(),
            observed.answer,
        ))
    }
}

#[inline(never)]
fn write_report(tracer: &Tracer, out: &mut dyn Write) -> fmt::Result {
    let (slot, recorded) = (tracer.slot(), tracer.recorded());
    let mut record = Record::default();
    let next = |cursor: &mut Cursor, record: &mut Record| {
        cursor.position() <= recorded && tracer.read(cursor, record)
    };
    let mut cursor = tracer.cursor_at_start();
    let mut has_packets = false;
    while !has_packets && next(&mut cursor, &mut record) {
        has_packets = record.as_event().is_none();
    }
    if !has_packets {
        return writeln!(
            out,
            "mlx4_bus[{slot}] no records before the error; StatFlags 0x2400 keeps some"
        );
    }
    writeln!(out, "mlx4_bus[{slot}] last records before the error:")?;
    let mut cursor = tracer.ring().cursor(REPORT_RECORDS);
    while next(&mut cursor, &mut record) {
        text::write_brief(out, &record)?;
    }
    Ok(())
}

/// Prints for all adapters, so that their packets do not mix and their calls
/// share one budget of time.
#[derive(Debug)]
pub struct Printer {
    /// The calls of the packet in progress.
    calls: String,
    /// How much of `calls` has been printed.
    printed: usize,
    /// The next call is due then.
    due_ns: Option<u64>,
}

impl Printer {
    /// Allocates all that the printer will need.
    pub fn new() -> Result<Self, TryReserveError> {
        let mut calls = String::new();
        calls.try_reserve_exact(TEXT_CAPACITY)?;
        Ok(Self {
            calls,
            printed: 0,
            due_ns: None,
        })
    }

    /// Makes at most one debugger call. Call it for each adapter in turn, and
    /// then act on the most urgent [`Step`].
    pub fn step(
        &mut self,
        tracer: &Tracer,
        queue: &mut PrintQueue,
        debugger: &mut impl Debugger,
    ) -> Step {
        let now_ns = debugger.uptime_ns();
        let rest_ns = self.due_ns.unwrap_or(0).saturating_sub(now_ns);
        if rest_ns > 0 {
            return Step::Rest(rest_ns);
        }
        if !self.has_calls() && !self.refill(tracer, queue, now_ns) {
            // A record that is still being written hides those after it, and may wake nobody.
            if queue.cursor.position() <= tracer.recorded() {
                return Step::IdleFor(UNFINISHED_RECORD_NS);
            }
            let deadline_ns = queue.exchanges.next_deadline_ns();
            return deadline_ns.map_or(Step::Idle, |at| Step::IdleFor(at.saturating_sub(now_ns)));
        }
        self.call(debugger);
        Step::Again
    }

    /// Prints all that is left for an adapter that is going away, without
    /// resting, and reports the requests that are overdue. After ten seconds it
    /// counts the remaining records as lost.
    pub fn drain(&mut self, tracer: &Tracer, queue: &mut PrintQueue, debugger: &mut impl Debugger) {
        let deadline_ns = debugger.uptime_ns().saturating_add(DRAIN_LIMIT_NS);
        loop {
            while self.has_calls() {
                self.call(debugger);
            }
            if debugger.uptime_ns() >= deadline_ns {
                break;
            }
            if !self.refill(tracer, queue, debugger.uptime_ns()) {
                return;
            }
        }
        let mut lost = 0;
        while lost <= tracer.capacity() && queue.take_record(tracer) {
            queue.holds_record = false;
            lost += 1;
        }
        lost += tracer.ring().take_unprinted();
        debug_lines::in_calls(&mut |call| debugger.print(call), |out| {
            queue.write_lost(tracer, lost, out)
        });
    }

    /// Whether a packet is half printed. Otherwise the next step takes one of its own adapter's.
    pub fn has_calls(&self) -> bool {
        self.printed < self.calls.len()
    }

    /// Formats the next thing to say. Returns false if there was none.
    fn refill(&mut self, tracer: &Tracer, queue: &mut PrintQueue, now_ns: u64) -> bool {
        self.calls.clear();
        self.printed = 0;
        let mut keep = |call: &str| {
            if self.calls.len() + call.len() < self.calls.capacity() {
                self.calls.push_str(call);
                self.calls.push(CALL_END);
            }
        };
        let mut progress = false;
        debug_lines::in_calls(&mut keep, |out| {
            progress = queue.write_next(tracer, now_ns, out)? == Progress::Made;
            Ok(())
        });
        progress
    }

    fn call(&mut self, debugger: &mut impl Debugger) {
        let remaining = self.calls.get(self.printed..).unwrap_or_default();
        let Some(call) = remaining.split_terminator(CALL_END).next() else {
            return;
        };
        self.printed += call.len() + 1;
        let start_ns = debugger.uptime_ns();
        debugger.print(call);
        let spent_ns = debugger.uptime_ns().saturating_sub(start_ns);
        let from_ns = self.due_ns.unwrap_or(start_ns);
        // Nothing is owed from before this call, which matters after a drain.
        let from_ns = from_ns.clamp(start_ns.saturating_sub(CREDIT_NS), start_ns);
        self.due_ns = Some(from_ns.saturating_add(spent_ns.saturating_mul(TIME_SHARE)));
    }
}
