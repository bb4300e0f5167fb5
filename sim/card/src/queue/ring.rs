//! The ring of 32-byte entries that EQs and CQs share.

use crate::{
    Card, Host,
    be::{field, put32},
    command::limits,
    dma::{self, Buffer},
    icm::Kind,
    rule::Checked,
};

pub type Entry = [u8; 32];

/// Producer and consumer counts are 24 bits wide.
pub const COUNT_MASK: u32 = 0xff_ffff;

pub struct Ring {
    pub buffer: Buffer,
    pub entries: u32,
    /// 32, or 64 with the entry in the second half.
    stride: u64,
    pub produced: u32,
    pub consumed: u32,
    pub ignores_overrun: bool,
}

impl Card {
    /// Makes the ring of an EQ or CQ context. Unless the driver says that it has `preset` the owner
    /// bits, the firmware marks the entries as not yet written.
    pub(super) fn create_ring(
        &self,
        host: &mut dyn Host,
        kind: Kind,
        context: &[u8],
        preset: bool,
    ) -> Checked<Ring> {
        let layout = &self.chip.icm.layout;
        let large = if kind == Kind::Eq {
            layout.large_eqes
        } else {
            layout.large_cqes
        };
        let stride = 32 << u8::from(large);
        let log_entries = field(context, 0x0c, 28, 24);
        require!(
            log_entries <= limits::LOG_CQES.into(),
            CommandParameter,
            "a ring of 2^{log_entries} entries"
        );
        require!(
            field(context, 0, 18, 18) == 0,
            NotModelled,
            "a collapsed queue"
        );
        let first_offset = u64::from(field(context, 0x08, 11, 5)) << 5;
        let buffer =
            self.ring_buffer(host, &context[0x18..], first_offset, stride << log_entries)?;
        let ring = Ring {
            buffer,
            entries: 1 << log_entries,
            stride,
            produced: 0,
            consumed: 0,
            ignores_overrun: field(context, 0, 17, 17) != 0,
        };
        require!(
            first_offset.is_multiple_of(stride),
            CommandParameter,
            "a ring of {stride}-byte entries at offset {first_offset:#x}"
        );
        for address in (0..ring.entries).map(|index| ring.address(index)) {
            if preset {
                let last = dma::read_word(host, "a ring", address + 28)?;
                require!(
                    last & 0x80 != 0,
                    OwnerBit,
                    "the new CQ's entry at {address:#x} looks written"
                );
            } else if kind == Kind::Eq && self.is_pro() {
                // What firmware 2.42.5000 leaves there. Both bytes have the owner bit.
                let fill = [[0xcc; 32], [0xee; 32]];
                let fill = &fill.as_flattened()[64 - stride as usize..];
                dma::write(host, "a ring", address + 32 - stride, fill)?;
            } else {
                dma::write(host, "a ring", address + 28, &[0, 0, 0, 0x80])?;
            }
        }
        Ok(ring)
    }
}

impl Ring {
    pub fn address(&self, count: u32) -> u64 {
        self.buffer
            .address(u64::from(count % self.entries + 1) * self.stride - 32)
    }

    /// How far the producer count is ahead of `count`.
    pub fn ahead_of(&self, count: u32) -> u32 {
        self.produced.wrapping_sub(count) & COUNT_MASK
    }

    pub fn waiting(&self) -> u32 {
        self.ahead_of(self.consumed)
    }

    pub fn is_full(&self) -> bool {
        self.waiting() >= self.entries && !self.ignores_overrun
    }

    pub fn consume_to(&mut self, count: u32) -> Checked {
        let (count, produced) = (count & COUNT_MASK, self.produced & COUNT_MASK);
        let possible = self.ahead_of(count) <= self.entries || self.ignores_overrun;
        require!(
            possible,
            ConsumerCount,
            "consumer count {count:#x}, with {produced:#x} entries produced"
        );
        self.consumed = count;
        Ok(())
    }

    /// Writes the next entry, and its owner bit last.
    pub fn push(&mut self, host: &mut dyn Host, mut entry: Entry) -> Checked {
        entry[31] |= u8::from(self.produced & self.entries != 0) << 7;
        let address = self.address(self.produced);
        self.produced = self.produced.wrapping_add(1);
        dma::write(host, "a ring entry", address, &entry[..28])?;
        dma::write(host, "a ring entry", address + 28, &entry[28..])
    }

    /// Fills in what a query shows of the ring: status, arming state and counts.
    pub fn describe(&self, context: &mut [u8], status: u8, state: u8) {
        context[0] = context[0] & 0x0f | status << 4;
        context[2] = context[2] & 0xf0 | state;
        put32(context, 0x28, self.consumed);
        put32(context, 0x2c, self.produced & COUNT_MASK);
    }
}
