//! Whether the card runs, and whether it has failed lately.

use std::time::Duration;

use mlx4_abi::ioctl::status::Status;

use super::Finding;
use crate::finding::Severity::{Problem, Warning};
use crate::number;
use crate::status::Failure;

/// Long enough that a failure in the night is still named in the morning.
const RECENT: Duration = Duration::from_secs(24 * 60 * 60);

pub(super) fn examine(status: &Status) -> Vec<Finding> {
    let failure = Failure::last(status);
    let mut findings = Vec::new();
    if status.state == Status::FAILED {
        let cause = failure.map_or(String::new(), |failure| format!(": {}", failure.cause));
        let message = format!("The card has died, hung or vanished{cause}.");
        let advice = "The driver restarts it, or else asks Windows to. The System event log has each attempt.";
        return vec![Finding::new(Problem, "adapter_failed", message).advise(advice)];
    } else if status.state != Status::RUNNING {
        findings.push(Finding::new(
            Problem,
            "adapter_stopped",
            "The adapter is powered down.",
        ));
    }
    if let Some(failure) = failure.filter(|failure| failure.age() < RECENT) {
        let (age, cause) = (number::duration(failure.age()), &failure.cause);
        let message = format!(
            "The card failed {age} ago: {cause}. Restarts so far: {}.",
            status.restarts
        );
        let advice = "`mlx4ctl trace --ring` shows what led up to it, and `mlx4ctl dump all -w FILE` saves that for a report.";
        findings.push(Finding::new(Warning, "recent_failure", message).advise(advice));
    }
    if status.secure_host != 0 {
        let message = "The firmware runs in secure host mode: it answers the subnet manager itself, and sends none of our SMPs.";
        let advice = "So QP0's trace stays empty, and OpenSM, `smp` and `fabric` cannot run here. QP1 works. Only the holder of the card's key can turn the mode off.";
        findings.push(Finding::new(Warning, "secure_host", message).advise(advice));
    }
    findings
}
