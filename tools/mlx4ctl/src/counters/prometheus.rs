//! The totals in Prometheus' text format, in which each metric's lines stand together.

use std::fmt::Display;
use std::io::{self, Write};

use ib_diag::link::{Rate, Speed};
use mlx4_abi::counters::{AdapterCounter, ClassGroup, LinkCounter, MadCounter, QueueCounter};

use super::{PortSample, Sample};
use crate::status::PortView;

pub fn write(out: &mut impl Write, samples: &[Sample]) -> io::Result<()> {
    write_links(out, samples)?;
    write_ports(out, samples)?;
    let adapters = || {
        samples
            .iter()
            .map(|sample| (format!(r#"adapter="{}""#, sample.adapter), sample))
    };
    let info = adapters().map(|(labels, Sample { status, .. })| {
        let more = [
            ("model", status.model),
            ("firmware", &status.firmware),
            ("board_id", &status.board_id),
            ("node_guid", &status.node_guid),
            ("driver_version", &status.driver_version),
        ];
        (with_labels(labels, &more), 1)
    });
    metric(out, "adapter_info", "What the adapter is, in labels.", info)?;
    let up =
        adapters().map(|(labels, sample)| (labels, u8::from(sample.status.state == "Running")));
    metric(out, "adapter_up", "1 if the card is running.", up)?;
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

fn port_labels(sample: &Sample, port: u8) -> String {
    format!(r#"adapter="{}",port="{port}""#, sample.adapter)
}

/// Adds labels whose values may hold any text.
fn with_labels(labels: String, more: &[(&str, &str)]) -> String {
    more.iter().fold(labels, |labels, (name, value)| {
        let value = value
            .replace('\\', r"\\")
            .replace('"', r#"\""#)
            .replace('\n', r"\n");
        format!(r#"{labels},{name}="{value}""#)
    })
}

/// The rate as `ibstat` gives it, which is the signalling rate rounded: 40 Gb/s for 4x QDR.
fn bytes_per_second(Rate { lanes, speed }: Rate) -> u64 {
    let megabits = match speed {
        Speed::Sdr => 2_500,
        Speed::Ddr => 5_000,
        Speed::Qdr | Speed::Fdr10 => 10_000,
        Speed::Fdr => 14_000,
        Speed::Edr => 25_000,
        Speed::Hdr => 50_000,
        Speed::Ndr => 100_000,
    };
    u64::from(lanes) * megabits * 1_000_000 / 8
}

fn write_links(out: &mut impl Write, samples: &[Sample]) -> io::Result<()> {
    type Gauge = (&'static str, &'static str, fn(&PortView) -> u64);
    const GAUGES: [Gauge; 6] = [
        ("port_state", "1 Down, 2 Init, 3 Armed, 4 Active.", |port| {
            port.codes.0.into()
        }),
        (
            "port_physical_state",
            "1 Sleep, 2 Polling, 3 Disabled, 4 Training, 5 LinkUp, 6 ErrorRecovery.",
            |port| port.codes.1.into(),
        ),
        (
            "port_rate_bytes_per_second",
            "The link's signalling rate; 0 without a link.",
            |port| port.rate.map_or(0, bytes_per_second),
        ),
        (
            "port_lanes",
            "The link's width; 0 without a link.",
            |port| port.lanes.map_or(0, u64::from),
        ),
        (
            "port_sm_lid",
            "The subnet manager's LID; 0 if none has come.",
            |port| port.sm_lid.into(),
        ),
        (
            "port_link_downs_total",
            "Times that the link went down while the adapter ran.",
            |port| port.link_downs.into(),
        ),
    ];
    let ports = || {
        samples.iter().flat_map(|sample| {
            sample
                .status
                .ports
                .iter()
                .map(move |port| (port_labels(sample, port.port), port))
        })
    };
    let info = ports().map(|(labels, port)| {
        (
            with_labels(
                labels,
                &[("link_layer", port.link_layer), ("guid", &port.guid)],
            ),
            1,
        )
    });
    metric(
        out,
        "port_info",
        "What the port is, in labels. An Ethernet port has no other metric.",
        info,
    )?;
    for (name, help, value) in GAUGES {
        let served = ports().filter(|(_, port)| !port.is_ethernet());
        metric(
            out,
            name,
            help,
            served.map(|(labels, port)| (labels, value(port))),
        )?;
    }
    Ok(())
}

fn write_ports(out: &mut impl Write, samples: &[Sample]) -> io::Result<()> {
    let mut ports: Vec<(String, &PortSample)> = Vec::new();
    for sample in samples {
        ports.extend(
            sample
                .ports
                .iter()
                .map(|port| (port_labels(sample, port.counters.port), port)),
        );
    }
    let name = |counter: &str| format!("port_{counter}_total");
    for counter in LinkCounter::ALL {
        let values = ports
            .iter()
            .map(|(labels, port)| (labels, port.counters.totals.link(counter)));
        metric(out, &name(counter.name()), counter.help(), values)?;
    }
    let exact = ports.iter().flat_map(|(labels, port)| {
        (port.exactness()).map(move |(name, is_exact)| {
            (format!(r#"{labels},counter="{name}""#), u8::from(is_exact))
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
            .map(|(labels, port)| (labels, port.counters.totals.queue(counter)));
        metric(out, &name(counter.name()), counter.help(), values)?;
    }
    for counter in MadCounter::ALL {
        let values = ports.iter().flat_map(|(labels, port)| {
            ClassGroup::ALL.map(|group| {
                (
                    format!(r#"{labels},class="{}""#, group.name()),
                    port.counters.totals.mads(group, counter),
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
    values: impl Iterator<Item = (impl Display, impl Display)>,
) -> io::Result<()> {
    let mut values = values.peekable();
    if values.peek().is_none() {
        return Ok(());
    }
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    writeln!(out, "# HELP mlx4_{name} {help}\n# TYPE mlx4_{name} {kind}")?;
    values.try_for_each(|(labels, value)| writeln!(out, "mlx4_{name}{{{labels}}} {value}"))
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_label_from_the_card_cannot_end_its_quotes() {
        let labels = super::with_labels(r#"a="0""#.into(), &[("board_id", "x\"} 1\n\\")]);
        assert_eq!(labels, r#"a="0",board_id="x\"} 1\n\\""#);
    }
}
