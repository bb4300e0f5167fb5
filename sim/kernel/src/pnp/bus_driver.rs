//! What `pci.sys` does to a device before its driver starts, and after it stops.

use super::Register;
use crate::error::Step;
use crate::host::State;

const COMMAND: u16 = 0x04;
const FIRST_BAR: u16 = 0x10;
const CAPABILITIES: u16 = 0x34;
const COMMAND_MEMORY_AND_MASTER: u16 = 0x0006;
const COMMAND_NO_INTX: u16 = 0x0400;
const BAR_IO: u32 = 1;
const BAR_64_BIT: u32 = 4;
const MSIX_ID: u32 = 0x11;
const MSIX_ENABLE: u16 = 0x8000;
/// The local APIC's window, to which messages go.
const MESSAGE_ADDRESS: u64 = 0xFEE0_0000;

pub struct Bar {
    pub index: u8,
    pub address: u64,
    pub length: u64,
    /// The low bits of its register.
    pub kind: u32,
}

/// The resources that a device has been given.
pub struct Assignment {
    pub bars: Vec<Bar>,
    pub vector: u32,
    /// Where the MSI-X capability is, if a message was granted.
    pub msix: Option<u16>,
}

impl State {
    fn config_dword(&mut self, slot: usize, offset: u16) -> Step<u32> {
        let mut data = [0; 4];
        self.read_config(slot, offset, &mut data)?;
        Ok(u32::from_le_bytes(data))
    }

    /// Whether a device answers in this slot.
    pub(super) fn answers(&mut self, slot: usize) -> Step<bool> {
        Ok(self.config_dword(slot, 0)? != u32::MAX)
    }

    /// Sizes the BARs, and chooses their addresses and the interrupt.
    pub(super) fn assign_resources(&mut self, slot: usize) -> Step<()> {
        self.write_config(slot, COMMAND, &[0, 0])?;
        let config = self.slots[slot].config.clone();
        // Each slot has two windows in each range, and a rebalance moves it to the other.
        let window = 2 * slot as u64 + self.slots[slot].rebalances % 2;
        let (mut low, mut high) = (
            0x4000_0000 + (window << 26),
            0x38_0000_0000 + (window << 32),
        );
        let mut bars = Vec::new();
        let mut indices = 0..6u8;
        while let Some(index) = indices.next() {
            let register = FIRST_BAR + 4 * u16::from(index);
            self.write_config(slot, register, &[0xFF; 4])?;
            let sized = self.config_dword(slot, register)?;
            if sized & !0xF == 0 || sized & BAR_IO != 0 {
                continue;
            }
            let wide = sized & BAR_64_BIT != 0 && indices.next().is_some();
            let length = u64::from((sized & !0xF).wrapping_neg());
            let next = if wide && config.high_bars {
                &mut high
            } else {
                &mut low
            };
            let address = next.next_multiple_of(length);
            *next = address + length;
            bars.push(Bar {
                index,
                address,
                length,
                kind: sized & 0xF,
            });
        }
        let msix = if config.msix {
            self.find_capability(slot, MSIX_ID)?
        } else {
            None
        };
        let everywhere = self.scheduler.processors;
        let slot = &mut self.slots[slot];
        let interrupt = &mut slot.node.interrupt;
        let affinity = config
            .registry_affinity
            .or(interrupt.policy)
            .map(|mask| mask & everywhere);
        interrupt.affinity = affinity.filter(|&mask| mask != 0).unwrap_or(everywhere);
        slot.assignment = Some(Assignment {
            bars,
            vector: 0x80 + window as u32,
            msix,
        });
        Ok(())
    }

    fn find_capability(&mut self, slot: usize, id: u32) -> Step<Option<u16>> {
        let mut next = self.config_dword(slot, CAPABILITIES)?;
        // There is room for 48 capabilities; a longer list is a loop.
        for _ in 0..48 {
            let offset = next as u16 & 0xFC;
            if offset == 0 {
                break;
            }
            let header = self.config_dword(slot, offset)?;
            if header & 0xFF == id {
                return Ok(Some(offset));
            }
            next = header >> 8;
        }
        Ok(None)
    }

    /// Powers the device, and programs its BARs, command register and MSI-X.
    pub(super) fn enable_hardware(&mut self, slot: usize) -> Step<()> {
        self.slots[slot].powered = true;
        let Some(assignment) = self.slots[slot].assignment.take() else {
            return Ok(());
        };
        for bar in &assignment.bars {
            let length = if bar.kind & BAR_64_BIT != 0 { 8 } else { 4 };
            self.write_config(
                slot,
                FIRST_BAR + 4 * u16::from(bar.index),
                &bar.address.to_le_bytes()[..length],
            )?;
        }
        let no_line = if assignment.msix.is_some() {
            COMMAND_NO_INTX
        } else {
            0
        };
        self.write_config(
            slot,
            COMMAND,
            &(COMMAND_MEMORY_AND_MASTER | no_line).to_le_bytes(),
        )?;
        self.slots[slot].link.granted_message = assignment
            .msix
            .map(|_| (MESSAGE_ADDRESS, assignment.vector));
        if let Some(capability) = assignment.msix.filter(|_| self.slots[slot].present) {
            let table = self.config_dword(slot, capability + 4)?;
            let entry = [MESSAGE_ADDRESS as u32, 0, assignment.vector, 0];
            for (offset, value) in (u64::from(table & !7)..).step_by(4).zip(entry) {
                self.with_device(slot, |device, bus| {
                    device.bar_write(bus, table as u8 & 7, offset, &value.to_le_bytes());
                })?;
            }
            self.write_config(slot, capability + 2, &MSIX_ENABLE.to_le_bytes())?;
        }
        self.slots[slot].assignment = Some(assignment);
        Ok(())
    }

    /// Takes the device's resources back. It keeps its power, and whatever state it was left in.
    pub(super) fn disable_hardware(&mut self, slot: usize) -> Step<()> {
        let assignment = self.slots[slot].assignment.take();
        if let Some(capability) = assignment.and_then(|assignment| assignment.msix) {
            self.write_config(slot, capability + 2, &[0, 0])?;
        }
        self.write_config(slot, COMMAND, &COMMAND_NO_INTX.to_le_bytes())
    }

    pub(super) fn cut_power(&mut self, slot: usize) -> Step<()> {
        self.with_device(slot, |device, bus| {
            device.power_cycle(bus);
            bus.set_line(false);
        })
    }

    /// The register at a physical address, if the whole range lies in one assigned BAR.
    pub fn decode_physical(&self, address: u64, length: u64) -> Option<Register> {
        self.slots.iter().enumerate().find_map(|(slot, contents)| {
            contents.assignment.as_ref()?.bars.iter().find_map(|bar| {
                let offset = address.checked_sub(bar.address)?;
                let fits = length > 0 && offset.checked_add(length)? <= bar.length;
                fits.then_some(Register {
                    slot,
                    bar: bar.index,
                    offset,
                })
            })
        })
    }
}
