//! Reading and writing the memory that the card shares with the host.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::{Relaxed, Release};

use crate::fault::Fault;
use crate::platform::DmaBuffer;

const OUTSIDE: Fault = Fault::Invalid("an access lies outside its DMA buffer");

/// Access by byte offsets. What would reach outside the buffer is refused whole.
pub trait Access: DmaBuffer {
    /// The buffer's size.
    #[inline]
    fn length(&self) -> usize {
        size_of_val(self.words())
    }

    /// The words that hold `bytes` bytes from `offset`. Both are multiples of 4.
    #[inline(always)]
    fn span(&self, offset: usize, bytes: usize) -> Result<&[AtomicU32], Fault> {
        let is_aligned = (offset | bytes).is_multiple_of(4);
        let span = self.words().get(offset / 4..offset / 4 + bytes / 4);
        span.filter(|_| is_aligned).ok_or(OUTSIDE)
    }

    /// Stores a big-endian word. The card sees every earlier store before this one.
    #[inline(always)]
    fn publish(&self, offset: usize, value: u32) -> Result<(), Fault> {
        self.words()
            .get(offset / 4)
            .ok_or(OUTSIDE)?
            .store(value.to_be(), Release);
        Ok(())
    }

    /// Stores whole words.
    #[inline(always)]
    fn write(&self, offset: usize, bytes: &[u8]) -> Result<(), Fault> {
        for (word, from) in self
            .span(offset, bytes.len())?
            .iter()
            .zip(bytes.as_chunks().0)
        {
            word.store(u32::from_ne_bytes(*from), Relaxed);
        }
        Ok(())
    }

    /// Fills `bytes` from any offset.
    #[inline(always)]
    fn read(&self, offset: usize, bytes: &mut [u8]) -> Result<(), Fault> {
        let load = |word: &AtomicU32| word.load(Relaxed).to_ne_bytes();
        let skipped = offset % 4;
        let words = self.span(
            offset - skipped,
            (skipped + bytes.len()).next_multiple_of(4),
        )?;
        if (offset | bytes.len()).is_multiple_of(4) {
            bytes
                .as_chunks_mut()
                .0
                .iter_mut()
                .zip(words)
                .for_each(|(to, word)| *to = load(word));
        } else {
            let source = words.iter().flat_map(load).skip(skipped);
            bytes
                .iter_mut()
                .zip(source)
                .for_each(|(to, from)| *to = from);
        }
        Ok(())
    }

    /// Clears whole words.
    fn zero(&self, offset: usize, bytes: usize) -> Result<(), Fault> {
        self.span(offset, bytes)?
            .iter()
            .for_each(|word| word.store(0, Relaxed));
        Ok(())
    }
}

impl<B: DmaBuffer> Access for B {}
