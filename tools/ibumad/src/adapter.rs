//! Finding an adapter or a port by a program's name and number for it.

use ib_mad::{PhysicalState, PortInfo, PortState};
use mlx4_abi::ioctl;
use mlx4_abi::ioctl::status::{Port, Status};
use mlx4_client::Device;

use crate::abi;
use crate::error::{NO_DEVICE, Result};

/// An open adapter, as it was when it was opened.
pub struct Adapter {
    pub device: Device,
    pub status: Status,
    pub ports: Vec<Port>,
}

/// The names of the running adapters.
pub fn names() -> Result<Vec<String>> {
    Ok(abi::driver()?.adapters()?.into_iter().map(name).collect())
}

fn name(number: u32) -> String {
    format!("{}{number}", abi::NAME_PREFIX)
}

/// Opens the adapter that has the port. No name, or port 0, stands for the most usable one.
pub fn find(wanted: Option<&str>, number: i32) -> Result<(Adapter, Port)> {
    let driver = abi::driver()?;
    let mut numbers = driver.adapters()?;
    numbers.retain(|&adapter| wanted.is_none_or(|wanted| wanted == name(adapter)));
    let mut found = Vec::new();
    for adapter in numbers {
        let device = driver.open(adapter)?;
        let (status, ports) = device.status()?;
        let candidates = (ports.iter()).filter(|port| [0, port.port.into()].contains(&number));
        let best = candidates.copied().min_by_key(unusability);
        let adapter = Adapter {
            device,
            status,
            ports,
        };
        found.extend(best.map(|port| (adapter, port)));
    }
    let best = found.into_iter().min_by_key(|(_, port)| unusability(port));
    best.ok_or(NO_DEVICE)
}

/// Sorts InfiniBand ports first: the active ones, then those with a link, then the enabled ones.
fn unusability(port: &Port) -> [bool; 4] {
    let physical = PhysicalState(port.physical_state);
    [
        port.link_layer != Port::INFINIBAND,
        PortState(port.state) != PortState::ACTIVE,
        physical != PhysicalState::LINK_UP,
        physical == PhysicalState::DISABLED,
    ]
}

impl Adapter {
    pub fn name(&self) -> String {
        name(self.device.number)
    }

    /// The port's P_Key table. An Ethernet port has none, nor has an adapter that sleeps.
    pub fn pkeys(&self, port: &Port) -> Result<Vec<u16>> {
        if port.link_layer != Port::INFINIBAND || port.open_failed != 0 {
            return Ok(Vec::new());
        }
        match self.device.pkeys(port.port) {
            Err(error) if error.status() == Some(ioctl::Error::NOT_READY) => Ok(Vec::new()),
            table => Ok(table?),
        }
    }
}

/// The link's rate in whole Gb/s, as Linux gives it: FDR10 counts as QDR.
pub fn rate(port: &Port) -> u32 {
    let mut link = PortInfo([0; _]);
    link.set_link_width_active(port.width);
    let lanes = link.lanes().map_or(0, u32::from);
    let tenths = match (port.extended_speed, port.speed) {
        (1, _) => 140,
        (2, _) => 250,
        (4, _) => 500,
        (8, _) => 1000,
        (_, 1) => 25,
        (_, 2) => 50,
        (_, 4) => 100,
        _ => 0,
    };
    lanes * tenths / 10
}
