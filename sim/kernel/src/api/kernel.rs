//! The machine: its devices, Plug and Play, time, the registry and faults.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::runner::{Pending, Runner, Skip};
use crate::cpu::MOST_IMAGES;
use crate::pnp::{Attachment, Service, Slot};
use crate::{
    Bus, Config, DeviceId, DeviceState, DeviceStatistics, Error, Fault, Image, Irql, PciDevice,
    PnpEvent, PowerEvent, RegistryKey, RegistryValue, Result, SlotConfig, Statistics, Violation,
};

/// One simulated Windows machine. Clones share it, and any thread may call it.
///
/// The driver runs on the thread of whoever calls. Each call that gives the machine work returns
/// once the machine is idle again, having skipped waits of up to [`Config::settling_time`]. A [`DeviceId`]
/// that [`add_device`](Self::add_device) did not return makes a method panic.
#[derive(Clone)]
pub struct Kernel {
    pub(super) runner: Arc<Runner>,
}

impl Kernel {
    /// Boots a machine. The driver loads with its first device and unloads with its last.
    pub fn new(image: &Image, config: Config) -> Result<Self> {
        if !(1..=64).contains(&config.processors) {
            return Err(Error::Usage(
                "a machine has from 1 to 64 processors".to_owned(),
            ));
        } else if config.debugger_baud == Some(0) {
            return Err(Error::Usage(
                "the debugger's line cannot run at 0 baud".to_owned(),
            ));
        }
        Ok(Self {
            runner: Arc::new(Runner::new(image, config)),
        })
    }

    /// Puts a device in a new slot. [`PnpEvent::Enable`] starts it.
    pub fn add_device(&self, device: Box<dyn PciDevice>, slot: SlotConfig) -> DeviceId {
        self.state(|state| {
            let index = state.slots.len();
            state.slots.push(Slot::new(index, device, slot));
            DeviceId(index)
        })
    }

    /// Installs the driver of the children with this hardware ID. They start with their parent.
    pub fn install(&self, service: &str, hardware_id: &str, image: &Image) -> Result<()> {
        self.state(|state| {
            if state.services.len() == MOST_IMAGES {
                let limit = format!("a machine has at most {MOST_IMAGES} drivers");
                return Err(Error::Usage(limit));
            }
            let service = Service::new(service, Some(hardware_id), image);
            state.services.push(service);
            Ok(())
        })
    }

    /// Names a child of `parent`, whether or not it exists now, if a driver is installed for it.
    pub fn child_device(
        &self,
        parent: DeviceId,
        hardware_id: &str,
        instance_id: &str,
    ) -> Option<DeviceId> {
        let attachment = Attachment {
            parent: parent.0,
            hardware_id: hardware_id.to_owned(),
            instance_id: instance_id.to_owned(),
        };
        self.state(|state| state.child_slot(attachment).map(DeviceId))
    }

    /// Acts on a device from outside (a packet arrives, a link drops), then lets the driver react.
    /// `action` runs even if the machine has stopped, and must not call the kernel.
    ///
    /// # Panics
    /// If the device is not a `D`.
    pub fn with_device<D: PciDevice, R>(
        &self,
        id: DeviceId,
        action: impl FnOnce(&mut D, &mut dyn Bus) -> R,
    ) -> R {
        self.runner.with(|machine| {
            machine.host.state().clock.catch_up_with_wall();
            let (result, verdict) = machine.host.state().try_device(id.0, |device, bus| {
                action(
                    (device as &mut dyn Any)
                        .downcast_mut()
                        .expect("the device's type"),
                    bus,
                )
            });
            // The machine keeps a violation, and the next call that can fail returns it.
            let _ = machine.judge(verdict).and_then(|()| machine.settle());
            result
        })
    }

    /// Runs a Plug and Play transition to its end. A failed start or a veto is [`Error::Refused`].
    pub fn pnp(&self, id: DeviceId, event: PnpEvent) -> Result<()> {
        self.begin_pnp(id, event).wait()
    }

    /// Queues a transition, so that it races with whatever else is queued.
    pub fn begin_pnp(&self, id: DeviceId, event: PnpEvent) -> Pending<()> {
        self.begin(Irql::PASSIVE, async move |host| host.pnp(id.0, event).await)
    }

    /// Changes the machine's power state.
    pub fn power(&self, event: PowerEvent) -> Result<()> {
        // No link outlasts it, so there is no reply to wait for.
        self.begin_power(event).finish(Skip::Always)
    }

    /// Queues a change of power state.
    pub fn begin_power(&self, event: PowerEvent) -> Pending<()> {
        self.begin(Irql::PASSIVE, async move |host| host.power(event).await)
    }

    /// Where a device stands.
    pub fn device_state(&self, id: DeviceId) -> DeviceState {
        self.state(|state| state.slots[id.0].state())
    }

    /// Closes every handle, removes every device, unloads the driver, and checks for leaks.
    pub fn finish(&self) -> Result<()> {
        self.begin(Irql::PASSIVE, async |host| {
            Ok(host.remove_everything().await?)
        })
        .finish(Skip::Always)
    }

    /// Whether any driver is in memory.
    pub fn is_loaded(&self) -> bool {
        self.state(|state| state.drivers().next().is_some())
    }

    /// The rule that stopped the machine, if one has.
    pub fn violation(&self) -> Option<Violation> {
        self.runner
            .with(|machine| machine.violation.as_deref().cloned())
    }

    /// Simulated time since boot.
    pub fn now(&self) -> Duration {
        self.state(|state| {
            state
                .clock
                .wall()
                .unwrap_or_default()
                .max(state.clock.now())
        })
    }

    /// From now on the debugger's stops take simulated time only.
    pub fn skip_debugger_stops(&self) {
        self.state(|state| state.clock.skips_freezes = true);
    }

    /// Moves the clock, firing timers on the way.
    pub fn advance(&self, time: Duration) -> Result<()> {
        self.runner
            .run_until(Skip::Always, Some(self.now().saturating_add(time)), || {
                false
            })
            .map(drop)
    }

    /// Moves the clock until `done`, which may call the kernel, or for `limit`. Says whether it held.
    pub fn run_until(&self, limit: Duration, done: impl FnMut() -> bool) -> Result<bool> {
        self.runner.run_until(
            Skip::WhenQuiet,
            Some(self.now().saturating_add(limit)),
            done,
        )
    }

    /// Sets a registry value, or deletes it.
    pub fn set_registry(&self, key: RegistryKey, name: &str, value: Option<RegistryValue>) {
        let place = (key, name.to_lowercase());
        self.state(|state| match value {
            Some(value) => state.wdf.registry.insert(place, value),
            None => state.wdf.registry.remove(&place),
        });
    }

    /// Reads a registry value.
    pub fn registry(&self, key: RegistryKey, name: &str) -> Option<RegistryValue> {
        self.state(|state| state.wdf.registry.get(&(key, name.to_lowercase())).cloned())
    }

    /// Arms a fault.
    pub fn inject(&self, fault: Fault) {
        self.state(|state| state.faults.arm(fault));
    }

    /// Disarms every fault, and returns the functions that were made to fail since the last call.
    pub fn clear_faults(&self) -> Vec<&'static str> {
        self.state(|state| state.faults.clear())
    }

    /// Counts for the machine.
    pub fn statistics(&self) -> Statistics {
        self.state(|state| Statistics {
            objects: state.wdf.object_count(),
            deepest_stack: state.stacks.deepest(),
            isr: state.timings.isr.summary(),
            dpc: state.timings.dpc.summary(),
            ..state.statistics
        })
    }

    /// Counts for one device.
    pub fn device_statistics(&self, id: DeviceId) -> DeviceStatistics {
        self.state(|state| {
            let slot = &state.slots[id.0];
            DeviceStatistics {
                dma_bytes: slot.link.dma.bytes(),
                ..slot.statistics
            }
        })
    }
}
