//! `mlx4ctl decode` beside `tshark -r`, each printing one line a packet.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use wait4::Wait4;

use crate::programs::{built, checkout, count_lines, tool};
use crate::table::{Row, mebibytes, times};

const PCAP_HEADER_LEN: usize = 24;
const PCAP_RECORD_HEADER_LEN: usize = 16;

struct Cost {
    processor_seconds: f64,
    peak_mebibytes: f64,
}

pub fn rows(scratch: &Path) -> Result<Vec<Row>> {
    let capture = scratch.join("decode.pcap");
    let row = |packets: u64| {
        write_capture(&capture, packets)?;
        let ours = median_cost(built("mlx4ctl")?.arg("decode").arg(&capture), packets)?;
        let tshark = median_cost(tool("tshark").arg("-r").arg(&capture), packets)?;
        let speedup = tshark.processor_seconds / ours.processor_seconds;
        let describe = |cost: &Cost| {
            format!(
                "{:.2} s, {:.0} MiB",
                cost.processor_seconds, cost.peak_mebibytes
            )
        };
        Ok(Row {
            measure: format!("`mlx4ctl decode`, {packets} packets"),
            result: describe(&ours),
            baseline: format!("`tshark -r`: {}", describe(&tshark)),
            ratio: format!("{} faster", times(speedup)),
            target: "At least 20x; under 20 MiB",
            met: speedup >= 20.0 && ours.peak_mebibytes < 20.0,
        })
    };
    [200_000, 2_000_000].into_iter().map(row).collect()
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

fn median_cost(command: &mut Command, packets: u64) -> Result<Cost> {
    let mut run = || cost(command, packets);
    let mut costs = [run()?, run()?, run()?];
    costs.sort_by(|a, b| a.processor_seconds.total_cmp(&b.processor_seconds));
    let [_, median, _] = costs;
    Ok(median)
}

fn cost(command: &mut Command, packets: u64) -> Result<Cost> {
    let mut child = (command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn())
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    let lines = count_lines(child.stdout.take().context("no pipe")?)?;
    let ended = child.wait4()?;
    ensure!(ended.status.success(), "{command:?}: {}", ended.status);
    // A line of column headings is allowed for.
    ensure!(
        (packets..=packets + 1).contains(&lines),
        "{command:?} printed {lines} lines for {packets} packets"
    );
    Ok(Cost {
        processor_seconds: (ended.rusage.utime + ended.rusage.stime).as_secs_f64(),
        peak_mebibytes: mebibytes(ended.rusage.maxrss),
    })
}
