//! Decodes accesses to config space and the two BARs.

use std::ops::Range;

use crate::{
    Activity, BAR2_SIZE, Card, Host,
    card::Presence,
    dma::{PAGE, overlap, span},
    pci::{MSIX_PENDING, MSIX_TABLE, VECTORS},
    queue::FIRST_QUEUE_UAR,
    rule::{Checked, report},
};

pub const ERROR_BUFFER: Range<u64> = 0x1f020..0x1f060;
const HCR: Range<u64> = 0x80680..0x8069c;
const OWNERSHIP: u64 = 0x8069c;
const RESET: u64 = 0xf0010;
const FLASH_SEMAPHORE: u64 = 0xf03fc;
const TABLE: Range<u64> = MSIX_TABLE..MSIX_TABLE + 16 * VECTORS as u64;
const PENDING: Range<u64> = MSIX_PENDING..MSIX_PENDING + VECTORS as u64 / 8;
const CONFIG_GATEWAY: Range<u64> = 0x58..0x60;

const SEND_DOORBELL: u64 = 0x14;
const CQ_DOORBELL: u64 = 0x20;
const EQ_DOORBELLS: Range<u64> = 0x800..0x820;
/// Copies of a WQE alternate between the halves of a 512-byte BlueFlame register.
const BLUEFLAME_BUFFER: u64 = 256;

/// What an access that nothing answers reads as.
fn ones(size: u8) -> u64 {
    u64::MAX >> (64 - 8 * u32::from(size.clamp(1, 8)))
}

impl Card {
    /// Reads 1, 2 or 4 bytes of config space.
    pub fn config_read(&mut self, host: &mut dyn Host, offset: u16, size: u8) -> u32 {
        self.poll(host);
        report(host, avoid_gateway(offset, size));
        let value = match self.presence {
            Presence::Present | Presence::ResetBegins(_) => {
                self.pci.read(offset.into(), size.into())
            }
            Presence::ResetEnds(_) | Presence::Gone => ones(size) as u32,
        };
        host.observe(&Activity::ConfigRead {
            offset,
            size,
            value,
        });
        value
    }

    /// Writes 1, 2 or 4 bytes of config space.
    pub fn config_write(&mut self, host: &mut dyn Host, offset: u16, size: u8, value: u32) {
        self.poll(host);
        host.observe(&Activity::ConfigWrite {
            offset,
            size,
            value,
        });
        let outcome = avoid_gateway(offset, size).and_then(|()| {
            if self.answers(|| format!("a write of config space at {offset:#x}"))? {
                self.pci.write(offset.into(), size.into(), value);
                self.set_line(host, self.intx_pending);
                self.send_pending_messages(host)?;
            }
            Ok(())
        });
        report(host, outcome);
    }

    /// Reads `size` bytes of BAR 0 or 2, as a little-endian processor would load them.
    pub fn bar_read(&mut self, host: &mut dyn Host, bar: u8, offset: u64, size: u8) -> u64 {
        self.poll(host);
        self.statistics.register_reads += 1;
        let outcome = self.read_register(host, bar, offset, size);
        let value = report(host, outcome).unwrap_or(ones(size));
        host.observe(&Activity::RegisterRead {
            bar,
            offset,
            size,
            value,
        });
        value
    }

    /// Writes `size` bytes of BAR 0 or 2, as a little-endian processor would store them.
    pub fn bar_write(&mut self, host: &mut dyn Host, bar: u8, offset: u64, size: u8, value: u64) {
        self.poll(host);
        self.statistics.register_writes += 1;
        host.observe(&Activity::RegisterWrite {
            bar,
            offset,
            size,
            value,
        });
        let (clear_bar, clear) = self.config.profile.traits().clear_register;
        let outcome = self
            .decodes(bar, offset)
            .and_then(|decodes| match (decodes, bar, size) {
                (false, ..) => Ok(()),
                (true, _, 4 | 8) if (bar, offset) == (clear_bar, clear) => {
                    self.clear_interrupt(host, value.swap_bytes())
                }
                (true, _, 4) if (bar, offset) == (clear_bar, clear + 4) => {
                    self.clear_interrupt(host, (value as u32).swap_bytes().into())
                }
                (true, 0, 4) if offset.is_multiple_of(4) => {
                    self.write_control(host, offset, value as u32)
                }
                (true, 2, _) if offset < BAR2_SIZE => self.ring_doorbell(host, offset, size, value),
                _ => Err(no_register("write", bar, offset, size)),
            });
        report(host, outcome);
    }

    /// The BAR and the offset in it that a physical address falls in, for a host that does not
    /// decode addresses itself.
    pub fn decode_address(&self, address: u64) -> Option<(u8, u64)> {
        [(0, crate::BAR0_SIZE), (2, BAR2_SIZE)]
            .into_iter()
            .find_map(|(bar, size)| {
                let offset = address.checked_sub(self.pci.bar_address(bar))?;
                (offset < size).then_some((bar, offset))
            })
    }

    /// False for a card that is gone, which a driver cannot know beforehand.
    fn answers(&self, access: impl Fn() -> String) -> Checked<bool> {
        match self.presence {
            Presence::Present => Ok(true),
            Presence::Gone => Ok(false),
            _ => Err(violation!(
                AccessDuringReset,
                "{} came before the reset had ended",
                access()
            )),
        }
    }

    fn decodes(&self, bar: u8, offset: u64) -> Checked<bool> {
        let access = || format!("an access to BAR {bar} at {offset:#x}");
        if !self.answers(access)? {
            return Ok(false);
        }
        require!(
            self.pci.decodes_memory(),
            MemoryDecoding,
            "{} with memory decoding off",
            access()
        );
        require!(
            self.pci.bar_address(bar) != 0,
            MemoryDecoding,
            "{}, which has no address",
            access()
        );
        Ok(true)
    }

    fn read_register(
        &mut self,
        host: &mut dyn Host,
        bar: u8,
        offset: u64,
        size: u8,
    ) -> Checked<u64> {
        if !self.decodes(bar, offset)? {
            return Ok(ones(size));
        }
        if bar != 0 || size != 4 || !offset.is_multiple_of(4) {
            return Err(no_register("read", bar, offset, size));
        }
        let word_in = |range: Range<u64>| (offset - range.start) as usize / 4;
        let take =
            |semaphore: &mut bool| u32::from(std::mem::replace(semaphore, true)).swap_bytes();
        let value = match offset {
            OWNERSHIP => take(&mut self.owned),
            FLASH_SEMAPHORE if self.flash_update => 1u32.swap_bytes(),
            FLASH_SEMAPHORE => {
                self.chip.flash_touched = true;
                take(&mut self.chip.flash_semaphore)
            }
            _ if HCR.contains(&offset) => self.chip.hcr.read(word_in(HCR), host.now()).swap_bytes(),
            _ if ERROR_BUFFER.contains(&offset) => {
                self.error_word(word_in(ERROR_BUFFER)).swap_bytes()
            }
            _ if TABLE.contains(&offset) => {
                self.pci.vectors[word_in(TABLE) / 4].words[word_in(TABLE) % 4]
            }
            _ if PENDING.contains(&offset) => {
                let vectors = &self.pci.vectors[32 * word_in(PENDING)..][..32];
                vectors
                    .iter()
                    .rev()
                    .fold(0, |bits, vector| bits << 1 | u32::from(vector.pending))
            }
            _ => return Err(no_register("read", bar, offset, size)),
        };
        Ok(value.into())
    }

    fn error_word(&self, index: usize) -> u32 {
        if self.chip.dead {
            0xdead_0000 | index as u32
        } else {
            0
        }
    }

    fn write_control(&mut self, host: &mut dyn Host, offset: u64, value: u32) -> Checked {
        let big_endian = value.swap_bytes();
        match offset {
            OWNERSHIP => self.owned = value != 0,
            FLASH_SEMAPHORE => self.chip.flash_semaphore = value != 0,
            RESET => {
                require!(
                    big_endian & 1 != 0,
                    RegisterAccess,
                    "the reset register got {big_endian:#010x}"
                );
                require!(
                    !self.flash_update,
                    FlashUpdate,
                    "a reset while a flash update holds the semaphore"
                );
                self.statistics.resets += 1;
                self.presence = Presence::ResetBegins(host.now() + self.config.reset_delay);
                self.poll(host);
            }
            _ if HCR.contains(&offset) => {
                self.write_hcr(host, (offset - HCR.start) as usize / 4, big_endian)?
            }
            _ if TABLE.contains(&offset) => {
                let word = (offset - TABLE.start) as usize / 4;
                self.pci.vectors[word / 4].words[word % 4] = value;
                self.send_pending_messages(host)?;
            }
            _ => return Err(no_register("write", 0, offset, 4)),
        }
        Ok(())
    }

    fn ring_doorbell(&mut self, host: &mut dyn Host, offset: u64, size: u8, value: u64) -> Checked {
        let blueflame = offset.checked_sub(self.config.profile.traits().uar_bytes);
        // The WQE is in the ring as well, so of its copy only the first eight bytes matter.
        if blueflame.is_some() && size == 8 && !offset.is_multiple_of(BLUEFLAME_BUFFER) {
            return Ok(());
        }
        self.statistics.doorbells += 1;
        if self.chip.dead {
            return Ok(());
        }
        self.require_bus_master()?;
        let page = (offset / PAGE) as u32;
        let first_word = (value as u32).swap_bytes();
        if let Some(offset) = blueflame {
            require!(
                size == 8,
                RegisterAccess,
                "a BlueFlame write of {size} bytes"
            );
            return self.send_doorbell(host, (offset / PAGE) as u32, value.swap_bytes() as u32);
        }
        match (offset % PAGE, size) {
            (SEND_DOORBELL, 4) => self.send_doorbell(host, page, first_word),
            (CQ_DOORBELL, 8) => self.arm_cq(host, page, first_word, value.swap_bytes() as u32),
            (place, 4)
                if EQ_DOORBELLS.contains(&place)
                    && place.is_multiple_of(8)
                    && page < FIRST_QUEUE_UAR =>
            {
                self.eq_doorbell(
                    host,
                    4 * page + (place - EQ_DOORBELLS.start) as u32 / 8,
                    first_word,
                )
            }
            _ => Err(no_register("write", 2, offset, size)),
        }
    }
}

fn avoid_gateway(offset: u16, size: u8) -> Checked {
    let touched = overlap(&span(offset.into(), size.into()), &CONFIG_GATEWAY);
    require!(
        !touched,
        ConfigGateway,
        "an access of {size} bytes at {offset:#x}"
    );
    Ok(())
}

fn no_register(access: &str, bar: u8, offset: u64, size: u8) -> crate::Violation {
    violation!(
        RegisterAccess,
        "a {access} of {size} bytes at {offset:#x} in BAR {bar}"
    )
}
