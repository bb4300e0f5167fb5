//! The cost of tracing in the post path, in instructions and in time.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use mlx4_trace::{Debugger, PrintQueue, Printer, StatFlags, Tracer};

use crate::original::Sink;
use crate::programs::{output_of, tool};
use crate::rig::{BATCH, Rig};
use crate::table::{Row, median, times};

/// The bits that the original had.
const ORIGINAL_FLAGS: StatFlags = StatFlags::from_bits_retain(0x7f);
/// Two laps of the trace ring.
const COUNTED_BATCHES: u32 = 128;
const TIMED_BATCHES: u32 = 2000;

/// What callgrind counts.
#[derive(Clone, Copy, ValueEnum)]
pub enum Counted {
    /// Only the test by which a post finds tracing off, as a function of its own.
    Hook,
    Untraced,
    Recorded,
    Datagram,
}

/// What callgrind runs.
pub fn run_counted(counted: Counted) -> Result<()> {
    let rig = Rig::start()?;
    if let Counted::Recorded = counted {
        rig.set_flags(ORIGINAL_FLAGS);
    }
    (0..COUNTED_BATCHES).try_for_each(|_| match counted {
        Counted::Hook => {
            rig.hook_batch();
            Ok(())
        }
        Counted::Untraced | Counted::Recorded => rig.time_batch(|| ()).map(drop),
        Counted::Datagram => rig.datagram_batch(),
    })
}

fn instructions(counted: Counted, scratch: &Path) -> Result<f64> {
    let name = counted.to_possible_value().context("a nameless variant")?;
    let profile = scratch.join("callgrind.out");
    output_of(
        tool("valgrind")
            .args(["--tool=callgrind", "--toggle-collect=*::measured_*"])
            .arg(format!("--callgrind-out-file={}", profile.display()))
            .arg(std::env::current_exe()?)
            .args(["--counted", name.get_name()]),
    )?;
    let profile = fs::read_to_string(profile)?;
    let total = profile
        .lines()
        .find_map(|line| line.strip_prefix("totals: "));
    let total: f64 = total.context("callgrind gave no total")?.parse()?;
    ensure!(total > 0.0, "callgrind did not find the post function");
    Ok(total / f64::from(COUNTED_BATCHES * BATCH))
}

/// Nanoseconds for a post with tracing off, with it on, and by the original's
/// method. The three take turns, so that a change in the machine's load hits all alike.
fn nanoseconds(rig: &Rig) -> Result<[f64; 3]> {
    let original = rig.original_trace()?;
    let recorded_before = rig.tracer().recorded();
    let mut samples = [const { Vec::new() }; 3];
    for _ in 0..TIMED_BATCHES {
        rig.set_flags(StatFlags::empty());
        samples[0].push(rig.time_batch(|| ())?);
        samples[2].push(rig.time_batch(|| original(&mut Sink::default()))?);
        rig.set_flags(ORIGINAL_FLAGS);
        samples[1].push(rig.time_batch(|| ())?);
    }
    let recorded = rig.tracer().recorded() - recorded_before;
    ensure!(
        recorded == u64::from(TIMED_BATCHES * BATCH),
        "{recorded} posts were recorded"
    );
    Ok(samples.map(median))
}

struct CallCounter(u32);

impl Debugger for CallCounter {
    fn uptime_ns(&self) -> u64 {
        0
    }

    fn print(&mut self, _text: &str) {
        self.0 += 1;
    }
}

fn calls_row(rig: &mut Rig, grh: bool) -> Result<Row> {
    rig.set_grh(grh);
    let mut original = Sink::default();
    rig.original_trace()?(&mut original);
    let tracer = Tracer::new(1)?;
    tracer.push(&mut rig.record_one(ORIGINAL_FLAGS)?);
    let mut ours = CallCounter(0);
    Printer::new()?.drain(&tracer, &mut PrintQueue::new(&tracer)?, &mut ours);
    Ok(Row {
        measure: format!(
            "Debugger calls for a packet at 0x7f, {} GRH",
            if grh { "with a" } else { "no" }
        ),
        result: ours.0.to_string(),
        baseline: format!("The original's method: {}", original.calls),
        ratio: format!(
            "{} fewer",
            times(f64::from(original.calls) / f64::from(ours.0))
        ),
        target: "At most 3",
        met: (1..=3).contains(&ours.0),
    })
}

pub fn rows(scratch: &Path) -> Result<Vec<Row>> {
    // Without the function's own return.
    let hook = instructions(Counted::Hook, scratch)? - 1.0;
    let off = instructions(Counted::Untraced, scratch)?;
    let on = instructions(Counted::Recorded, scratch)?;
    let datagram = instructions(Counted::Datagram, scratch)?;
    let mut rig = Rig::start()?;
    let [off_ns, on_ns, original_ns] = nanoseconds(&rig)?;
    Ok(vec![
        Row {
            measure: "Post, StatFlags 0".into(),
            result: format!("{off:.0} instructions"),
            baseline: format!("Its test for tracing: {hook:.0}"),
            ratio: format!("{:.1}% for that", 100.0 * hook / off),
            target: "At most 700; at most 5 for the test",
            met: off.round() <= 700.0 && hook.round() <= 5.0,
        },
        Row {
            measure: "Post of a datagram".into(),
            result: format!("{datagram:.0} instructions, no allocation"),
            baseline: format!("Of a MAD: {off:.0}"),
            ratio: times(datagram / off),
            target: "At most 200",
            met: datagram.round() <= 200.0,
        },
        Row {
            measure: "Post, recording".into(),
            result: format!("{on:.0} instructions"),
            baseline: format!("StatFlags 0: {off:.0}"),
            ratio: times(on / off),
            target: "At most 2x",
            met: on <= 2.0 * off,
        },
        Row {
            measure: "Post, recording".into(),
            result: format!("{on_ns:.0} ns, no allocation"),
            baseline: format!("StatFlags 0: {off_ns:.0} ns"),
            ratio: times(on_ns / off_ns),
            target: "At most 2x",
            met: on_ns <= 2.0 * off_ns,
        },
        Row {
            measure: "Post, StatFlags 0x7f".into(),
            result: format!("{on_ns:.0} ns"),
            baseline: format!("The original's method: {original_ns:.0} ns"),
            ratio: format!("{} less", times(original_ns / on_ns)),
            target: "At least 20x less",
            met: original_ns >= 20.0 * on_ns,
        },
        calls_row(&mut rig, false)?,
        calls_row(&mut rig, true)?,
    ])
}
