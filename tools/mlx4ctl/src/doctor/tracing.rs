//! Why the debugger shows no trace.

use mlx4_abi::ioctl::status::Status;
use mlx4_trace::{Filter, SLOTS, StatFlags};

use super::Finding;
use crate::filter;
use crate::finding::Severity::{Note, Ok, Problem, Warning};

pub(super) fn examine(status: &Status) -> Vec<Finding> {
    if status.slot().is_none() {
        let message = format!(
            "The adapter has no slot, so it does not trace: all {SLOTS} were taken when it started."
        );
        return vec![
            Finding::new(Problem, "no_slot", message)
                .advise("Disable another adapter, then restart this one."),
        ];
    }
    let mut findings = vec![examine_flags(StatFlags::from_bits_truncate(
        status.stat_flags,
    ))];
    if status.registry_flags != status.stat_flags {
        let (registry, live) = (status.registry_flags, status.stat_flags);
        let message = format!(
            "StatFlags in the registry is {registry:#x}, which differs from the live {live:#x}."
        );
        let advice =
            "The registry is read when the adapter starts. `mlx4ctl flags VALUE --save` sets both.";
        findings.push(Finding::new(Warning, "registry_differs", message).advise(advice));
    }
    let filter = Filter::from(status.filter);
    if filter != Filter::default() {
        let message = format!("A filter limits the trace: {}.", filter::describe(&filter));
        findings.push(
            Finding::new(Note, "filter_set", message)
                .advise("`mlx4ctl filter --clear` removes it."),
        );
    }
    findings
}

fn examine_flags(flags: StatFlags) -> Finding {
    let described = format!("StatFlags is {:#x} ({flags})", flags.bits());
    let blocks = flags - StatFlags::MODIFIERS;
    if flags.is_empty() {
        Finding::new(
            Note,
            "trace_off",
            "StatFlags is 0, so the debugger shows no packets.",
        )
        .advise("`mlx4ctl flags mad,recv,pair` turns the trace on; `mlx4ctl trace` needs no flags.")
    } else if flags.contains(StatFlags::QUIET) {
        Finding::new(
            Note,
            "quiet",
            format!("{described}: the modifier `quiet` records packets and prints none."),
        )
        .advise("`mlx4ctl trace --ring` shows them.")
    } else if blocks.is_empty() {
        Finding::new(
            Problem,
            "only_modifiers",
            format!("{described}: only modifier bits, which print nothing."),
        )
        .advise("Add a block, as in `mlx4ctl flags mad,recv`.")
    } else if blocks == StatFlags::GRH {
        Finding::new(
            Warning,
            "only_grh",
            format!("{described}, and few management packets have a GRH."),
        )
        .advise("Add `lrh` or `mad` to see the others.")
    } else {
        Finding::new(Ok, "tracing", format!("{described}."))
    }
}
