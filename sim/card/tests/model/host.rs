//! A host that is just memory and a clock.

use std::{ops::Range, time::Duration};

use mlx4_card::{DmaFault, Fate, Host, MsixMessage, Packet, Violation};

/// Where the memory is on the bus.
pub const BASE: u64 = 0x40_0000_0000;
const SIZE: usize = 64 << 20;

#[derive(Default)]
pub struct TestHost {
    memory: Vec<u8>,
    pub now: Duration,
    pub messages: u32,
    pub line: bool,
    pub packets: Vec<(Fate, Vec<u8>)>,
    pub violations: Vec<Violation>,
}

impl TestHost {
    pub fn new() -> Self {
        Self {
            memory: vec![0; SIZE],
            ..Self::default()
        }
    }

    fn range(address: u64, length: usize) -> Result<Range<usize>, DmaFault> {
        let start = address.checked_sub(BASE).ok_or(DmaFault)? as usize;
        (start.saturating_add(length) <= SIZE)
            .then(|| start..start + length)
            .ok_or(DmaFault)
    }

    pub fn at(&mut self, address: u64, length: usize) -> &mut [u8] {
        &mut self.memory[Self::range(address, length).unwrap()]
    }

    pub fn store(&mut self, address: u64, words: &[u32]) {
        self.at(address, 4 * words.len())
            .copy_from_slice(&bytes(words));
    }

    pub fn load(&mut self, address: u64) -> u32 {
        mlx4_card::be::get32(self.at(address, 4), 0)
    }
}

pub fn bytes(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

impl Host for TestHost {
    fn now(&self) -> Duration {
        self.now
    }

    fn dma_read(&mut self, address: u64, buffer: &mut [u8]) -> Result<(), DmaFault> {
        buffer.copy_from_slice(&self.memory[Self::range(address, buffer.len())?]);
        Ok(())
    }

    fn dma_write(&mut self, address: u64, data: &[u8]) -> Result<(), DmaFault> {
        self.memory[Self::range(address, data.len())?].copy_from_slice(data);
        Ok(())
    }

    fn message_interrupt(&mut self, _vector: u16, _message: MsixMessage) {
        self.messages += 1;
    }

    fn line_interrupt(&mut self, asserted: bool) {
        self.line = asserted;
    }

    fn transmit(&mut self, packet: &Packet<'_>) {
        self.packets.push((packet.fate, packet.bytes.to_vec()));
    }

    fn violation(&mut self, violation: Violation) {
        self.violations.push(violation);
    }
}
