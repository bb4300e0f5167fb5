//! The totals as tables.

use std::io::{self, Write};

use connectx::command::Opcode;
use mlx4_abi::counters::{AdapterCounter, ClassGroup, LinkCounter, MadCounter, QueueCounter};

use super::{PortSample, Sample};
use crate::number;
use crate::table::{Cell, Table, WARNING};

pub fn write(out: &mut impl Write, samples: &[Sample]) -> io::Result<()> {
    for sample in samples {
        for port in sample.ethernet_ports() {
            writeln!(
                out,
                "Adapter {} port {port} has no counters: it is an Ethernet port, which the driver leaves alone.\n",
                sample.adapter
            )?;
        }
        let of_ports = (!sample.ports.is_empty()).then(|| [port_table(sample), mad_table(sample)]);
        for table in of_ports
            .into_iter()
            .flatten()
            .chain([adapter_table(sample)])
        {
            table.write(out)?;
            writeln!(out)?;
        }
    }
    let ports = || samples.iter().flat_map(|sample| &sample.ports);
    let is_exact = |port: &PortSample| {
        LinkCounter::ALL
            .iter()
            .all(|&counter| port.counters.totals.is_exact(counter))
    };
    if !ports().all(is_exact) {
        writeln!(
            out,
            ">= marks a lower bound: the card's counter filled, or was cleared between two readings."
        )?;
    }
    if !ports().all(PortSample::is_unanswered_exact) {
        writeln!(
            out,
            ">= under UNANSWERED: more requests were open at once than the driver follows."
        )?;
    }
    Ok(())
}

fn port_table(sample: &Sample) -> Table {
    let mut headings = vec![format!("ADAPTER {}", sample.adapter)];
    for port in &sample.ports {
        headings.push(format!(">PORT {}", port.counters.port));
        headings.extend(port.rates.map(|_| ">RATE".into()));
    }
    let mut table = Table::new(&headings);
    for counter in LinkCounter::ALL {
        let cells = sample
            .ports
            .iter()
            .flat_map(|port| link_cells(port, counter));
        table.row([Cell::plain(counter.name())].into_iter().chain(cells));
    }
    for counter in QueueCounter::ALL {
        let cells = sample.ports.iter().flat_map(|port| {
            let total = Cell::plain(port.counters.totals.queue(counter));
            [total]
                .into_iter()
                .chain(port.rates.map(|_| Cell::plain("")))
        });
        table.row([Cell::plain(counter.name())].into_iter().chain(cells));
    }
    table
}

fn total_cell(total: u64, is_exact: bool) -> Cell {
    if is_exact {
        Cell::plain(total)
    } else {
        Cell::styled(format!(">={total}"), WARNING)
    }
}

fn link_cells(port: &PortSample, counter: LinkCounter) -> impl Iterator<Item = Cell> {
    let totals = &port.counters.totals;
    let total = total_cell(totals.link(counter), totals.is_exact(counter));
    let unit = match counter {
        LinkCounter::XmitBytes | LinkCounter::RcvBytes => "B",
        _ => "",
    };
    let rate = port
        .rates
        .map(|rates| Cell::plain(number::rate(rates[counter as usize], unit)));
    [total].into_iter().chain(rate)
}

/// Lists subnet management, and each other class that has had traffic.
fn mad_table(sample: &Sample) -> Table {
    let mut table = Table::new(&[
        "MADS",
        ">PORT",
        ">SENT",
        ">RECEIVED",
        ">DROPPED",
        ">UNANSWERED",
    ]);
    for port in &sample.ports {
        for group in ClassGroup::ALL {
            let counts = MadCounter::ALL.map(|counter| port.counters.totals.mads(group, counter));
            if group == ClassGroup::Subnet || counts.iter().any(|&count| count != 0) {
                let names = [Cell::plain(group.name()), Cell::plain(port.counters.port)];
                let cells = MadCounter::ALL
                    .into_iter()
                    .zip(counts)
                    .map(|(counter, count)| {
                        total_cell(
                            count,
                            counter != MadCounter::Unanswered || port.is_unanswered_exact(),
                        )
                    });
                table.row(names.into_iter().chain(cells));
            }
        }
    }
    table
}

fn adapter_table(sample: &Sample) -> Table {
    let totals = &sample.totals;
    let mut table = Table::new(&["DRIVER", ">TOTAL"]);
    for counter in AdapterCounter::ALL {
        table.row([
            Cell::plain(counter.name()),
            Cell::plain(totals.get(counter)),
        ]);
    }
    table.row([
        Cell::plain(format!(
            "slowest command ({})",
            Opcode(totals.slowest_command_opcode as u16)
        )),
        Cell::plain(format!("{} us", totals.slowest_command_microseconds)),
    ]);
    table
}
