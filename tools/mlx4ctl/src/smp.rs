//! `mlx4ctl smp`.

use std::fmt;
use std::io::Write;
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use ib_mad::{MAX_HOPS, Mad, PERMISSIVE_LID, Part, PortState, attribute, class, names};

use crate::cli::Global;
use crate::query::{Patience, Requester};
use crate::table::HEADING;
use crate::{decode, device, number, output};

const LAST_UNICAST_LID: u16 = 0xbfff;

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
  mlx4ctl smp SMInfo 1             The subnet manager at LID 1")]
pub struct Args {
    /// A subnet management attribute, by name or number
    #[arg(value_parser = parse_attribute)]
    attribute: u16,
    /// A LID, or a directed route: 0, then the port by which each hop leaves
    target: Target,
    /// The attribute modifier: a switch's port, or a table's block
    #[arg(long, short, value_name = "N", default_value = "0", value_parser = number::parse::<u32>)]
    modifier: u32,
    /// The M_Key to send
    #[arg(long, value_name = "KEY", default_value = "0", value_parser = number::parse::<u64>)]
    m_key: u64,
    /// Milliseconds to wait for each try
    #[arg(long, short, value_name = "MS", default_value_t = 1000, value_parser = clap::value_parser!(u64).range(1..=600_000))]
    timeout: u64,
    /// How often to send the request
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..=100))]
    tries: u32,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Target {
    Lid(u16),
    /// The port of each hop.
    Route(Vec<u8>),
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let device = device::open_one(global.adapter)?;
    let (class, lid, hops) = match &args.target {
        Target::Lid(lid) => (class::SUBN_LID_ROUTED, *lid, &[][..]),
        Target::Route(hops) => (class::SUBN_DIRECTED, PERMISSIVE_LID, &hops[..]),
    };
    let port = device::select_port(device.status()?.1, global.port.or(hops.first().copied()))?;
    let (number, is_local) = (port.port, args.target == Target::Route(Vec::new()));
    ensure!(
        hops.first().is_none_or(|&first| first == number),
        "a route from port {number} starts with 0,{number}"
    );
    ensure!(
        is_local || PortState(port.state) > PortState::DOWN,
        "port {number} has no link"
    );
    ensure!(
        lid == PERMISSIVE_LID || port.lid != 0,
        "port {number} has no LID yet; use a directed route, such as 0,{number}"
    );

    let mut request = Mad::get(class, args.attribute, args.modifier, 0);
    request.set_m_key(args.m_key);
    ensure!(
        request.set_route(hops),
        "a route has at most {MAX_HOPS} hops"
    );
    let patience = Patience {
        timeout: Duration::from_millis(args.timeout),
        tries: args.tries,
    };
    let response = Requester::bind(device, number)?.ask(request, lid, 0, patience)?;
    let response = response.with_context(|| {
        format!(
            "no answer from {} ({} x {} ms): nothing is there, or it wants another M_Key",
            args.target, args.tries, args.timeout
        )
    })?;
    print(&response, global)?;
    ensure!(
        response.status() == 0,
        "{} answered with status {:#06x}",
        args.target,
        response.status()
    );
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

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split(',');
        let first = number::parse::<u16>(parts.next().unwrap_or_default())?;
        let hops = parts.map(number::parse).collect::<Result<Vec<u8>, _>>()?;
        match (first, hops.len()) {
            (0, 0..=MAX_HOPS) => Ok(Self::Route(hops)),
            (0, _) => Err(format!("a route has at most {MAX_HOPS} hops")),
            (1..=LAST_UNICAST_LID, 0) => Ok(Self::Lid(first)),
            (_, 0) => Err(format!("the last unicast LID is {LAST_UNICAST_LID:#x}")),
            _ => Err("a directed route starts with 0".into()),
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lid(lid) => write!(f, "LID {lid}"),
            Self::Route(hops) => {
                f.write_str("route 0")?;
                hops.iter().try_for_each(|port| write!(f, ",{port}"))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_target_is_a_unicast_lid_or_a_route_of_up_to_63_hops() {
        assert_eq!("0x10".parse(), Ok(Target::Lid(16)));
        assert_eq!("0".parse(), Ok(Target::Route(vec![])));
        assert_eq!("0,1,10,19".parse(), Ok(Target::Route(vec![1, 10, 19])));
        let route = |hops| format!("0{}", ",1".repeat(hops));
        assert!(route(63).parse::<Target>().is_ok());
        for bad in ["", "0xc000", "1,2", "0,", "0,256", &route(64)] {
            assert!(bad.parse::<Target>().is_err(), "{bad}");
        }
    }
}
