//! The options of `mlx4sim run`, and the machine that they describe.

use std::{
    ffi::OsString,
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, ensure};
use mlx4_card::CommandFault;
use mlx4_fabric::DEFAULT_TOPOLOGY;
use mlx4_kernel::{RegistryKey, RegistryValue};
use mlx4sim::{
    Machine,
    registry::{Edit, RegFile, Setting},
};

use super::topology::Layout;
use crate::{driver, note};

/// More than the dump of a full subnet, also in UTF-16.
const LARGEST_TEXT_FILE: u64 = 128 << 20;
const MOST_ADAPTERS: usize = 16;

const AFTER_HELP: &str = "\
COMMAND's libibumad traffic passes through the driver, unless SIM_HOST names another node. The
built-in fabric has the hosts sm, dut and peer on one switch. mlx4ctl, mlx4sim and the InfiniBand
tools are on COMMAND's PATH. What it leaves running is stopped when it ends.

Exit status: COMMAND's; 70 after a bug check, a broken rule or a leak; 2 for a bad option or file.

Examples:
  mlx4sim run --set StatFlags=0x7f --wire sweep.pcap -- opensm -o
  mlx4sim run -- sh -c 'SIM_HOST=sm opensm -o; mlx4ctl status'
  mlx4sim run --card cx1 --intx --fault cmd=INIT_HCA:status=3";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Options {
    #[command(flatten)]
    pub driver: driver::Choice,
    /// A DWORD under Parameters; also NAME:sz=TEXT, NAME:qword=N, NAME:binary=HEX. Overrides --reg
    #[arg(long, value_name = "NAME=VALUE")]
    set: Vec<Setting>,
    /// A .reg file to import
    #[arg(long, value_name = "FILE")]
    reg: Vec<PathBuf>,
    /// How many adapters, up to 16 [default: one for each --node, or 1]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u8).range(..=MOST_ADAPTERS as i64))]
    adapters: Option<u8>,
    /// A line interrupt instead of MSI-X
    #[arg(long)]
    intx: bool,
    /// A topology: what ibnetdiscover prints, or a file for ibsim
    #[arg(long, value_name = "FILE")]
    fabric: Option<PathBuf>,
    /// The node that the next adapter stands for, by name or description [default: "dut", or where the dump was made]
    #[arg(long, value_name = "NAME")]
    node: Vec<String>,
    /// The name that the driver puts in NodeDescription [default: from the first adapter's node]
    #[arg(long, value_name = "NAME")]
    computer_name: Option<String>,
    /// Load mlx4_ipoib.sys, and offer the Ethernet side of adapter N's port 1 as the TAP device PREFIXN
    #[arg(long, value_name = "PREFIX")]
    pub tap: Option<String>,
    /// How long each try of a libibumad request waits [default: what the program asks for]
    #[arg(long, value_name = "MS", value_parser = clap::value_parser!(u32).range(1..))]
    mad_timeout: Option<u32>,
    /// Where to write what DbgView would show [default: standard output]
    #[arg(long, value_name = "FILE")]
    pub debug_log: Option<PathBuf>,
    /// Each print stops every processor for as long as it would on this serial line
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(300..))]
    debugger_baud: Option<u32>,
    /// Write a pcap of every packet that the cards take from their send queues
    #[arg(long, value_name = "FILE")]
    pub wire: Option<PathBuf>,
    /// Leave the management keys in the --wire file, where they are otherwise masked
    #[arg(long, requires = "wire")]
    pub show_keys: bool,
    /// cmd=NAME:status=N, cmd=NAME:delay=SECONDS, cmd=NAME:hang, cmd=NAME:vanish, or alloc=N for the Nth allocation
    #[arg(long, value_name = "SPEC", value_parser = Fault::parse)]
    fault: Vec<Fault>,
    /// Seeds the order in which simulated processors run
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// The program to run while the driver is loaded
    #[arg(last = true, value_name = "COMMAND")]
    pub command: Vec<OsString>,
    #[command(flatten)]
    cards: super::card::Options,
}

#[derive(Clone, Copy)]
enum Fault {
    Command(CommandFault),
    Allocation(u64),
}

impl Fault {
    fn parse(spec: &str) -> Result<Self, String> {
        match spec.split_once('=') {
            Some(("cmd", _)) => spec.parse().map(Self::Command),
            Some(("alloc", position)) => match position.parse() {
                Ok(position @ 1..) => Ok(Self::Allocation(position)),
                _ => Err("allocations are counted from 1".into()),
            },
            _ => {
                Err("expected cmd=NAME:status=N, cmd=NAME:delay=SECONDS, cmd=NAME:hang, cmd=NAME:vanish or alloc=N".into())
            }
        }
    }
}

impl Options {
    /// Loads the fabric, and finds the adapters' nodes in it.
    pub fn layout(&self) -> Result<Layout> {
        let (nodes, adapters) = (self.node.len(), self.adapter_count());
        ensure!(
            nodes <= MOST_ADAPTERS,
            "there can be {MOST_ADAPTERS} adapters, and so as many --node options"
        );
        ensure!(
            nodes <= adapters,
            "--adapters {adapters} is too few for {nodes} --node options"
        );
        let load = |file: &[u8]| {
            let layout = Layout::new(file, &self.node, adapters > 0)?;
            layout.check_ports(self.cards.ports).map(|()| layout)
        };
        match &self.fabric {
            Some(path) => read_text_file(path)
                .and_then(|file| load(&file))
                .with_context(|| format!("--fabric {}", path.display())),
            None => load(DEFAULT_TOPOLOGY.as_bytes()),
        }
    }

    fn adapter_count(&self) -> usize {
        self.adapters.map_or(self.node.len().max(1), usize::from)
    }

    /// Boots the machine, with its faults armed and its adapters not yet started.
    pub fn boot(&self, layout: &Layout) -> Result<Machine> {
        self.cards.check()?;
        let mut builder = Machine::builder()
            .adapters(self.adapter_count())
            .nodes(layout.nodes.iter().cloned())
            .profile(self.cards.card)
            .card(|card| self.cards.apply(card))
            .intx(self.intx)
            .seed(self.seed)
            .real_time()
            .kernel(|kernel| kernel.debugger_baud = self.debugger_baud);
        for (name, value) in self.parameters()? {
            builder = builder.parameter(&name, value);
        }
        builder = builder.image(&self.driver.load()?);
        if self.tap.is_some() {
            builder = builder.ipoib_image(&self.driver.load_ipoib()?);
        }
        let machine = builder.build()?;
        let name = (self.computer_name.clone()).unwrap_or_else(|| layout.computer_name());
        let name = Some(RegistryValue::string(&name));
        (machine.kernel()).set_registry(RegistryKey::ComputerName, "ComputerName", name);
        for &fault in &self.fault {
            match fault {
                Fault::Allocation(position) => machine
                    .kernel()
                    .inject(mlx4_kernel::Fault::Allocation(position)),
                Fault::Command(fault) => {
                    for adapter in machine.adapters() {
                        adapter.add_fault(fault);
                    }
                }
            }
        }
        Ok(machine)
    }

    pub fn mad_timeout(&self) -> Option<Duration> {
        (self.mad_timeout).map(|timeout| Duration::from_millis(timeout.into()))
    }

    /// The values that `--reg` and then `--set` leave. Of two with one name, the later counts.
    fn parameters(&self) -> Result<Vec<(String, RegistryValue)>> {
        let mut values: Vec<(String, RegistryValue)> = Vec::new();
        for path in &self.reg {
            for edit in read_reg_file(path).with_context(|| format!("--reg {}", path.display()))? {
                match edit {
                    Edit::Set(name, value) => values.push((name, value)),
                    Edit::Delete(gone) => {
                        values.retain(|(name, _)| !name.eq_ignore_ascii_case(&gone))
                    }
                    Edit::Clear => values.clear(),
                }
            }
        }
        let settings = self.set.iter().cloned();
        values.extend(settings.map(|setting| (setting.name, setting.value)));
        Ok(values)
    }
}

fn read_reg_file(path: &Path) -> Result<Vec<Edit>> {
    let file = RegFile::parse(&read_text_file(path)?)?;
    if file.edits.is_empty() && !file.other_keys.is_empty() {
        note(format_args!(
            r"{} sets nothing under HKLM\SYSTEM\CurrentControlSet\Services\mlx4_bus\Parameters; its first key is {:?}",
            path.display(),
            file.other_keys[0]
        ));
    }
    Ok(file.edits)
}

fn read_text_file(path: &Path) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?
        .take(LARGEST_TEXT_FILE + 1)
        .read_to_end(&mut bytes)?;
    ensure!(
        bytes.len() as u64 <= LARGEST_TEXT_FILE,
        "the file is over the limit of {} MiB",
        LARGEST_TEXT_FILE >> 20
    );
    Ok(bytes)
}
