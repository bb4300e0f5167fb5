//! Links that carry no data, run slowly, or count errors.

use std::collections::{BTreeMap, BTreeSet};

use ib_mad::{PhysicalState, PortState};
use ib_topology::End;

use crate::Severity::{Note, Problem, Warning};
use crate::finding::{count, list};
use crate::identity::has_link;
use crate::link::{DEGRADED_ADVICE, ERRORS_ADVICE, LinkErrors};
use crate::{Fabric, Finding, Link};

/// The ends of a cable, the switch's first.
fn switch_first(fabric: &Fabric, a: End, b: End) -> [End; 2] {
    match !fabric.is_switch(a.node) && fabric.is_switch(b.node) {
        true => [b, a],
        false => [a, b],
    }
}

fn link_name(fabric: &Fabric, a: End, b: End) -> String {
    let [a, b] = switch_first(fabric, a, b).map(|end| fabric.port_name(end));
    format!("The link from {a} to {b}")
}

fn on_link(fabric: &Fabric, link: Link, finding: Finding) -> Finding {
    finding.at([link.a, link.b], fabric.route_through(link.a))
}

pub(super) fn states(fabric: &Fabric) -> Vec<Finding> {
    const CODE: &str = "port_not_active";
    const ADVICE: &str = "It carries no data until the subnet manager activates it. If that runs, its log says why it has not.";
    let waits = |link: &Link| link.state.is_some_and(|state| state < PortState::ACTIVE);
    let waiting: Vec<Link> = fabric.links().filter(waits).collect();
    let mut findings = Vec::new();
    if waiting.len() > 1
        && !fabric
            .links()
            .any(|link| link.state == Some(PortState::ACTIVE))
    {
        let message = format!("None of the {} is Active.", count(waiting.len(), "link"));
        let advice = "They carry no data until a subnet manager activates them.";
        findings.push(
            Finding::new(Problem, CODE, message, advice)
                .at([], fabric.route_through(fabric.origin())),
        );
    } else {
        for link in waiting {
            let (name, state) = (
                link_name(fabric, link.a, link.b),
                link.state.unwrap_or_default(),
            );
            let message = format!("{name} is in {state}, not Active.");
            findings.push(on_link(
                fabric,
                link,
                Finding::new(Problem, CODE, message, ADVICE),
            ));
        }
    }
    for end in fabric.ends() {
        let Some(info) = fabric.info(end).filter(|info| !has_link(info)) else {
            continue;
        };
        let (port, physical, route) = (
            fabric.port_name(end),
            info.physical_state(),
            fabric.route(end),
        );
        let finding = match (physical, route) {
            _ if end == fabric.origin() => Finding::new(
                Problem,
                CODE,
                format!("This computer's own port, {port}, has no link ({physical})."),
                "Nothing else can be reached. `mlx4ctl doctor` says more.",
            ),
            (PhysicalState::DISABLED, Some(route)) => Finding::new(
                Note,
                "port_disabled",
                format!("{port} is disabled."),
                format!("`mlx4ctl port {route} {} enable` enables it.", end.port),
            ),
            (PhysicalState::TRAINING | PhysicalState::ERROR_RECOVERY, _) => Finding::new(
                Warning,
                CODE,
                format!("{port} has a neighbour, but no link ({physical})."),
                "If it stays so, reseat or replace the cable.",
            ),
            _ => continue,
        };
        findings.push(finding.at([end], route.cloned()));
    }
    findings
}

pub(super) fn rates(fabric: &Fabric) -> Vec<Finding> {
    const CODE: &str = "link_degraded";
    let mut widths = BTreeMap::<u8, usize>::new();
    for rate in fabric.links().filter_map(|link| link.rate) {
        *widths.entry(rate.lanes).or_default() += 1;
    }
    let wider_than = |lanes: u8| widths.range(lanes + 1..);
    let judge = |link: Link| {
        let (rate, a, b) = (
            link.rate?,
            fabric.link_end(link.a)?,
            fabric.link_end(link.b)?,
        );
        let name = || link_name(fabric, link.a, link.b);
        if let Some(best) = a
            .best_enabled_with(b)
            .filter(|&best| rate.falls_short_of(best))
        {
            let message = format!(
                "{} runs at {rate}, though both ends have {best} enabled.",
                name()
            );
            return Some(on_link(
                fabric,
                link,
                Finding::new(Problem, CODE, message, DEGRADED_ADVICE),
            ));
        }
        let wider: usize = wider_than(rate.lanes).map(|(_, links)| links).sum();
        let other_links = widths.values().sum::<usize>() - 1;
        if 2 * wider <= other_links {
            return None;
        }
        let (usual, _) = wider_than(rate.lanes).max_by_key(|&(_, links)| links)?;
        let advice = match a.widest_supported_with(b) > Some(rate.lanes) {
            true => {
                "Both ends support more lanes, but one does not have them enabled: check LinkWidthEnabled there, and the cable."
            }
            false => {
                "One end supports no more lanes. If that is a surprise, check its cable and its settings."
            }
        };
        let message = format!("{} runs at {rate}, and most links are {usual}x.", name());
        Some(on_link(
            fabric,
            link,
            Finding::new(Warning, CODE, message, advice),
        ))
    };
    fabric.links().filter_map(judge).collect()
}

/// One finding for a cable, with the counts of both its ends.
pub(super) fn errors(fabric: &Fabric) -> Vec<Finding> {
    let first_end = |&end: &End| fabric.peer(end).map_or(end, |peer| peer.min(end));
    let cables: BTreeSet<End> = fabric.errors.keys().map(first_end).collect();
    let judge = |a: End| {
        let peer = fabric.peer(a);
        let ends = peer.map_or(vec![a], |b| switch_first(fabric, a, b).into());
        let counted = ends
            .iter()
            .filter_map(|&end| Some((end, *fabric.errors.get(&end)?)));
        let counted: Vec<(End, LinkErrors)> = counted.collect();
        let flaps = counted.iter().any(|(_, errors)| errors.show_flapping());
        // A port without a cable keeps the counts of the last one.
        if !flaps && !fabric.info(a).is_some_and(has_link) {
            return None;
        }
        let name = match peer {
            Some(b) => link_name(fabric, a, b),
            None => format!("The link at {}", fabric.port_name(a)),
        };
        let what = if flaps {
            "has gone down again and again"
        } else {
            "has errors"
        };
        let counts = counted
            .iter()
            .map(|&(end, errors)| format!("{} counts {errors}", fabric.nodes[end.node].name()));
        let (watched, _) = counted[0];
        let lid = fabric.lids(watched)?.base;
        let is_serious = counted.iter().any(|(_, errors)| errors.are_serious());
        let finding = Finding::new(
            if is_serious { Warning } else { Note },
            "link_errors",
            format!("{name} {what}: {}.", list(counts)),
            format!(
                "Watch it with `mlx4ctl perf {lid} {} --watch`. {ERRORS_ADVICE}",
                watched.port
            ),
        );
        Some(finding.at(ends, fabric.route_through(a)))
    };
    cables.into_iter().filter_map(judge).collect()
}
