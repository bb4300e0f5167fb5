//! `mlx4ctl dump all`: one file for a bug report.
//!
//! A report matters most when the card is ill, so a part that fails holds its error, and the
//! rest is written all the same.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use connectx::dump::Kind;
use ib_mad::Keys;
use mlx4_abi::ioctl::dump::Dump;
use mlx4_abi::ioctl::objects::Object as Listed;
use mlx4_abi::ioctl::status::Port;
use mlx4_abi::ioctl::trace::{Attach, Record};
use serde::{Serialize, Serializer};
use serde_json::{Value, json};
use zerocopy::IntoBytes;

use super::{Object, own_object};
use crate::counters::{self, Sample};
use crate::device::{self, Device};
use crate::options::Global;
use crate::records::{self, Ring};
use crate::status::AdapterView;
use crate::{objects, output, trace};

/// Changes when a key goes or changes its meaning.
const VERSION: u32 = 1;

#[derive(Serialize)]
struct Report {
    format: &'static str,
    version: u32,
    mlx4ctl_version: &'static str,
    interface_version: u32,
    unix_time: u64,
    keys_masked: bool,
    adapters: Vec<AdapterReport>,
}

#[derive(Serialize)]
struct AdapterReport {
    status: Part<AdapterView>,
    counters: Part<Value>,
    owners: Part<Value>,
    contexts: Part<Vec<Part<Value>>>,
    ring: Part<Records>,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Part<T> {
    Read(T),
    Failed { error: String },
}

impl<T> From<Result<T>> for Part<T> {
    fn from(result: Result<T>) -> Self {
        result.map_or_else(
            |error| Self::Failed {
                error: format!("{error:#}"),
            },
            Self::Read,
        )
    }
}

pub fn write(path: Option<&Path>, global: &Global) -> Result<()> {
    let devices = device::open(global.adapter)?;
    let report = Report {
        format: "mlx4_bus report",
        version: VERSION,
        mlx4ctl_version: env!("CARGO_PKG_VERSION"),
        interface_version: <mlx4_abi::ioctl::mad::SendMad as mlx4_abi::ioctl::Request>::VERSION,
        unix_time: SystemTime::UNIX_EPOCH
            .elapsed()
            .map_or(0, |time| time.as_secs()),
        keys_masked: !global.show_keys,
        adapters: devices
            .into_iter()
            .map(|device| read_adapter(device, global))
            .collect(),
    };
    let path = match path {
        Some(path) => path.to_owned(),
        None if io::stdout().is_terminal() => {
            format!("mlx4-report-{}.json", report.unix_time).into()
        }
        None => PathBuf::from("-"),
    };
    output::Destination::create(&path)?.write(|out| {
        serde_json::to_writer_pretty(&mut *out, &report)?;
        writeln!(out)
    })?;
    if !output::is_stdout(&path) {
        output::inform(format_args!("Wrote {}.", path.display()));
    }
    Ok(())
}

fn read_adapter(device: Device, global: &Global) -> AdapterReport {
    AdapterReport {
        status: AdapterView::read(&device, None).into(),
        counters: Sample::read(&device, None)
            .map(|sample| counters::json::report(&[sample]))
            .into(),
        owners: objects::read(&device, None)
            .map(|objects| objects::owners_json(&objects))
            .into(),
        contexts: read_contexts(&device).into(),
        ring: Records::read(device, global).into(),
    }
}

fn read_contexts(device: &Device) -> Result<Vec<Part<Value>>> {
    let (status, ports) = device.last_status()?;
    let first = Port {
        port: 1,
        ..Port::default()
    };
    let mut wanted = [Kind::Mpt, Kind::Mtt, Kind::Eq]
        .map(|kind| (kind, 0, &first))
        .to_vec();
    for port in ports
        .iter()
        .filter(|port| port.link_layer == Port::INFINIBAND)
    {
        wanted.extend([
            (Kind::Cq, 0, port),
            (Kind::Qp, 0, port),
            (Kind::Qp, 1, port),
        ]);
    }
    let mut requests: Vec<_> = wanted
        .into_iter()
        .map(|(kind, qp, port)| (kind, own_object(kind, qp, &status, port)))
        .collect();
    // If the objects cannot be listed, `owners` has the error.
    for object in objects::read(device, None).unwrap_or_default() {
        let kind = match object.kind {
            _ if object.owner == 0 => continue,
            Listed::REGION => Kind::Mpt,
            Listed::CQ => Kind::Cq,
            Listed::QP => Kind::Qp,
            _ => continue,
        };
        requests.push((
            kind,
            Dump {
                id: object.number.into(),
                ..own_object(kind, 0, &status, &first)
            },
        ));
    }
    let read = |(kind, request)| {
        Object::read(device, kind, &request)
            .map(|object| object.json())
            .into()
    };
    Ok(requests.into_iter().map(read).collect())
}

/// A ring's records. Each is decoded as it is written, since a ring can be very large.
struct Records {
    adapter: u32,
    keys: Keys,
    records: Vec<Record>,
}

impl Records {
    fn read(device: Device, global: &Global) -> Result<Self> {
        let mut ring = Self {
            adapter: device.number,
            keys: global.keys(),
            records: Vec::new(),
        };
        Ring::attach(device, Attach::BACKLOG | records::key_option(global))?.drain(|delivery| {
            ring.records.extend(delivery.records);
            true
        })?;
        Ok(ring)
    }
}

impl Serialize for Records {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.records.iter().map(|record| {
            let mut object = trace::record_json(self.adapter, record, self.keys);
            object.insert("record".into(), json!(hex::encode(record.as_bytes())));
            object
        }))
    }
}
