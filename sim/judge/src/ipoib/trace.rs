//! `mlx4ctl trace`, which must show the miniport's MADs and none of its data.

use std::{
    env, fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use anyhow::{Context, Result, ensure};
use mlx4sim::Network;
use serde_json::Value;
use tempfile::TempDir;

/// Each must be in the trace: its direction, method and attribute.
const EXPECTED: [[&str; 3]; 4] = [
    ["send", "Set", "MCMemberRecord"],
    ["recv", "GetResp", "MCMemberRecord"],
    ["send", "Get", "PathRecord"],
    ["recv", "GetResp", "PathRecord"],
];

/// Dropping it closes the input of the command that mlx4ctl runs, and so ends both.
pub struct Trace {
    mlx4ctl: Child,
    folder: TempDir,
}

impl Trace {
    /// Returns once it is recording.
    pub fn start(network: &Network) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let mut mlx4ctl = Command::new(env::current_exe()?.with_file_name("mlx4ctl"))
            .args(["trace", "--json", "--", "sh", "-c", "echo started; cat"])
            .envs(network.environment())
            .stdin(Stdio::piped())
            .stdout(fs::File::create(folder.path().join("trace"))?)
            .stderr(Stdio::piped())
            .spawn()
            .context("starting mlx4ctl; run `cargo xtask judge`")?;
        let mut line = String::new();
        BufReader::new(mlx4ctl.stderr.as_mut().context("mlx4ctl's messages")?)
            .read_line(&mut line)?;
        ensure!(line == "started\n", "mlx4ctl trace: {line}");
        Ok(Self { mlx4ctl, folder })
    }

    /// `mads` says how many packets QP0 and QP1 have carried, by the card's own count.
    pub fn judge(self, mads: impl FnOnce() -> u64) -> Result<()> {
        let output = self.mlx4ctl.wait_with_output()?;
        ensure!(
            output.status.success(),
            "mlx4ctl trace: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        let text = fs::read_to_string(self.folder.path().join("trace"))?;
        let mut records = text
            .lines()
            .map(serde_json::from_str)
            .collect::<Result<Vec<Value>, _>>()?;
        ensure!(
            records.iter().all(|record| record["event"] != "lost"),
            "the trace lost records"
        );
        records.retain(|record| record["event"] == "packet");

        for expected in EXPECTED {
            let found = records.iter().any(|record| {
                ["direction", "method_name", "attribute_name"].map(|key| &record[key]) == expected
            });
            ensure!(found, "the trace has no {expected:?}");
        }
        // A datagram would begin with an EtherType, where a MAD has its version and its class.
        let data = records.iter().find(|record| {
            record["qp"].as_u64() > Some(1)
                || !["SubnDR", "SubnLID", "SubnAdm"]
                    .iter()
                    .any(|class| record["class_name"] == *class)
        });
        ensure!(
            data.is_none(),
            "the trace has a packet that is no MAD: {data:?}"
        );
        let (traced, mads) = (records.len() as u64, mads());
        ensure!(
            traced <= mads,
            "the trace has {traced} packets, and QP0 and QP1 carried {mads}"
        );
        println!(
            "ipoib: mlx4ctl trace shows the joins and path queries among {traced} MADs, and no data"
        );
        Ok(())
    }
}
