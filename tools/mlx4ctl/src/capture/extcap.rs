//! Wireshark's extcap interface, by which each port appears in its capture list.
//!
//! Wireshark runs every program in its extcap folder with options that start with `--extcap-`.

use std::fs::File;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use clap::Parser;
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::status::Port;
use mlx4_client::Driver;

use super::{Files, Recorder};
use crate::options::{Global, Usage};
use crate::records::{Selection, Source};

/// The driver's filter holds for every reader, so one capture must not change it.
const NO_FILTER: &str =
    "mlx4_bus takes no capture filter: use a display filter, or `mlx4ctl filter`";

/// What Wireshark asks.
#[derive(Parser)]
struct Args {
    #[arg(long)]
    extcap_interfaces: bool,
    #[arg(long, num_args = 0..=1)]
    extcap_version: Option<Option<String>>,
    #[arg(long, value_parser = parse_interface, required_unless_present_any = ["extcap_interfaces", "extcap_version"])]
    extcap_interface: Option<(u32, u8)>,
    #[arg(long)]
    extcap_dlts: bool,
    #[arg(long)]
    extcap_config: bool,
    #[arg(long, default_value = "", allow_hyphen_values = true)]
    extcap_capture_filter: String,
    #[arg(long, requires_all = ["fifo", "extcap_interface"])]
    capture: bool,
    #[arg(long)]
    fifo: Option<PathBuf>,
    #[arg(long)]
    show_keys: bool,
}

/// Whether Wireshark is the caller. A user's command line starts with a command or a common option.
pub fn is_called() -> bool {
    let first = std::env::args_os().nth(1).unwrap_or_default();
    first == "--capture" || first == "--fifo" || first.as_encoded_bytes().starts_with(b"--extcap-")
}

pub fn run() -> Result<()> {
    let args = Args::parse();
    let out = &mut io::stdout();
    let has_filter = !args.extcap_capture_filter.trim().is_empty();
    match (args.extcap_interface, &args.fifo) {
        (None, _) => list_interfaces(out)?,
        (Some(interface), Some(fifo)) if args.capture => {
            capture(interface, fifo, has_filter, args.show_keys)?
        }
        _ if args.extcap_dlts => writeln!(
            out,
            "dlt {{number=197}}{{name=ERF}}{{display=InfiniBand in ERF}}"
        )?,
        _ if args.extcap_config => writeln!(
            out,
            "arg {{number=0}}{{call=--show-keys}}{{display=Show management keys}}{{type=boolflag}}{{save=false}}\
             {{tooltip=M_Key, SM_Key and the other keys are otherwise masked}}"
        )?,
        // Wireshark checks a filter as it is typed. Any output means that it is wrong.
        _ if has_filter => writeln!(out, "{NO_FILTER}")?,
        _ => {}
    }
    Ok(())
}

fn list_interfaces(out: &mut impl Write) -> io::Result<()> {
    writeln!(
        out,
        "extcap {{version={}}}{{display=mlx4_bus}}",
        env!("CARGO_PKG_VERSION")
    )?;
    // Wireshark asks at every start, so a machine without the driver is no error.
    let Ok(driver) = Driver::new() else {
        return Ok(());
    };
    for adapter in driver.adapters().unwrap_or_default() {
        let ports = match driver.open(adapter).and_then(|device| device.last_status()) {
            Ok((_, ports)) => {
                let served = ports
                    .iter()
                    .filter(|port| port.link_layer == Port::INFINIBAND);
                served.map(|port| port.port).collect()
            }
            // The ports are listed all the same, so that a capture can say that it needs elevation.
            Err(error) if error.status() == Some(Error::ACCESS_DENIED) => vec![1, 2],
            Err(_) => Vec::new(),
        };
        for port in ports {
            writeln!(
                out,
                "interface {{value=mlx4_bus{adapter}p{port}}}{{display=InfiniBand MADs of adapter {adapter} port {port}}}"
            )?;
        }
    }
    Ok(())
}

fn parse_interface(name: &str) -> Result<(u32, u8), &'static str> {
    let numbers = name
        .strip_prefix("mlx4_bus")
        .and_then(|rest| rest.split_once('p'));
    let parsed = numbers.and_then(|(adapter, port)| adapter.parse().ok().zip(port.parse().ok()));
    parsed.ok_or("expected a name such as mlx4_bus0p1")
}

/// Prints nothing while all is well, since Wireshark shows any such text as an error.
fn capture(
    (adapter, port): (u32, u8),
    fifo: &Path,
    has_filter: bool,
    show_keys: bool,
) -> Result<()> {
    // Wireshark waits until the pipe has been opened, also for a capture that is refused.
    let pipe = File::options().write(true).open(fifo);
    let pipe = pipe.with_context(|| format!("cannot open {}", fifo.display()))?;
    if has_filter {
        bail!(Usage(NO_FILTER.into()));
    }
    let global = Global {
        adapter: Some(adapter),
        port: Some(port),
        json: false,
        show_keys,
    };
    let selection = Selection::LIVE;
    let source = Source::attach(&selection, &global)?;
    let mut recorder = Recorder::start(
        Files::stream(fifo, pipe),
        &source.adapters,
        true,
        global.keys(),
    )?;
    let ended = source.read(&mut |adapter, event| recorder.add(adapter, event));
    recorder.finish(ended.is_err())?;
    ended
}
