//! A link that keeps going down, counts errors, or runs below its rate.

use std::time::Duration;

use anyhow::Result;
use ib_diag::link::{DEGRADED_ADVICE, ERRORS_ADVICE, LinkEnd, LinkErrors};
use ib_diag::{Identity, Request, Session, Target};
use ib_mad::{PortInfo, attribute};
use mlx4_abi::counters::LinkCounter;
use mlx4_abi::ioctl::counters::GetCounters;
use mlx4_abi::ioctl::status::Port;

use super::Finding;
use crate::device::Device;
use crate::finding::Severity::{Note, Warning};
use crate::number;

/// A restart of the other end takes the link down once or twice.
const FLAPS: usize = 3;
const FLAP_WINDOW: Duration = Duration::from_secs(60 * 60);

pub(super) fn flapping(port: &Port, uptime_ns: u64) -> Option<Finding> {
    let age = |index: usize| {
        let time_ns = port.link_down_ns[index];
        (time_ns != 0).then(|| Duration::from_nanos(uptime_ns.saturating_sub(time_ns)))
    };
    let span = age(FLAPS - 1).filter(|&span| span < FLAP_WINDOW)?;
    let message = format!(
        "The link has gone down {} times, {FLAPS} of them in the last {}.",
        port.link_downs,
        number::duration(span + Duration::from_secs(1))
    );
    let advice = "`mlx4ctl trace --ring` has the times. Unless someone unplugged the cable or restarted the other end then, reseat or replace it.";
    Some(Finding::new(Warning, "link_flapping", message).advise(advice))
}

pub(super) fn errors(device: &Device, port: u8) -> Result<Option<Finding>> {
    let (_, ports) = device.list(&GetCounters {}, Port::MAX)?;
    let errors = ports
        .iter()
        .find(|each| each.port == port)
        .and_then(|counters| {
            LinkErrors::of(|counter| match counter {
                // That is judged by when it happened, in `flapping`.
                LinkCounter::LinkDowned => 0,
                _ => counters.totals.link(counter),
            })
        });
    Ok(errors.map(|errors| {
        let severity = if errors.are_serious() { Warning } else { Note };
        Finding::new(
            severity,
            "link_errors",
            format!("The link has counted errors since the adapter started: {errors}."),
        )
        .advise(format!(
            "Watch it with `mlx4ctl counters --watch`. {ERRORS_ADVICE}"
        ))
    }))
}

/// A slower neighbour is no fault, so the cable is blamed only if both ends have more enabled.
/// Without a `session` the neighbour is not asked.
pub(super) fn rate(
    session: Option<&mut Session<'_>>,
    port: &Port,
    info: &PortInfo,
) -> Result<Option<Finding>> {
    let own = LinkEnd::adapter(info, port.is_fdr10 != 0);
    let Some((rate, own_best)) = own.rate().zip(own.best_enabled_with(own)) else {
        return Ok(None);
    };
    let neighbour = match session {
        Some(session) if rate.falls_short_of(own_best) => read_neighbour(session, port.port)?,
        _ => None,
    };
    let best = neighbour.as_ref().and_then(|(info, capability_mask)| {
        own.best_enabled_with(LinkEnd {
            info,
            capability_mask: *capability_mask,
            is_fdr10: own.is_fdr10,
        })
    });
    let is_narrow = own.widest_supported_with(own) > Some(rate.lanes);
    let (cause, advice) = match best {
        Some(best) if rate.falls_short_of(best) => (
            format!("though both ends have {best} enabled"),
            DEGRADED_ADVICE,
        ),
        _ if !is_narrow => return Ok(None),
        _ if own_best.lanes <= rate.lanes => (
            "since this port has no more lanes enabled".into(),
            "The subnet manager or `ibportstate` has set its LinkWidthEnabled.",
        ),
        Some(_) => (
            "since the other end has no more lanes enabled".into(),
            "Check LinkWidthEnabled and LinkWidthSupported there.",
        ),
        None => (
            format!("though this port has {} lanes enabled", own_best.lanes),
            "The other end was not read. If it has as many enabled, reseat or replace the cable.",
        ),
    };
    Ok(Some(
        Finding::new(
            Warning,
            "link_degraded",
            format!("The link runs at {rate}, {cause}."),
        )
        .advise(advice),
    ))
}

/// The port at the other end, and the capability mask that holds for it.
fn read_neighbour(session: &mut Session<'_>, port: u8) -> Result<Option<(PortInfo, u32)>> {
    let route = Target::from_numbers(&[0, port.into()])?;
    let get = |attribute, modifier: u8| Request::smp(&route, attribute, modifier.into(), 0);
    let Ok(node) = session
        .ask(get(attribute::NODE_INFO, 0))?
        .and_then(Identity::of)
    else {
        return Ok(None);
    };
    // A switch keeps its capabilities in port 0.
    let ports = [node.port, node.end_port(node.port)];
    let answers = session.ask_all(ports.map(|port| get(attribute::PORT_INFO, port)).into())?;
    Ok(match &answers[..] {
        [Ok(link), Ok(end)] => Some((link.port_info().clone(), end.port_info().capability_mask())),
        _ => None,
    })
}
