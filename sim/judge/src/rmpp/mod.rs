//! Linux's MAD layer judges our MAD service, from a second card on the same fabric.
//!
//! OpenSM runs at one end and `saquery` and `osmtest` at the other. Then the roles are swapped.

mod capture;
mod end;

use std::{fmt::Write, path::Path};

use anyhow::{Context, Result, ensure};
use mlx4_fabric::{DUT, Fabric};
use mlx4sim::{Machine, Network};

use crate::{linux, setup::Setup};
use capture::Capture;
use end::End;

const LINUX: &str = "linux";
/// On each of the two switches of the fabric that `saquery` is given.
const HOSTS_PER_SWITCH: usize = 35;
const NODES: usize = 2 * HOSTS_PER_SWITCH + 2;

/// A name for `saquery`, and the number of such records in that fabric.
type Table = (&'static str, usize);
const PATHS: Table = ("PR", NODES * NODES);

/// One for each host, and for each way through a switch: more than three windows of segments.
const LANES: Table = (
    "SL2VL",
    2 * HOSTS_PER_SWITCH + 2 * (HOSTS_PER_SWITCH + 2).pow(2),
);

/// A table, and the percentages of packets that are lost, duplicated and reordered. A loss holds
/// up the sender for 2 s and a transfer has 40 s, so the larger the table, the less it can lose.
const IMPAIRMENTS: [(Table, [u8; 3]); 2] = [(PATHS, [0, 5, 5]), (LANES, [2, 5, 5])];
/// Segment 1 is sent alone, and a window has 64.
const FIRST_WINDOW_END: u32 = 65;
/// A run ends with the first seed that makes the sender repeat a segment of a later window.
const SEEDS: u64 = 20;

/// Only a hang takes this long, in milliseconds, even on a busy machine.
const TIMEOUT: u32 = 120_000;
/// `osmtest` waits out four tries of two requests that OpenSM must ignore.
const OSMTEST_TIMEOUT: u32 = 3000;

pub fn run(image: &linux::Image, driver: &Path) -> Result<()> {
    let driver = mlx4_kernel::Image::open(driver)?;
    let machine = Machine::builder().image(&driver).real_time().start()?;
    let card = Setup::USUAL.card().with_guid(0x0002_c903_00fe_0000);
    linux::boot(image, card, |guest, slot| {
        guest.run("insmod /mlx4_core.ko && insmod /mlx4_ib.ko")?;
        let capture = Capture::start(machine.adapter(0), slot);
        let checks: [(usize, Check); 2] = [(HOSTS_PER_SWITCH, fetch_tables), (1, validate)];
        for (hosts, check) in checks {
            let fabric = Fabric::parse(topology(hosts).as_bytes())?;
            let network = Network::connect(&machine, &fabric, &[DUT])?;
            slot.connect(&fabric, LINUX)?;
            let (mut ours, mut theirs) = (End::ours(&network)?, End::Linux(guest));
            let serve = |manager: &mut End, client: &mut End| {
                let roles = format!("{client} asks OpenSM on {manager}");
                let outcome =
                    manager.with_opensm(|manager| check(&fabric, &capture, manager, client));
                println!("rmpp: {roles}: {}", outcome.context(roles.clone())?);
                anyhow::Ok(())
            };
            serve(&mut ours, &mut theirs)?;
            serve(&mut theirs, &mut ours)?;
            slot.disconnect();
        }
        println!("rmpp: {}", capture.dissect()?);
        Ok(())
    })?;
    Ok(machine.finish()?)
}

/// Is given the manager's end, then the client's. Returns what it has shown.
type Check = fn(&Fabric, &Capture, &mut End, &mut End) -> Result<String>;

/// Two switches, with our card on one and Linux's on the other.
fn topology(hosts_per_switch: usize) -> String {
    let (mut switches, mut hosts) = (String::new(), String::new());
    let last = hosts_per_switch + 1;
    for (switch, other, card) in [("a", "b", DUT), ("b", "a", LINUX)] {
        let _ = writeln!(switches, "\nSwitch {last} \"{switch}\"");
        for port in 1..last {
            let host = match port {
                1 => card.into(),
                _ => format!("{switch}{port}"),
            };
            let _ = writeln!(switches, "[{port}] \"{host}\"[1]");
            let _ = writeln!(hosts, "\nHca 1 \"{host}\"\n[1] \"{switch}\"[{port}]");
        }
        let _ = writeln!(switches, "[{last}] \"{other}\"[{last}]");
    }
    switches + &hosts
}

/// A digest of the table as `saquery` prints it, which must have the right number of records.
fn fetch(end: &mut End, (name, records): Table) -> Result<String> {
    let output = end.run(&format!(
        "saquery -t {TIMEOUT} --smkey 1 {name} >table && grep -c 'Record dump' table && md5sum table"
    ))?;
    let count = output.lines().next().unwrap_or_default();
    ensure!(
        count == records.to_string(),
        "{end} got {count} of {records} records of {name}"
    );
    Ok(output.trim().into())
}

fn fetch_tables(
    fabric: &Fabric,
    capture: &Capture,
    manager: &mut End,
    client: &mut End,
) -> Result<String> {
    let mut repeats = 0;
    for (table, [loss, duplication, reordering]) in IMPAIRMENTS {
        // The manager's own copy has not crossed the fabric.
        let original = fetch(manager, table)?;
        ensure!(
            fetch(client, table)? == original,
            "{table:?} differs at the two ends"
        );
        for seed in 1.. {
            ensure!(seed <= SEEDS, "no loss made the sender repeat a segment");
            let before = capture.repeated_segments(FIRST_WINDOW_END);
            // `saquery` does not repeat a request, so that is spared.
            fabric.command(&format!(
                "After 1 Impair {loss} {duplication} {reordering} {seed}"
            ))?;
            let copy = fetch(client, table).with_context(|| format!("impaired, seed {seed}"))?;
            fabric.command("Impair 0 0 0 0")?;
            ensure!(
                copy == original,
                "{table:?} differs when impaired, seed {seed}"
            );
            repeats = capture.repeated_segments(FIRST_WINDOW_END) - before;
            if loss == 0 || repeats != 0 {
                break;
            }
        }
    }
    Ok(format!(
        "{} path and {} SL-to-VL records arrive whole, also when impaired ({repeats} segments of later windows repeated)",
        PATHS.1, LANES.1
    ))
}

/// The validation has MultiPathRecord queries, which are double-sided transfers.
fn validate(_: &Fabric, capture: &Capture, _: &mut End, client: &mut End) -> Result<String> {
    let before = capture.turns();
    for flow in ["c", "v"] {
        let output = client.run(&format!(
            "osmtest -t {OSMTEST_TIMEOUT} -f {flow} -i inventory -l osmtest.log || {{ cat osmtest.log; false; }}"
        ))?;
        ensure!(output.contains("PASS"), "osmtest -f {flow}:\n{output}");
    }
    let turns = capture.turns() - before;
    ensure!(turns != 0, "osmtest made no double-sided transfer");
    Ok(format!(
        "osmtest passes, with {turns} double-sided transfers"
    ))
}
