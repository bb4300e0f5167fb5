//! `mlx4ctl sa`.

use std::io::{BufWriter, Write};

use anyhow::{Context, Result, bail, ensure};
use ib_diag::{Failure, Request};
use ib_mad::sa::{self, Component};
use ib_mad::{Field, Keys, MAD_SIZE, Mad, Part, attribute, class, method, names};

use crate::options::{Global, Usage};
use crate::remote::{Connection, Timing};
use crate::table::{Cell, HEADING, Table};
use crate::{decode, number, output};

/// Some administrators answer with this status in place of an empty table.
const NO_RECORDS: u16 = 0x0300;

#[derive(clap::Args)]
#[command(after_help = "\
Examples:
  mlx4ctl sa NodeRecord --show LID,NodeType,NodeString
  mlx4ctl sa PathRecord SLID=1 DLID=4
  mlx4ctl sa MCMemberRecord                      The multicast groups
  mlx4ctl sa PortInfoRecord CapabilityMask=IsSM  The ports that run a manager")]
pub struct Args {
    /// The kind of record, by name or number
    #[arg(value_parser = parse_record)]
    record: u16,
    /// Only the records that match, such as LID=4; the names are those of the output
    #[arg(value_name = "FIELD=VALUE")]
    conditions: Vec<String>,
    /// Only these fields, as a table with a row for each record
    #[arg(long, short, value_name = "FIELDS", value_delimiter = ',')]
    show: Vec<String>,
    /// The SM_Key to send, for what the administrator tells only those whom it trusts
    #[arg(long, value_name = "KEY", default_value = "0", value_parser = number::parse::<u64>)]
    sm_key: u64,
    #[command(flatten)]
    timing: Timing,
}

pub fn run(args: &Args, global: &Global) -> Result<()> {
    let mad = query(args)?;
    let shown = args
        .show
        .iter()
        .map(|name| Ok(component(args.record, name)?.name));
    let shown = shown.collect::<Result<Vec<_>>>()?;
    let mut connection = Connection::active(global, args.timing)?;
    let lid = connection.port.sm_lid;
    let reply = connection.exchange(&Request { lid, mad })?.with_context(|| {
        format!("no whole answer from the subnet administrator at LID {lid} ({}); `mlx4ctl doctor` says why", args.timing)
    })?;
    let table = Records::of(&reply, args.record)
        .with_context(|| format!("the subnet administrator at LID {lid} gave no table"))?;

    let mut out = BufWriter::new(anstream::AutoStream::auto(std::io::stdout().lock()));
    let (keys, total) = (global.keys(), table.records().len());
    let mut rows = Table::new(&shown);
    for (index, (record, end)) in table.records().enumerate() {
        if global.json {
            let mut object = decode::mad_json(&record, keys)
                .remove("data")
                .unwrap_or_default();
            if let Some(object) = object.as_object_mut() {
                let present: Vec<_> = record
                    .whole_fields(keys)
                    .filter(|field| field.end <= end)
                    .collect();
                object.retain(|name, _| {
                    present.iter().any(|field| field.name == name)
                        && (shown.is_empty() || shown.contains(&&**name))
                });
            }
            output::json_line(&mut out, &object)?;
        } else if shown.is_empty() {
            writeln!(
                out,
                "{HEADING}{} {} of {total}{HEADING:#}",
                record_name(args.record),
                index + 1
            )?;
            for field in record.fields(keys).filter(|field| is_in_record(field, end)) {
                writeln!(out, "  {field}")?;
            }
        } else {
            rows.row(shown.iter().map(|name| cell(&record, end, name, keys)));
        }
    }
    if !global.json && !shown.is_empty() {
        rows.write(&mut out)?;
    }
    out.flush()?;
    if total == 0 {
        output::inform("No record matches.");
    }
    Ok(())
}

fn is_in_record(field: &Field<'_>, end: usize) -> bool {
    field.part != Part::Header && field.end <= end
}

fn cell(record: &Mad, end: usize, name: &str, keys: Keys) -> Cell {
    let mut fields = record
        .whole_fields(keys)
        .filter(|field| is_in_record(field, end));
    Cell::optional(
        fields
            .find(|field| field.name == name)
            .map(|field| field.value),
    )
}

fn query(args: &Args) -> Result<Mad> {
    let mut mad = Mad::request(class::SUBN_ADM, method::GET_TABLE, args.record, 0, 0);
    mad.set_sm_key(args.sm_key);
    for condition in &args.conditions {
        let Some((name, value)) = condition.split_once('=') else {
            bail!(Usage(format!("expected FIELD=VALUE, not {condition:?}")));
        };
        let field = component(args.record, name)?;
        ensure!(
            !is_given(&mad, field),
            Usage(format!("{} is given twice", field.name))
        );
        (field.set(&mut mad, value)).map_err(|error| Usage(format!("{}: {error}", field.name)))?;
    }
    // An administrator ignores an MTU, a rate or a lifetime that comes without its selector, and
    // may refuse a path query that does not say how many paths it wants.
    for field in sa::components(args.record) {
        let default = match field.name.strip_suffix("Selector") {
            Some(selected) if is_given(&mad, component(args.record, selected)?) => "Exactly",
            None if args.record == attribute::PATH_RECORD && field.name == "NumbPath" => "127",
            _ => continue,
        };
        if !is_given(&mad, field) {
            field.set(&mut mad, default)?;
        }
    }
    Ok(mad)
}

fn is_given(query: &Mad, field: Component) -> bool {
    query.component_mask() >> field.bit & 1 != 0
}

fn component(record: u16, name: &str) -> Result<Component> {
    let found = sa::components(record).find(|field| field.name.eq_ignore_ascii_case(name.trim()));
    found.ok_or_else(|| {
        let known: Vec<_> = sa::components(record).map(|field| field.name).collect();
        let known = if known.is_empty() {
            "none".into()
        } else {
            known.join(", ")
        };
        Usage(format!(
            "{} has no field {name:?}; these are known: {known}",
            record_name(record)
        ))
        .into()
    })
}

fn record_name(record: u16) -> String {
    names::attribute_name(class::SUBN_ADM, record)
        .map_or_else(|| format!("record {record:#x}"), Into::into)
}

fn parse_record(text: &str) -> Result<u16, String> {
    let records =
        || names::attributes(class::SUBN_ADM).filter(|(_, name)| name.ends_with("Record"));
    let lookup = |text: &str| {
        records()
            .find(|(_, name)| name.eq_ignore_ascii_case(text))
            .map(|(id, _)| id)
    };
    let names: Vec<_> = records().map(|(_, name)| name).collect();
    number::parse_named(text, lookup, &names.join(", "))
}

/// The records of a reassembled table.
struct Records<'a> {
    attribute: u16,
    data: &'a [u8],
    size: usize,
}

impl<'a> Records<'a> {
    fn of(reply: &'a [u8], attribute: u16) -> Result<Self> {
        let header = Mad::padded(reply);
        let data = match header.status() {
            0 => reply
                .get(sa::DATA..)
                .context("its reply is shorter than the headers")?,
            NO_RECORDS => &[],
            status => bail!(Failure::Status(class::SUBN_ADM, status)),
        };
        ensure!(
            header.attribute() == attribute,
            "it answered about another attribute"
        );
        let size = 8 * usize::from(header.attribute_offset());
        // Without RMPP a reply has no length, and is padded with zeros.
        let is_padded = header.rmpp().is_none();
        let data = match data.iter().rposition(|&byte| byte != 0) {
            None if is_padded || size == 0 => &[],
            Some(last) if is_padded && size > 0 => {
                &data[..data.len().min((last + 1).next_multiple_of(size))]
            }
            _ => data,
        };
        ensure!(
            data.is_empty() || size > 0 && data.len() % size == 0,
            "{} bytes are no whole number of records of {size}",
            data.len()
        );
        ensure!(
            size <= MAD_SIZE - sa::DATA,
            "records of over {} bytes are not supported",
            MAD_SIZE - sa::DATA
        );
        Ok(Self {
            attribute,
            data,
            size: size.max(1),
        })
    }

    /// Each as the reply to a Get, and where it ends in that: an old record may lack fields.
    fn records(&self) -> impl ExactSizeIterator<Item = (Mad, usize)> {
        self.data.chunks_exact(self.size).map(|record| {
            let mut mad = Mad::request(class::SUBN_ADM, method::GET_RESP, self.attribute, 0, 0);
            mad.0[sa::DATA..][..record.len()].copy_from_slice(record);
            let is_known = sa::components(self.attribute).next().is_some();
            (
                mad,
                if is_known {
                    sa::DATA + record.len()
                } else {
                    MAD_SIZE
                },
            )
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn count(attribute_offset: u16, is_rmpp: bool, data: &[u8]) -> Result<usize> {
        let mut header = Mad::request(
            class::SUBN_ADM,
            method::GET_TABLE_RESP,
            attribute::PATH_RECORD,
            0,
            0,
        );
        header.set_attribute_offset(attribute_offset);
        if is_rmpp {
            header.0[24..27].copy_from_slice(&[1, 1, 0b111]);
        }
        let reply = [&header.0[..sa::DATA], data].concat();
        Ok(Records::of(&reply, attribute::PATH_RECORD)?.records().len())
    }

    #[test]
    fn a_table_is_cut_at_its_announced_size_or_refused() {
        assert_eq!(count(8, true, &[1; 640]).unwrap(), 10);
        assert_eq!(count(0, true, &[]).unwrap(), 0);
        assert_eq!(
            count(8, false, &[&[1; 100][..], &[0; 100]].concat()).unwrap(),
            2
        );
        assert_eq!(count(8, false, &[0; 200]).unwrap(), 0);
        assert!(count(8, true, &[1; 100]).is_err());
        assert!(count(0, true, &[1; 64]).is_err());
        assert!(count(8, false, &[1; 200]).is_err());
    }
}
