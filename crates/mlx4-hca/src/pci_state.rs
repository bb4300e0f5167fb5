//! PCI configuration space.
//!
//! The card's reset clears state that the operating system set up and believes unchanged, so that
//! state is saved and put back.

use crate::fault::Fault;
use crate::platform::{Bar, ConfigSpace, Register, Registers};

/// Giving up on one access could leave the card owned, or without its BARs, until it loses power.
const CONFIG_ATTEMPTS: usize = 2;
const HEADER_WORDS: usize = 16;
const COMMAND: u8 = 0x04;
const MEMORY_SPACE: u16 = 1 << 1;
const BUS_MASTER: u16 = 1 << 2;
const LINE_MASKED: u16 = 1 << 10;
const REVISION: u8 = 0x08;
const CAPABILITY_LIST: u8 = 0x34;
const EXPRESS: u8 = 0x10;
const MSI_X: u8 = 0x11;
const MSI_X_ENABLED: u16 = 1 << 15;
/// Accessing either of these two words, the card's gateway to its registers, has side effects.
const GATEWAY: core::ops::Range<u8> = 0x58..0x60;

/// The PCI device ID, if the card answers.
pub fn device_id(pci: &impl ConfigSpace) -> Option<u16> {
    /// How a root port says "not ready yet".
    const RETRY: u16 = 0x0001;
    let [vendor_low, vendor_high, device @ ..] = read::<4>(pci, 0).ok()?;
    let answers = !matches!(
        u16::from_le_bytes([vendor_low, vendor_high]),
        0xffff | RETRY
    );
    answers.then_some(u16::from_le_bytes(device))
}

pub fn revision(pci: &impl ConfigSpace) -> Result<u8, Fault> {
    read(pci, REVISION).map(u8::from_le_bytes)
}

/// Not so after a reset whose PCI state could not be put back.
pub fn decodes_registers(pci: &impl ConfigSpace) -> bool {
    read(pci, COMMAND).is_ok_and(|command| u16::from_le_bytes(command) & MEMORY_SPACE != 0)
}

pub fn stop_bus_mastering(pci: &impl ConfigSpace) -> Result<(), Fault> {
    change_command(pci, |command| command & !BUS_MASTER)
}

/// Keeps the card from raising its interrupt line until the next reset.
pub fn mask_line(pci: &impl ConfigSpace) -> Result<(), Fault> {
    change_command(pci, |command| command | LINE_MASKED)
}

fn change_command(pci: &impl ConfigSpace, change: fn(u16) -> u16) -> Result<(), Fault> {
    write(
        pci,
        COMMAND,
        &change(u16::from_le_bytes(read(pci, COMMAND)?)).to_le_bytes(),
    )
}

fn read<const N: usize>(pci: &impl ConfigSpace, offset: u8) -> Result<[u8; N], Fault> {
    let mut bytes = [0; N];
    let is_read = !GATEWAY.contains(&offset)
        && (0..CONFIG_ATTEMPTS).any(|_| pci.read_config(offset, &mut bytes));
    is_read
        .then_some(bytes)
        .ok_or(Fault::Reset("configuration space cannot be read"))
}

fn write(pci: &impl ConfigSpace, offset: u8, bytes: &[u8]) -> Result<(), Fault> {
    (0..CONFIG_ATTEMPTS)
        .any(|_| pci.write_config(offset, bytes))
        .then_some(())
        .ok_or(Fault::Reset("configuration space cannot be written"))
}

fn find_capability(pci: &impl ConfigSpace, wanted: u8) -> Result<Option<u8>, Fault> {
    /// As many as fit, which ends the walk of a list that loops.
    const MAX_CAPABILITIES: usize = 48;
    let [mut next] = read(pci, CAPABILITY_LIST)?;
    for _ in 0..MAX_CAPABILITIES {
        let offset = next & !3;
        if usize::from(offset) < HEADER_WORDS * 4 {
            break;
        }
        let [id, following] = read(pci, offset)?;
        if id == wanted {
            return Ok(Some(offset));
        }
        next = following;
    }
    Ok(None)
}

/// A 16-bit register of a capability.
#[derive(Clone, Copy)]
struct Setting {
    offset: u8,
    value: [u8; 2],
}

impl Setting {
    fn save(pci: &impl ConfigSpace, capability: u8, offset: u8) -> Result<Self, Fault> {
        let offset = capability
            .checked_add(offset)
            .ok_or(Fault::Reset("a PCI capability is cut off"))?;
        Ok(Self {
            offset,
            value: read(pci, offset)?,
        })
    }

    fn restore(&self, pci: &impl ConfigSpace) -> Result<(), Fault> {
        write(pci, self.offset, &self.value)
    }
}

/// MSI-X with its first table entry. The card uses no other, and the reset leaves them masked.
struct Messages {
    control: Setting,
    table: Register,
    entry: [u32; 4],
}

impl Messages {
    fn save(pci: &(impl Registers + ConfigSpace), capability: u8) -> Result<Option<Self>, Fault> {
        let control = Setting::save(pci, capability, 2)?;
        if u16::from_le_bytes(control.value) & MSI_X_ENABLED == 0 {
            return Ok(None);
        }
        let place = u32::from_le_bytes(read(pci, capability.saturating_add(4))?);
        let table = (place & !7) as usize;
        let bar = Bar::from_number(place & 7).filter(|bar| table + 16 <= pci.mapped_bytes(*bar));
        let bar = bar.ok_or(Fault::Reset("the MSI-X table is not mapped"))?;
        let table = bar.at(table);
        let entry = core::array::from_fn(|word| pci.read32(table.word(word)));
        Ok(Some(Self {
            control,
            table,
            entry,
        }))
    }

    /// The entry's mask bit is in its last word, so it is unmasked only when whole.
    fn restore(&self, pci: &(impl Registers + ConfigSpace)) -> Result<(), Fault> {
        for (index, word) in self.entry.into_iter().enumerate() {
            pci.write32(self.table.word(index), word);
        }
        self.control.restore(pci)
    }
}

/// What the reset clears.
pub struct PciState {
    header: [[u8; 4]; HEADER_WORDS],
    /// Device Control and Link Control.
    express: Option<[Setting; 2]>,
    messages: Option<Messages>,
}

impl PciState {
    pub fn save(pci: &(impl Registers + ConfigSpace)) -> Result<Self, Fault> {
        let mut header = [[0; 4]; HEADER_WORDS];
        for (offset, word) in (0..).step_by(4).zip(&mut header) {
            *word = read(pci, offset)?;
        }
        let express = match find_capability(pci, EXPRESS)? {
            Some(at) => Some([Setting::save(pci, at, 0x08)?, Setting::save(pci, at, 0x10)?]),
            None => None,
        };
        let messages = match find_capability(pci, MSI_X)? {
            Some(at) => Messages::save(pci, at)?,
            None => None,
        };
        Ok(Self {
            header,
            express,
            messages,
        })
    }

    pub fn restore(&self, pci: &(impl Registers + ConfigSpace)) -> Result<(), Fault> {
        self.express
            .iter()
            .flatten()
            .try_for_each(|setting| setting.restore(pci))?;
        // Decoding is turned on only once the BARs are back.
        for (offset, word) in (0..)
            .step_by(4)
            .zip(&self.header)
            .filter(|(offset, _)| *offset != COMMAND)
        {
            write(pci, offset, word)?;
        }
        let [_, command, ..] = self.header;
        // With messages the line stays as Windows set it. A line that was masked for the reset is needed again.
        let unmasked = if self.messages.is_some() {
            0
        } else {
            LINE_MASKED
        };
        let command = u32::from_le_bytes(command) & !u32::from(unmasked)
            | u32::from(MEMORY_SPACE | BUS_MASTER);
        write(pci, COMMAND, &command.to_le_bytes())?;
        self.messages
            .as_ref()
            .map_or(Ok(()), |messages| messages.restore(pci))
    }
}
