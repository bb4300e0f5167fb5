//! The card model with its memory, its interrupt and a clock that skips waits.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use mlx4_adapter::DmaBuffer;
use mlx4_card::{Assignment, Card, Config, DmaFault, Host, MsixMessage, Packet, Violation};

const FIRST_BUS_ADDRESS: u64 = 1 << 32;

#[derive(Clone)]
pub struct Memory {
    bus_address: u64,
    words: Arc<[AtomicU32]>,
}

impl DmaBuffer for Memory {
    fn bus_address(&self) -> u64 {
        self.bus_address
    }

    fn words(&self) -> &[AtomicU32] {
        &self.words
    }
}

/// What the card sees of its host.
#[derive(Default)]
pub struct Bus {
    /// By bus address. Nothing is ever freed.
    memory: BTreeMap<u64, Memory>,
    pub now: Duration,
    pub interrupt_pending: bool,
    pub violation: Option<Violation>,
}

impl Bus {
    pub fn allocate(&mut self, bytes: usize) -> Memory {
        let end = |last: &Memory| last.bus_address + size_of_val(last.words()) as u64;
        let memory = Memory {
            bus_address: self.memory.values().last().map_or(FIRST_BUS_ADDRESS, end),
            words: (0..bytes / 4).map(|_| AtomicU32::new(0)).collect(),
        };
        self.memory.insert(memory.bus_address, memory.clone());
        memory
    }

    /// The word and the position in it of each of `len` bytes.
    fn bytes(
        &self,
        address: u64,
        len: usize,
    ) -> Result<impl Iterator<Item = (&AtomicU32, usize)>, DmaFault> {
        let (start, memory) = self.memory.range(..=address).last().ok_or(DmaFault)?;
        let offset = (address - start) as usize;
        if offset + len > size_of_val(memory.words()) {
            return Err(DmaFault);
        }
        Ok((offset..offset + len).map(|at| (&memory.words[at / 4], at % 4)))
    }
}

impl Host for Bus {
    fn now(&self) -> Duration {
        self.now
    }

    fn dma_read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), DmaFault> {
        for ((word, position), byte) in self.bytes(address, buffer.len())?.zip(buffer) {
            *byte = word.load(Relaxed).to_ne_bytes()[position];
        }
        Ok(())
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaFault> {
        for ((word, position), byte) in self.bytes(address, data.len())?.zip(data) {
            let mut bytes = word.load(Relaxed).to_ne_bytes();
            bytes[position] = *byte;
            word.store(u32::from_ne_bytes(bytes), Relaxed);
        }
        Ok(())
    }

    fn message_interrupt(&mut self, _vector: u16, _message: MsixMessage) {
        self.interrupt_pending = true;
    }

    fn line_interrupt(&mut self, asserted: bool) {
        self.interrupt_pending |= asserted;
    }

    fn transmit(&mut self, _packet: &Packet<'_>) {}

    fn violation(&mut self, violation: Violation) {
        self.violation.get_or_insert(violation);
    }
}

/// A ConnectX-3 with MSI-X.
pub struct Slot {
    pub card: Card,
    pub bus: Bus,
}

impl Slot {
    pub fn new() -> Self {
        let mut card = Card::new(Config::default());
        card.assign(&Assignment {
            bar0: 0xe000_0000,
            bar2: 0xd000_0000,
            msix: Some(MsixMessage {
                address: 0xfee0_0000,
                data: 0x41,
            }),
        });
        let bus = Bus::default();
        Self { card, bus }
    }

    /// Lets the card work for `limit`, or until it has something new to do if that is sooner.
    /// Returns the time that passed.
    pub fn run(&mut self, limit: Duration) -> Duration {
        let next = self.card.next_deadline();
        let step = next.map_or(limit, |at| at.saturating_sub(self.bus.now).min(limit));
        self.bus.now += step;
        self.card.poll(&mut self.bus);
        step
    }
}
