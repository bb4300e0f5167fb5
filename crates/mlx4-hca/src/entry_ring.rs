//! A ring of events or completions, which the card writes and the host reads.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Acquire, Relaxed};

use connectx::entry::{ENTRY_BYTES, OWNER_BIT};
use connectx::number::RingSize;
use triomphe::Arc;

use crate::platform::DmaBuffer;

type Entry = [AtomicU32; ENTRY_BYTES / 4];

/// The start of a buffer.
pub struct EntryRing<B> {
    pub memory: Arc<B>,
    pub size: RingSize,
}

pub fn bytes(size: RingSize) -> usize {
    size.entries() as usize * ENTRY_BYTES
}

impl<B: DmaBuffer> EntryRing<B> {
    /// Makes every entry read as not yet written.
    pub fn new(memory: Arc<B>, size: RingSize) -> Self {
        let ring = Self { memory, size };
        for [.., owner] in ring.entries().iter().take(size.entries() as usize) {
            owner.store(OWNER_BIT.to_be(), Relaxed);
        }
        ring
    }

    /// The entry with this free-running count, once the card has written it.
    #[inline]
    pub fn get(&self, count: u32) -> Option<[u8; ENTRY_BYTES]> {
        let entry @ [.., owner] = self.entries().get(self.size.index(count))?;
        let is_written =
            (u32::from_be(owner.load(Acquire)) & OWNER_BIT != 0) == self.size.owner(count);
        is_written.then(|| zerocopy::transmute!(entry.each_ref().map(|word| word.load(Relaxed))))
    }

    #[inline]
    fn entries(&self) -> &[Entry] {
        self.memory.words().as_chunks().0
    }
}
