//! A PCI device with one page of registers, which does nothing.

use std::time::Duration;

use anyhow::Result;
use mlx4_kernel::{Bus, Config, DeviceId, Image, Kernel, PciDevice, SlotConfig};

/// What every byte of a register reads as.
const REGISTER_BYTE: u8 = 0x42;
const BAR: usize = 0x10;

pub struct Inert {
    config: [u8; 256],
    pub writes: usize,
}

/// A machine with `image` as the driver of such a device, which has Mellanox's vendor ID.
pub fn machine(image: &Image, device_id: u16) -> Result<(Kernel, DeviceId)> {
    let mut config = [0; 256];
    config[..4].copy_from_slice([0x15b3, device_id].map(u16::to_le_bytes).as_flattened());
    let kernel = Kernel::new(image, Config::default())?;
    let id = kernel.add_device(Box::new(Inert { config, writes: 0 }), SlotConfig::default());
    Ok((kernel, id))
}

impl PciDevice for Inert {
    fn config_read(&mut self, _: &mut dyn Bus, offset: u16, data: &mut [u8]) {
        data.copy_from_slice(&self.config[offset.into()..][..data.len()]);
    }

    fn config_write(&mut self, _: &mut dyn Bus, offset: u16, data: &[u8]) {
        if let (BAR, Ok(address)) = (usize::from(offset), data.try_into()) {
            let page = u32::from_le_bytes(address) & !0xfff;
            self.config[BAR..][..4].copy_from_slice(&page.to_le_bytes());
        }
    }

    fn bar_read(&mut self, _: &mut dyn Bus, _: u8, _: u64, data: &mut [u8]) {
        data.fill(REGISTER_BYTE);
    }

    fn bar_write(&mut self, _: &mut dyn Bus, _: u8, _: u64, _: &[u8]) {
        self.writes += 1;
    }

    fn deadline(&self) -> Option<Duration> {
        None
    }

    fn run(&mut self, _: &mut dyn Bus) {}

    fn power_cycle(&mut self, _: &mut dyn Bus) {}
}
