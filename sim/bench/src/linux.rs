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
    register_accesses_per_smp: Both<f64>,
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
    let accesses = |measure: &str, Both { linux, ours }: Both<f64>| Row {
        measure: format!("Register accesses for {measure}"),
        result: format!("{ours:.2}"),
        baseline: format!("Linux: {linux:.2}"),
        ratio: times(ours / linux),
        target: "No more",
        met: ours <= linux,
    };
    let [ours, linux] = [figures.dma_bytes.ours, figures.dma_bytes.linux].map(mebibytes);
    Ok(vec![
        accesses("one MAD", figures.register_accesses_per_mad),
        accesses(
            "one SMP that the firmware answers",
            figures.register_accesses_per_smp,
        ),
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
