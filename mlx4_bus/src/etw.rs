//! Trace records as TraceLogging events.

use ib_mad::Mad;
use mlx4_trace::{Attachment, Cursor, Event, Failure, Kind, Record, Tracer};
use tracelogging::{Level, define_provider, write_event};

define_provider!(EVENTS, "Mlx4Bus");

/// The provider. Its GUID is derived from its name, so tools can ask for `*Mlx4Bus`.
pub static PROVIDER: &tracelogging::Provider = &EVENTS;

/// The keyword of every event.
const TRACE: u64 = 0x1;
/// Records of one adapter in a row, before the others and the debugger get their turn.
const BATCH: u64 = 64;

/// Whether a session wants at least the most severe event.
pub fn has_listeners() -> bool {
    EVENTS.enabled(Level::Error, TRACE)
}

/// ETW's place in one adapter's ring. While a session listens it counts as one reader.
#[derive(Default)]
pub struct Follower(Option<(Attachment, Cursor)>);

impl Follower {
    pub fn follow_sessions(&mut self, tracer: &Tracer) {
        if !has_listeners() {
            self.detach(tracer);
        } else if self.0.is_none() {
            let cursor = tracer.cursor_at_end();
            self.0 = tracer.attach().ok().map(|attachment| (attachment, cursor));
        }
    }

    /// Writes the next few records, and returns whether there may be more.
    pub fn write_some(&mut self, tracer: &Tracer) -> bool {
        // If every place for a reader was taken, one may be free by now.
        self.follow_sessions(tracer);
        self.write(tracer, BATCH)
    }

    /// Writes all that is left, and stops reading.
    pub fn finish(&mut self, tracer: &Tracer) {
        self.write(tracer, tracer.capacity());
        self.detach(tracer);
    }

    fn detach(&mut self, tracer: &Tracer) {
        if let Some((attachment, _)) = self.0.take() {
            tracer.detach(attachment);
        }
    }

    // Kept out of line, so that the record is not on the stack while the printer runs.
    #[inline(never)]
    fn write(&mut self, tracer: &Tracer, limit: u64) -> bool {
        let Some((_, cursor)) = &mut self.0 else {
            return false;
        };
        let mut record = Record::default();
        (0..limit).all(|_| {
            let found = tracer.read(cursor, &mut record);
            write_loss(tracer.slot(), cursor.take_lost());
            if found && !record.is_hidden() {
                write_record(&mut record);
            }
            found
        })
    }
}

fn write_loss(slot: u8, records: u64) {
    if records != 0 {
        write_event!(
            EVENTS,
            "Lost",
            level(Warning),
            keyword(TRACE),
            u8("Slot", &slot),
            u64("Records", &records)
        );
    }
}

fn write_record(record: &mut Record) {
    // Whatever ShowKeys says: accounts that are not administrators can start a session.
    record.mask_keys();
    match record.kind() {
        Kind::Failed(failure) => write_failure(record, &failure),
        Kind::Event(event) => write_adapter_event(record, &event),
        Kind::Send(..) | Kind::Receive(..) => write_packet(record),
    }
}

fn write_packet(record: &Record) {
    let origin = record.origin();
    let mad = record.mad().unwrap_or(&Mad::ZERO);
    let mut buffer = [0; Record::MAX_PACKET];
    let packet = record.write_packet(&mut buffer).unwrap_or_default();
    write_event!(
        EVENTS,
        "Packet",
        level(Informational),
        keyword(TRACE),
        u8("Slot", &record.slot()),
        u64("Sequence", &record.sequence()),
        u64("UptimeNs", &origin.uptime_ns),
        u8("Port", &origin.port),
        u8("Qp", &origin.qp),
        str8("Direction", record.direction().name()),
        u16_hex("PeerLid", &record.peer_lid().unwrap_or(0)),
        u8_hex("Class", &mad.class()),
        u8_hex("Method", &mad.method()),
        u16_hex("Attribute", &mad.attribute()),
        u32_hex("Modifier", &mad.modifier()),
        u16_hex("Status", &mad.status()),
        u64_hex("Tid", &mad.tid()),
        binary("Packet", packet),
    );
}

fn write_failure(record: &Record, failure: &Failure) {
    let origin = record.origin();
    write_event!(
        EVENTS,
        "Failure",
        level(Error),
        keyword(TRACE),
        u8("Slot", &record.slot()),
        u64("Sequence", &record.sequence()),
        u64("UptimeNs", &origin.uptime_ns),
        u8("Port", &origin.port),
        u8("Qp", &origin.qp),
        str8("Direction", failure.direction.name()),
        u16_hex("WqeCounter", &failure.wqe_counter),
        u8_hex("Syndrome", &failure.syndrome),
        u8_hex("VendorSyndrome", &failure.vendor_syndrome),
        str8("Cause", failure.cause()),
    );
}

fn write_adapter_event(record: &Record, event: &Event) {
    let (slot, sequence, uptime_ns) = (record.slot(), record.sequence(), record.origin().uptime_ns);
    match event {
        Event::Port(change) => write_event!(
            EVENTS,
            "Port",
            level(Warning),
            keyword(TRACE),
            u8("Slot", &slot),
            u64("Sequence", &sequence),
            u64("UptimeNs", &uptime_ns),
            u8("Port", &change.port),
            u8_hex("Changed", &change.changed.bits()),
            str8("State", change.state.name()),
            u16_hex("Lid", &change.lid),
            u16_hex("SmLid", &change.sm_lid),
        ),
        Event::Failed(cause) => write_event!(
            EVENTS,
            "AdapterFailed",
            level(Error),
            keyword(TRACE),
            u8("Slot", &slot),
            u64("Sequence", &sequence),
            u64("UptimeNs", &uptime_ns),
            str8("Cause", cause.as_bytes()),
        ),
        Event::Restarted => write_event!(
            EVENTS,
            "AdapterRestarted",
            level(Warning),
            keyword(TRACE),
            u8("Slot", &slot),
            u64("Sequence", &sequence),
            u64("UptimeNs", &uptime_ns),
        ),
    };
}
