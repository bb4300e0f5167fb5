//! Wireshark's reading of a capture, as the independent judge of packets.

use std::{collections::HashMap, path::Path, process::Command};

use crate::{finish, tool};

/// The fields of one packet, by their names without the `infiniband.` prefix.
#[derive(Debug)]
pub struct Row(HashMap<String, String>);

impl Row {
    /// A field as tshark prints it; empty if the packet lacks it.
    #[track_caller]
    pub fn text(&self, field: &str) -> &str {
        &self.0[field]
    }

    /// A field that tshark prints in decimal, or in hex after `0x`. Since 4.2 it spells a flag out.
    #[track_caller]
    pub fn number(&self, field: &str) -> u64 {
        let text = match self.text(field) {
            "False" => "0",
            "True" => "1",
            text => text,
        };
        match mlx4sim::registry::parse_number(text) {
            Ok(number) => number,
            Err(error) => panic!("{field}: {error}"),
        }
    }
}

/// Reads these fields, such as `lrh.dlid`, of every packet. Of a repeated field it takes the first.
#[track_caller]
pub fn read(capture: &Path, fields: &[&str]) -> Vec<Row> {
    let mut tshark = Command::new(tool("tshark"));
    tshark.args(["-n", "-T", "fields", "-E", "occurrence=f", "-r"]);
    tshark.arg(capture);
    for field in fields {
        tshark.arg("-e").arg(format!("infiniband.{field}"));
    }
    let row = |line: &str| {
        let pairs = fields.iter().zip(line.split('\t'));
        Row(pairs
            .map(|(&name, value)| (name.into(), value.into()))
            .collect())
    };
    finish(tshark).success().stdout.lines().map(row).collect()
}
