//! A PCI function with one register for each thing that a device can do.

use std::time::Duration;

use crate::{Bus, PciDevice};

pub const BAR_SIZE: u64 = 4096;
/// Eight bytes that keep what is written.
pub const SCRATCH: u64 = 0x00;
/// Writes [`DMA_DATA`] to the bus address that is written.
pub const DMA: u64 = 0x08;
/// Keeps hold of the bus address that is written.
pub const HOLD: u64 = 0x10;
pub const INTERRUPT: u64 = 0x18;
pub const ACKNOWLEDGE: u64 = 0x20;
pub const FORBIDDEN: u64 = 0x28;
/// The data of the first MSI-X table entry.
pub const MESSAGE_DATA: u64 = 0x808;
pub const DMA_DATA: u64 = 0x1122_3344_5566_7788;

pub struct TestDevice {
    pub config: [u8; 256],
    pub registers: [u8; BAR_SIZE as usize],
}

impl Default for TestDevice {
    fn default() -> Self {
        let mut config = [0; 256];
        config[..4].copy_from_slice(&[0x34, 0x12, 0x78, 0x56]);
        config[0x34] = 0x40;
        config[0x40..0x48].copy_from_slice(&[0x11, 0, 0, 0, 0, 0x08, 0, 0]);
        Self {
            config,
            registers: [0; BAR_SIZE as usize],
        }
    }
}

impl TestDevice {
    pub fn register(&self, offset: u64) -> u64 {
        u64::from_le_bytes(*self.registers[offset as usize..].first_chunk().unwrap())
    }

    pub fn bar(&self) -> u64 {
        u64::from_le_bytes(*self.config[0x10..].first_chunk().unwrap()) & !0xF
    }

    pub fn interrupt(&self, bus: &mut dyn Bus) {
        match self.config[0x43] & 0x80 {
            0 => bus.set_line(true),
            _ => bus.message(self.register(0x800), self.register(MESSAGE_DATA) as u32),
        }
    }
}

impl PciDevice for TestDevice {
    fn config_read(&mut self, _: &mut dyn Bus, offset: u16, data: &mut [u8]) {
        data.copy_from_slice(&self.config[offset.into()..][..data.len()]);
    }

    fn config_write(&mut self, _: &mut dyn Bus, offset: u16, data: &[u8]) {
        self.config[offset.into()..][..data.len()].copy_from_slice(data);
        // One 64-bit BAR of a page.
        self.config[0x10] = 4;
        self.config[0x11] &= 0xF0;
        self.config[0x18..0x28].fill(0);
    }

    fn bar_read(&mut self, _: &mut dyn Bus, _: u8, offset: u64, data: &mut [u8]) {
        data.copy_from_slice(&self.registers[offset as usize..][..data.len()]);
    }

    fn bar_write(&mut self, bus: &mut dyn Bus, _: u8, offset: u64, data: &[u8]) {
        self.registers[offset as usize..][..data.len()].copy_from_slice(data);
        match offset {
            DMA => _ = bus.dma_write(self.register(DMA), &DMA_DATA.to_le_bytes()),
            INTERRUPT => self.interrupt(bus),
            ACKNOWLEDGE => bus.set_line(false),
            FORBIDDEN => bus.rule_broken("the forbidden register".to_owned()),
            _ => {}
        }
    }

    fn deadline(&self) -> Option<Duration> {
        None
    }

    fn run(&mut self, _: &mut dyn Bus) {}

    fn power_cycle(&mut self, _: &mut dyn Bus) {
        *self = Self::default();
    }

    fn holds(&self, address: u64, _: usize) -> Option<String> {
        (self.register(HOLD) == address).then(|| "its hold register".to_owned())
    }
}
