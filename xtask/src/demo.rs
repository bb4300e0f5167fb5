//! `cargo xtask demo`: the built driver traces a sweep by OpenSM.

use anyhow::{Context, Result, ensure};

use crate::process::{self, Run, status};
use crate::{build, files, paths};

/// The work request, the UD headers and the WQE (0x7f), and one line for the MAD (0x100).
const STAT_FLAGS: &str = "StatFlags=0x17f";
const SCRIPT: &str = "opensm --once --log_file opensm.log >/dev/null; mlx4ctl status";
const HEADING: &str = "mlx4_bus[";
/// The packets after the first are shown by their last line, which names the MAD.
const BRIEF_PACKETS: usize = 7;

pub fn run() -> Result<()> {
    build::linux_tools_and_driver()?;
    let folder = paths::target().join("demo");
    files::remove(&folder)?;
    files::create_folder(&folder)?;

    status(
        "Running",
        format_args!("OpenSM through mlx4_bus.sys, with {STAT_FLAGS}"),
    );
    let adapter = process::command(paths::bin().join("mlx4sim"))
        .current_dir(&folder)
        .args(["run", "--set", STAT_FLAGS, "--mad-timeout", "5000"])
        .args(["--debug-log", "trace.log", "--wire", "wire.pcap"])
        .args(["--", "timeout", "120", "sh", "-ec", SCRIPT])
        .read()?;

    let opensm_log = folder.join("opensm.log");
    let opensm = files::read_text(&opensm_log)?;
    let verdict = opensm
        .lines()
        .find(|line| line.contains("SUBNET UP"))
        .with_context(|| format!("the subnet did not come up; see {}", opensm_log.display()))?;
    let trace = files::read_text(folder.join("trace.log"))?;
    let packets = packets(&trace);
    ensure!(!packets.is_empty(), "the driver traced nothing");

    println!(
        "\nThe first packet, as DbgView would show it:\n\n{}",
        packets[0].join("\n")
    );
    println!("\nThe next {BRIEF_PACKETS}, in brief:\n");
    for packet in packets.iter().skip(1).take(BRIEF_PACKETS) {
        println!("{}\n{}", packet[0], packet[packet.len() - 1]);
    }
    println!("\nOpenSM's log:\n\n{verdict}\n\nmlx4ctl status:\n\n{adapter}\n");
    println!(
        "All {} packets: {}",
        packets.len(),
        folder.join("trace.log").display()
    );
    println!("For Wireshark: {}", folder.join("wire.pcap").display());
    Ok(())
}

/// The lines of each sent packet, from its heading on.
fn packets(trace: &str) -> Vec<Vec<&str>> {
    let lines: Vec<&str> = trace.lines().collect();
    lines
        .chunk_by(|_, next| !next.starts_with(HEADING))
        .filter(|message| message.len() > 1 && message[0].contains(" send #"))
        .map(<[_]>::to_vec)
        .collect()
}
