//! `mlx4ctl status`.

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use connectx::query::FirmwareVersion;
use ib_diag::link::{LinkEnd, Rate};
use ib_mad::{PhysicalState, PortInfo, PortState};
use mlx4_abi::ioctl::status::{Port, Status};
use mlx4_trace::StatFlags;
use serde::Serialize;
use serde_json::json;

use crate::device::{self, Device};
use crate::options::Global;
use crate::table::{BAD, Cell, GOOD, Table, WARNING};
use crate::{number, objects, output};

/// An adapter as it is shown; the fields are the JSON keys.
#[derive(Serialize)]
pub struct AdapterView {
    pub adapter: u32,
    pub slot: Option<u8>,
    pub state: &'static str,
    pub device_id: u16,
    pub model: &'static str,
    pub firmware: String,
    pub board_id: String,
    pub node_guid: String,
    pub interrupt: &'static str,
    pub driver_version: String,
    /// The running image, as a symbol server names it.
    image: String,
    path: Option<String>,
    pub stat_flags: u32,
    pub registry_stat_flags: u32,
    pub readers: u32,
    pub ring_capacity: u64,
    pub recorded: u64,
    pub restarts: u32,
    last_failure: Option<Failure>,
    secure_host: bool,
    child_objects: Option<ChildObjects>,
    pub ports: Vec<PortView>,
}

#[derive(Serialize)]
pub struct PortView {
    pub port: u8,
    pub link_layer: &'static str,
    pub state: &'static str,
    pub physical_state: Option<&'static str>,
    pub lid: u16,
    pub lmc: u8,
    pub sm_lid: u16,
    pub lanes: Option<u8>,
    pub speed: Option<&'static str>,
    pub mtu: Option<u16>,
    pub guid: String,
    pub qpns: [u32; 2],
    pub cqn: u32,
    link_layer_source: &'static str,
    pub link_downs: u32,
    #[serde(skip)]
    pub rate: Option<Rate>,
    /// PortState and PortPhysicalState.
    #[serde(skip)]
    pub codes: (u8, u8),
}

/// When and why the card died, hung or vanished.
#[derive(Serialize)]
pub struct Failure {
    pub cause: String,
    age_ns: u64,
}

impl Failure {
    pub fn last(status: &Status) -> Option<Self> {
        (status.last_failure_ns != 0).then(|| Self {
            cause: output::padded_text(&status.last_failure_cause),
            age_ns: status.uptime_ns.saturating_sub(status.last_failure_ns),
        })
    }

    pub fn age(&self) -> Duration {
        Duration::from_nanos(self.age_ns)
    }
}

/// The protection domains, regions and queues that child drivers own.
#[derive(Serialize)]
struct ChildObjects {
    count: usize,
    failed: usize,
}

pub fn run(global: &Global) -> Result<()> {
    let devices = device::open(global.adapter)?;
    let views = devices
        .iter()
        .map(|device| AdapterView::read(device, global.port));
    let views = views.collect::<Result<Vec<_>>>()?;
    if global.json {
        return output::print_json(&json!({ "adapters": views }));
    }
    let mut out = anstream::stdout().lock();
    adapter_table(&views).write(&mut out)?;
    writeln!(out)?;
    port_table(&views).write(&mut out)?;
    for view in &views {
        let adapter = view.adapter;
        if let Some(failure) = &view.last_failure {
            let (age, cause) = (number::duration(failure.age()), &failure.cause);
            writeln!(
                out,
                "\nAdapter {adapter} last failed {age} ago: {cause}. Restarts: {}.",
                view.restarts
            )?;
        }
        if let Some(ChildObjects {
            count: count @ 1..,
            failed,
        }) = view.child_objects
        {
            writeln!(
                out,
                "\nAdapter {adapter} holds {count} objects of child drivers, {failed} failed: see `mlx4ctl objects`."
            )?;
        }
        if view.secure_host {
            writeln!(
                out,
                "\nAdapter {adapter} is in secure host mode: its firmware keeps the traffic of QP0."
            )?;
        }
    }
    Ok(())
}

impl AdapterView {
    pub fn read(device: &Device, only_port: Option<u8>) -> Result<Self> {
        let view = Self::new(device, device.status()?, only_port)?;
        // The rest of the status matters most when the card is too ill to list them.
        let child_objects = objects::read(device, only_port).ok().map(|objects| {
            let owned = || objects.iter().filter(|object| object.owner != 0);
            ChildObjects {
                count: owned().count(),
                failed: owned().filter(|object| object.failed != 0).count(),
            }
        });
        Ok(Self {
            child_objects,
            ..view
        })
    }

    pub fn new(
        device: &Device,
        (status, ports): (Status, Vec<Port>),
        only_port: Option<u8>,
    ) -> Result<Self> {
        let [major, minor, subminor] = status.firmware;
        Ok(Self {
            adapter: device.number,
            slot: status.slot(),
            state: match status.state {
                Status::RUNNING => "Running",
                Status::FAILED => "Failed",
                _ => "Stopped",
            },
            device_id: status.device_id,
            model: model(status.device_id),
            firmware: FirmwareVersion {
                major,
                minor,
                subminor,
            }
            .to_string(),
            board_id: output::padded_text(&status.board_id),
            node_guid: format!("{:#018x}", status.node_guid),
            interrupt: if status.message_interrupt != 0 {
                "MSI-X"
            } else {
                "INTx"
            },
            driver_version: status.driver_version.map(|part| part.to_string()).join("."),
            image: format!("{:08X}{:x}", status.image_time_stamp, status.image_size),
            path: device.path.as_ref().map(|path| path.display().to_string()),
            stat_flags: status.stat_flags,
            registry_stat_flags: status.registry_flags,
            readers: status.readers,
            ring_capacity: status.ring_capacity,
            recorded: status.recorded,
            restarts: status.restarts,
            last_failure: Failure::last(&status),
            secure_host: status.secure_host != 0,
            child_objects: None,
            ports: device::select_ports(ports, only_port)?
                .iter()
                .map(PortView::new)
                .collect(),
        })
    }
}

impl PortView {
    pub fn is_ethernet(&self) -> bool {
        self.link_layer == "Ethernet"
    }

    fn new(port: &Port) -> Self {
        let is_ethernet = port.link_layer == Port::ETHERNET;
        // Width and speed mean nothing while the link is down.
        let mut link = PortInfo([0; _]);
        if PortState(port.state) > PortState::DOWN {
            link.set_link_width_active(port.width);
            link.set_link_speed_active(port.speed);
            link.set_link_speed_ext_active(port.extended_speed);
            link.set_capability_mask(port.capability_mask);
            link.set_neighbor_mtu(port.mtu);
        }
        let rate = LinkEnd::adapter(&link, port.is_fdr10 != 0).rate();
        Self {
            port: port.port,
            link_layer: if is_ethernet {
                "Ethernet"
            } else {
                "InfiniBand"
            },
            state: match PortState(port.state) {
                _ if is_ethernet => "Ethernet",
                state => state.max(PortState::DOWN).name(),
            },
            physical_state: (port.physical_state != 0)
                .then(|| PhysicalState(port.physical_state).name()),
            lid: port.lid,
            lmc: port.lmc,
            sm_lid: port.sm_lid,
            lanes: link.lanes(),
            speed: rate.map(|rate| rate.speed.name()),
            mtu: link.mtu_bytes(),
            guid: format!("{:#018x}", port.guid),
            qpns: port.qpns,
            cqn: port.cqn,
            link_layer_source: match port.link_layer_source {
                Port::BY_SENSING => "sensed",
                Port::BY_REGISTRY => "registry",
                _ => "firmware",
            },
            link_downs: port.link_downs,
            rate,
            codes: (
                PortState(port.state).max(PortState::DOWN).0,
                port.physical_state,
            ),
        }
    }
}

/// ConnectX and ConnectX-2 share their device IDs.
fn model(device_id: u16) -> &'static str {
    match device_id {
        0x1003 => "ConnectX-3",
        0x1007 => "ConnectX-3 Pro",
        0x6340..=0x67ff => "ConnectX-1/2",
        _ => "unknown",
    }
}

fn adapter_table(views: &[AdapterView]) -> Table {
    let mut table = Table::new(&[
        ">ADAPTER",
        ">SLOT",
        "STATE",
        "CARD",
        "FIRMWARE",
        "BOARD",
        "INTERRUPT",
        ">READERS",
        "FLAGS",
    ]);
    for view in views {
        table.row([
            Cell::plain(view.adapter),
            Cell::optional(view.slot),
            Cell::styled(view.state, if view.state == "Running" { GOOD } else { BAD }),
            Cell::plain(view.model),
            Cell::plain(&view.firmware),
            Cell::plain(&view.board_id),
            Cell::plain(view.interrupt),
            Cell::plain(view.readers),
            Cell::plain(StatFlags::from_bits_retain(view.stat_flags)),
        ]);
    }
    table
}

fn port_table(views: &[AdapterView]) -> Table {
    let mut table = Table::new(&[
        ">ADAPTER", ">PORT", "STATE", "PHYSICAL", ">LID", ">SM LID", "LINK", ">MTU", "GUID",
    ]);
    for view in views {
        for port in &view.ports {
            let style = match port.state {
                "Active" => GOOD,
                "Down" => BAD,
                _ => WARNING,
            };
            let assigned = |lid: u16| Cell::optional((lid != 0).then_some(lid));
            table.row([
                Cell::plain(view.adapter),
                Cell::plain(port.port),
                Cell::styled(port.state, style),
                Cell::optional(port.physical_state),
                assigned(port.lid),
                assigned(port.sm_lid),
                Cell::optional(port.rate),
                Cell::optional(port.mtu),
                Cell::optional((!port.is_ethernet()).then_some(&port.guid)),
            ]);
        }
    }
    table
}
