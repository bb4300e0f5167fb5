//! Shows that the judge can fail: builds the driver with one known fault at a time, in a copy of
//! the source, and checks that each is caught, and for the right reason.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use mlx4_card::Rule;

use crate::{Setup, allowed::Row, checkout, facts, ours, script::Recording};

struct Fault {
    name: &'static str,
    file: &'static str,
    right: &'static str,
    wrong: &'static str,
    caught_by: Rule,
}

const FAULTS: [Fault; 6] = [
    Fault {
        name: "an unrotated L_Key",
        file: "crates/connectx/src/context.rs",
        right: "mpt_index.rotate_left(8)",
        wrong: "mpt_index",
        caught_by: Rule::LKey,
    },
    Fault {
        name: "a wrong owner bit on the second lap",
        file: "crates/connectx/src/wqe.rs",
        right: "count & entries != 0",
        wrong: "count & entries != 0 && count >= 2 * entries",
        caught_by: Rule::OwnerBit,
    },
    Fault {
        name: "no VL15 bit",
        file: "crates/mlx4-adapter/src/port/post.rs",
        right: "vl15: send.qp == Qp::Smi",
        wrong: "vl15: false",
        caught_by: Rule::MlxSegment,
    },
    Fault {
        name: "a missing stamp",
        file: "crates/mlx4-adapter/src/port/queue_pair.rs",
        right: "self.stamp(self.posted.wrapping_add(HEADROOM));",
        wrong: "",
        caught_by: Rule::Stamp,
    },
    Fault {
        name: "a misaligned ICM table",
        file: "crates/connectx/src/icm.rs",
        right: "let mut next = start;",
        wrong: "let mut next = start + PAGE_BYTES;",
        caught_by: Rule::IcmLayout,
    },
    Fault {
        name: "the wrong port in the schedule queue",
        file: "crates/connectx/src/context.rs",
        right: "u8::from(self.port == 2) << 6",
        wrong: "u8::from(self.port == 1) << 6",
        caught_by: Rule::ScheduleQueue,
    },
];

pub fn run(tools: &Path, setup: Setup, linux: &Recording, table: &[Row]) -> Result<()> {
    let copy = copy_source()?;
    for fault in &FAULTS {
        let path = copy.join(fault.file);
        let source =
            fs::read_to_string(&path).with_context(|| format!("reading {}", fault.file))?;
        ensure!(
            source.matches(fault.right).count() == 1,
            "{} no longer has `{}` exactly once; update the fault",
            fault.file,
            fault.right
        );
        fs::write(&path, source.replace(fault.right, fault.wrong))?;
        let driver = build(&copy, tools)
            .with_context(|| format!("building the driver with {}", fault.name))?;
        fs::write(&path, source)?;
        let verdict = match ours::run(&driver, setup, linux) {
            Err(error) => format!("{error:#}"),
            Ok(ours) => {
                let mut differences = facts::compare(linux, &ours).differences;
                differences
                    .retain(|difference| table.iter().all(|row| row.allows(difference).is_none()));
                bail!(
                    "the model missed {}; the comparison found {} differences",
                    fault.name,
                    differences.len()
                );
            }
        };
        ensure!(
            verdict.contains(&format!("card rule {} ", fault.caught_by.name())),
            "{} was caught for another reason: {verdict}",
            fault.name
        );
        println!("Caught {}: {verdict}", fault.name);
    }
    Ok(())
}

/// The copy is kept, so that later runs need not compile its dependencies again.
fn copy_source() -> Result<PathBuf> {
    let (checkout, copy) = (checkout(), checkout().join("target/judge/planted"));
    let listing = Command::new("git")
        .args([
            "ls-files",
            "-z",
            "--cached",
            "--others",
            "--exclude-standard",
        ])
        .current_dir(&checkout)
        .output()
        .context("running git")?;
    ensure!(
        listing.status.success(),
        "planting faults needs a git checkout"
    );
    for name in String::from_utf8(listing.stdout)?.split_terminator('\0') {
        let (from, to) = (checkout.join(name), copy.join(name));
        if from.is_file() && fs::read(&from).ok() != fs::read(&to).ok() {
            fs::create_dir_all(to.parent().unwrap_or(&copy))?;
            fs::copy(from, to)?;
        }
    }
    Ok(copy)
}

fn build(copy: &Path, tools: &Path) -> Result<PathBuf> {
    let output = Command::new("cargo")
        .args(["xtask", "driver"])
        .env("MLX4_TOOLS_DIR", tools.canonicalize()?)
        .env_remove("CARGO_TARGET_DIR")
        .current_dir(copy)
        .output()
        .context("running cargo")?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(copy.join("target/package/mlx4_bus.sys"))
}
