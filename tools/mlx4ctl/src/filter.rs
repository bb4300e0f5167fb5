//! `mlx4ctl filter`.

use anyhow::Result;
use ib_mad::{class, names};
use mlx4_trace::Filter;
use serde_json::json;

use crate::options::{Global, Usage};
use crate::table::{Cell, Table};
use crate::{device, number, output};

#[derive(clap::Args)]
#[command(after_help = "\
The conditions given, with --port, replace the adapter's filter; a packet must meet them all.
The filter holds for the debugger, ETW, `trace` and `capture`, until the device is restarted.

Examples:
  mlx4ctl filter                                     Show each adapter's filter
  mlx4ctl filter --port 1 --qp 0                     Subnet management on port 1
  mlx4ctl filter --class SubnAdm --attribute PathRecord
  mlx4ctl filter --errors                            Failed sends, statuses, rejects and aborts
  mlx4ctl filter --clear")]
pub struct Args {
    #[command(flatten)]
    conditions: Conditions,
    /// Remove the filter
    #[arg(long, conflicts_with = "Conditions")]
    clear: bool,
}

/// The options that make a filter.
#[derive(clap::Args)]
pub struct Conditions {
    /// Only this QP
    #[arg(long, value_parser = clap::value_parser!(u8).range(0..=1))]
    qp: Option<u8>,
    /// Only this management class, by name or number
    #[arg(long, value_parser = parse_class)]
    class: Option<u8>,
    /// Only this method, by name or number
    #[arg(long, value_parser = parse_method)]
    method: Option<u8>,
    /// Only this attribute, by name or number
    #[arg(long)]
    attribute: Option<String>,
    /// Only packets to or from this LID
    #[arg(long, value_parser = number::parse::<u16>)]
    lid: Option<u16>,
    /// Only failed sends, MADs whose status is not 0, CM rejects and aborted transfers
    #[arg(long, visible_alias = "errors-only")]
    errors: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let wanted = if args.clear {
        Some(Filter::default())
    } else {
        args.conditions.filter(global.port)?
    };
    let mut table = Table::new(&[">ADAPTER", "FILTER"]);
    let mut adapters = Vec::new();
    for device in device::open(global.adapter)? {
        if let Some(filter) = wanted {
            device.call(&mlx4_abi::ioctl::trace::Filter::from(filter))?;
        }
        let filter = Filter::from(device.last_status()?.0.filter);
        table.row([Cell::plain(device.number), Cell::plain(describe(&filter))]);
        adapters.push(json!({
            "adapter": device.number,
            "port": filter.port,
            "qp": filter.qp,
            "class": filter.class,
            "method": filter.method,
            "attribute": filter.attribute,
            "lid": filter.lid,
            "errors_only": filter.errors_only,
        }));
    }
    if global.json {
        return output::print_json(&json!({ "adapters": adapters }));
    }
    Ok(table.write(&mut anstream::stdout())?)
}

impl Conditions {
    /// The filter that the options make, if there are any.
    pub fn filter(&self, port: Option<u8>) -> Result<Option<Filter>, Usage> {
        let mut filter = Filter {
            port,
            qp: self.qp,
            class: self.class,
            method: self.method,
            attribute: None,
            lid: self.lid,
            errors_only: self.errors,
        };
        if let Some(text) = &self.attribute {
            set_attribute(&mut filter, text)
                .map_err(|cause| Usage(format!("invalid attribute {text:?}: {cause}")))?;
        }
        Ok((filter != Filter::default()).then_some(filter))
    }
}

/// An ID means something else in each class, so a name also limits the filter to where it is valid.
fn set_attribute(filter: &mut Filter, text: &str) -> Result<(), String> {
    let classes = filter.class.map_or(0..=u8::MAX, |class| class..=class);
    let named: Vec<(u8, u16)> = classes
        .filter_map(|class| Some((class, names::attribute_by_name(class, text)?)))
        .collect();
    let id = named.first().map(|&(_, id)| id);
    filter.attribute = Some(number::parse_named(
        text,
        |_| id,
        "PortInfo that its class has",
    )?);
    match named[..] {
        [(class, _)] => filter.class = Some(class),
        [(class::SUBN_LID_ROUTED, _), (class::SUBN_DIRECTED, _)] => {
            filter.qp = filter.qp.or(Some(0))
        }
        _ => {}
    }
    Ok(())
}

fn parse_class(text: &str) -> Result<u8, String> {
    let names: Vec<_> = [
        class::SUBN_DIRECTED,
        class::SUBN_LID_ROUTED,
        class::SUBN_ADM,
        class::PERFORMANCE,
    ]
    .into_iter()
    .filter_map(names::class_name)
    .collect();
    number::parse_named(text, names::class_by_name, &names.join(", "))
}

fn parse_method(text: &str) -> Result<u8, String> {
    number::parse_named(text, names::method_by_name, "Get, Set, GetResp, Trap")
}

/// The filter in words.
pub fn describe(filter: &Filter) -> String {
    let class = filter
        .class
        .or((filter.qp == Some(0)).then_some(class::SUBN_LID_ROUTED));
    let named = |what: &str, number: u16, name: Option<&str>| match name {
        Some(name) => format!("{what} {name}"),
        None => format!("{what} {number:#x}"),
    };
    let conditions = [
        filter.port.map(|port| format!("port {port}")),
        filter.qp.map(|qp| format!("QP{qp}")),
        filter
            .class
            .map(|class| named("class", class.into(), names::class_name(class))),
        filter.method.map(|method| {
            named(
                "method",
                method.into(),
                names::method_name(class.unwrap_or(class::SUBN_ADM), method),
            )
        }),
        filter.attribute.map(|id| {
            named(
                "attribute",
                id,
                class.and_then(|class| names::attribute_name(class, id)),
            )
        }),
        filter.lid.map(|lid| format!("LID {lid}")),
        filter.errors_only.then(|| "errors only".into()),
    ];
    let conditions: Vec<String> = conditions.into_iter().flatten().collect();
    if conditions.is_empty() {
        "none".into()
    } else {
        conditions.join(", ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn by_attribute(text: &str) -> (Option<u8>, Option<u8>, Option<u16>) {
        let mut filter = Filter::default();
        set_attribute(&mut filter, text).unwrap();
        (filter.qp, filter.class, filter.attribute)
    }

    /// SwitchInfo, PortCounters and PortInfoRecord are all attribute 0x12.
    #[test]
    fn an_attribute_name_does_not_match_its_namesakes_in_other_classes() {
        assert_eq!(by_attribute("switchinfo"), (Some(0), None, Some(0x12)));
        assert_eq!(by_attribute("PortCounters"), (None, Some(0x04), Some(0x12)));
        assert_eq!(by_attribute("0x12"), (None, None, Some(0x12)));
    }
}
