//! `mlx4ctl perf`.

use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Context, Result};
use ib_diag::perf::{Agent, Counters};
use ib_diag::route::Tracer;
use ib_diag::{Failure, Session, Target};
use mlx4_abi::counters::LinkCounter::{self, RcvBytes, RcvPackets, XmitBytes, XmitPackets};
use serde_json::{Value, json};

use crate::options::Global;
use crate::remote::{self, Connection, MKey, Timing};
use crate::table::{Cell, Table, WARNING};
use crate::watch::Watch;
use crate::{number, output};

const TRAFFIC: [LinkCounter; 4] = [XmitBytes, RcvBytes, XmitPackets, RcvPackets];

#[derive(clap::Args)]
#[command(after_help = "\
A count marked >= has stopped at the largest value of its counter.

Examples:
  mlx4ctl perf 12            Every port of the node at LID 12
  mlx4ctl perf 12 7 --watch  Its port 7 with rates, every second
  mlx4ctl perf 12 7 --clear")]
pub struct Args {
    /// The node's LID
    #[arg(value_parser = remote::parse_lid)]
    lid: u16,
    /// One of its ports; by default all
    #[arg(value_name = "PORT", value_parser = clap::value_parser!(u8).range(..255))]
    number: Option<u8>,
    #[command(flatten)]
    watch: Watch,
    /// Set the counters to zero, once they have been shown
    #[arg(long)]
    clear: bool,
    #[command(flatten)]
    key: MKey,
    #[command(flatten)]
    timing: Timing,
}

struct Sample {
    port: u8,
    time: Instant,
    counters: Counters,
    /// The change per second of each counter, unless it is new or has been cleared.
    rates: [Option<f64>; LinkCounter::COUNT],
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let mut connection = Connection::active(global, args.timing)?;
    let session = &mut connection.session();
    let agent = Agent::at(session, args.lid)?;
    let ports = match args.number {
        Some(port) => vec![port],
        None => all_ports(session, &agent, args)?,
    };
    let mut earlier: Vec<Sample> = Vec::new();
    let mut must_clear = args.clear;
    args.watch.repeat(|| {
        let (readings, time) = (agent.read(session, &ports)?, Instant::now());
        let mut samples = Vec::new();
        for (index, (&port, counters)) in ports.iter().zip(readings).enumerate() {
            let counters =
                counters.with_context(|| format!("cannot read port {port} of LID {}", args.lid))?;
            let rates = LinkCounter::ALL.map(|counter| {
                let earlier = earlier.get(index)?;
                let increase = counters
                    .get(counter)?
                    .checked_sub(earlier.counters.get(counter)?)?;
                (!counters.is_full(counter))
                    .then(|| increase as f64 / (time - earlier.time).as_secs_f64())
            });
            samples.push(Sample {
                port,
                time,
                counters,
                rates,
            });
        }
        let mut page = Vec::new();
        if global.json {
            let ports = Value::from_iter(samples.iter().map(port_json));
            output::json_line(&mut page, &json!({ "lid": args.lid, "ports": ports }))?;
        } else {
            args.watch.start_page(&mut page)?;
            write_text(&mut page, args, &samples)?;
        }
        anstream::stdout().write_all(&page)?;
        earlier = samples;
        if std::mem::take(&mut must_clear) {
            agent.clear(session, &ports)?;
            earlier.clear();
        }
        Ok(())
    })
}

/// Many hosts give the counters only of the port at which the request arrives.
fn all_ports(session: &mut Session<'_>, agent: &Agent, args: &Args) -> Result<Vec<u8>> {
    let m_key = args.key.m_key;
    let node = (Tracer { session, m_key }.identity(&Target::lid(args.lid)))
        .context("cannot learn the number of ports; name a port, or give --m-key")?;
    let mut ports: Vec<u8> = (1..=node.port_count).collect();
    if !node.is_switch() {
        let mut readings = agent.read(session, &ports)?.into_iter();
        ports.retain(|&port| {
            !matches!(readings.next(), Some(Err(Failure::Status(..)))) || port == node.port
        });
    }
    Ok(ports)
}

fn port_json(sample: &Sample) -> Value {
    let full = LinkCounter::ALL
        .into_iter()
        .filter(|&counter| sample.counters.is_full(counter));
    let lower_bounds: Vec<_> = full.map(LinkCounter::name).collect();
    let mut object = json!({ "port": sample.port, "exact": lower_bounds.is_empty(), "lower_bounds": lower_bounds });
    for counter in LinkCounter::ALL {
        object[counter.name()] = sample.counters.get(counter).into();
        if let Some(rate) = sample.rates[counter as usize] {
            object["per_second"][counter.name()] = rate.into();
        }
    }
    object
}

impl Sample {
    fn count(&self, counter: LinkCounter) -> Option<String> {
        let mark = if self.counters.is_full(counter) {
            ">="
        } else {
            ""
        };
        Some(format!("{mark}{}", self.counters.get(counter)?))
    }

    fn rate(&self, counter: LinkCounter) -> Option<String> {
        let unit = if matches!(counter, XmitBytes | RcvBytes) {
            "B"
        } else {
            ""
        };
        Some(number::rate(self.rates[counter as usize]?, unit))
    }
}

/// One port has a row for each counter. Several have a row each, without the counts that are 0.
fn write_text(out: &mut impl Write, args: &Args, samples: &[Sample]) -> io::Result<()> {
    let has_rates = samples
        .iter()
        .any(|sample| sample.rates.iter().any(Option::is_some));
    if let [sample] = samples {
        let headings = [
            format!("LID {}", args.lid),
            format!(">PORT {}", sample.port),
            ">RATE".into(),
        ];
        let mut table = Table::new(&headings[..2 + usize::from(has_rates)]);
        for counter in LinkCounter::ALL {
            let rate = has_rates.then(|| Cell::optional(sample.rate(counter)));
            table.row(
                [
                    Cell::plain(counter.name()),
                    Cell::optional(sample.count(counter)),
                ]
                .into_iter()
                .chain(rate),
            );
        }
        return table.write(out);
    }
    let traffic = TRAFFIC.map(|counter| format!(">{}", counter.name().to_uppercase()));
    let mut table =
        Table::new(&[&[">PORT".into()], &traffic[..], &["OTHER COUNTS".into()]].concat());
    for sample in samples {
        let traffic = TRAFFIC.map(|counter| {
            Cell::optional(if has_rates {
                sample.rate(counter)
            } else {
                sample.count(counter)
            })
        });
        let others = LinkCounter::ALL
            .into_iter()
            .filter(|counter| !TRAFFIC.contains(counter));
        let others = others
            .filter(|&counter| sample.counters.get(counter) > Some(0))
            .map(|counter| {
                let growth = sample
                    .rate(counter)
                    .filter(|_| sample.rates[counter as usize] > Some(0.0));
                let growth = growth.map_or_else(String::new, |rate| format!(" (+{rate})"));
                format!(
                    "{} {}{growth}",
                    counter.name(),
                    sample.count(counter).unwrap_or_default()
                )
            });
        let others = Cell::styled(others.collect::<Vec<_>>().join(", "), WARNING);
        table.row(
            [Cell::plain(sample.port)]
                .into_iter()
                .chain(traffic)
                .chain([others]),
        );
    }
    table.write(out)
}
