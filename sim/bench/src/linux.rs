//! What the driver asks of the card, beside Linux's mlx4 on the same model.

use std::fs::File;

use anyhow::{Context, Result};
use serde::{Deserialize, de::DeserializeOwned};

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

/// The same for IPoIB, under a burst.
#[derive(Deserialize)]
struct DatagramFigures {
    doorbells_per_packet_received: Both<f64>,
    interrupts_per_packet_received: Both<f64>,
    doorbells_per_packet_sent: Both<f64>,
    interrupts_per_packet_sent: Both<f64>,
}

fn read<T: DeserializeOwned>(name: &str) -> Result<T> {
    let file = File::open(checkout(&format!("target/judge/{name}.json")));
    Ok(serde_json::from_reader(
        file.context("the judge left no figures")?,
    )?)
}

pub fn rows() -> Result<Vec<Row>> {
    output_of(
        built("mlx4-judge")?
            .args(["--only", "cx3,ipoib"])
            .current_dir(checkout("")),
    )?;
    let (figures, burst): (Figures, DatagramFigures) = (read("figures")?, read("datagrams")?);
    let no_more = |measure: &str, Both { linux, ours }: Both<f64>| Row {
        measure: measure.into(),
        result: format!("{ours:.2}"),
        baseline: format!("Linux: {linux:.2}"),
        ratio: times(ours / linux),
        target: "No more",
        met: ours <= linux,
    };
    let [ours, linux] = [figures.dma_bytes.ours, figures.dma_bytes.linux].map(mebibytes);
    Ok(vec![
        no_more(
            "Register accesses for one MAD",
            figures.register_accesses_per_mad,
        ),
        no_more(
            "Register accesses for one SMP that the firmware answers",
            figures.register_accesses_per_smp,
        ),
        no_more(
            "Doorbells for a packet received",
            burst.doorbells_per_packet_received,
        ),
        no_more(
            "Interrupts for a packet received",
            burst.interrupts_per_packet_received,
        ),
        no_more(
            "Doorbells for a packet sent",
            burst.doorbells_per_packet_sent,
        ),
        no_more(
            "Interrupts for a packet sent",
            burst.interrupts_per_packet_sent,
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
