//! Shows that the judge can fail: runs the driver with one known fault at a time, and checks that
//! each is caught, and for the right reason.
//!
//! The faults go into a copy of the source, each behind a switch, so that one build serves for all.
//! The switch is a byte in the built file.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};
use mlx4_card::Rule;

use crate::{checkout::checkout, ours, script::Recording, setup::Setup};

const SWITCH_FILE: &str = "crates/connectx/src/lib.rs";
const SWITCH_LABEL: &[u8] = b"planted fault: ";
const SWITCH_SOURCE: &str = r#"
/// Whether this fault is on.
pub fn planted(fault: u8) -> bool {
    static SWITCH: [u8; 16] = *b"planted fault: -";
    core::hint::black_box(&SWITCH)[15] == fault
}
"#;

struct Fault {
    name: &'static str,
    file: &'static str,
    /// An expression that the file has once, and what takes its place.
    right: &'static str,
    wrong: &'static str,
    caught_by: Rule,
}

const FAULTS: [Fault; 6] = [
    Fault {
        name: "an unrotated L_Key",
        file: "crates/connectx/src/number.rs",
        right: "stored.rotate_left(8)",
        wrong: "stored",
        caught_by: Rule::LKey,
    },
    Fault {
        name: "a wrong owner bit on the second lap",
        file: "crates/mlx4-hca/src/work_queue.rs",
        right: "self.outstanding.size.owner(self.posted())",
        wrong: "self.outstanding.size.owner(self.posted()) && self.posted() >= 2 * self.outstanding.size.entries()",
        caught_by: Rule::OwnerBit,
    },
    Fault {
        name: "no VL15 bit",
        file: "crates/mlx4-adapter/src/port/post.rs",
        right: "vl15: qp == SpecialQp::Smi",
        wrong: "false",
        caught_by: Rule::MlxSegment,
    },
    Fault {
        name: "a missing stamp",
        file: "crates/mlx4-hca/src/work_queue.rs",
        right: "stamp(ahead)",
        wrong: "",
        caught_by: Rule::Stamp,
    },
    Fault {
        name: "a misaligned ICM table",
        file: "crates/connectx/src/icm.rs",
        right: "with_count(qpc, qpc.log_entries)",
        wrong: "with_count(qpc, qpc.log_entries) + PAGE_BYTES",
        caught_by: Rule::IcmLayout,
    },
    Fault {
        name: "the wrong port in the schedule queue",
        file: "crates/connectx/src/context.rs",
        right: "u8::from(self.port == PortNumber::Two) << 6",
        wrong: "u8::from(self.port == PortNumber::One) << 6",
        caught_by: Rule::ScheduleQueue,
    },
];

pub fn run(tools: &Path, setup: Setup, linux: &Recording) -> Result<()> {
    let driver = build(&copy_source()?, tools).context("building the driver with its faults")?;
    let mut image = fs::read(&driver)?;
    let label = image
        .windows(SWITCH_LABEL.len())
        .position(|bytes| bytes == SWITCH_LABEL);
    let switch = label.context("the built driver has no switch")? + SWITCH_LABEL.len();
    // Beside the PDB, so that a violation names the driver's function.
    let switched = driver.with_extension("planted");
    ours::run(&driver, setup, linux).context("with every fault off")?;
    for (fault, number) in FAULTS.iter().zip(0..) {
        image[switch] = number;
        fs::write(&switched, &image)?;
        let Err(verdict) = ours::run(&switched, setup, linux) else {
            bail!("the model missed {}", fault.name);
        };
        let expected = format!("card rule {} ", fault.caught_by.name());
        ensure!(
            verdict.to_string().contains(&expected),
            "{} was caught for another reason: {verdict:#}",
            fault.name
        );
        println!(
            "Caught {}: {}",
            fault.name,
            verdict.to_string().lines().next().unwrap_or_default()
        );
    }
    Ok(())
}

/// The copy is kept, and only what has changed is written, so that later runs compile little.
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
    let listing = String::from_utf8(listing.stdout)?;
    for name in listing
        .split_terminator('\0')
        .filter(|name| checkout.join(name).is_file())
    {
        let (content, to) = (
            plant(name, fs::read(checkout.join(name))?)?,
            copy.join(name),
        );
        if fs::read(&to).ok().as_ref() != Some(&content) {
            fs::create_dir_all(to.parent().unwrap_or(&copy))?;
            fs::write(to, content)?;
        }
    }
    Ok(copy)
}

fn plant(file: &str, mut content: Vec<u8>) -> Result<Vec<u8>> {
    if file == SWITCH_FILE {
        content.extend(SWITCH_SOURCE.bytes());
    }
    for (number, Fault { right, wrong, .. }) in FAULTS
        .iter()
        .enumerate()
        .filter(|(_, fault)| fault.file == file)
    {
        let source = String::from_utf8(content)?;
        ensure!(
            source.matches(right).count() == 1,
            "{file} no longer has `{right}` exactly once; update the fault"
        );
        // A field's name or a `let` before the expression only makes it unique.
        let start = [": ", " = "]
            .iter()
            .find_map(|mark| Some(right.find(mark)? + mark.len()));
        let (lead, expression) = right.split_at(start.unwrap_or(0));
        let home = if file.starts_with("crates/connectx/") {
            "crate"
        } else {
            "connectx"
        };
        let switched =
            format!("{lead}if {home}::planted({number}) {{ {wrong} }} else {{ {expression} }}");
        content = source.replace(right, &switched).into_bytes();
    }
    Ok(content)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fault_still_has_its_place_in_the_source() {
        for Fault { file, .. } in FAULTS {
            let source = fs::read(checkout().join(file)).unwrap();
            assert_ne!(plant(file, source.clone()).unwrap(), source);
        }
    }
}
