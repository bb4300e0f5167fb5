//! OpenSM sweeps of the 648-host fabric, through the built driver.

use std::collections::HashSet;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ib_capture::{Direction, Reader};
use ib_mad::Mad;
use tempfile::TempDir;

use crate::programs::{built, checkout, output_of};
use crate::table::{Row, median, times};

/// Pairs of sweeps to time.
const ROUNDS: usize = 7;

/// Prints how long OpenSM took, in nanoseconds.
pub const SWEEP: &str = r#"
start=$(date +%s%N)
opensm --once --log_file opensm.log >/dev/null
echo $(($(date +%s%N) - start))
"#;

const START_CAPTURE: &str = r#"
mlx4ctl capture -w capture.pcapng & capture=$!
until [ -s capture.pcapng ]; do kill -0 $capture; sleep 0.1; done
"#;

const STOP_CAPTURE: &str = r#"
sleep 2
kill -INT $capture
wait $capture
"#;

/// One finished run of `mlx4sim`.
struct Sweep {
    directory: TempDir,
    seconds: f64,
    /// Packets that the card model took from the send queues.
    sent: u64,
    /// Requests that went out again, and errors in OpenSM's log that name a timeout.
    timeouts: u64,
}

impl Sweep {
    fn run(options: &[&str], script: &str, scratch: &Path) -> Result<Self> {
        let directory = tempfile::tempdir_in(scratch)?;
        let elapsed = output_of(
            built("mlx4sim")?
                .current_dir(&directory)
                .args([
                    "run",
                    "--debug-log",
                    "debug.log",
                    "--wire",
                    "wire.pcap",
                    "--fabric",
                ])
                .arg(checkout("tests/data/fat-tree-648.net"))
                .args(options)
                .args(["--", "sh", "-ec", script]),
        )?;
        let log = fs::read_to_string(directory.path().join("opensm.log"))?;
        ensure!(log.contains("SUBNET UP"), "the sweep failed:\n{log}");

        let mut wire = Reader::open(directory.path().join("wire.pcap"))?;
        let (mut sent, mut repeated, mut requests) = (0, 0, HashSet::new());
        while let Some(packet) = wire.next_packet()? {
            let mad = Mad::padded(packet.management().context("a packet is no MAD")?.payload);
            sent += 1;
            repeated += u64::from(mad.expects_response() && !requests.insert(mad.tid()));
        }
        Ok(Self {
            directory,
            seconds: elapsed.trim().parse::<f64>()? / 1e9,
            sent,
            timeouts: repeated + log.matches("TIMEOUT").count() as u64,
        })
    }

    /// How many records the debugger showed, and how many it said were lost.
    fn printed_and_lost(&self) -> Result<(u64, u64)> {
        let (mut printed, mut lost) = (0, 0);
        for line in fs::read_to_string(self.directory.path().join("debug.log"))?.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                ["mlx4_bus[0]", "port", _, _, "send", ..] | ["mlx4_bus[0]", "event", ..] => {
                    printed += 1
                }
                ["mlx4_bus[0]", "lost", count, "records"] => lost += count.parse::<u64>()?,
                _ => {}
            }
        }
        Ok((printed, lost))
    }
}

pub fn rows(scratch: &Path) -> Result<Vec<Row>> {
    let mut rows = debugger_rows(scratch)?;
    rows.push(capture_row(scratch)?);
    Ok(rows)
}

fn debugger_rows(scratch: &Path) -> Result<Vec<Row>> {
    let serial = ["--debugger-baud", "115200"];
    let sweep = |flags| Sweep::run(&[&serial[..], &["--set", flags]].concat(), SWEEP, scratch);
    let (mut off, mut on) = (Vec::new(), Vec::new());
    let (mut timeouts, mut sent, mut events, mut printed, mut lost) = (0, 0, 0, 0, 0);
    for _ in 0..ROUNDS {
        let untraced = sweep("StatFlags=0")?;
        off.push(untraced.seconds);
        // Port changes are records too, and the only ones at StatFlags 0.
        events += untraced.printed_and_lost()?.0;
        let traced = sweep("StatFlags=0x7f")?;
        let counts = traced.printed_and_lost()?;
        on.push(traced.seconds);
        timeouts += traced.timeouts;
        sent += traced.sent;
        (printed, lost) = (printed + counts.0, lost + counts.1);
    }
    let (off, on) = (median(off), median(on));
    Ok(vec![
        Row {
            measure: "OpenSM sweep of 648 hosts, 0x7f, 115200-baud debugger".into(),
            result: format!("{on:.1} s, {timeouts} timeouts"),
            baseline: format!("StatFlags 0: {off:.1} s"),
            ratio: times(on / off),
            target: "At most 1.1x; no timeout",
            met: on <= 1.1 * off && timeouts == 0,
        },
        Row {
            measure: format!("Records of those {ROUNDS} sweeps"),
            result: format!("{printed} printed + {lost} lost"),
            baseline: format!("{sent} packets sent, {events} port changes"),
            ratio: times((printed + lost) as f64 / (sent + events) as f64),
            target: "Equal",
            met: printed + lost == sent + events,
        },
    ])
}

fn capture_row(scratch: &Path) -> Result<Row> {
    let sweep = Sweep::run(&[], &[START_CAPTURE, SWEEP, STOP_CAPTURE].concat(), scratch)?;
    let mut capture = Reader::open(sweep.directory.path().join("capture.pcapng"))?;
    let (mut sent, mut received) = (0, 0);
    while let Some(packet) = capture.next_packet()? {
        match packet.direction {
            Some(Direction::Sent) => sent += 1,
            _ => received += 1,
        }
    }
    Ok(Row {
        measure: "The same sweep under `mlx4ctl capture`".into(),
        result: format!("{sent} sent, {received} received"),
        baseline: format!("The model's wire: {} sent", sweep.sent),
        ratio: times(sent as f64 / sweep.sent as f64),
        target: "Nothing lost",
        met: sent == sweep.sent,
    })
}
