//! The totals in Prometheus' text format, in which each metric's lines stand together.

use std::fmt::Display;
use std::io::{self, Write};

use mlx4_abi::counters::{
    AdapterCounter, ClassGroup, LinkCounter, MadCounter, PortSnapshot, QueueCounter,
};

use super::Sample;

pub fn write(out: &mut impl Write, samples: &[Sample]) -> io::Result<()> {
    write_ports(out, samples)?;
    let adapters = || {
        samples
            .iter()
            .map(|sample| (format!(r#"adapter="{}""#, sample.adapter), sample))
    };
    for counter in AdapterCounter::ALL {
        let values = adapters().map(|(labels, sample)| (labels, sample.totals.get(counter)));
        metric(
            out,
            &format!("{}_total", counter.name()),
            counter.help(),
            values,
        )?;
    }
    let slowest = adapters().map(|(labels, sample)| {
        (
            labels,
            sample.totals.slowest_command_microseconds as f64 / 1e6,
        )
    });
    metric(
        out,
        "slowest_command_seconds",
        "How long the slowest firmware command took.",
        slowest,
    )?;
    let read = adapters().map(|(labels, sample)| (labels, u8::from(sample.read_error.is_none())));
    metric(
        out,
        "read_success",
        "1 if the card's counters could be read just now.",
        read,
    )
}

fn write_ports(out: &mut impl Write, samples: &[Sample]) -> io::Result<()> {
    let mut ports: Vec<(String, &PortSnapshot)> = Vec::new();
    for sample in samples {
        for port in &sample.ports {
            let labels = format!(
                r#"adapter="{}",port="{}""#,
                sample.adapter, port.counters.port
            );
            ports.push((labels, &port.counters.totals));
        }
    }
    let name = |counter: &str| format!("port_{counter}_total");
    for counter in LinkCounter::ALL {
        let values = ports
            .iter()
            .map(|(labels, totals)| (labels, totals.link(counter)));
        metric(out, &name(counter.name()), counter.help(), values)?;
    }
    let exact = ports.iter().flat_map(|(labels, totals)| {
        LinkCounter::ALL.map(|counter| {
            (
                format!(r#"{labels},counter="{}""#, counter.name()),
                u8::from(totals.is_exact(counter)),
            )
        })
    });
    metric(
        out,
        "port_exact",
        "1 if the total has missed nothing; 0 if it is a lower bound.",
        exact,
    )?;
    for counter in QueueCounter::ALL {
        let values = ports
            .iter()
            .map(|(labels, totals)| (labels, totals.queue(counter)));
        metric(out, &name(counter.name()), counter.help(), values)?;
    }
    for counter in MadCounter::ALL {
        let values = ports.iter().flat_map(|(labels, totals)| {
            ClassGroup::ALL.map(|group| {
                (
                    format!(r#"{labels},class="{}""#, group.name()),
                    totals.mads(group, counter),
                )
            })
        });
        metric(out, &name(counter.name()), counter.help(), values)?;
    }
    Ok(())
}

fn metric(
    out: &mut impl Write,
    name: &str,
    help: &str,
    mut values: impl Iterator<Item = (impl Display, impl Display)>,
) -> io::Result<()> {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    writeln!(out, "# HELP mlx4_{name} {help}\n# TYPE mlx4_{name} {kind}")?;
    values.try_for_each(|(labels, value)| writeln!(out, "mlx4_{name}{{{labels}}} {value}"))
}
