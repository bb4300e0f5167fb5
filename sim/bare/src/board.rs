//! What surrounds the card: memory, the interrupt and the wire.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mlx4_card::{DmaFault, Host, MsixMessage, Packet, Violation};

/// What surrounds the card.
#[derive(Default)]
pub struct Board {
    pub(crate) now: Duration,
    pub(crate) memory: BTreeMap<u64, Arc<[AtomicU32]>>,
    pub(crate) interrupt: bool,
    allocated_bytes: u64,
    /// Larger DMA buffers are refused.
    pub largest_buffer: Option<usize>,
    /// The packets that the card has sent, end to end.
    pub sent: Vec<u8>,
}

impl Board {
    /// The DMA memory that is allocated or has been leaked.
    pub fn dma_bytes(&self) -> usize {
        self.memory.values().map(|words| words.len() * 4).sum()
    }

    pub(crate) fn allocate(&mut self, bytes: usize) -> Option<(u64, Arc<[AtomicU32]>)> {
        self.largest_buffer
            .is_none_or(|largest| bytes <= largest)
            .then(|| {
                let address = (5 << 32) + self.allocated_bytes;
                // The gap leaves most buffers aligned to a page and to nothing more.
                self.allocated_bytes += bytes as u64 + 4096;
                let words: Arc<[_]> = (0..bytes / 4)
                    .map(|_| AtomicU32::new(0xdead_beef))
                    .collect();
                self.memory.insert(address, words.clone());
                (address, words)
            })
    }

    fn locate(&self, address: u64, length: usize) -> Result<(&[AtomicU32], usize), DmaFault> {
        let (start, words) = self.memory.range(..=address).next_back().ok_or(DmaFault)?;
        let offset = (address - start) as usize;
        (offset + length <= words.len() * 4)
            .then_some((&**words, offset))
            .ok_or(DmaFault)
    }
}

impl Host for Board {
    fn now(&self) -> Duration {
        self.now
    }

    fn dma_read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), DmaFault> {
        let (words, start) = self.locate(address, buffer.len())?;
        for (at, byte) in (start..).zip(buffer) {
            *byte = words[at / 4].load(Relaxed).to_ne_bytes()[at % 4];
        }
        Ok(())
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaFault> {
        let (words, start) = self.locate(address, data.len())?;
        for (at, byte) in (start..).zip(data) {
            let mut word = words[at / 4].load(Relaxed).to_ne_bytes();
            word[at % 4] = *byte;
            words[at / 4].store(u32::from_ne_bytes(word), Relaxed);
        }
        Ok(())
    }

    fn message_interrupt(&mut self, _vector: u16, _message: MsixMessage) {
        self.interrupt = true;
    }

    fn line_interrupt(&mut self, asserted: bool) {
        self.interrupt |= asserted;
    }

    fn transmit(&mut self, packet: &Packet<'_>) {
        self.sent.extend_from_slice(packet.bytes);
    }

    fn violation(&mut self, violation: Violation) {
        panic!("the card model objects: {violation}");
    }
}
