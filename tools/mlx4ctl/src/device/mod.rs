//! Finding the adapters and sending them IOCTLs.

#[cfg_attr(unix, path = "socket.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod os;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use ib_mad::PortState;
use mlx4_abi::ioctl::message::{self, Reply};
use mlx4_abi::ioctl::status::{Explain, GetStatus, Port, Status};
use mlx4_abi::ioctl::{Error, Request};

use crate::stop;
pub use os::{ELEVATION_ADVICE, NO_DRIVER_ADVICE, save_parameter};

/// Room for what a newer driver has added to a reply.
const GROWTH: usize = 4096;

/// A reply's body and items.
pub type Listing<R> = (<R as Request>::Reply, Vec<<R as Request>::Item>);

/// An open adapter.
pub struct Device {
    /// What `--adapter` calls it.
    pub number: u32,
    handle: os::Handle,
    output: Vec<u8>,
}

/// No adapter offers the device interface.
#[derive(Debug, thiserror::Error)]
#[error("mlx4_bus is not running any adapter ({0})")]
pub struct NoDriver(String);

/// Opens the adapter `only`, or all of them. There is at least one.
pub fn open(only: Option<u32>) -> Result<Vec<Device>> {
    let mut found = os::enumerate()?;
    if found.is_empty() {
        bail!(NoDriver("none has started".into()));
    }
    if let Some(wanted) = only {
        let numbers: Vec<String> = found.iter().map(|(number, _)| number.to_string()).collect();
        found.retain(|(number, _)| *number == wanted);
        if found.is_empty() {
            bail!(
                "there is no adapter {wanted}; the driver has: {}",
                numbers.join(", ")
            );
        }
    }
    let open = |(number, path): (u32, PathBuf)| {
        let handle = os::Handle::open(number, &path)
            .with_context(|| format!("cannot open adapter {number}"))?;
        Ok(Device {
            number,
            handle,
            output: Vec::new(),
        })
    };
    found.into_iter().map(open).collect()
}

/// Opens the adapter `only`, or the first.
pub fn open_one(only: Option<u32>) -> Result<Device> {
    Ok(open(only)?.swap_remove(0))
}

/// Whether `error` is the driver's `status`.
pub fn failed_with(error: &anyhow::Error, status: Error) -> bool {
    let explained = error
        .downcast_ref::<Explained>()
        .map(|explained| &explained.status);
    explained.or(error.downcast_ref()) == Some(&status)
}

/// What to do about `error`, if it means that the driver cannot be reached.
pub fn advice(error: &anyhow::Error) -> Option<&'static str> {
    if error.is::<NoDriver>() {
        Some(NO_DRIVER_ADVICE)
    } else {
        failed_with(error, Error::ACCESS_DENIED).then_some(ELEVATION_ADVICE)
    }
}

/// A status, with the driver's own words for its cause.
#[derive(Debug, thiserror::Error)]
#[error("{cause}")]
struct Explained {
    status: Error,
    cause: String,
}

impl Device {
    /// The adapter and its ports, as the firmware sees them now.
    pub fn status(&mut self) -> Result<(Status, Vec<Port>)> {
        self.list(&GetStatus { refresh: 1 }, Port::MAX)
    }

    /// The same without a command to the card, for when the state of the links does not matter.
    pub fn last_status(&mut self) -> Result<(Status, Vec<Port>)> {
        self.list(&GetStatus { refresh: 0 }, Port::MAX)
    }

    /// Sends a request whose reply lists nothing.
    pub fn call<R: Request<Item = ()>>(&mut self, request: &R) -> Result<R::Reply> {
        Ok(self.list(request, 0)?.0)
    }

    /// Sends a request that is answered at once, with room for at least `items` items.
    pub fn list<R: Request>(&mut self, request: &R, items: usize) -> Result<Listing<R>> {
        self.exchange(request, items, &|| false)
            .map_err(|error| self.explain(error))
    }

    /// Sends a request that may stay pending, until `deadline` or until it is time to stop.
    pub fn wait<R: Request>(
        &mut self,
        request: &R,
        items: usize,
        deadline: Instant,
    ) -> Result<Option<Listing<R>>> {
        let give_up = || stop::requested() || Instant::now() >= deadline;
        match self.exchange(request, items, &give_up) {
            Ok(listing) => Ok(Some(listing)),
            Err(error) if !failed_with(&error, Error::CANCELLED) => Err(self.explain(error)),
            Err(_) if give_up() => Ok(None),
            // Nothing but the removal of its device cancels a request behind our back.
            Err(_) => Err(Error::REMOVED.into()),
        }
    }

    /// Adds what the driver knows about the handle's last failure.
    pub fn explain(&mut self, error: anyhow::Error) -> anyhow::Error {
        let Some(&status) = error.downcast_ref::<Error>() else {
            return error;
        };
        match self.exchange(&Explain {}, Explain::MAX_LEN, &|| false) {
            Ok(((), text)) if !text.is_empty() => Explained {
                status,
                cause: String::from_utf8_lossy(&text).into(),
            }
            .into(),
            _ => error,
        }
    }

    fn exchange<R: Request>(
        &mut self,
        request: &R,
        items: usize,
        give_up: &dyn Fn() -> bool,
    ) -> Result<Listing<R>> {
        self.output
            .resize(message::reply_size::<R>(items) + GROWTH, 0);
        let length = self.handle.ioctl(
            R::CODE,
            &message::encode(request),
            &mut self.output,
            give_up,
        )?;
        let reply = Reply::<R>::parse(&self.output[..length])?;
        let items = reply.items().collect();
        Ok((reply.body, items))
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
