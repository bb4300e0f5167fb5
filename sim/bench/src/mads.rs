//! The MAD service: large transfers between two adapters, and a sweep through libibumad.

use std::path::Path;
use std::process::Command;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use ib_mad::service::{Address, Registration, SendOptions};
use ib_mad::{Mad, Rmpp, attribute, class, method};
use ib_wire::Lid;
use mlx4sim::Machine;

use crate::programs::{built, checkout, output_of};
use crate::sweep::SWEEP;
use crate::table::{Row, mebibytes, median, times};

const ROUNDS: usize = 5;
const SA_HEADERS: usize = 56;
const PATH_RECORD: usize = 64;
const FEW: usize = 5_000;
const MANY: usize = 50_000;

/// `relay` is the `mlx4sim` of the release whose programs ran through ibsim and a relay.
pub fn rows(scratch: &Path, relay: Option<&Path>) -> Result<Vec<Row>> {
    let mut rows = transfer_rows()?;
    rows.extend(relay.map(|relay| sweep_row(scratch, relay)).transpose()?);
    Ok(rows)
}

fn transfer_rows() -> Result<Vec<Row>> {
    let machine = Machine::builder().adapters(2).start()?;
    for (adapter, lid) in machine.adapters().iter().zip(1..) {
        adapter.activate(1, lid)?;
    }
    let (mut seconds, mut bytes) = ([Vec::new(), Vec::new()], [0; 2]);
    for _ in 0..ROUNDS {
        for (index, records) in [FEW, MANY].into_iter().enumerate() {
            let start = Instant::now();
            bytes[index] = transfer(&machine, records)?;
            seconds[index].push(start.elapsed().as_secs_f64());
        }
    }
    let row = |what: &str, unit: &str, [few, many]: [f64; 2]| Row {
        measure: format!("RMPP transfer of {MANY} path records, {what}"),
        result: format!("{many:.2} {unit}"),
        baseline: format!("{FEW} records: {few:.2} {unit}"),
        ratio: times(many / few),
        target: "At most 12x",
        met: many <= 12.0 * few,
    };
    Ok(vec![
        row("time", "s", seconds.map(median)),
        row("pool at both ends", "MiB", bytes.map(mebibytes)),
    ])
}

/// Sends a table from adapter 0 to adapter 1, and returns the most pool that this took.
fn transfer(machine: &Machine, records: usize) -> Result<u64> {
    let pool = || machine.kernel().statistics().pool_bytes as u64;
    let (idle, mut peak) = (pool(), 0);
    let (from, to) = (
        machine.adapter(0).open_port(1)?,
        machine.adapter(1).open_port(1)?,
    );
    let wanted = Registration {
        class: class::SUBN_ADM,
        class_version: 2,
        methods: 1 << method::GET_MULTI,
        rmpp: true,
        ..Registration::default()
    };
    let agent = from.device().register(&wanted)?;
    to.device().register(&wanted)?;
    let mut head = Mad::request(
        class::SUBN_ADM,
        method::GET_MULTI,
        attribute::PATH_RECORD,
        0,
        1,
    );
    head.set_rmpp(Rmpp::default());
    let mut table = head.0.to_vec();
    table.resize(SA_HEADERS + records * PATH_RECORD, 0);
    (from.device()).send(agent, &Address::gsi(Lid(2)), &table, SendOptions::default())?;
    for side in [0, 1].into_iter().cycle() {
        let packets = machine.adapter(side).take_sent();
        if packets.is_empty() {
            break;
        }
        machine.adapter(1 - side).with_card(|card, host| {
            packets
                .iter()
                .for_each(|packet| card.receive(host, 1, &packet.bytes));
        });
        peak = peak.max(pool());
    }
    let arrived = to.take_received()?.pop().and_then(|event| event.into_mad());
    ensure!(arrived.context("no table arrived")?.bytes.len() == table.len());
    Ok(peak - idle)
}

fn sweep_row(scratch: &Path, relay: &Path) -> Result<Row> {
    let sweep = |mut mlx4sim: Command| {
        let directory = tempfile::tempdir_in(scratch)?;
        let script = format!("{SWEEP}grep -q 'SUBNET UP' opensm.log");
        let nanoseconds = output_of(
            mlx4sim
                .current_dir(&directory)
                .args(["run", "--debug-log", "debug.log", "--fabric"])
                .arg(checkout("tests/data/fat-tree-648.net"))
                .args(["--", "sh", "-ec", &script]),
        )?;
        anyhow::Ok(nanoseconds.trim().parse::<f64>()? / 1e9)
    };
    let (mut ours, mut relayed) = (Vec::new(), Vec::new());
    for _ in 0..ROUNDS {
        ours.push(sweep(built("mlx4sim")?)?);
        relayed.push(sweep(Command::new(std::path::absolute(relay)?))?);
    }
    let (ours, relayed) = (median(ours), median(relayed));
    Ok(Row {
        measure: "OpenSM sweep of 648 hosts, through libibumad and the MAD service".into(),
        result: format!("{ours:.1} s"),
        baseline: format!("Through the relay: {relayed:.1} s"),
        ratio: times(ours / relayed),
        target: "No longer",
        met: ours <= relayed,
    })
}
