//! What the driver asks of the card, beside Linux's mlx4 on the same model.

use std::fs::File;

use anyhow::{Context, Result};
use serde::Deserialize;

use crate::programs::{built, checkout, output_of};
use crate::table::{Row, mebibytes, times};

#[derive(Deserialize)]
struct Both<T> {
    linux: T,
    ours: T,
}

/// What the judge measures.
#[derive(Deserialize)]
struct Figures {
    register_accesses_per_mad: Both<f64>,
    dma_bytes: Both<u64>,
}

pub fn rows() -> Result<Vec<Row>> {
    output_of(
        built("mlx4-judge")?
            .args(["--only", "cx3"])
            .current_dir(checkout("")),
    )?;
    let file = File::open(checkout("target/judge/figures.json"));
    let figures: Figures = serde_json::from_reader(file.context("the judge left no figures")?)?;
    let accesses = figures.register_accesses_per_mad;
    let [ours, linux] = [figures.dma_bytes.ours, figures.dma_bytes.linux].map(mebibytes);
    Ok(vec![
        Row {
            measure: "Register accesses for one MAD".into(),
            result: format!("{:.2}", accesses.ours),
            baseline: format!("Linux: {:.2}", accesses.linux),
            ratio: times(accesses.ours / accesses.linux),
            target: "No more",
            met: accesses.ours <= accesses.linux,
        },
        Row {
            measure: "DMA memory for one adapter".into(),
            result: format!("{ours:.1} MiB"),
            baseline: format!("Linux: {linux:.1} MiB"),
            ratio: times(ours / linux),
            target: "No more, and at most 16 MiB",
            met: ours <= linux.min(16.0),
        },
    ])
}
