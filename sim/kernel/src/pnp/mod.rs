//! The PnP manager, the power manager and the PCI bus driver.

mod bus_driver;
mod bus_interface;
mod callbacks;
mod children;
mod link;
mod loader;
mod manager;
pub mod resources;
mod slot;

use std::collections::VecDeque;
use std::time::Duration;

pub use children::Attachment;
pub use loader::{DRIVER_UNLOAD, PCI_SERVICE, Service};
pub use slot::{Register, Slot};

use crate::functions::Function;
use crate::wdf::interrupt::Connection;
use crate::{Child, DeviceState, Status};

pub static FUNCTIONS: &[&[Function]] = &[bus_interface::FUNCTIONS, resources::FUNCTIONS];

/// What lasts from a device's `EvtDriverDeviceAdd` to its removal.
#[derive(Default)]
pub struct Node {
    /// The function device's WDFDEVICE, or a miniport's adapter handle.
    pub fdo: Option<u64>,
    /// `EvtDriverDeviceAdd` is running.
    pub adding: bool,
    pub children: Vec<Child>,
    pub interrupt: Connection,
    /// File objects that have not been deleted.
    pub handles: usize,
    /// Programs may open the device.
    pub openable: bool,
    /// The raw and translated resource lists, from `EvtDevicePrepareHardware` until the release.
    resource_lists: Option<[u64; 2]>,
    in_d0: bool,
    /// Where `EvtDeviceD0Exit` last took it.
    left_for: callbacks::PowerState,
    self_managed_io_begun: bool,
    surprise_removed: bool,
    /// Whether `WdfDeviceSetFailed` asked for a restart, once it has been called.
    failed_action: Option<bool>,
    /// A step of the entry to D0 has failed.
    power_up_failed: bool,
    /// Its children may start.
    serves_children: bool,
    bus_interface_references: u32,
}

/// What Plug and Play remembers of a slot across device objects.
#[derive(Default)]
pub struct History {
    /// A transition is under way.
    busy: bool,
    /// Why there is no device object.
    failure: Option<Status>,
    /// When the present series of restarts began, and how many it has had.
    restarts: Option<(Duration, u32)>,
    pub callbacks: VecDeque<&'static str>,
}

impl Slot {
    pub fn state(&self) -> DeviceState {
        let node = &self.node;
        match node.fdo {
            _ if self.history.busy => DeviceState::Changing,
            None => self
                .history
                .failure
                .map_or(DeviceState::Disabled, DeviceState::Failed),
            Some(_) if node.surprise_removed => DeviceState::AwaitingHandles,
            Some(_) if node.in_d0 => DeviceState::Started,
            Some(_) => DeviceState::Asleep,
        }
    }
}
