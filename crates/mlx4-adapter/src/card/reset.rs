//! Ownership of the card, and its software reset.
//!
//! The reset also clears PCI state that the operating system set up and believes unchanged, so
//! that state is saved and put back. The times are those of Linux's mlx4.

use core::time::Duration;

use connectx::registers::{FLASH_SEMAPHORE, OWNERSHIP, RESET};

use super::command::poll;
use crate::hardware::{ALL_ONES, Registers};
use crate::{Bar, Fault, Platform};

const SEMAPHORE_TIMEOUT: Duration = Duration::from_secs(10);
/// The card is left alone for this long: a read can overtake the write that starts the reset.
const RESET_TIME: Duration = Duration::from_secs(1);
const RETURN_TIMEOUT: Duration = Duration::from_secs(2);
const RELEASE_TIME: Duration = Duration::from_secs(1);

/// Giving up on one access could leave the card owned, or without its BARs, until it loses power.
const CONFIG_ATTEMPTS: usize = 2;

const HEADER_WORDS: usize = 16;
const COMMAND: u8 = 0x04;
const MEMORY_SPACE: u32 = 1 << 1;
const BUS_MASTER: u32 = 1 << 2;
const CAPABILITY_LIST: u8 = 0x34;
const EXPRESS: u8 = 0x10;
const MSI_X: u8 = 0x11;
const MSI_X_ENABLED: u16 = 1 << 15;
/// Accessing either of these two words, the card's gateway to its registers, has side effects.
const GATEWAY: core::ops::Range<u8> = 0x58..0x60;

pub fn take_ownership(platform: &impl Platform) -> Result<(), Fault> {
    match platform.read(Bar::Control, OWNERSHIP) {
        0 => Ok(()),
        ALL_ONES => Err(Fault::Gone("taking ownership")),
        _ => Err(Fault::Owned),
    }
}

pub fn release_ownership(platform: &impl Platform) {
    // After a reset whose PCI state could not be put back, no register can be reached.
    let command = read(platform, COMMAND).map_or(0, u32::from_le_bytes);
    if command & MEMORY_SPACE != 0 {
        platform.write(Bar::Control, OWNERSHIP, 0);
        platform.sleep(RELEASE_TIME);
    }
}

/// The PCI device ID, if the card answers.
pub fn device_id(platform: &impl Platform) -> Option<u16> {
    let [vendor_low, vendor_high, device @ ..] = read::<4>(platform, 0).ok()?;
    // 0x0001 is how a root port says "not ready yet".
    (!matches!(
        u16::from_le_bytes([vendor_low, vendor_high]),
        0xffff | 0x0001
    ))
    .then_some(u16::from_le_bytes(device))
}

/// What a reset does about a flash update.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// Waits for it, and fails if it goes on.
    CanFail,
    /// Goes ahead: the card is about to lose the memory that it runs in, and its interrupt has
    /// no handler.
    Now,
}

pub fn reset(platform: &impl Platform, urgency: Urgency) -> Result<(), Fault> {
    device_id(platform).ok_or(Fault::Gone("reset"))?;
    let saved = PciState::save(platform)?;
    let take_semaphore = || match platform.read(Bar::Control, FLASH_SEMAPHORE) {
        0 => Some(Ok(())),
        ALL_ONES => Some(Err(Fault::Gone("reset"))),
        _ => None,
    };
    match urgency {
        Urgency::Now => take_semaphore().unwrap_or(Ok(())),
        Urgency::CanFail => poll(platform, SEMAPHORE_TIMEOUT, take_semaphore)
            .unwrap_or(Err(Fault::Reset("a flash update holds the semaphore"))),
    }?;
    platform.write(Bar::Control, RESET, 1);
    platform.sleep(RESET_TIME);
    poll(platform, RETURN_TIMEOUT, || device_id(platform))
        .ok_or(Fault::Reset("the card did not come back"))?;
    saved.restore(platform)
}

/// The last resort against a card that cannot be reset and still has the host's memory.
pub fn forbid_dma(platform: &impl Platform) {
    if let Ok(command) = read(platform, COMMAND).map(u16::from_le_bytes) {
        platform.write_config(COMMAND, &(command & !(BUS_MASTER as u16)).to_le_bytes());
    }
}

fn read<const N: usize>(platform: &impl Platform, offset: u8) -> Result<[u8; N], Fault> {
    let mut bytes = [0; N];
    let is_read = !GATEWAY.contains(&offset)
        && (0..CONFIG_ATTEMPTS).any(|_| platform.read_config(offset, &mut bytes));
    is_read
        .then_some(bytes)
        .ok_or(Fault::Reset("configuration space cannot be read"))
}

fn write(platform: &impl Platform, offset: u8, bytes: &[u8]) -> Result<(), Fault> {
    (0..CONFIG_ATTEMPTS)
        .any(|_| platform.write_config(offset, bytes))
        .then_some(())
        .ok_or(Fault::Reset("configuration space cannot be written"))
}

fn find_capability(platform: &impl Platform, wanted: u8) -> Result<Option<u8>, Fault> {
    /// As many as fit, which ends the walk of a list that loops.
    const MAX_CAPABILITIES: usize = 48;
    let [mut next] = read(platform, CAPABILITY_LIST)?;
    for _ in 0..MAX_CAPABILITIES {
        let offset = next & !3;
        if usize::from(offset) < HEADER_WORDS * 4 {
            break;
        }
        let [id, following] = read(platform, offset)?;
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
    fn save(platform: &impl Platform, capability: u8, offset: u8) -> Result<Self, Fault> {
        let offset = capability
            .checked_add(offset)
            .ok_or(Fault::Reset("a PCI capability is cut off"))?;
        Ok(Self {
            offset,
            value: read(platform, offset)?,
        })
    }

    fn restore(&self, platform: &impl Platform) -> Result<(), Fault> {
        write(platform, self.offset, &self.value)
    }
}

/// MSI-X with its first table entry. The card uses no other, and the reset leaves them masked.
struct Messages {
    control: Setting,
    bar: Bar,
    table: usize,
    entry: [u32; 4],
}

impl Messages {
    fn save(platform: &impl Platform, capability: u8) -> Result<Option<Self>, Fault> {
        let control = Setting::save(platform, capability, 2)?;
        if u16::from_le_bytes(control.value) & MSI_X_ENABLED == 0 {
            return Ok(None);
        }
        let place = u32::from_le_bytes(read(platform, capability.saturating_add(4))?);
        let table = (place & !7) as usize;
        let bar =
            Bar::from_number(place & 7).filter(|bar| table + 16 <= platform.mapped_bytes(*bar));
        let bar = bar.ok_or(Fault::Reset("the MSI-X table is not mapped"))?;
        let entry = core::array::from_fn(|word| platform.read_register(bar, table + 4 * word));
        Ok(Some(Self {
            control,
            bar,
            table,
            entry,
        }))
    }

    /// The entry's mask bit is in its last word, so it is unmasked only when whole.
    fn restore(&self, platform: &impl Platform) -> Result<(), Fault> {
        for (offset, word) in (self.table..).step_by(4).zip(self.entry) {
            platform.write_register(self.bar, offset, word);
        }
        self.control.restore(platform)
    }
}

struct PciState {
    header: [[u8; 4]; HEADER_WORDS],
    /// Device Control and Link Control.
    express: Option<[Setting; 2]>,
    messages: Option<Messages>,
}

impl PciState {
    fn save(platform: &impl Platform) -> Result<Self, Fault> {
        let mut header = [[0; 4]; HEADER_WORDS];
        for (offset, word) in (0..).step_by(4).zip(&mut header) {
            *word = read(platform, offset)?;
        }
        let express = match find_capability(platform, EXPRESS)? {
            Some(at) => Some([
                Setting::save(platform, at, 0x08)?,
                Setting::save(platform, at, 0x10)?,
            ]),
            None => None,
        };
        let messages = match find_capability(platform, MSI_X)? {
            Some(at) => Messages::save(platform, at)?,
            None => None,
        };
        Ok(Self {
            header,
            express,
            messages,
        })
    }

    fn restore(&self, platform: &impl Platform) -> Result<(), Fault> {
        self.express
            .iter()
            .flatten()
            .try_for_each(|setting| setting.restore(platform))?;
        // Decoding is turned on only once the BARs are back.
        for (offset, word) in (0..)
            .step_by(4)
            .zip(&self.header)
            .filter(|(offset, _)| *offset != COMMAND)
        {
            write(platform, offset, word)?;
        }
        let [_, command, ..] = self.header;
        write(
            platform,
            COMMAND,
            &(u32::from_le_bytes(command) | MEMORY_SPACE | BUS_MASTER).to_le_bytes(),
        )?;
        self.messages
            .as_ref()
            .map_or(Ok(()), |messages| messages.restore(platform))
    }
}
