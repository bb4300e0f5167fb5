//! `mlx4ctl status`.

use std::io::Write;

use anyhow::Result;
use connectx::query::FirmwareVersion;
use ib_mad::{Inert, PhysicalState, PortInfo, PortState};
use mlx4_abi::ioctl::status::{Port, Status};
use mlx4_trace::StatFlags;
use serde::Serialize;
use serde_json::json;

use crate::cli::Global;
use crate::device::{self, Device};
use crate::output;
use crate::table::{BAD, Cell, GOOD, Table, WARNING};

/// An adapter as it is shown; the fields are the JSON keys.
#[derive(Serialize)]
pub struct AdapterView {
    adapter: u32,
    slot: Option<u8>,
    state: &'static str,
    device_id: u16,
    model: &'static str,
    firmware: String,
    board_id: String,
    node_guid: String,
    interrupt: &'static str,
    driver_version: String,
    /// The running image, as a symbol server names it.
    image: String,
    path: Option<String>,
    stat_flags: u32,
    registry_stat_flags: u32,
    readers: u32,
    ring_capacity: u64,
    recorded: u64,
    ports: Vec<PortView>,
}

#[derive(Serialize)]
struct PortView {
    port: u8,
    link_layer: &'static str,
    state: &'static str,
    physical_state: Option<&'static str>,
    lid: u16,
    lmc: u8,
    sm_lid: u16,
    lanes: Option<u8>,
    speed: Option<&'static str>,
    mtu: Option<u16>,
    guid: String,
    qpns: [u32; 2],
    cqn: u32,
}

pub fn run(global: &Global) -> Result<()> {
    let mut devices = device::open(global.adapter)?;
    let views = devices
        .iter_mut()
        .map(|device| AdapterView::read(device, global.port));
    let views = views.collect::<Result<Vec<_>>>()?;
    if global.json {
        return output::print_json(&json!({ "adapters": views }));
    }
    let mut out = anstream::stdout().lock();
    adapter_table(&views).write(&mut out)?;
    writeln!(out)?;
    Ok(port_table(&views).write(&mut out)?)
}

impl AdapterView {
    pub fn read(device: &mut Device, only_port: Option<u8>) -> Result<Self> {
        let (status, ports) = device.status()?;
        let [major, minor, subminor] = status.firmware;
        let board_id = status.board_id.split(|&byte| byte == 0).next();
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
            board_id: Inert(board_id.unwrap_or_default()).to_string(),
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
            ports: device::select_ports(ports, only_port)?
                .iter()
                .map(PortView::new)
                .collect(),
        })
    }
}

impl PortView {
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
            speed: link.speed_name(),
            mtu: link.mtu_bytes(),
            guid: format!("{:#018x}", port.guid),
            qpns: port.qpns,
            cqn: port.cqn,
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
                Cell::optional(
                    port.lanes
                        .zip(port.speed)
                        .map(|(lanes, speed)| format!("{lanes}x {speed}")),
                ),
                Cell::optional(port.mtu),
                Cell::optional((port.link_layer != "Ethernet").then_some(&port.guid)),
            ]);
        }
    }
    table
}
