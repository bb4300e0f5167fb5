//! The least host that the adapter runs on: one thread, the card model and a clock of its own.
//! That is fast enough for runs that would take minutes through the kernel host.

#![expect(missing_docs, reason = "only the tests beside it use it")]

use std::collections::BTreeMap;
use std::fmt;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::Duration;

use mlx4_adapter::{
    Adapter, Bar, ClientSlot, DmaBuffer, Fault, InterruptKind, Lock, Options, Platform,
    SERVICE_PERIOD, Severity, Signal,
};
use mlx4_card::{Assignment, Card, Config, DmaFault, Host, MsixMessage, Packet, Violation};
use mlx4_trace::{StatFlags, Tracer};

/// What surrounds the card.
#[derive(Default)]
pub struct Board {
    now: Duration,
    memory: BTreeMap<u64, Arc<[AtomicU32]>>,
    allocated_bytes: u64,
    interrupt: bool,
    wants_service: bool,
    pub largest_buffer: Option<usize>,
    /// The packets that the card has sent, end to end.
    pub sent: Vec<u8>,
    pub log: Vec<String>,
}

impl Board {
    fn locate(&self, address: u64, length: usize) -> Result<(&[AtomicU32], usize), DmaFault> {
        let (start, words) = self.memory.range(..=address).next_back().ok_or(DmaFault)?;
        let offset = (address - start) as usize;
        if offset + length <= words.len() * 4 {
            Ok((words, offset))
        } else {
            Err(DmaFault)
        }
    }

    pub fn dma_bytes(&self) -> usize {
        self.memory.values().map(|words| words.len() * 4).sum()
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
        panic!("{violation}\n{:#?}", self.log);
    }
}

struct Shared {
    hardware: Mutex<(Card, Board)>,
    adapter: OnceLock<Weak<Adapter<Bare>>>,
}

#[derive(Clone)]
pub struct Bare(Arc<Shared>);

impl Bare {
    pub fn with<R>(&self, action: impl FnOnce(&mut Card, &mut Board) -> R) -> R {
        let (card, board) = &mut *self
            .0
            .hardware
            .lock()
            .unwrap_or_else(|poisoned| poisoned.into_inner());
        action(card, board)
    }

    /// Moves the clock towards `until`, but not past the card's next deed, and takes interrupts.
    fn step(&self, until: Duration) {
        self.with(|card, board| {
            if !board.interrupt {
                board.now = card
                    .next_deadline()
                    .map_or(until, |next| next.min(until))
                    .max(board.now);
                card.poll(board);
            }
        });
        if self.with(|_, board| std::mem::take(&mut board.interrupt))
            && let Some(adapter) = self.0.adapter.get().and_then(Weak::upgrade)
        {
            adapter.interrupt();
            adapter.process_events();
        }
    }
}

pub struct Buffer {
    host: Bare,
    address: u64,
    words: Arc<[AtomicU32]>,
}

impl DmaBuffer for Buffer {
    fn bus_address(&self) -> u64 {
        self.address
    }

    fn words(&self) -> &[AtomicU32] {
        &self.words
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let user = self.host.with(|card, board| {
            board.memory.remove(&self.address);
            card.holds(self.address, self.words.len() as u64 * 4)
        });
        assert!(
            user.is_none() || std::thread::panicking(),
            "freed while the card has it: {user:?}"
        );
    }
}

pub struct Exclusive<T>(Mutex<T>);

impl<T: Send> Lock<T> for Exclusive<T> {
    fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        action(&mut self.0.try_lock().expect("the lock is not held already"))
    }
}

pub struct Flag(Bare, AtomicBool);

impl Signal for Flag {
    fn raise(&self) {
        self.1.store(true, Relaxed);
    }

    fn wait(&self, limit: Duration) {
        let until = self.0.uptime() + limit;
        while !self.1.swap(false, Relaxed) && self.0.uptime() < until {
            self.0.step(until);
        }
    }
}

impl Platform for Bare {
    type Dma = Buffer;
    type SpinLock<T: Send> = Exclusive<T>;
    type WaitLock<T: Send> = Exclusive<T>;
    type Signal = Flag;

    fn spin_lock<T: Send>(&self, value: T) -> Option<Exclusive<T>> {
        Some(Exclusive(Mutex::new(value)))
    }

    fn wait_lock<T: Send>(&self, value: T) -> Option<Exclusive<T>> {
        self.spin_lock(value)
    }

    fn signal(&self) -> Option<Flag> {
        Some(Flag(self.clone(), AtomicBool::new(false)))
    }

    fn allocate_dma(&self, bytes: usize) -> Option<Buffer> {
        self.with(|_, board| {
            board
                .largest_buffer
                .is_none_or(|largest| bytes <= largest)
                .then(|| {
                    let address = (5 << 32) + board.allocated_bytes;
                    // The gap leaves most buffers aligned to a page and to nothing more.
                    board.allocated_bytes += bytes as u64 + 4096;
                    let words: Arc<[_]> = (0..bytes / 4)
                        .map(|_| AtomicU32::new(0xdead_beef))
                        .collect();
                    board.memory.insert(address, words.clone());
                    Buffer {
                        host: self.clone(),
                        address,
                        words,
                    }
                })
        })
    }

    fn read_register(&self, bar: Bar, offset: usize) -> u32 {
        self.with(|card, board| card.bar_read(board, bar as u8, offset as u64, 4) as u32)
    }

    fn write_register(&self, bar: Bar, offset: usize, value: u32) {
        self.with(|card, board| card.bar_write(board, bar as u8, offset as u64, 4, value.into()));
    }

    fn write_register64(&self, bar: Bar, offset: usize, value: u64) {
        self.with(|card, board| card.bar_write(board, bar as u8, offset as u64, 8, value));
    }

    fn mapped_bytes(&self, _bar: Bar) -> usize {
        1 << 20
    }

    fn read_config(&self, offset: u8, bytes: &mut [u8]) -> bool {
        let value =
            self.with(|card, board| card.config_read(board, offset.into(), bytes.len() as u8));
        bytes.copy_from_slice(&value.to_le_bytes()[..bytes.len()]);
        true
    }

    fn write_config(&self, offset: u8, bytes: &[u8]) -> bool {
        let value = bytes
            .iter()
            .rev()
            .fold(0, |value, byte| value << 8 | u32::from(*byte));
        self.with(|card, board| card.config_write(board, offset.into(), bytes.len() as u8, value));
        true
    }

    fn uptime(&self) -> Duration {
        self.with(|_, board| board.now)
    }

    fn sleep(&self, time: Duration) {
        self.with(|_, board| board.now += time);
    }

    fn stall(&self, time: Duration) {
        self.sleep(time);
    }

    fn log(&self, _severity: Severity, message: fmt::Arguments<'_>) {
        let line = message.to_string();
        self.with(|_, board| board.log.push(line));
    }

    fn print(&self, text: &str) {
        self.log(Severity::Notice, format_args!("{text}"));
    }

    fn trace_flags(&self) -> Option<StatFlags> {
        None
    }

    fn trace_recorded(&self, _has_readers: bool) {}

    fn request_service(&self) {
        self.with(|_, board| board.wants_service = true);
    }

    fn set_timer(&self, _delay: Duration) {}

    fn request_restart(&self) {}

    fn notify(&self, _client: ClientSlot) {}
}

/// An adapter on its host.
pub struct Rig {
    pub adapter: Arc<Adapter<Bare>>,
    pub host: Bare,
    interrupt: InterruptKind,
}

impl Rig {
    pub fn new(config: Config, interrupt: InterruptKind) -> Self {
        let mut card = Card::new(config);
        let msix = (interrupt == InterruptKind::Message).then_some(MsixMessage {
            address: 0xfee0_0000,
            data: 0x51,
        });
        card.assign(&Assignment {
            bar0: 0xf000_0000,
            bar2: 0xe000_0000,
            msix,
        });
        let host = Bare(Arc::new(Shared {
            hardware: Mutex::new((card, Board::default())),
            adapter: OnceLock::new(),
        }));
        let adapter = Arc::new(
            Adapter::new(host.clone(), Tracer::new(256).unwrap(), Options::default()).unwrap(),
        );
        host.0.adapter.get_or_init(|| Arc::downgrade(&adapter));
        Self {
            adapter,
            host,
            interrupt,
        }
    }

    pub fn start(&self) -> Result<(), Fault> {
        self.adapter.start(self.interrupt)?;
        self.adapter
            .enable_events()
            .inspect_err(|_| self.adapter.stop())
    }

    /// Lets `time` pass, with interrupts, the service thread and its timer.
    pub fn run(&self, time: Duration) {
        let end = self.host.uptime() + time;
        let mut timer = self.host.uptime() + SERVICE_PERIOD;
        while self.host.uptime() < end {
            if self
                .host
                .with(|_, board| std::mem::take(&mut board.wants_service))
            {
                self.adapter.service();
            } else if self.host.uptime() >= timer {
                timer += SERVICE_PERIOD;
                self.adapter.service();
            } else {
                self.host.step(timer.min(end));
            }
        }
    }

    /// Releases the hardware, and checks that the card and its memory are given back.
    pub fn finish(&self) {
        self.adapter.release();
        self.host.with(|card, board| {
            assert_eq!(
                (card.is_owned(), board.dma_bytes()),
                (false, 0),
                "{:#?}",
                board.log
            )
        });
    }

    pub fn take_log(&self) -> Vec<String> {
        self.host.with(|_, board| std::mem::take(&mut board.log))
    }
}
