//! Status, counters, and the cause of the last refusal.

use core::fmt::{self, Write};

use connectx::number::PortNumber;
use mlx4_abi::counters::AdapterCounter;
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::counters::{Counters, GetCounters, PortCounters};
use mlx4_abi::ioctl::message::Writer;
use mlx4_abi::ioctl::status::{Explain, GetStatus, Status};
use mlx4_abi::mad::PortEvents;
use mlx4_hca::platform::Platform;
use mlx4_trace::Cause;

use super::call::{Call, Handled, done};

const DRIVER_VERSION: [u16; 3] = [
    version_part(env!("CARGO_PKG_VERSION_MAJOR")),
    version_part(env!("CARGO_PKG_VERSION_MINOR")),
    version_part(env!("CARGO_PKG_VERSION_PATCH")),
];

const fn version_part(digits: &str) -> u16 {
    match u16::from_str_radix(digits, 10) {
        Ok(number) => number,
        Err(_) => u16::MAX,
    }
}

pub fn status<P: Platform>(
    call: &Call<'_, P>,
    request: &mut GetStatus,
    mut reply: Writer<'_, GetStatus>,
) -> Handled {
    for number in PortNumber::ALL {
        if request.refresh != 0 {
            // Status matters most when the card does not answer: it then gives the last known.
            let _ = call
                .adapter
                .with_run(|run| Ok(run.port(number)?.sma.read_port_info(PortEvents::empty())?));
        }
        let port = call.adapter.events.ports[number].with(|port| port.link.status);
        if port.link_layer != 0 {
            reply.push(&port)?;
        }
    }
    done(reply, &describe(call))
}

// Not inlined, so that its locals are not on the stack while the card is being asked.
#[inline(never)]
fn describe<P: Platform>(call: &Call<'_, P>) -> Status {
    let monitor = call.adapter.monitor();
    let (identity, tracer) = (monitor.identity(), &monitor.tracer);
    let translations = call
        .adapter
        .with_run(|run| Ok(run.hca.translations()?))
        .unwrap_or(0..0);
    let mut status = Status {
        driver_version: DRIVER_VERSION,
        firmware: [
            identity.firmware.major,
            identity.firmware.minor,
            identity.firmware.subminor,
        ],
        device_id: identity.device_id,
        state: call.adapter.state() as u8,
        node_guid: identity.node_guid,
        system_guid: identity.system_guid,
        revision: identity.revision,
        board_id: identity.board_id,
        filter: tracer.filter().into(),
        readers: tracer.readers(),
        ring_capacity: tracer.capacity(),
        recorded: tracer.recorded(),
        message_interrupt: identity.message_interrupt.into(),
        lkey: identity.lkey,
        eqn: identity.eqn,
        mtt_count: translations.len() as u32,
        mtt_offset: u64::from(translations.start * connectx::number::MttIndex::ENTRY_BYTES),
        uptime_ns: call.uptime_ns(),
        restarts: monitor.totals.get(AdapterCounter::Restarts) as u32,
        secure_host: identity.secure_host.into(),
        ..Status::default()
    };
    if let Some((time, fault)) = identity.last_failure {
        status.last_failure_ns = time.as_nanos() as u64;
        let cause = Cause::new(fault);
        status
            .last_failure_cause
            .iter_mut()
            .zip(cause.as_bytes())
            .for_each(|(to, from)| *to = *from);
    }
    call.host.describe(&mut status);
    status
}

pub fn counters<P: Platform>(
    call: &Call<'_, P>,
    _: &mut GetCounters,
    reply: Writer<'_, GetCounters>,
) -> Handled {
    let read = call.adapter.with_run(|run| Ok(run.read_counters()?));
    write_totals(
        call,
        read.map_or_else(|error| call.session.note(error.into()).0, |()| 0),
        reply,
    )
}

// Not inlined, so that the snapshots are not on the stack while the card is being read.
#[inline(never)]
fn write_totals<P: Platform>(
    call: &Call<'_, P>,
    read_status: u32,
    mut reply: Writer<'_, GetCounters>,
) -> Handled {
    let monitor = call.adapter.monitor();
    for port in call.adapter.infiniband_ports() {
        reply.push(&PortCounters {
            port: port.get(),
            reserved: [0; _],
            totals: monitor.port_totals(port).snapshot(),
        })?;
    }
    done(
        reply,
        &Counters {
            uptime_ns: call.uptime_ns(),
            read_status,
            reserved: 0,
            totals: monitor.totals.snapshot_adapter(),
        },
    )
}

pub fn explain<P: Platform>(
    call: &Call<'_, P>,
    _: &mut Explain,
    mut reply: Writer<'_, Explain>,
) -> Handled {
    if let Some(cause) = call.session.last_cause() {
        write!(Text(&mut reply), "{cause}").map_err(|_| Error::OUTPUT_TOO_SMALL)?;
    }
    done(reply, &())
}

struct Text<'a, 'b>(&'a mut Writer<'b, Explain>);

impl Write for Text<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes()
            .try_for_each(|byte| self.0.push(&byte))
            .map_err(|_| fmt::Error)
    }
}
