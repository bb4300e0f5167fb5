//! A hash table of fixed size in which each new entry takes the place of the oldest.
//!
//! Entries have ever-growing serial numbers, and a chain links each to an older one. A link to a
//! number that has been overwritten ends the chain, so nothing is ever unlinked.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;
use core::ops::Range;

#[derive(Debug)]
struct Slot<E> {
    older: u64,
    bucket: u32,
    entry: E,
}

#[derive(Debug)]
pub(super) struct Table<E> {
    slots: Vec<Slot<E>>,
    /// The newest entry of each chain. There are as many as slots, a power of two.
    chains: Vec<u64>,
    next: u64,
}

impl<E> Table<E> {
    pub fn new(capacity: u16) -> Result<Self, TryReserveError> {
        let capacity = usize::from(capacity).next_power_of_two();
        let (mut slots, mut chains) = (Vec::new(), Vec::new());
        slots.try_reserve_exact(capacity)?;
        chains.try_reserve_exact(capacity)?;
        chains.resize(capacity, 0);
        // From here, the 0 of an empty chain counts as overwritten.
        let next = 2 * capacity as u64;
        Ok(Self {
            slots,
            chains,
            next,
        })
    }

    #[inline(always)]
    pub fn capacity(&self) -> usize {
        self.chains.len()
    }

    /// The serial numbers of all entries, oldest first.
    #[inline(always)]
    pub fn serials(&self) -> Range<u64> {
        self.next - self.slots.len() as u64..self.next
    }

    #[inline(always)]
    fn index(&self, serial: u64) -> usize {
        serial as usize & self.capacity().wrapping_sub(1)
    }

    #[inline(always)]
    pub fn get_mut(&mut self, serial: u64) -> Option<&mut E> {
        let index = self.index(serial);
        Some(&mut self.slots.get_mut(index)?.entry)
    }

    /// The entries that may have `hash`, newest first, with their serial numbers.
    #[inline(always)]
    pub fn chain(&self, hash: u64) -> impl Iterator<Item = (u64, &E)> {
        let mut serial = self
            .chains
            .get(self.index(hash >> 48))
            .copied()
            .unwrap_or(0);
        let oldest = self.serials().start;
        core::iter::from_fn(move || {
            let slot = self
                .slots
                .get(self.index(serial))
                .filter(|_| serial >= oldest)?;
            Some((core::mem::replace(&mut serial, slot.older), &slot.entry))
        })
    }

    /// The entry that the next push will overwrite.
    #[inline(always)]
    pub fn next_to_go(&mut self) -> Option<&mut E> {
        self.get_mut(self.next)
    }

    /// Makes [`Self::next_to_go`] the newest entry.
    pub fn renew(&mut self) {
        let index = self.index(self.next);
        if let Some(bucket) = self.slots.get(index).map(|slot| slot.bucket) {
            let older = self.link(bucket);
            if let Some(slot) = self.slots.get_mut(index) {
                slot.older = older;
            }
        }
    }

    #[inline(always)]
    pub fn push(&mut self, hash: u64, entry: E) {
        let (index, bucket) = (self.index(self.next), self.index(hash >> 48) as u32);
        let older = self.link(bucket);
        let slot = Slot {
            older,
            bucket,
            entry,
        };
        match self.slots.get_mut(index) {
            Some(place) => *place = slot,
            // Within the capacity that was reserved.
            None => self.slots.push(slot),
        }
    }

    /// Puts the next serial number at the head of a chain, and returns the one that was there.
    #[inline(always)]
    fn link(&mut self, bucket: u32) -> u64 {
        let serial = self.next;
        self.next += 1;
        let head = self.chains.get_mut(bucket as usize);
        head.map_or(0, |head| core::mem::replace(head, serial))
    }
}
