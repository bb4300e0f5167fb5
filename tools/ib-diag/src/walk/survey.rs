//! What is asked once the map is known: FDR10, managers, counters, and the names of silent nodes.

use std::collections::BTreeMap;

use anyhow::Result;
use ib_mad::counters::Attribute;
use ib_mad::{Mad, PortState, attribute, capability, class, sa};
use ib_topology::{End, Speed};

use crate::fabric::Fault;
use crate::identity::description;
use crate::link::{self, LinkErrors};
use crate::perf::{self, ALL_PORTS, Counters};
use crate::{Fabric, Failure, Identity, Manager, Request, Session};

/// When so many agents in a row are silent, routing by LID is broken, and the rest are not asked.
const MAX_SILENT_IN_A_ROW: usize = 128;

pub(super) fn run(session: &mut Session<'_>, fabric: &mut Fabric) -> Result<()> {
    mark_ambiguous_names(fabric);
    read_fdr10(session, fabric)?;
    read_managers(session, fabric)?;
    // The other classes travel by LID, on links that are Active.
    let origin = fabric.origin();
    if fabric.state(origin) == Some(PortState::ACTIVE) && fabric.lids(origin).is_some() {
        read_counters(session, fabric)?;
        ask_names_of_silent_nodes(session, fabric)?;
    }
    Ok(())
}

fn mark_ambiguous_names(fabric: &mut Fabric) {
    let mut users = BTreeMap::<String, usize>::new();
    for node in &fabric.nodes {
        *users.entry(node.description.clone()).or_default() += 1;
    }
    for node in &mut fabric.nodes {
        node.is_ambiguous = !node.description.is_empty() && users[&node.description] > 1;
    }
}

/// Whether the device is one of Mellanox's that know ExtendedPortInfo: SwitchX and ConnectX-3 on.
fn knows_fdr10(identity: &Identity) -> bool {
    matches!(
        identity.device_id,
        0x1003..=0x101b | 0xa2d2 | 0xc738..=0xc73b | 0xc839 | 0xcb20 | 0xcf08 | 0xcf09 | 0xd2f0
    )
}

fn read_fdr10(session: &mut Session<'_>, fabric: &mut Fabric) -> Result<()> {
    let may_be_fdr10 = fabric.links().filter(|link| {
        let both_know = [link.a, link.b].map(|end| knows_fdr10(&fabric.nodes[end.node].identity));
        both_know == [true; 2] && link.rate.is_some_and(|rate| rate.speed == Speed::Qdr)
    });
    let mut jobs: Vec<_> = may_be_fdr10.map(|link| [link.a, link.b]).collect();
    jobs.sort_by_key(|[end, _]| end.port);
    session.run(
        "speeds",
        fabric,
        jobs,
        |fabric, &[end, _]| fabric.get(end, attribute::MLNX_EXT_PORT_INFO, end.port),
        |fabric, ends, answer| {
            let is_fdr10 = link::is_fdr10(&answer.ok()?);
            for end in ends {
                fabric.port_mut(end).is_fdr10 = is_fdr10;
            }
            None
        },
    )
}

fn read_managers(session: &mut Session<'_>, fabric: &mut Fabric) -> Result<()> {
    let runs_manager = |&end: &End| {
        (fabric.info(end)).is_some_and(|info| info.capability_mask() & capability::IS_SM != 0)
    };
    let jobs = fabric.end_ports().filter(runs_manager).collect();
    session.run(
        "managers",
        fabric,
        jobs,
        |fabric, &end| fabric.get(end, attribute::SM_INFO, 0),
        |fabric, end, answer| {
            let manager = answer.map(|reply| Manager::of(&reply));
            fabric.managers.insert(end, manager);
            None
        },
    )
}

enum Job {
    /// Whether a switch can sum the counters of its ports.
    Capabilities(End),
    /// That sum. If it is clean, as most are, no port needs a request of its own.
    Sum(End),
    /// One port's counters, and then those of a switch's next port.
    Port(End),
}

fn read_counters(session: &mut Session<'_>, fabric: &mut Fabric) -> Result<()> {
    // Counters from a LID that two ports have could be those of either.
    let mut users = BTreeMap::<u16, usize>::new();
    for lids in fabric.end_ports().filter_map(|end| fabric.lids(end)) {
        *users.entry(lids.base).or_default() += 1;
    }
    let is_active = |end| fabric.state(end) == Some(PortState::ACTIVE);
    let jobs = fabric.end_ports().filter_map(|end| {
        fabric.lids(end).filter(|lids| users[&lids.base] == 1)?;
        match fabric.is_switch(end.node) {
            true => (fabric.ends_of(end.node).any(is_active)).then_some(Job::Capabilities(end)),
            false => is_active(end).then_some(Job::Port(end)),
        }
    });
    let jobs: Vec<Job> = jobs.collect();
    for Job::Capabilities(end) | Job::Sum(end) | Job::Port(end) in &jobs {
        fabric.unread_counters.insert(*end, Failure::Silent);
    }
    session.run(
        "counters",
        &mut (fabric, 0),
        jobs,
        |(fabric, silent_in_a_row), job| {
            let (Job::Capabilities(end) | Job::Sum(end) | Job::Port(end)) = *job;
            let lid = fabric.lids(end)?.base;
            (*silent_in_a_row < MAX_SILENT_IN_A_ROW).then(|| match job {
                Job::Capabilities(_) => perf::capabilities_request(lid),
                Job::Sum(_) => perf::request(lid, Attribute::Basic, ALL_PORTS),
                Job::Port(_) => perf::request(lid, Attribute::Basic, end.port),
            })
        },
        |(fabric, silent_in_a_row), job, answer| {
            *silent_in_a_row = match answer {
                Err(Failure::Silent) => *silent_in_a_row + 1,
                _ => 0,
            };
            let (Job::Capabilities(end) | Job::Sum(end) | Job::Port(end)) = job;
            let agent = fabric.end_port(end);
            let first_port = Job::Port(End { port: 1, ..end });
            let errors = |reply: &Mad| {
                let counters = Counters::basic(reply);
                LinkErrors::of(|counter| counters.get(counter).unwrap_or(0))
            };
            let next = match (job, answer) {
                (Job::Capabilities(_), Ok(reply)) if perf::can_sum(&reply) => Some(Job::Sum(end)),
                (Job::Sum(_), Ok(reply)) => errors(&reply).map(|_| first_port),
                (Job::Port(_), Ok(reply)) => {
                    fabric
                        .errors
                        .extend(errors(&reply).map(|errors| (end, errors)));
                    let mut later = fabric.ends_of(end.node).skip(end.port.into());
                    later.next().filter(|_| agent != end).map(Job::Port)
                }
                (Job::Port(_), Err(failure)) | (_, Err(failure @ Failure::Silent)) => {
                    fabric.unread_counters.insert(agent, failure);
                    return None;
                }
                (Job::Capabilities(_) | Job::Sum(_), _) => Some(first_port),
            };
            if next.is_none() {
                fabric.unread_counters.remove(&agent);
            }
            next
        },
    )
}

/// A node that hangs keeps its link, so the manager goes on listing it until its next full sweep.
fn ask_names_of_silent_nodes(session: &mut Session<'_>, fabric: &mut Fabric) -> Result<()> {
    const LINK_RECORD: u16 = 0x20;
    const TO_LID: usize = sa::DATA + 4;
    const DESCRIPTION: usize = sa::DATA + 44;
    let mut managers = fabric.managers.iter();
    let master = managers.find(|(_, manager)| manager.is_ok_and(Manager::is_master));
    let Some(lids) = master.and_then(|(&end, _)| fabric.lids(end)) else {
        return Ok(());
    };
    // Both records start with the components that are given: a LID, then for a link its port.
    let query = |record, components: u64, start: &[u8]| {
        let mut mad = Mad::get(class::SUBN_ADM, record, 0, 0);
        mad.set_component_mask(components);
        mad.0[sa::DATA..][..start.len()].copy_from_slice(start);
        let lid = lids.base;
        Request { lid, mad }
    };
    let silent = (fabric.faults.iter()).filter(|(_, fault)| matches!(fault, Fault::Probe(_)));
    let jobs = silent.map(|(&end, _)| (end, None)).collect();
    session.run(
        "names",
        fabric,
        jobs,
        |fabric, &(end, far_lid): &(End, Option<[u8; 2]>)| {
            let [high, low] = fabric.lids(end)?.base.to_be_bytes();
            Some(match far_lid {
                None => query(LINK_RECORD, 0b11, &[high, low, end.port]),
                Some(lid) => query(attribute::NODE_RECORD, 0b1, &lid),
            })
        },
        |fabric, (end, far_lid), answer| {
            let reply = answer.ok()?.0;
            if far_lid.is_none() {
                return Some((end, Some([reply[TO_LID], reply[TO_LID + 1]])));
            }
            let name = description(&reply[DESCRIPTION..][..ib_mad::SMP_DATA_SIZE]);
            fabric.last_known.insert(end, (name, "The subnet manager"));
            None
        },
    )
}
