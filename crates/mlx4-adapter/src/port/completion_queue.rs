//! The completion queue that both QPs of a port share.

use connectx::PAGE;
use connectx::entry::ENTRY_BYTES;
use connectx::registers::{COUNT_MASK, CQ_DOORBELL, CqArm};
use mlx4_stats::{Accumulator, Source};

use super::{RECEIVE_ENTRIES, SEND_ENTRIES};
use crate::hardware::{EntryRing, Registers, Shared};
use crate::{Bar, DmaBuffer, Platform};

pub type Ring = EntryRing<1024>;

const _: () = assert!(
    Ring::ENTRIES > 2 * (SEND_ENTRIES + RECEIVE_ENTRIES),
    "it cannot overflow"
);

const CONSUMED_RECORD: usize = Ring::BYTES;
const ARM_RECORD: usize = CONSUMED_RECORD + 4;

pub struct CompletionQueue<P: Platform> {
    pub memory: P::Dma,
    pub cqn: u32,
    /// A pass has left the rest, and the arming, to the service thread.
    pub has_backlog: bool,
    consumed: u32,
    reported: Accumulator,
    is_armed: bool,
    sequence: u32,
}

impl<P: Platform> CompletionQueue<P> {
    pub fn allocate(platform: &P) -> Option<Self> {
        Some(Self {
            memory: platform.allocate_dma(Ring::BYTES + PAGE)?,
            cqn: 0,
            has_backlog: false,
            consumed: 0,
            reported: Accumulator::new(Source::Wrapping(COUNT_MASK.count_ones())),
            is_armed: false,
            sequence: 0,
        })
    }

    /// Makes it as new, before it is handed to the card.
    pub fn reset(&mut self, cqn: u32) {
        Ring::clear(&self.memory);
        self.reported.advance(0);
        (self.cqn, self.consumed, self.sequence) = (cqn, 0, 1);
        (self.has_backlog, self.is_armed) = (false, false);
    }

    pub fn doorbell_record(&self) -> u64 {
        self.memory.bus_address() + CONSUMED_RECORD as u64
    }

    pub fn next_address(&self) -> u64 {
        self.memory.bus_address() + Ring::offset(self.consumed) as u64
    }

    pub fn note_event(&mut self) {
        self.is_armed = false;
        self.sequence = self.sequence.wrapping_add(1);
    }

    /// The card learns at once that the entry is free, before the work it stands for is reposted.
    pub fn take_entry(&mut self) -> Option<[u8; ENTRY_BYTES]> {
        let entry = Ring::get(&self.memory, self.consumed)?;
        self.consumed = self.consumed.wrapping_add(1);
        self.memory
            .release(CONSUMED_RECORD, self.consumed & COUNT_MASK);
        Some(entry)
    }

    /// Entries taken since the last call.
    pub fn progress(&mut self) -> u64 {
        self.reported.advance(self.consumed.into()).increase
    }

    /// Asks for an event at the next entry. Returns `false` if it was asked for already.
    pub fn arm(&mut self, platform: &P) -> bool {
        if core::mem::replace(&mut self.is_armed, true) {
            return false;
        }
        let arm = CqArm::new(self.cqn, self.sequence, self.consumed);
        self.memory.release(ARM_RECORD, arm.record);
        platform.write64(Bar::Doorbells, CQ_DOORBELL, arm.doorbell);
        true
    }
}
