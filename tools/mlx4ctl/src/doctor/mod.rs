//! `mlx4ctl doctor`.

mod link;
mod tracing;

use std::io::Write;

use anyhow::{Result, ensure};
use ib_mad::PortState;
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::status::Status;
use serde::Serialize;
use serde_json::json;

use crate::cli::Global;
use crate::device::{self, Device};
use crate::output;
use crate::table::{BAD, GOOD, HEADING, WARNING};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
enum Severity {
    Ok,
    /// As someone chose, but it may explain what the user misses.
    Note,
    Warning,
    /// There is no trace, or no working link, until this is mended.
    Problem,
}

#[derive(Debug, Serialize)]
struct Finding {
    severity: Severity,
    /// A stable name for scripts.
    code: &'static str,
    adapter: Option<u32>,
    port: Option<u8>,
    message: String,
    advice: Option<&'static str>,
}

impl Finding {
    fn new(severity: Severity, code: &'static str, message: impl Into<String>) -> Self {
        Self {
            severity,
            code,
            adapter: None,
            port: None,
            message: message.into(),
            advice: None,
        }
    }

    fn advise(self, advice: &'static str) -> Self {
        Self {
            advice: Some(advice),
            ..self
        }
    }
}

pub fn run(global: &Global) -> Result<()> {
    let mut findings = Vec::new();
    match device::open(global.adapter) {
        Ok(devices) => {
            for mut device in devices {
                let adapter = Some(device.number);
                let found = examine(&mut device, global.port)?.into_iter();
                findings.extend(found.map(|finding| Finding { adapter, ..finding }));
            }
        }
        Err(error) => findings.push(diagnose_refusal(error)?),
    }
    let problems = findings
        .iter()
        .filter(|finding| finding.severity == Severity::Problem)
        .count();
    if global.json {
        output::print_json(&json!({ "healthy": problems == 0, "findings": findings }))?;
    } else {
        print(&mut anstream::stdout().lock(), &findings)?;
    }
    ensure!(
        problems == 0,
        "found {problems} problem{}",
        if problems == 1 { "" } else { "s" }
    );
    Ok(())
}

fn diagnose_refusal(error: anyhow::Error) -> Result<Finding> {
    let problem = |code, message: String, advice| {
        Ok(Finding::new(Severity::Problem, code, message).advise(advice))
    };
    if let Some(mlx4_client::Error::NoDriver(_)) = error.downcast_ref() {
        problem(
            "driver_not_loaded",
            format!("The driver is not loaded: {error}."),
            mlx4_client::Driver::NO_DRIVER_ADVICE,
        )
    } else if device::failed_with(&error, Error::ACCESS_DENIED) {
        let message = "This program is not elevated, and the device opens only for administrators.";
        problem(
            "not_elevated",
            message.into(),
            mlx4_client::Driver::ELEVATION_ADVICE,
        )
    } else {
        Err(error)
    }
}

fn examine(device: &mut Device, only_port: Option<u8>) -> Result<Vec<Finding>> {
    let (status, ports) = device.status()?;
    let stopped = match status.state {
        Status::RUNNING => None,
        Status::FAILED => Some(
            Finding::new(
                Severity::Problem,
                "adapter_failed",
                "The card has died, hung or vanished.",
            )
            .advise("Windows restarts it. The System event log has the cause."),
        ),
        _ => Some(Finding::new(
            Severity::Problem,
            "adapter_stopped",
            "The adapter is powered down.",
        )),
    };
    if let Some(finding) = stopped {
        return Ok(vec![finding]);
    }
    let mut findings = tracing::examine(&status);
    let ports = device::select_ports(ports, only_port)?;
    // Many cards use one of their two ports.
    let has_link = ports
        .iter()
        .any(|port| PortState(port.state) > PortState::DOWN);
    let if_unused = if has_link {
        Severity::Note
    } else {
        Severity::Problem
    };
    for port in &ports {
        let found = link::examine(device, port, if_unused).unwrap_or_else(|error| {
            vec![Finding::new(
                Severity::Problem,
                "check_failed",
                format!("The port cannot be examined: {error:#}."),
            )]
        });
        findings.extend(found.into_iter().map(|finding| Finding {
            port: Some(port.port),
            ..finding
        }));
    }
    Ok(findings)
}

fn print(out: &mut impl Write, findings: &[Finding]) -> Result<()> {
    for finding in findings {
        let (label, style) = match finding.severity {
            Severity::Ok => ("ok", GOOD),
            Severity::Note => ("note", HEADING),
            Severity::Warning => ("warning", WARNING),
            Severity::Problem => ("problem", BAD),
        };
        let place = match (finding.adapter, finding.port) {
            (Some(adapter), Some(port)) => format!("adapter {adapter} port {port}: "),
            (Some(adapter), None) => format!("adapter {adapter}: "),
            _ => String::new(),
        };
        writeln!(out, "{style}{label:7}{style:#}  {place}{}", finding.message)?;
        if let Some(advice) = finding.advice {
            writeln!(out, "{:7}  {advice}", "")?;
        }
    }
    Ok(())
}
