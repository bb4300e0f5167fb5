//! Choosing the adapters and ports that a command works on.

use anyhow::{Context, Result, bail, ensure};
use ib_mad::PortState;
use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::status::Port;
pub use mlx4_client::Device;
use mlx4_client::Driver;

/// Opens the adapter `only`, or all of them. There is at least one.
pub fn open(only: Option<u32>) -> Result<Vec<Device>> {
    let driver = Driver::new()?;
    let mut found = driver.adapters()?;
    if found.is_empty() {
        bail!(mlx4_client::Error::NoDriver("none has started".into()));
    }
    if let Some(wanted) = only {
        let numbers: Vec<String> = found.iter().map(u32::to_string).collect();
        found.retain(|number| *number == wanted);
        if found.is_empty() {
            bail!(
                "there is no adapter {wanted}; the driver has: {}",
                numbers.join(", ")
            );
        }
    }
    let open = |number| {
        driver
            .open(number)
            .with_context(|| format!("cannot open adapter {number}"))
    };
    found.into_iter().map(open).collect()
}

/// Opens the adapter `only`, or the first.
pub fn open_one(only: Option<u32>) -> Result<Device> {
    Ok(open(only)?.swap_remove(0))
}

/// Whether `error` is the driver's `status`.
pub fn failed_with(error: &anyhow::Error, status: Error) -> bool {
    error.downcast_ref().and_then(mlx4_client::Error::status) == Some(status)
}

/// What to do about `error`, if it means that the driver cannot be reached.
pub fn advice(error: &anyhow::Error) -> Option<&'static str> {
    if let Some(mlx4_client::Error::NoDriver(_)) = error.downcast_ref() {
        Some(Driver::NO_DRIVER_ADVICE)
    } else {
        failed_with(error, Error::ACCESS_DENIED).then_some(Driver::ELEVATION_ADVICE)
    }
}

/// The ports that `--port` selects: that one, which must exist, or all.
pub fn select_ports(mut ports: Vec<Port>, only: Option<u8>) -> Result<Vec<Port>> {
    if let Some(wanted) = only {
        ports.retain(|port| port.port == wanted);
        ensure!(!ports.is_empty(), "the adapter has no port {wanted}");
    }
    Ok(ports)
}

/// The port for a command that takes one: `only`, or the first InfiniBand port, with a link if
/// there is any.
pub fn select_port(ports: Vec<Port>, only: Option<u8>) -> Result<Port> {
    let ports = select_ports(ports, only)?.into_iter();
    let usable = ports.filter(|port| port.link_layer == Port::INFINIBAND);
    let best = usable.min_by_key(|port| PortState(port.state) <= PortState::DOWN);
    best.with_context(|| match only {
        Some(port) => format!("port {port} is an Ethernet port"),
        None => "the adapter has no InfiniBand port".into(),
    })
}
