//! Big-endian access to the card's registers and to the memory that it shares with the host.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, fence};

use connectx::entry::{self, ENTRY_BYTES, OWNER_BIT, OWNER_WORD};

use crate::{Bar, DmaBuffer, Platform};

/// What every read of a missing card gives.
pub const ALL_ONES: u32 = u32::MAX;

pub trait Registers: Platform {
    fn read(&self, bar: Bar, offset: usize) -> u32 {
        let value = u32::from_be(self.read_register(bar, offset));
        fence(Acquire);
        value
    }

    /// The card sees every earlier store to memory before this one.
    #[inline]
    fn write(&self, bar: Bar, offset: usize, value: u32) {
        fence(Release);
        self.write_register(bar, offset, value.to_be());
    }

    fn write64(&self, bar: Bar, offset: usize, value: u64) {
        fence(Release);
        self.write_register64(bar, offset, value.to_be());
    }
}

impl<P: Platform> Registers for P {}

/// Offsets are in bytes. Whatever lies outside the buffer is not written, and not read.
pub trait Shared: DmaBuffer {
    fn bytes(&self) -> usize {
        size_of_val(self.words())
    }

    #[inline]
    fn words_from(&self, offset: usize) -> &[AtomicU32] {
        self.words().get(offset / 4..).unwrap_or_default()
    }

    /// Later reads see at least what the card had written before this word.
    #[inline]
    fn acquire(&self, offset: usize) -> u32 {
        self.words()
            .get(offset / 4)
            .map_or(0, |word| u32::from_be(word.load(Acquire)))
    }

    /// The card sees every earlier store before this one.
    #[inline]
    fn release(&self, offset: usize, value: u32) {
        if let Some(word) = self.words().get(offset / 4) {
            word.store(value.to_be(), Release);
        }
    }

    /// `offset` and the length are multiples of 4.
    #[inline]
    fn copy_in(&self, offset: usize, bytes: &[u8]) {
        for (word, from) in self.words_from(offset).iter().zip(bytes.as_chunks().0) {
            word.store(u32::from_ne_bytes(*from), Relaxed);
        }
    }

    #[inline]
    fn copy_out(&self, offset: usize, bytes: &mut [u8]) {
        let load = |word: &AtomicU32| word.load(Relaxed).to_ne_bytes();
        let words = self.words_from(offset);
        if (offset | bytes.len()).is_multiple_of(4) {
            bytes
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(words)
                .for_each(|(to, word)| *to = load(word));
        } else {
            let source = words.iter().flat_map(load).skip(offset % 4);
            bytes
                .iter_mut()
                .zip(source)
                .for_each(|(to, from)| *to = from);
        }
    }

    #[inline]
    fn array<const N: usize>(&self, offset: usize) -> [u8; N] {
        let mut bytes = [0; N];
        self.copy_out(offset, &mut bytes);
        bytes
    }

    fn zero(&self, offset: usize, bytes: usize) {
        self.words_from(offset)
            .iter()
            .take(bytes / 4)
            .for_each(|word| word.store(0, Relaxed));
    }
}

impl<D: DmaBuffer> Shared for D {}

/// The start of a buffer, as a ring of `ENTRIES` events or completions that the card writes.
pub struct EntryRing<const ENTRIES: u32>;

impl<const ENTRIES: u32> EntryRing<ENTRIES> {
    pub const ENTRIES: u32 = ENTRIES;
    pub const BYTES: usize = ENTRIES as usize * ENTRY_BYTES;

    pub fn offset(count: u32) -> usize {
        (count % ENTRIES) as usize * ENTRY_BYTES
    }

    /// Makes every entry read as not yet written.
    pub fn clear(memory: &impl DmaBuffer) {
        memory.zero(0, memory.bytes());
        (0..ENTRIES).for_each(|count| memory.release(Self::offset(count) + OWNER_WORD, OWNER_BIT));
    }

    pub fn is_written(memory: &impl DmaBuffer, count: u32) -> bool {
        entry::is_written(
            memory.acquire(Self::offset(count) + OWNER_WORD),
            count,
            ENTRIES,
        )
    }

    /// The entry with this free-running count, once the card has written it.
    pub fn get(memory: &impl DmaBuffer, count: u32) -> Option<[u8; ENTRY_BYTES]> {
        Self::is_written(memory, count).then(|| memory.array(Self::offset(count)))
    }
}
