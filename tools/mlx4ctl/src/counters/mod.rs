//! `mlx4ctl counters`.

pub mod json;
mod prometheus;
mod text;

use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use mlx4_abi::counters::{AdapterSnapshot, LinkCounter};
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::counters::{GetCounters, PortCounters};
use mlx4_abi::ioctl::status::Port;

use crate::cli::{Global, Usage};
use crate::device::{self, Device};
use crate::{output, stop};

const CLEAR_SCREEN: &str = "\x1b[H\x1b[2J";

#[derive(clap::Args)]
#[command(after_help = "\
A total marked >= is a lower bound: the card's counter filled, or someone else cleared it.

Examples:
  mlx4ctl counters
  mlx4ctl counters --watch          With rates, every second
  mlx4ctl counters --watch 10 --json
  mlx4ctl counters --prometheus     For the textfile collector of an exporter")]
pub struct Args {
    /// Repeat every SECONDS, with rates
    #[arg(long, short, value_name = "SECONDS", num_args = 0..=1, default_missing_value = "1", value_parser = parse_interval)]
    watch: Option<Duration>,
    /// Stop watching after this many readings
    #[arg(long, short, value_name = "N", requires = "watch", value_parser = clap::value_parser!(u64).range(1..))]
    count: Option<u64>,
    /// Print Prometheus' text format
    #[arg(long, conflicts_with = "watch")]
    prometheus: bool,
}

/// One adapter's totals at one moment.
pub struct Sample {
    adapter: u32,
    uptime_ns: u64,
    /// Why the card could not be read, which leaves its totals as they last were.
    read_error: Option<String>,
    pub totals: AdapterSnapshot,
    pub ports: Vec<PortSample>,
}

pub struct PortSample {
    pub counters: PortCounters,
    /// The change per second of each [`LinkCounter`], if there was an earlier sample.
    rates: Option<[f64; LinkCounter::COUNT]>,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    if args.prometheus && global.json {
        bail!(Usage("choose one of --json and --prometheus".into()));
    }
    let mut devices = device::open(global.adapter)?;
    if global.port.is_some() {
        for device in &mut devices {
            device::select_port(device.last_status()?.1, global.port)?;
        }
    }
    if args.watch.is_some() {
        stop::on_ctrl_c()?;
        stop::on_closed_output();
    }
    let mut earlier = Vec::new();
    for reading in 1.. {
        let started = Instant::now();
        let samples = devices
            .iter_mut()
            .map(|device| Sample::read(device, global.port));
        let mut samples = samples.collect::<Result<Vec<_>>>()?;
        for (sample, earlier) in samples.iter_mut().zip(&earlier) {
            sample.add_rates(earlier);
        }
        print(&samples, args, global)?;
        earlier = samples;
        match args.watch {
            Some(interval)
                if args.count != Some(reading) && stop::sleep_until(started + interval) => {}
            _ => break,
        }
    }
    Ok(())
}

fn print(samples: &[Sample], args: &Args, global: &Global) -> Result<()> {
    let mut page = Vec::new();
    if global.json {
        output::json_line(&mut page, &json::report(samples))?;
    } else if args.prometheus {
        prometheus::write(&mut page, samples)?;
    } else {
        if args.watch.is_some() && io::stdout().is_terminal() {
            write!(page, "{CLEAR_SCREEN}")?;
        }
        text::write(&mut page, samples)?;
    }
    anstream::stdout().write_all(&page)?;
    for sample in samples {
        if let Some(cause) = &sample.read_error {
            output::warn(format_args!(
                "adapter {} was not read, so its totals are the last known: {cause}",
                sample.adapter
            ));
        }
    }
    Ok(())
}

impl Sample {
    pub fn read(device: &mut Device, only_port: Option<u8>) -> Result<Self> {
        let (body, ports) = device.list(&GetCounters {}, Port::MAX)?;
        let ports = ports
            .into_iter()
            .filter(|port| only_port.is_none_or(|only| only == port.port));
        Ok(Self {
            adapter: device.number,
            uptime_ns: body.uptime_ns,
            read_error: (body.read_status != 0)
                .then(|| device.explain(Error(body.read_status).into()).to_string()),
            totals: body.totals,
            ports: ports
                .map(|counters| PortSample {
                    counters,
                    rates: None,
                })
                .collect(),
        })
    }

    /// A stale total would give a rate of zero, and then one that is too high.
    fn add_rates(&mut self, earlier: &Self) {
        if self.read_error.is_some()
            || earlier.read_error.is_some()
            || self.uptime_ns <= earlier.uptime_ns
        {
            return;
        }
        let seconds = Duration::from_nanos(self.uptime_ns - earlier.uptime_ns).as_secs_f64();
        for (port, before) in self.ports.iter_mut().zip(&earlier.ports) {
            let (now, before) = (&port.counters.totals, &before.counters.totals);
            let rate =
                |counter| now.link(counter).saturating_sub(before.link(counter)) as f64 / seconds;
            port.rates = Some(LinkCounter::ALL.map(rate));
        }
    }
}

fn parse_interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text
        .parse()
        .ok()
        .filter(|seconds| (0.1..=86_400.0).contains(seconds));
    seconds
        .map(Duration::from_secs_f64)
        .ok_or("expected seconds, from 0.1 to 86400")
}
