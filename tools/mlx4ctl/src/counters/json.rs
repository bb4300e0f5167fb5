//! The totals as JSON.

use connectx::command::Opcode;
use mlx4_abi::counters::{AdapterCounter, ClassGroup, LinkCounter, MadCounter, QueueCounter};
use serde_json::{Value, json};

use super::{PortSample, Sample};

pub fn report(samples: &[Sample]) -> Value {
    let ports = samples
        .iter()
        .flat_map(|sample| sample.ports.iter().map(|each| port(sample.adapter, each)));
    json!({ "ports": Value::from_iter(ports), "adapters": Value::from_iter(samples.iter().map(adapter)) })
}

fn adapter(sample: &Sample) -> Value {
    let totals = &sample.totals;
    let mut object = json!({
        "adapter": sample.adapter,
        "uptime_ns": sample.uptime_ns,
        "read_error": sample.read_error,
        "ethernet_ports": Value::from_iter(sample.ethernet_ports()),
        "slowest_command": Opcode(totals.slowest_command_opcode as u16).name(),
        "slowest_command_us": totals.slowest_command_microseconds,
    });
    for counter in AdapterCounter::ALL {
        object[counter.name()] = totals.get(counter).into();
    }
    object
}

fn port(adapter: u32, sample: &PortSample) -> Value {
    let totals = &sample.counters.totals;
    let inexact = sample.exactness().filter(|&(_, is_exact)| !is_exact);
    let lower_bounds: Vec<_> = inexact.map(|(name, _)| name).collect();
    let mut object = json!({
        "adapter": adapter,
        "port": sample.counters.port,
        "exact": lower_bounds.is_empty(),
        "lower_bounds": lower_bounds,
    });
    for counter in LinkCounter::ALL {
        object[counter.name()] = totals.link(counter).into();
        if let Some(rates) = sample.rates {
            object["per_second"][counter.name()] = rates[counter as usize].into();
        }
    }
    for counter in QueueCounter::ALL {
        object[counter.name()] = totals.queue(counter).into();
    }
    for counter in MadCounter::ALL {
        for group in ClassGroup::ALL {
            object[counter.name()][group.name()] = totals.mads(group, counter).into();
        }
    }
    object
}
