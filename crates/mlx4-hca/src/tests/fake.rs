//! A card that takes every command at once, and keeps a list of them and a multicast table. The
//! simulator's tests hold the same objects to a strict model.

extern crate std;

use alloc::boxed::Box;
use alloc::collections::BTreeMap;
use alloc::string::{String, ToString};
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};
use core::time::Duration;
use std::sync::{Mutex, MutexGuard, mpsc};

use connectx::command::Opcode;
use connectx::query::FirmwareVersion;
use connectx::registers::{FLASH_SEMAPHORE, HCR, HCR_CONTROL, RESET};
use kmdf::Passive;
use kmdf::sync::Event;

use crate::platform::*;
use crate::{Arc, Fault, Function, Hca, InterruptKind, Sink};

#[derive(Default)]
pub struct State {
    pub now: Duration,
    /// Each command's opcode and input modifier.
    pub commands: Vec<(Opcode, u32)>,
    pub refuses: Option<Opcode>,
    pub hangs: Option<Opcode>,
    /// The next NOP says that it has begun, and lasts until a message comes.
    pub holds_nop: Option<(mpsc::Sender<()>, mpsc::Receiver<()>)>,
    pub is_flashing: bool,
    pub resets: u32,
    pub pci_command: u16,
    pub doorbells: Vec<u64>,
    pub multicast: BTreeMap<u32, Vec<u8>>,
    pub memory: BTreeMap<u64, std::sync::Arc<[AtomicU32]>>,
    pub failures: Vec<String>,
    hcr: [u32; 7],
    allocations: u64,
}

impl State {
    pub fn read(&self, address: u64, length: usize) -> Vec<u8> {
        let (start, words) = self.memory.range(..=address).next_back().unwrap();
        let bytes = words
            .iter()
            .flat_map(|word| word.load(Relaxed).to_ne_bytes());
        bytes
            .skip((address - start) as usize)
            .take(length)
            .collect()
    }

    pub fn write(&self, address: u64, bytes: &[u8]) {
        let (start, words) = self.memory.range(..=address).next_back().unwrap();
        for (word, from) in words[(address - start) as usize / 4..]
            .iter()
            .zip(bytes.as_chunks().0)
        {
            word.store(u32::from_ne_bytes(*from), Relaxed);
        }
    }

    fn execute(&mut self) {
        let [
            input_high,
            input_low,
            subject,
            output_high,
            output_low,
            _,
            control,
        ] = self.hcr;
        let join = |high, low| u64::from(high) << 32 | u64::from(low);
        let (input, output) = (join(input_high, input_low), join(output_high, output_low));
        let opcode = Opcode(control as u16 & 0xfff);
        self.commands.push((opcode, subject));
        if self.hangs == Some(opcode) {
            return;
        }
        let is_refused = self.refuses == Some(opcode);
        self.hcr[6] = control & 1 << 21 | u32::from(is_refused) << 25;
        let answer = |words: &[(u64, u32)]| {
            words
                .iter()
                .for_each(|(at, word)| self.write(output + at, &word.to_be_bytes()))
        };
        match opcode {
            _ if is_refused => {}
            Opcode::QUERY_FW => answer(&[(0, 0x0010_0002), (8, 3), (0x34, 0x1000), (0x38, 4)]),
            // Reserved: 64 QPs, 128 CQs, 4 EQs, 32 MTTs, 256 MPTs and 4 PDs. Entries as on ConnectX-3.
            Opcode::QUERY_DEV_CAP => answer(&[
                (0x10, 0x000e_0600),
                (0x18, 0x0016_0700),
                (0x1c, 0x0205),
                (0x20, 0x5000_0800),
                (0x34, 2),
                (0x50, 1008),
                (0x64, 0x4000_0000),
                (0x80, 0x0020_0100),
                (0x84, 0x0001_0040),
                (0x88, 0x0080_0080),
                (0x8c, 0x0080_0040),
                (0x90, 0x0008_0040),
                (0xa0, 0x100),
            ]),
            Opcode::SET_ICM_SIZE => self.hcr[3..5].copy_from_slice(&[0, 4]),
            // Groups collide unless their GIDs differ in the last byte but one.
            Opcode::MGID_HASH => self.hcr[4] = self.read(input, 16)[14].into(),
            Opcode::READ_MCG => self.write(
                output,
                self.multicast.get(&subject).map_or(&[], |entry| entry),
            ),
            Opcode::WRITE_MCG => drop(self.multicast.insert(subject, self.read(input, 64))),
            _ => {}
        }
    }
}

#[derive(Clone, Default)]
pub struct Fake(std::sync::Arc<Mutex<State>>);

impl Fake {
    pub fn state(&self) -> MutexGuard<'_, State> {
        self.0
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub fn function(&self) -> Arc<Function<Self>> {
        Function::new(
            Arc::new(self.clone()),
            self.clone(),
            InterruptKind::Message,
            Box::new(self.clone()),
        )
        .unwrap()
    }

    /// A running card, with the commands of its start forgotten.
    pub fn started() -> (Self, Arc<Hca<Self>>) {
        let fake = Self::default();
        let hca = Hca::start(&Passive::current().unwrap(), &fake.function()).unwrap();
        fake.take_commands();
        (fake, hca)
    }

    pub fn take_commands(&self) -> Vec<(Opcode, u32)> {
        core::mem::take(&mut self.state().commands)
    }

    pub fn take_opcodes(&self) -> Vec<Opcode> {
        self.take_commands()
            .into_iter()
            .map(|(opcode, _)| opcode)
            .collect()
    }

    pub fn has_memory_at(&self, address: u64) -> bool {
        self.state().memory.contains_key(&address)
    }
}

impl Platform for Fake {
    type Pci = Self;
}

impl Registers for Fake {
    fn read32(&self, register: Register) -> u32 {
        let state = self.state();
        let word = (0..7)
            .find(|index| HCR.word(*index) == register)
            .map(|index| state.hcr[index]);
        word.unwrap_or((register == FLASH_SEMAPHORE && state.is_flashing).into())
            .to_be()
    }

    fn write32(&self, register: Register, value: u32) {
        let (mut state, value) = (self.state(), u32::from_be(value));
        match (0..7).find(|index| HCR.word(*index) == register) {
            Some(index) => state.hcr[index] = value,
            None if register == RESET => (state.resets, state.hcr) = (state.resets + 1, [0; 7]),
            None if register.bar == Bar::Doorbells => state.doorbells.push(value.into()),
            None => {}
        }
        if register == HCR_CONTROL {
            state.execute();
            if let Some((begun, end)) = state.holds_nop.take() {
                drop(state);
                begun.send(()).unwrap();
                end.recv().unwrap();
            }
        }
    }

    fn write64(&self, _: Register, value: u64) {
        self.state().doorbells.push(u64::from_be(value));
    }

    fn mapped_bytes(&self, _: Bar) -> usize {
        1 << 20
    }
}

impl ConfigSpace for Fake {
    fn read_config(&self, offset: u8, bytes: &mut [u8]) -> bool {
        let word = match offset {
            0 => 0x1003_15b3,
            4 => self.state().pci_command.into(),
            _ => 0_u32,
        };
        bytes.copy_from_slice(&word.to_le_bytes()[..bytes.len()]);
        true
    }

    fn write_config(&self, offset: u8, bytes: &[u8]) -> bool {
        if offset == 4 {
            self.state().pci_command = u16::from_le_bytes([bytes[0], bytes[1]]);
        }
        true
    }
}

impl Clock for Fake {
    fn uptime(&self) -> Duration {
        self.state().now
    }

    fn sleep(&self, _: &Passive, time: Duration) {
        self.stall(time);
    }

    fn wait(&self, _: &Passive, _: &Event, limit: Duration) {
        self.stall(limit);
    }

    fn stall(&self, time: Duration) {
        self.state().now += time;
    }
}

pub struct Buffer {
    fake: Fake,
    address: u64,
    words: std::sync::Arc<[AtomicU32]>,
    is_leaked: AtomicBool,
}

impl DmaAllocator for Fake {
    type Buffer = Buffer;

    fn allocate_dma(&self, _: &Passive, bytes: usize) -> Option<Buffer> {
        let mut state = self.state();
        state.allocations += 1;
        let words: std::sync::Arc<[_]> = (0..bytes / 4)
            .map(|_| AtomicU32::new(0xdead_beef))
            .collect();
        let address = state.allocations << 32;
        state.memory.insert(address, words.clone());
        Some(Buffer {
            fake: self.clone(),
            address,
            words,
            is_leaked: AtomicBool::new(false),
        })
    }
}

impl DmaBuffer for Buffer {
    fn bus_address(&self) -> u64 {
        self.address
    }

    fn words(&self) -> &[AtomicU32] {
        &self.words
    }

    fn leak(&self) {
        self.is_leaked.store(true, Relaxed);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if !*self.is_leaked.get_mut() {
            self.fake.state().memory.remove(&self.address);
        }
    }
}

impl Sink for Fake {
    fn firmware_found(&self, _: FirmwareVersion) {}

    fn command_ended(&self, _: Opcode, _: Duration, _: bool) {}

    fn step_failed(&self, fault: Fault) {
        self.state().failures.push(fault.to_string());
    }

    fn notice(&self, _: core::fmt::Arguments<'_>) {}
}
