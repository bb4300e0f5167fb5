//! The text of the trace, as the debugger shows it.

use core::fmt::{self, Display, Write};

use connectx::wqe::DataSegment;
use ib_mad::exchange::{Exchange, Outcome};
use ib_mad::{Keys, Mad, PERMISSIVE_LID};
use ib_wire::{Gid, Grh, UdHeader};

use crate::{Answer, Failure, Heading, Kind, Record, Request, StatFlags, WorkRequest, Wqe};

/// Writes one line below a heading.
macro_rules! line {
    ($out:expr, $($format:tt)*) => {
        writeln!($out, "\t {}", format_args!($($format)*))?
    };
}

fn banner(out: &mut dyn Write, title: impl Display) -> fmt::Result {
    line!(out, "========== {title} ==========");
    Ok(())
}

/// Prints `record`, which was just pushed, if its flags include `sync`.
/// `print` gets whole lines, at most [`crate::MAX_CALL_LEN`] bytes at a time.
#[inline(never)]
pub fn print_sync(record: &Record, print: &mut dyn FnMut(&str)) {
    let flags = record.origin().flags;
    if flags.prints_at_once() {
        debug_lines::in_calls(print, |out| {
            write_record(out, record, flags, record.keys(), None)
        });
    }
}

/// Writes the heading and the blocks that `flags` select, or nothing if the
/// record has none of them. `answered` says what it is the reply to.
pub fn write_record(
    out: &mut dyn Write,
    record: &Record,
    flags: StatFlags,
    keys: Keys,
    answered: Option<Answer>,
) -> fmt::Result {
    let blocks = record.head.blocks(flags);
    let kind = record.kind();
    if let Kind::Event(event) = kind {
        let (slot, sequence) = (record.slot(), record.sequence());
        let time = Seconds(record.origin().uptime_ns);
        return writeln!(out, "mlx4_bus[{slot}] event #{sequence} at {time}: {event}");
    }
    let is_error = matches!(kind, Kind::Failed(_)) || record.mad().is_some_and(Mad::is_error);
    let failed = is_error && flags.contains(StatFlags::PAIR);
    if record.is_hidden() || (blocks.is_empty() && !failed && answered.is_none()) {
        return Ok(());
    }
    let heading = Heading::of(record);
    writeln!(out, "{} {}", Queue(&heading), Moment(&heading))?;
    match kind {
        Kind::Send(request, wqe) => write_send(out, record, &request, wqe, blocks)?,
        Kind::Receive(arrival, _) => {
            if let Some(header) = record.wire_header() {
                let known = Known::Completion {
                    pkey: arrival.pkey.is_some(),
                };
                write_headers(out, &header, blocks, known)?;
            }
        }
        Kind::Failed(failure) => line!(out, "{failure}"),
        Kind::Event(_) => {}
    }
    if blocks.contains(StatFlags::MAD) || (failed && answered.is_none() && record.mad().is_some()) {
        line!(out, "{}", Contents(record));
    }
    if let Some(answer) = answered {
        let micros = answer.round_trip_ns / 1000;
        write!(out, "\t reply to #{} after {micros} us", answer.request)?;
        if answer.tries > 1 {
            write!(out, " ({} tries)", answer.tries)?;
        }
        if answer.is_late {
            out.write_str(" (late)")?;
        }
        if !blocks.contains(StatFlags::MAD) {
            write!(out, ": {}", Contents(record))?;
        }
        writeln!(out)?;
    }
    if blocks.contains(StatFlags::DATA) {
        write_data(out, record, keys)?;
    }
    Ok(())
}

/// Writes the line for an exchange that is unanswered or incomplete, and nothing for any other.
pub fn write_verdict(
    out: &mut dyn Write,
    outcome: Outcome,
    exchange: &Exchange<Request>,
) -> fmt::Result {
    match (outcome, exchange.transfer()) {
        (Outcome::Incomplete, Some(transfer)) => {
            write_request(out, &format_args!("incomplete {transfer}"), exchange)
        }
        (Outcome::Unanswered, _) => write_request(out, &"unanswered", exchange),
        _ => Ok(()),
    }
}

/// Writes the line for an exchange that had to make room for another.
pub(crate) fn write_evicted(
    out: &mut dyn Write,
    outcome: Outcome,
    exchange: &Exchange<Request>,
) -> fmt::Result {
    match outcome {
        Outcome::Undecided => {
            write_request(out, &"too many requests wait, not following", exchange)
        }
        _ => write_verdict(out, outcome, exchange),
    }
}

fn write_request(
    out: &mut dyn Write,
    verdict: &dyn Display,
    exchange: &Exchange<Request>,
) -> fmt::Result {
    let (request, tries) = (&exchange.request, exchange.tries());
    writeln!(
        out,
        "{} {verdict}: {}, lid {:04x}, {tries} {}: {}",
        Queue(&request.heading),
        Moment(&request.heading),
        request.peer_lid(),
        if tries == 1 { "try" } else { "tries" },
        request.heading.summary(&request.mad, request.lids)
    )
}

/// A sentence for each cause of undecided requests, given how many there are of each.
pub fn undecided(without_replies: u64, others: u64) -> impl Iterator<Item = impl Display> {
    let causes = [
        (
            without_replies,
            "replies were not recorded (the flags lacked `recv`, or a filter hid them)",
        ),
        (
            others,
            "records were lost, too many requests waited, or the recording ended too soon",
        ),
    ];
    causes
        .into_iter()
        .filter(|&(count, _)| count > 0)
        .map(|(count, cause)| {
            let requests = if count == 1 {
                "request is"
            } else {
                "requests are"
            };
            fmt::from_fn(move |f| write!(f, "{count} {requests} undecided: {cause}"))
        })
}

/// Writes the line that accounts for records that were overwritten unread.
pub fn write_lost(out: &mut dyn Write, slot: u8, records: u64) -> fmt::Result {
    writeln!(out, "mlx4_bus[{slot}] lost {records} records")
}

/// Writes a record as one line of a list.
pub(crate) fn write_brief(out: &mut dyn Write, record: &Record) -> fmt::Result {
    if let Some(event) = record.as_event() {
        let time = Seconds(record.origin().uptime_ns);
        return writeln!(out, "\t event #{} at {time}: {event}", record.sequence());
    }
    let heading = Heading::of(record);
    let Heading { port, qp, .. } = heading;
    write!(out, "\t port {port} QP{qp} {}", Moment(&heading))?;
    match record.kind() {
        Kind::Failed(failure) => writeln!(out, ": {failure}"),
        _ => writeln!(
            out,
            ", lid {:04x}: {}",
            record.peer_lid().unwrap_or(0),
            Contents(record)
        ),
    }
}

fn write_send(
    out: &mut dyn Write,
    record: &Record,
    request: &WorkRequest,
    wqe: Wqe<'_>,
    blocks: StatFlags,
) -> fmt::Result {
    if blocks.contains(StatFlags::WR) {
        let origin = record.origin();
        let (qp, real_qpn) = (origin.qp, origin.real_qpn);
        banner(out, format_args!("SEND WR on QP {qp:#x} ({real_qpn:#x})"))?;
        line!(out, "wr_type {}", request.wr_type);
        line!(out, "wr_id {:08x}", request.wr_id);
        line!(out, "send_opt {:x}", request.send_opt);
        line!(out, "immediate_data {:x}", request.immediate_data);
        line!(out, "num_ds {}", wqe.segments().count());
        for (index, segment) in wqe.segments().enumerate() {
            line!(
                out,
                "ds[{index}].va {:016x}",
                segment.get(DataSegment::ADDRESS)
            );
            line!(
                out,
                "ds[{index}].length {:x}",
                segment.get(DataSegment::BYTE_COUNT).get()
            );
            line!(
                out,
                "ds[{index}].lkey {:x}",
                segment.get(DataSegment::LKEY).0
            );
        }
    }
    if let Some(header) = wqe.header() {
        write_headers(out, &header, blocks, Known::All)?;
    }
    if blocks.contains(StatFlags::WQE) {
        banner(out, "MLX WQE")?;
        let [owner, opcode, size] = wqe.control().owner_opcode_and_size();
        line!(out, "owner {owner:02x}");
        line!(out, "opcode {opcode:02x}");
        line!(out, "size {size:02x}");
        line!(out, "flags {:08x}", wqe.control().flags());
        line!(out, "rlid {:04x}", wqe.rlid());
    }
    if blocks.contains(StatFlags::RAW) {
        banner(out, "RAW WQE")?;
        write_hex(out, wqe.0)?;
    }
    Ok(())
}

/// Which header fields were seen, as against assumed.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Known {
    All,
    Completion { pkey: bool },
}

fn write_headers(
    out: &mut dyn Write,
    header: &UdHeader,
    blocks: StatFlags,
    known: Known,
) -> fmt::Result {
    let UdHeader { lrh, bth, deth, .. } = header;
    let all = known == Known::All;
    if blocks.contains(StatFlags::UDH) {
        banner(out, "UD HEADER")?;
        line!(
            out,
            "grh_present {}, imm_present {}, imm {:08x}",
            u8::from(header.grh.is_some()),
            u8::from(header.immediate.is_some()),
            header.immediate.unwrap_or(0)
        );
    }
    if blocks.contains(StatFlags::LRH) {
        banner(out, "LRH")?;
        if all {
            line!(out, "virtual_lane {:02x}", lrh.virtual_lane);
            line!(out, "link_version {:02x}", lrh.link_version);
        }
        line!(out, "service_level {:02x}", lrh.service_level);
        line!(out, "link_next_header {:02x}", lrh.link_next_header);
        if all {
            line!(out, "destination_lid {:04x}", lrh.destination_lid);
        }
        line!(out, "packet_length {:04x}", lrh.packet_length);
        line!(out, "source_lid {:04x}", lrh.source_lid);
    }
    if blocks.contains(StatFlags::BTH) {
        banner(out, "BTH")?;
        line!(out, "opcode {:02x}", bth.opcode);
        if all {
            line!(out, "solicited_event {:02x}", u8::from(bth.solicited_event));
            line!(out, "mig_req {:02x}", u8::from(bth.mig_req));
            line!(out, "header_version {:02x}", bth.header_version);
        }
        if known != (Known::Completion { pkey: false }) {
            line!(out, "pkey {:04x}", bth.pkey);
        }
        line!(out, "destination_qpn {:08x}", bth.destination_qpn);
        if all {
            line!(out, "ack_req {:02x}", u8::from(bth.ack_req));
            line!(out, "psn {:08x}", bth.psn);
        }
    }
    if blocks.contains(StatFlags::DETH) {
        banner(out, "DETH")?;
        if all {
            line!(out, "qkey {:08x}", deth.qkey);
        }
        line!(out, "source_qpn {:08x}", deth.source_qpn);
    }
    match &header.grh {
        Some(grh) if blocks.contains(StatFlags::GRH) => write_grh(out, grh),
        _ => Ok(()),
    }
}

fn write_grh(out: &mut dyn Write, grh: &Grh) -> fmt::Result {
    banner(out, "GRH")?;
    line!(out, "ip_version {:02x}", grh.ip_version);
    line!(out, "traffic_class {:02x}", grh.traffic_class);
    line!(out, "flow_label {:08x}", grh.flow_label);
    line!(out, "payload_length {:04x}", grh.payload_length);
    line!(out, "next_header {:02x}", grh.next_header);
    line!(out, "hop_limit {:02x}", grh.hop_limit);
    line!(out, "source_gid {}", Halves(grh.source_gid));
    line!(out, "destination_gid {}", Halves(grh.destination_gid));
    Ok(())
}

fn write_data(out: &mut dyn Write, record: &Record, keys: Keys) -> fmt::Result {
    banner(out, "MAD DATA")?;
    // Every key lies beyond the common header, so a shorter payload has none.
    let Some(mad) = record.mad() else {
        return write_hex(out, record.payload());
    };
    for field in mad.fields(keys) {
        line!(out, "{field}");
    }
    Ok(())
}

/// Rows of four words, each row after its offset.
fn write_hex(out: &mut dyn Write, bytes: &[u8]) -> fmt::Result {
    for (offset, row) in (0..).step_by(16).zip(bytes.chunks(16)) {
        write!(out, "\t {offset:02x}:")?;
        for word in row.chunks(4) {
            out.write_char(' ')?;
            word.iter().try_for_each(|byte| write!(out, "{byte:02x}"))?;
        }
        writeln!(out)?;
    }
    Ok(())
}

/// `mlx4_bus[0] port 1 QP1`
struct Queue<'a>(&'a Heading);

impl Display for Queue<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Heading { slot, port, qp, .. } = self.0;
        write!(f, "mlx4_bus[{slot}] port {port} QP{qp}")
    }
}

/// `send #17 at 12.345678`
struct Moment<'a>(&'a Heading);

impl Display for Moment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let verb = self.0.direction.name();
        write!(
            f,
            "{verb} #{} at {}",
            self.0.sequence,
            Seconds(self.0.uptime_ns)
        )
    }
}

/// Nanoseconds as `12.345678`.
struct Seconds(u64);

impl Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let micros = self.0 / 1000;
        write!(f, "{}.{:06}", micros / 1_000_000, micros % 1_000_000)
    }
}

/// The MAD's summary, or why there is none.
struct Contents<'a>(&'a Record);

impl Display for Contents<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lids = self.0.lids().unwrap_or((PERMISSIVE_LID, PERMISSIVE_LID));
        let summary = self
            .0
            .mad()
            .map(|mad| Heading::of(self.0).summary(mad, lids));
        match (summary, self.0.payload().len()) {
            (Some(summary), Record::MAX_PAYLOAD) => summary.fmt(f),
            (Some(summary), len) => write!(f, "{summary} (only {len} bytes)"),
            (None, len) => write!(f, "not a MAD: only {len} bytes"),
        }
    }
}

/// A GID as subnet prefix and interface ID.
struct Halves(Gid);

impl Display for Halves {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let gid = u128::from_be_bytes(self.0);
        write!(f, "{:016x}:{:016x}", (gid >> 64) as u64, gid as u64)
    }
}

impl Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "failed: {}, syndrome {:02x}, vendor_syndrome {:02x}, wr_id {:08x}, wqe_counter {:04x}",
            self.cause(),
            self.syndrome,
            self.vendor_syndrome,
            self.wr_id,
            self.wqe_counter
        )
    }
}
