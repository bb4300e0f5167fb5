//! `mlx4ctl smp`.

use std::io::Write;

use anyhow::{Context, Result, ensure};
use ib_diag::{Request, Target};
use ib_mad::{Mad, Part, attribute, class, names};

use crate::options::Global;
use crate::remote::{self, Connection, MKey, Timing};
use crate::table::HEADING;
use crate::{decode, number, output};

/// What `smpquery` calls the attributes whose own names are long.
const SHORT_NAMES: [(&str, u16); 6] = [
    ("nodedesc", attribute::NODE_DESCRIPTION),
    ("guids", attribute::GUID_INFO),
    ("pkeys", attribute::PKEY_TABLE),
    ("sl2vl", attribute::SL_TO_VL_TABLE),
    ("vlarb", attribute::VL_ARBITRATION_TABLE),
    ("lft", attribute::LINEAR_FORWARDING_TABLE),
];

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mlx4ctl smp PortInfo 0           This port
  mlx4ctl smp NodeDescription 0,1  The node at the other end of port 1's cable
  mlx4ctl smp PortInfo 0,1 -m 3    Port 3 of that switch
  mlx4ctl smp SMInfo 1             The subnet manager at LID 1
  mlx4ctl smp NodeInfo 7,0,3       The node behind port 3 of the switch at LID 7")]
pub struct Args {
    /// A subnet management attribute, by name or number
    #[arg(value_parser = parse_attribute)]
    attribute: u16,
    /// A LID; a directed route: 0, then the port by which each hop leaves; or LID,0,PORT...
    #[arg(value_parser = remote::parse_target)]
    target: Target,
    /// The attribute modifier: a switch's port, or a table's block
    #[arg(long, short, value_name = "N", default_value = "0", value_parser = number::parse::<u32>)]
    modifier: u32,
    #[command(flatten)]
    key: MKey,
    #[command(flatten)]
    timing: Timing,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let mut connection = Connection::to(global, &args.target, None, args.timing)?;
    let request = Request::smp(&args.target, args.attribute, args.modifier, args.key.m_key);
    let (target, timing) = (args.target.in_words(), args.timing);
    let response = connection.exchange(&request)?.with_context(|| {
        format!("no answer from {target} ({timing}): nothing is there, or it wants another M_Key")
    })?;
    let response = Mad::padded(&response);
    print(&response, global)?;
    let status = response.status();
    ensure!(status == 0, "{target} answered with status {status:#06x}");
    Ok(())
}

fn print(response: &Mad, global: &Global) -> Result<()> {
    if global.json {
        return output::print_json(&decode::mad_json(response, global.keys()));
    }
    let mut out = anstream::stdout().lock();
    writeln!(out, "{HEADING}{}{HEADING:#}", response.summary())?;
    if response.status() == 0 {
        let fields = response.fields(global.keys());
        for field in fields.filter(|field| field.part != Part::Header) {
            writeln!(out, "  {field}")?;
        }
    }
    Ok(())
}

fn parse_attribute(text: &str) -> Result<u16, String> {
    let lookup = |name: &str| {
        let short = SHORT_NAMES
            .iter()
            .find(|(short, _)| short.eq_ignore_ascii_case(name));
        short
            .map(|&(_, id)| id)
            .or_else(|| names::attribute_by_name(class::SUBN_LID_ROUTED, name))
    };
    let names: Vec<_> = names::attributes(class::SUBN_LID_ROUTED)
        .map(|(_, name)| name)
        .collect();
    number::parse_named(text, lookup, &names.join(", "))
}
