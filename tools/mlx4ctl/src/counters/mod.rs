//! `mlx4ctl counters`.

pub mod json;
mod prometheus;
mod text;

use std::io::Write;
use std::time::Duration;

use anyhow::{Result, bail};
use mlx4_abi::counters::{AdapterSnapshot, LinkCounter, MadCounter, PortSnapshot};
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::counters::{GetCounters, PortCounters};
use mlx4_abi::ioctl::status::Port;

use crate::device::{self, Device};
use crate::options::{Global, Usage};
use crate::output;
use crate::status::AdapterView;
use crate::watch::Watch;

#[derive(clap::Args)]
#[command(after_help = "\
A total marked >= is a lower bound: the card's counter filled, or someone else cleared it.

Examples:
  mlx4ctl counters
  mlx4ctl counters --watch          With rates, every second
  mlx4ctl counters --watch 10 --json
  mlx4ctl counters --prometheus     For the textfile collector of an exporter")]
pub struct Args {
    #[command(flatten)]
    watch: Watch,
    /// Print Prometheus' text format
    #[arg(long, conflicts_with = "watch")]
    prometheus: bool,
}

/// One adapter's totals at one moment.
pub struct Sample {
    adapter: u32,
    status: AdapterView,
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
    let devices = device::open(global.adapter)?;
    if global.port.is_some() {
        for device in &devices {
            device::select_port(device.last_status()?.1, global.port)?;
        }
    }
    let mut earlier = Vec::new();
    args.watch.repeat(|| {
        let samples = devices
            .iter()
            .map(|device| Sample::read(device, global.port));
        let mut samples = samples.collect::<Result<Vec<_>>>()?;
        for (sample, earlier) in samples.iter_mut().zip(&earlier) {
            sample.add_rates(earlier);
        }
        earlier = samples;
        print(&earlier, args, global)
    })
}

fn print(samples: &[Sample], args: &Args, global: &Global) -> Result<()> {
    let mut page = Vec::new();
    if global.json {
        output::json_line(&mut page, &json::report(samples))?;
    } else if args.prometheus {
        prometheus::write(&mut page, samples)?;
    } else {
        args.watch.start_page(&mut page)?;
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
    pub fn read(device: &Device, only_port: Option<u8>) -> Result<Self> {
        let (body, ports) = device.list(&GetCounters {}, Port::MAX)?;
        let ports = ports
            .into_iter()
            .filter(|port| only_port.is_none_or(|only| only == port.port));
        Ok(Self {
            adapter: device.number,
            uptime_ns: body.uptime_ns,
            read_error: (body.read_status != 0)
                .then(|| device.explain(Error(body.read_status).into()).to_string()),
            status: AdapterView::new(device, device.last_status()?, only_port)?,
            totals: body.totals,
            ports: ports
                .map(|counters| PortSample {
                    counters,
                    rates: None,
                })
                .collect(),
        })
    }

    /// The ports that have no counters here.
    fn ethernet_ports(&self) -> impl Iterator<Item = u8> {
        let ports = self.status.ports.iter();
        ports
            .filter(|port| port.is_ethernet())
            .map(|port| port.port)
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
        for port in &mut self.ports {
            // A restart can change which ports are InfiniBand.
            let Some(before) = earlier
                .ports
                .iter()
                .find(|it| it.counters.port == port.counters.port)
            else {
                continue;
            };
            let (now, before) = (&port.counters.totals, &before.counters.totals);
            let rate =
                |counter| now.link(counter).saturating_sub(before.link(counter)) as f64 / seconds;
            port.rates = Some(LinkCounter::ALL.map(rate));
        }
    }
}

impl PortSample {
    /// Whether the driver could follow every request, so that `mads_unanswered` has missed none.
    fn is_unanswered_exact(&self) -> bool {
        self.counters.totals.lower_bounds & PortSnapshot::UNANSWERED_LOWER_BOUND == 0
    }

    /// Each total that can be a lower bound, and whether it is exact.
    fn exactness(&self) -> impl Iterator<Item = (&'static str, bool)> {
        let link = LinkCounter::ALL
            .map(|counter| (counter.name(), self.counters.totals.is_exact(counter)));
        link.into_iter()
            .chain([(MadCounter::Unanswered.name(), self.is_unanswered_exact())])
    }
}
