//! The resources that the driver holds from `EvtDevicePrepareHardware` to `ReleaseHardware`.

use connectx::registers::DOORBELL_BYTES;
use mlx4_adapter::{Bar, InterruptKind};
use wdk_sys::STATUS_DEVICE_CONFIGURATION_ERROR;

use crate::nt::mmio::{DeviceMemory, Mapping};
use crate::nt::status::{Failure, Result};
use crate::wdf::device::Device;
use crate::wdf::pci::ConfigSpace;
use crate::wdf::resources::Resources;

pub struct Hardware {
    control: Mapping,
    doorbells: Mapping,
    pub config: ConfigSpace,
    pub interrupt: InterruptKind,
}

impl Hardware {
    pub fn open(device: Device, resources: &Resources) -> Result<Self> {
        let mut bars = resources.memory();
        Ok(Self {
            control: map("mapping BAR0", bars.next(), usize::MAX)?,
            doorbells: map("mapping BAR2", bars.next(), DOORBELL_BYTES)?,
            config: ConfigSpace::open(device)?,
            interrupt: resources
                .interrupt()
                .ok_or(unassigned("finding the interrupt"))?,
        })
    }

    pub fn bar(&self, bar: Bar) -> &Mapping {
        match bar {
            Bar::Control => &self.control,
            Bar::Doorbells => &self.doorbells,
        }
    }
}

fn map(step: &'static str, bar: Option<DeviceMemory>, limit: usize) -> Result<Mapping> {
    bar.ok_or(unassigned(step))?
        .map(limit)
        .ok_or(Failure::no_memory(step))
}

fn unassigned(step: &'static str) -> Failure {
    Failure::new(step, STATUS_DEVICE_CONFIGURATION_ERROR)
}
