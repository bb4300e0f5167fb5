//! `mlx4ctl objects`.

use anyhow::Result;
use mlx4_abi::ioctl::objects::{GetObjects, Object};
use serde_json::{Value, json};

use crate::device::{self, Device};
use crate::options::Global;
use crate::output;
use crate::table::{BAD, Cell, GOOD, Table};

/// An adapter's objects. Those of one owner stand together, the driver's own first.
pub fn read(device: &Device, only_port: Option<u8>) -> Result<Vec<Object>> {
    let ((), mut objects) = device.list(&GetObjects {}, Object::MAX)?;
    objects.retain(|object| only_port.is_none_or(|port| [0, port].contains(&object.port)));
    objects.sort_by_key(|object| (object.owner, object.port, object.kind, object.number));
    Ok(objects)
}

pub fn run(global: &Global) -> Result<()> {
    let mut table = Table::new(&[
        ">ADAPTER", "OWNER", ">PORT", "KIND", ">NUMBER", "STATE", "DETAILS",
    ]);
    let mut adapters = Vec::new();
    for device in device::open(global.adapter)? {
        device::select_ports(device.last_status()?.1, global.port)?;
        let objects = read(&device, global.port)?;
        if objects.is_empty() {
            output::warn(format_args!(
                "adapter {} is not running, so it has no objects",
                device.number
            ));
        }
        adapters.push(json!({ "adapter": device.number, "owners": owners_json(&objects) }));
        for object in &objects {
            let name = output::padded_text(&object.owner_name);
            table.row([
                Cell::plain(device.number),
                Cell::plain(if object.owner == 0 {
                    name
                } else {
                    format!("{name} #{}", object.owner)
                }),
                Cell::optional((object.port != 0).then_some(object.port)),
                Cell::plain(kind(object)),
                Cell::plain(format!("{:#x}", object.number)),
                if object.failed == 0 {
                    Cell::styled("ok", GOOD)
                } else {
                    Cell::styled("failed", BAD)
                },
                Cell::plain(details(object)),
            ]);
        }
    }
    if global.json {
        return output::print_json(&json!({ "adapters": adapters }));
    }
    Ok(table.write(&mut anstream::stdout().lock())?)
}

/// The kind's name, which `dump` also takes where the card has a context for it.
fn kind(object: &Object) -> &'static str {
    match object.kind {
        Object::PD => "pd",
        Object::REGION => "mpt",
        Object::CQ => "cq",
        Object::QP => "qp",
        _ => "unknown",
    }
}

fn details(object: &Object) -> String {
    let Object {
        pd,
        size,
        receive_size,
        groups,
        sent,
        received,
        errors,
        ..
    } = object;
    let ([send_cq, receive_cq], [sends, receives]) = (object.cqns, object.outstanding);
    match object.kind {
        Object::REGION if *size == 0 => format!("pd {pd:#x}, all of memory"),
        Object::REGION => format!("pd {pd:#x}, {size} bytes"),
        Object::CQ => format!("{size} entries"),
        Object::QP => format!(
            "pd {pd:#x}, cq {send_cq:#x}/{receive_cq:#x}, sends {sends}/{size}, receives {receives}/{receive_size}, \
             groups {groups}, sent {sent}, received {received}, errors {errors}"
        ),
        _ => String::new(),
    }
}

pub fn owners_json(objects: &[Object]) -> Value {
    let owner = |owned: &[Object]| {
        json!({
            "owner": owned[0].owner,
            "name": output::padded_text(&owned[0].owner_name),
            "objects": Value::from_iter(owned.iter().map(object_json)),
        })
    };
    objects
        .chunk_by(|a, b| a.owner == b.owner)
        .map(owner)
        .collect()
}

fn object_json(object: &Object) -> Value {
    let mut value = match object.kind {
        Object::REGION => {
            json!({ "pd": object.pd, "bytes": (object.size != 0).then_some(object.size) })
        }
        Object::CQ => json!({ "entries": object.size }),
        Object::QP => json!({
            "pd": object.pd,
            "send_cq": object.cqns[0],
            "receive_cq": object.cqns[1],
            "send_entries": object.size,
            "receive_entries": object.receive_size,
            "sends_outstanding": object.outstanding[0],
            "receives_outstanding": object.outstanding[1],
            "groups": object.groups,
            "qkey": object.qkey,
            "sent": object.sent,
            "received": object.received,
            "errors": object.errors,
        }),
        _ => json!({}),
    };
    value["kind"] = kind(object).into();
    value["number"] = object.number.into();
    value["port"] = json!((object.port != 0).then_some(object.port));
    value["failed"] = (object.failed != 0).into();
    value
}
