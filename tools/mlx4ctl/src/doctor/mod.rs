//! `mlx4ctl doctor`. It advises a change only where it has read the evidence for it.

mod adapter;
mod cable;
mod manager;
mod port;
mod tracing;

use anyhow::Result;
use ib_mad::PortState;
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::status::Status;
use mlx4_client::Driver;
use serde::Serialize;
use serde_json::json;

use crate::device::{self, Device};
use crate::finding::Severity::{self, Note, Problem};
use crate::options::Global;
use crate::{finding, output};

#[derive(Debug, Serialize)]
struct Finding {
    severity: Severity,
    /// A stable name for scripts.
    code: &'static str,
    adapter: Option<u32>,
    port: Option<u8>,
    message: String,
    advice: Option<String>,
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

    fn advise(self, advice: impl Into<String>) -> Self {
        Self {
            advice: Some(advice.into()),
            ..self
        }
    }
}

pub fn run(global: &Global) -> Result<()> {
    let mut findings = Vec::new();
    match device::open(global.adapter) {
        Ok(devices) => {
            for device in devices {
                let adapter = Some(device.number);
                let found = examine(&device, global.port)?.into_iter();
                findings.extend(found.map(|finding| Finding { adapter, ..finding }));
            }
        }
        Err(error) => findings.push(diagnose_refusal(error)?),
    }
    let problems = findings
        .iter()
        .filter(|finding| finding.severity == Problem)
        .count();
    if global.json {
        output::print_json(&json!({ "healthy": problems == 0, "findings": findings }))?;
    } else {
        let out = &mut anstream::stdout().lock();
        for Finding {
            severity,
            adapter,
            port,
            message,
            advice,
            ..
        } in findings
        {
            let place = match (adapter, port) {
                (Some(adapter), Some(port)) => format!("adapter {adapter} port {port}: "),
                (Some(adapter), None) => format!("adapter {adapter}: "),
                _ => String::new(),
            };
            finding::write(out, severity, place + &message, advice.as_deref())?;
        }
    }
    finding::fail_on(problems)
}

fn diagnose_refusal(error: anyhow::Error) -> Result<Finding> {
    if let Some(mlx4_client::Error::NoDriver(_)) = error.downcast_ref() {
        let message = format!("The driver is not loaded: {error}.");
        Ok(Finding::new(Problem, "driver_not_loaded", message).advise(Driver::NO_DRIVER_ADVICE))
    } else if device::failed_with(&error, Error::ACCESS_DENIED) {
        let message = "This program is not elevated, and the device opens only for administrators.";
        Ok(Finding::new(Problem, "not_elevated", message).advise(Driver::ELEVATION_ADVICE))
    } else {
        Err(error)
    }
}

fn examine(device: &Device, only_port: Option<u8>) -> Result<Vec<Finding>> {
    let (status, ports) = device.status()?;
    if status.state != Status::RUNNING {
        return Ok(adapter::examine(&status));
    }
    let mut findings = tracing::examine(&status);
    findings.extend(adapter::examine(&status));
    let ports = device::select_ports(ports, only_port)?;
    // Many cards use one of their two ports.
    let has_link = ports
        .iter()
        .any(|port| PortState(port.state) > PortState::DOWN);
    let if_unused = if has_link { Note } else { Problem };
    for port in &ports {
        let mut found = Vec::new();
        if let Err(error) = port::examine(device, &status, port, if_unused, &mut found) {
            found.push(Finding::new(
                Problem,
                "check_failed",
                format!("The port cannot be examined: {error:#}."),
            ));
        }
        let port = Some(port.port);
        findings.extend(found.into_iter().map(|finding| Finding { port, ..finding }));
    }
    Ok(findings)
}
