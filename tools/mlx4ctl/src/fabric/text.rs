//! The fabric in words.

use std::io::{self, Write};

use ib_diag::{End, Fabric, Finding};

use crate::finding::{self, Severity};
use crate::table::{BAD, Cell, Table, WARNING};

pub fn write(
    out: &mut impl Write,
    fabric: &Fabric,
    findings: &[Finding],
    links: bool,
) -> io::Result<()> {
    if links {
        link_table(fabric, findings).write(out)?;
        writeln!(out)?;
    }
    writeln!(
        out,
        "Found {} from {}.",
        fabric.census(),
        fabric.port_name(fabric.origin())
    )?;
    for (&end, manager) in &fabric.managers {
        if let Ok(manager) = manager {
            let lid =
                (fabric.lids(end)).map_or_else(String::new, |lids| format!(", LID {}", lids.base));
            let (name, state) = (fabric.end_port_name(end), manager.state_name());
            writeln!(
                out,
                "Subnet manager: {name}{lid}, {state}, priority {}.",
                manager.priority
            )?;
        }
    }
    if findings
        .iter()
        .all(|finding| finding.severity == ib_diag::Severity::Note)
    {
        finding::write(out, Severity::Ok, "Nothing is wrong.", None)?;
    }
    for each in findings {
        let severity = match each.severity {
            ib_diag::Severity::Problem => Severity::Problem,
            ib_diag::Severity::Warning => Severity::Warning,
            ib_diag::Severity::Note => Severity::Note,
        };
        let route = (each.route.as_ref())
            .map_or_else(String::new, |route| format!(" [{}]", route.in_words()));
        finding::write(
            out,
            severity,
            format_args!("{}{route}", each.message),
            Some(&each.advice),
        )?;
    }
    Ok(())
}

fn link_table(fabric: &Fabric, findings: &[Finding]) -> Table {
    let mut worst = std::collections::BTreeMap::<End, &Finding>::new();
    for finding in findings {
        for &end in &finding.places {
            worst.entry(end).or_insert(finding);
        }
    }
    let mut table = Table::new(&[
        "FROM", ">LID", ">PORT", "TO", ">LID", ">PORT", "LINK", "STATE", "FINDING",
    ]);
    for link in fabric.links() {
        let ends = [link.a, link.b].into_iter().flat_map(|end| {
            let lid = fabric.lids(end).map(|lids| lids.base);
            [
                Cell::plain(fabric.nodes[end.node].name()),
                Cell::optional(lid),
                Cell::plain(end.port),
            ]
        });
        let finding = match worst.get(&link.a).or(worst.get(&link.b)) {
            Some(each) if each.severity == ib_diag::Severity::Problem => {
                Cell::styled(each.code, BAD)
            }
            Some(each) => Cell::styled(each.code, WARNING),
            None => Cell::plain(""),
        };
        table.row(ends.chain([
            Cell::optional(link.rate),
            Cell::optional(link.state),
            finding,
        ]));
    }
    table
}
