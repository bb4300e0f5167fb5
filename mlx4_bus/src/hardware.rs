//! The resources that the driver holds from `EvtDevicePrepareHardware` to `ReleaseHardware`.

use connectx::registers::DOORBELL_BYTES;
use kmdf::wdf::mmio::{DeviceMemory, Mapping};
use kmdf::wdf::pci::ConfigSpace;
use kmdf::wdf::resources::{InterruptKind, Resources};
use kmdf::{Error, Passive, Result};
use mlx4_hca::platform::{self, Bar, Register, Registers};
use wdk_sys::{STATUS_DEVICE_CONFIGURATION_ERROR, STATUS_NO_SUCH_DEVICE, STATUS_NOT_SUPPORTED};

const MELLANOX: u16 = 0x15b3;
/// The device IDs in the INF. Mellanox's package gives a service of our name to Ethernet-only cards
/// and virtual functions too, so Windows may start this driver on those.
const DEVICE_IDS: [u16; 9] = [
    0x6340, 0x634a, 0x6354, 0x6732, 0x673c, 0x6746, 0x6778, 0x1003, 0x1007,
];

pub struct Hardware {
    control: Mapping,
    doorbells: Mapping,
    config: ConfigSpace,
    pub interrupt: InterruptKind,
}

impl Hardware {
    pub fn open(passive: &Passive, resources: &Resources<'_>) -> Result<Self> {
        let config = ConfigSpace::open(passive, resources)?;
        check_identity(&config)?;
        let mut bars = resources.memory();
        Ok(Self {
            control: map("mapping BAR0", bars.next(), usize::MAX)?,
            doorbells: map("mapping BAR2", bars.next(), DOORBELL_BYTES)?,
            config,
            interrupt: resources
                .interrupt()
                .ok_or(unassigned("finding the interrupt"))?,
        })
    }

    #[inline(always)]
    fn bar(&self, bar: Bar) -> &Mapping {
        match bar {
            Bar::Control => &self.control,
            Bar::Doorbells => &self.doorbells,
        }
    }
}

impl Registers for Hardware {
    fn read32(&self, register: Register) -> u32 {
        self.bar(register.bar).read32(register.offset)
    }

    #[inline(always)]
    fn write32(&self, register: Register, value: u32) {
        self.bar(register.bar).write32(register.offset, value);
    }

    fn write64(&self, register: Register, value: u64) {
        self.bar(register.bar).write64(register.offset, value);
    }

    fn mapped_bytes(&self, bar: Bar) -> usize {
        self.bar(bar).length()
    }
}

impl platform::ConfigSpace for Hardware {
    fn read_config(&self, offset: u8, bytes: &mut [u8]) -> bool {
        self.config.read(offset.into(), bytes)
    }

    fn write_config(&self, offset: u8, bytes: &[u8]) -> bool {
        self.config.write(offset.into(), bytes)
    }
}

fn check_identity(config: &ConfigSpace) -> Result {
    let mut ids = [[0; 2]; 2];
    let was_read = config.read(0, ids.as_flattened_mut());
    let [vendor, device] = ids.map(u16::from_le_bytes);
    if !was_read || vendor == u16::MAX {
        Err(Error::new(
            "reading the card's PCI IDs",
            STATUS_NO_SUCH_DEVICE,
        ))
    } else if vendor == MELLANOX && DEVICE_IDS.contains(&device) {
        Ok(())
    } else {
        Err(Error::new(
            "finding the card's PCI IDs in the INF's list",
            STATUS_NOT_SUPPORTED,
        ))
    }
}

fn map(step: &'static str, bar: Option<DeviceMemory<'_>>, limit: usize) -> Result<Mapping> {
    let mapping = bar.ok_or(unassigned(step))?.map(limit);
    mapping.map_err(|error| Error { step, ..error })
}

fn unassigned(step: &'static str) -> Error {
    Error::new(step, STATUS_DEVICE_CONFIGURATION_ERROR)
}
