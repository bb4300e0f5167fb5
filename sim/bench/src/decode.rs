//! `mlx4ctl decode` beside `tshark`, as text and as JSON.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

use crate::programs::{built, checkout, count_lines, tool};
use crate::table::{Row, mebibytes, median, times};

const PCAP_HEADER_LEN: usize = 24;
const PCAP_RECORD_HEADER_LEN: usize = 16;

struct Cost {
    processor_seconds: f64,
    peak_mebibytes: f64,
}

/// The size at which memory is judged.
const MANY: u64 = 2_000_000;
/// `tshark -T ek` would need many minutes for each run of the larger size.
const FEWER: u64 = 200_000;
const MAX_MEBIBYTES: f64 = 20.0;
const ROUNDS: usize = 5;

impl Cost {
    fn describe(&self) -> String {
        format!(
            "{:.2} s, {:.0} MiB",
            self.processor_seconds, self.peak_mebibytes
        )
    }
}

pub fn rows(scratch: &Path) -> Result<Vec<Row>> {
    let capture = scratch.join("decode.pcap");
    let decode_once = |options: &[&str], lines| {
        cost(
            built("mlx4ctl")?.arg("decode").args(options).arg(&capture),
            lines,
        )
    };
    let decode = |options: &[&str], lines| {
        let costs = (0..ROUNDS).map(|_| decode_once(options, lines));
        costs.collect::<Result<_>>().map(typical)
    };
    let tshark = || {
        let mut command = tool("tshark");
        command.arg("-r").arg(&capture);
        command
    };
    let row = |name: &str, packets: u64, ours: &Cost, baseline: &str, theirs: &Cost| {
        let speedup = theirs.processor_seconds / ours.processor_seconds;
        Row {
            measure: format!("`mlx4ctl {name}`, {packets} packets"),
            result: ours.describe(),
            baseline: format!("`{baseline}`: {}", theirs.describe()),
            ratio: format!("{} faster", times(speedup)),
            target: "At least 20x; under 20 MiB",
            met: speedup >= 20.0 && ours.peak_mebibytes < MAX_MEBIBYTES,
        }
    };
    let mut rows = Vec::new();
    for packets in [FEWER, MANY] {
        write_capture(&capture, packets)?;
        // The two take turns, so that a slow spell of the machine falls on both.
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..ROUNDS {
            ours.push(decode_once(&[], packets)?);
            theirs.push(cost(&mut tshark(), packets)?);
        }
        rows.push(row(
            "decode",
            packets,
            &typical(ours),
            "tshark -r",
            &typical(theirs),
        ));
        if packets == FEWER {
            // It prints an index line before each packet's.
            let theirs = cost(tshark().args(["-T", "ek"]), 2 * packets)?;
            rows.push(row(
                "decode --json",
                packets,
                &decode(&["--json"], packets)?,
                "tshark -T ek",
                &theirs,
            ));
        }
    }
    for (options, lines) in [(&["--json"][..], MANY), (&["--summary", "--json"], 1)] {
        let ours = decode(options, lines)?;
        rows.push(Row {
            measure: format!("`mlx4ctl decode {}`, {MANY} packets", options.join(" ")),
            result: ours.describe(),
            baseline: String::new(),
            ratio: String::new(),
            target: "Under 20 MiB",
            met: ours.peak_mebibytes < MAX_MEBIBYTES,
        });
    }
    Ok(rows)
}

/// Repeats the packets of a recorded sweep.
fn write_capture(path: &Path, packets: u64) -> Result<()> {
    let sweep = fs::read(checkout("tests/data/opensm-sweep.pcap"))?;
    let (header, mut rest) = sweep.split_at(PCAP_HEADER_LEN);
    let mut records = Vec::new();
    while let Some(&[.., a, b, c, d, _, _, _, _]) = rest.first_chunk::<PCAP_RECORD_HEADER_LEN>() {
        let len = PCAP_RECORD_HEADER_LEN + u32::from_le_bytes([a, b, c, d]) as usize;
        records.push(
            rest.split_off(..len)
                .context("the recorded sweep is cut off")?,
        );
    }
    let mut file = BufWriter::new(File::create(path)?);
    file.write_all(header)?;
    for record in records.iter().cycle().take(packets as usize) {
        file.write_all(record)?;
    }
    // Writing it back later would compete with the runs.
    Ok(file.into_inner()?.sync_all()?)
}

/// The median time, and the most memory.
fn typical(costs: Vec<Cost>) -> Cost {
    Cost {
        processor_seconds: median(costs.iter().map(|cost| cost.processor_seconds).collect()),
        peak_mebibytes: (costs.iter().map(|cost| cost.peak_mebibytes)).fold(0.0, f64::max),
    }
}

fn cost(command: &mut Command, expected_lines: u64) -> Result<Cost> {
    let mut child = (command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn())
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let lines = count_lines(child.stdout.take().context("no pipe")?)?;
    let ended = child.wait4()?;
    ensure!(ended.status.success(), "{command:?}: {}", ended.status);
    // A line of column headings is allowed for.
    ensure!(
        (expected_lines..=expected_lines + 1).contains(&lines),
        "{command:?} printed {lines} lines, not {expected_lines}"
    );
    Ok(Cost {
        processor_seconds: (ended.rusage.utime + ended.rusage.stime).as_secs_f64(),
        peak_mebibytes: mebibytes(ended.rusage.maxrss),
    })
}
