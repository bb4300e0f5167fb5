//! From what a walk has read to what is wrong.

mod links;
mod nodes;
mod subnet;

use crate::{Fabric, Finding};

/// Everything worth saying about a fabric, worst first. A healthy one gives at most notes.
pub fn diagnose(fabric: &Fabric) -> Vec<Finding> {
    let mut findings = subnet::managers(fabric);
    findings.extend(nodes::faults(fabric));
    findings.extend(subnet::duplicate_guids(fabric));
    findings.extend(subnet::duplicate_lids(fabric));
    findings.extend(links::states(fabric));
    findings.extend(links::rates(fabric));
    findings.extend(links::errors(fabric));
    findings.extend(nodes::unread_counters(fabric));
    findings.extend(fabric.changes.iter().cloned());
    findings.sort_by_key(|finding| finding.severity);
    findings
}
