//! `mlx4ctl dump`.

mod report;

use std::io::Write;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::ValueEnum;
use connectx::dump::{self, Kind};
use mlx4_abi::ioctl::dump::Dump;
use mlx4_abi::ioctl::status::{Port, Status};
use serde_json::{Map, Value, json};

use crate::device::{self, Device};
use crate::options::{Global, Usage};
use crate::table::{Cell, Table};
use crate::{number, output};

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mlx4ctl dump qp 1 --port 2       The context of port 2's QP1
  mlx4ctl dump wqe 0 --qp 0        The first send WQE of QP0
  mlx4ctl dump rq 0 --count 8      Eight receive WQEs
  mlx4ctl dump wqe 3 --of 0x48     A send WQE of a child driver's QP
  mlx4ctl dump eq --debugger       Also to the kernel debugger
  mlx4ctl dump all -w report.json  One file for a bug report")]
pub struct Args {
    /// What to dump
    kind: What,
    /// Which one; by default the driver's own, or the first
    #[arg(value_parser = number::parse::<u64>)]
    id: Option<u64>,
    /// wqe, rq: the port's QP
    #[arg(long, default_value_t = 0, value_parser = clap::value_parser!(u8).range(0..=1))]
    qp: u8,
    /// wqe, rq, cqe: the ring of this QP or CQ, by its number in `objects`
    #[arg(long, value_name = "NUMBER", conflicts_with = "qp", value_parser = number::parse::<u32>)]
    of: Option<u32>,
    /// mtt, rq: how many entries
    #[arg(long, short = 'n', value_name = "N", value_parser = number::parse::<u32>)]
    count: Option<u32>,
    /// mtt: as many entries as map this many bytes
    #[arg(long, value_name = "BYTES", conflicts_with = "count", value_parser = number::parse::<u64>)]
    length: Option<u64>,
    /// mtt: the bytes that one entry maps
    #[arg(long, value_name = "BYTES", default_value = "4096", requires = "length", value_parser = parse_page_size)]
    page_size: u64,
    /// Also print the dump to the kernel debugger
    #[arg(long)]
    debugger: bool,
    /// all: the file to write; by default standard output, or a new file if that is a terminal
    #[arg(long, short, value_name = "FILE")]
    write: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum What {
    /// A protection entry, by L_Key
    Mpt,
    /// Translation entries, by the byte offset that a context gives
    Mtt,
    /// A send WQE, by index
    Wqe,
    /// A completion, by index
    Cqe,
    /// Receive WQEs, by the index of the first
    Rq,
    /// A QP context, by number; 0 and 1 are the port's QP0 and QP1
    Qp,
    /// A CQ context, by number
    Cq,
    /// An EQ context, by number
    Eq,
    /// Versions, status, counters, contexts and the ring, as JSON
    All,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    if args.of.is_some() && !matches!(args.kind, What::Wqe | What::Rq | What::Cqe) {
        bail!(Usage("--of is for wqe, rq and cqe".into()));
    } else if args.of == Some(0) || (args.of.is_some() && args.id > Some(u32::MAX.into())) {
        bail!(Usage(
            "--of takes a number from `mlx4ctl objects`, and an index within that ring".into()
        ));
    }
    let kind = match args.kind {
        What::All if args.id.is_some() || args.debugger => {
            bail!(Usage("`dump all` takes only -w FILE".into()))
        }
        What::All => return report::write(args.write.as_deref(), global),
        _ if args.write.is_some() => bail!(Usage("only `dump all` writes a file".into())),
        What::Mpt => Kind::Mpt,
        What::Mtt => Kind::Mtt,
        What::Wqe => Kind::Wqe,
        What::Cqe => Kind::Cqe,
        What::Rq => Kind::Rq,
        What::Qp => Kind::Qp,
        What::Cq => Kind::Cq,
        What::Eq => Kind::Eq,
    };
    let device = device::open_one(global.adapter)?;
    let (status, ports) = device.last_status()?;
    let port = match kind {
        Kind::Mpt | Kind::Mtt | Kind::Eq => Port {
            port: 1,
            ..Port::default()
        },
        _ => device::select_port(ports, global.port)?,
    };
    let own = own_object(kind, args.qp, &status, &port);
    let pages = args.length.map(|bytes| {
        bytes
            .div_ceil(args.page_size)
            .try_into()
            .unwrap_or(u32::MAX)
    });
    let request = Dump {
        id: u64::from(args.of.unwrap_or(0)) << 32 | args.id.unwrap_or(own.id),
        count: args
            .count
            .or(pages)
            .unwrap_or(if args.id.is_some() { 1 } else { own.count }),
        to_debugger: args.debugger.into(),
        ..own
    };
    let object = Object::read(&device, kind, &request)?;
    if global.json {
        return output::print_json(&object.json());
    }
    object.print(&mut anstream::stdout().lock())
}

/// The request for the driver's own object of a kind, or for a ring's first entry.
fn own_object(kind: Kind, qp: u8, status: &Status, port: &Port) -> Dump {
    const MOST_MTT_ENTRIES: u32 = (Dump::MAX_BYTES / size_of::<u64>()) as u32;
    let (id, count) = match kind {
        Kind::Mpt => (status.lkey.into(), 1),
        Kind::Mtt => (status.mtt_offset, status.mtt_count.min(MOST_MTT_ENTRIES)),
        Kind::Qp => (port.qpns[usize::from(qp)].into(), 1),
        Kind::Cq => (port.cqn.into(), 1),
        Kind::Eq => (status.eqn.into(), 1),
        Kind::Wqe | Kind::Cqe | Kind::Rq => (0, 1),
    };
    Dump {
        kind: kind as u8,
        port: port.port,
        qp,
        to_debugger: 0,
        count,
        id,
    }
}

/// Something that has been dumped.
struct Object {
    kind: Kind,
    id: u64,
    address: u64,
    bytes: Vec<u8>,
}

impl Object {
    fn read(device: &Device, kind: Kind, request: &Dump) -> Result<Self> {
        let reply = device.list(request, Dump::MAX_BYTES);
        let (body, bytes) =
            reply.with_context(|| format!("cannot dump {} {:#x}", kind.name(), request.id))?;
        Ok(Self {
            kind,
            id: request.id,
            address: body.address,
            bytes,
        })
    }

    fn print(&self, out: &mut impl Write) -> Result<()> {
        for row in dump::rows(self.address, &self.bytes) {
            writeln!(out, "{row}")?;
        }
        writeln!(out)?;
        let mut table = Table::new(&["FIELD", "VALUE"]);
        dump::decode(self.kind, &self.bytes, &mut |value| {
            let meaning = value
                .meaning
                .map(|meaning| format!(" ({meaning})"))
                .unwrap_or_default();
            table.row([
                Cell::plain(value.name),
                Cell::plain(format!("{:#x}{meaning}", value.number)),
            ]);
        });
        Ok(table.write(out)?)
    }

    /// Values are hex strings, since many do not fit the numbers of a JSON reader.
    fn json(&self) -> Value {
        let mut fields = Map::new();
        dump::decode(self.kind, &self.bytes, &mut |value| {
            fields.insert(
                value.name.to_string(),
                format!("{:#x}", value.number).into(),
            );
            if let Some(meaning) = value.meaning {
                fields.insert(format!("{}_name", value.name), meaning.into());
            }
        });
        json!({
            "kind": self.kind.name(),
            "id": self.id,
            "address": format!("{:#x}", self.address),
            "hex": hex::encode(&self.bytes),
            "fields": fields,
        })
    }
}

fn parse_page_size(text: &str) -> Result<u64, String> {
    let size = number::parse::<u64>(text)?;
    size.is_power_of_two()
        .then_some(size)
        .ok_or("expected a power of two".into())
}
