//! Config space and the MSI-X table: what a reset wipes and the host must restore.

use crate::{MsixMessage, Profile};

/// The size of BAR 0, the control space.
pub const BAR0_SIZE: u64 = 1 << 20;
/// The size of BAR 2, the doorbell pages.
pub const BAR2_SIZE: u64 = 8 << 20;

pub const VECTORS: usize = 128;
pub const MSIX_TABLE: u64 = 0x7c000;
pub const MSIX_PENDING: u64 = 0x7d000;

const COMMAND: usize = 0x04;
const BAR0: usize = 0x10;
const BAR2: usize = 0x18;
const POWER: usize = 0x40;
const EXPRESS: usize = 0x60;
const MSIX: usize = 0x9c;

/// What firmware and the operating system give a card before its driver starts.
#[derive(Clone, Copy, Debug)]
pub struct Assignment {
    /// The address of BAR 0.
    pub bar0: u64,
    /// The address of BAR 2.
    pub bar2: u64,
    /// The message of vector 0, or `None` for INTx.
    pub msix: Option<MsixMessage>,
}

#[derive(Clone, Copy)]
pub struct Vector {
    /// Address low and high, data, and the mask bit.
    pub words: [u32; 4],
    pub pending: bool,
}

impl Vector {
    pub fn message(&self) -> MsixMessage {
        let [low, high, data, _] = self.words;
        MsixMessage {
            address: u64::from(high) << 32 | u64::from(low),
            data,
        }
    }
}

pub struct Pci {
    space: [u8; 256],
    writable: [u8; 256],
    pub vectors: Vec<Vector>,
}

impl Pci {
    pub fn new(profile: Profile) -> Self {
        let traits = profile.traits();
        let identity = u32::from(traits.device_id) << 16 | 0x15b3;
        let class = if profile.is_connectx3() {
            0x0280_0000
        } else {
            0x0c06_0000
        };
        // Offset, value after reset, writable bits.
        let registers = [
            (0x00, identity, 0),
            (COMMAND, 0x0010_0000, 0x0546),
            (0x08, class | u32::from(traits.revision), 0),
            (0x0c, 0, 0xff),
            (BAR0, 0x4, !(BAR0_SIZE as u32 - 1)),
            (BAR0 + 4, 0, !0),
            (BAR2, 0xc, !(BAR2_SIZE as u32 - 1)),
            (BAR2 + 4, 0, !0),
            (0x2c, u32::from(traits.subsystem_id) << 16 | 0x15b3, 0),
            (0x34, POWER as u32, 0),
            (0x3c, 0x0100, 0xff),
            (POWER, 0x0003_0001 | (MSIX as u32) << 8, 0),
            (POWER + 4, 0x8, 0x3),
            (EXPRESS, 0x0002_0010, 0),
            (EXPRESS + 0x04, 0x0000_8e01, 0),
            (EXPRESS + 0x08, 0x2000, 0x79ff),
            (EXPRESS + 0x0c, 0x0803_f482, 0),
            (EXPRESS + 0x10, 0x0082_0000, 0x00cb),
            (
                MSIX,
                (VECTORS as u32 - 1) << 16 | (EXPRESS as u32) << 8 | 0x11,
                0xc000_0000,
            ),
            (MSIX + 4, MSIX_TABLE as u32, 0),
            (MSIX + 8, MSIX_PENDING as u32, 0),
        ];
        let mut pci = Self {
            space: [0; 256],
            writable: [0; 256],
            vectors: vec![
                Vector {
                    words: [0, 0, 0, 1],
                    pending: false
                };
                VECTORS
            ],
        };
        for (offset, value, writable) in registers {
            pci.space[offset..offset + 4].copy_from_slice(&value.to_le_bytes());
            pci.writable[offset..offset + 4].copy_from_slice(&u32::to_le_bytes(writable));
        }
        pci
    }

    /// Extended config space reads as zero.
    pub fn read(&self, offset: usize, size: usize) -> u32 {
        let bytes = self.space.iter().skip(offset).take(size.min(4));
        bytes
            .rev()
            .fold(0, |value, &byte| value << 8 | u32::from(byte))
    }

    pub fn write(&mut self, offset: usize, size: usize, value: u32) {
        let cells = self
            .space
            .iter_mut()
            .zip(self.writable)
            .skip(offset)
            .take(size);
        for ((cell, writable), byte) in cells.zip(value.to_le_bytes()) {
            *cell = *cell & !writable | byte & writable;
        }
    }

    pub fn assign(&mut self, assignment: &Assignment) {
        for (register, address) in [(BAR0, assignment.bar0), (BAR2, assignment.bar2)] {
            self.write(register, 4, address as u32);
            self.write(register + 4, 4, (address >> 32) as u32);
        }
        self.write(COMMAND, 2, 0x6);
        self.write(
            MSIX + 3,
            1,
            if assignment.msix.is_some() { 0x80 } else { 0 },
        );
        if let Some(MsixMessage { address, data }) = assignment.msix {
            self.vectors[0].words = [address as u32, (address >> 32) as u32, data, 0];
        }
    }

    pub fn bar_address(&self, bar: u8) -> u64 {
        let register = if bar == 0 { BAR0 } else { BAR2 };
        u64::from(self.read(register + 4, 4)) << 32 | u64::from(self.read(register, 4) & !0xf)
    }

    pub fn decodes_memory(&self) -> bool {
        self.space[COMMAND] & 2 != 0
    }

    pub fn is_bus_master(&self) -> bool {
        self.space[COMMAND] & 4 != 0
    }

    pub fn intx_disabled(&self) -> bool {
        self.space[COMMAND + 1] & 4 != 0
    }

    pub fn msix_enabled(&self) -> bool {
        self.space[MSIX + 3] & 0x80 != 0
    }

    pub fn is_masked(&self, vector: usize) -> bool {
        self.space[MSIX + 3] & 0x40 != 0 || self.vectors[vector].words[3] & 1 != 0
    }
}
