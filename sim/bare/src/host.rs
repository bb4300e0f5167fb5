//! The platform and the sink.

use std::fmt::Arguments;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use connectx::registers::SEND_DOORBELL;
use kmdf::Passive;
use kmdf::sync::{Event, Revocable, ordered_write};
use mlx4_adapter::{Adapter, Severity, Sink, Work};
use mlx4_card::{BAR0_SIZE, BAR2_SIZE, Card};
use mlx4_hca::platform::{
    Bar, Clock, ConfigSpace, DmaAllocator, DmaBuffer, Platform, Register, Registers,
};

use crate::board::Board;

/// The host. Clones share it.
#[derive(Clone)]
pub struct Bare(pub(crate) Arc<Machine>);

pub(crate) struct Machine {
    hardware: Mutex<(Card, Board)>,
    /// A copy of the board's clock, which needs no lock.
    now_ns: AtomicU64,
    clock_cost: fn(),
    /// The send doorbells that the card has not heard yet, by the low bits of their QPN.
    doorbells: [AtomicU32; 32],
    pub adapter: Revocable<kmdf::Arc<Adapter<Bare>>>,
    /// By [`Work`].
    pub wanted: [AtomicBool; 2],
    pub timer: Mutex<Option<Duration>>,
    pub log: Mutex<Vec<String>>,
    pub restart_requests: AtomicU32,
}

impl Bare {
    pub(crate) fn new(card: Card, clock_cost: fn()) -> Self {
        Self(Arc::new(Machine {
            hardware: Mutex::new((card, Board::default())),
            now_ns: AtomicU64::new(0),
            clock_cost,
            doorbells: Default::default(),
            adapter: Revocable::empty(),
            wanted: Default::default(),
            timer: Mutex::default(),
            log: Mutex::default(),
            restart_requests: AtomicU32::new(0),
        }))
    }

    /// Gives access to the card, which has then heard every doorbell.
    pub fn with<R>(&self, action: impl FnOnce(&mut Card, &mut Board) -> R) -> R {
        let (card, board) = &mut *self
            .0
            .hardware
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        for rung in self
            .0
            .doorbells
            .iter()
            .filter(|value| value.load(Relaxed) != 0)
        {
            card.bar_write(
                board,
                SEND_DOORBELL.bar as u8,
                SEND_DOORBELL.offset as u64,
                4,
                rung.swap(0, Relaxed).into(),
            );
        }
        let result = action(card, board);
        self.0.now_ns.store(board.now.as_nanos() as u64, Relaxed);
        result
    }

    /// Moves the clock towards `until`, but not past the card's next action, and takes interrupts.
    pub(crate) fn step(&self, until: Duration) {
        let is_interrupted = self.with(|card, board| {
            if !board.interrupt {
                board.now = card
                    .next_deadline()
                    .map_or(until, |next| next.min(until))
                    .max(board.now);
                card.poll(board);
            }
            std::mem::take(&mut board.interrupt)
        });
        if is_interrupted {
            self.0.adapter.with(|adapter| {
                kmdf::above_dispatch(|| adapter.interrupt());
                adapter.process_events();
            });
        }
    }

    #[inline(never)]
    fn write(&self, register: Register, size: u8, value: u64) {
        self.with(|card, board| {
            card.bar_write(
                board,
                register.bar as u8,
                register.offset as u64,
                size,
                value,
            )
        });
    }
}

impl Platform for Bare {
    type Pci = Self;
}

impl Registers for Bare {
    fn read32(&self, register: Register) -> u32 {
        self.with(|card, board| {
            card.bar_read(board, register.bar as u8, register.offset as u64, 4) as u32
        })
    }

    #[inline(always)]
    fn write32(&self, register: Register, value: u32) {
        if register == SEND_DOORBELL {
            let place = &self.0.doorbells[(value >> 16) as usize % self.0.doorbells.len()];
            ordered_write(|| place.store(value, Relaxed));
        } else {
            self.write(register, 4, value.into());
        }
    }

    fn write64(&self, register: Register, value: u64) {
        self.write(register, 8, value);
    }

    fn mapped_bytes(&self, bar: Bar) -> usize {
        (if bar == Bar::Control {
            BAR0_SIZE
        } else {
            BAR2_SIZE
        }) as usize
    }
}

impl ConfigSpace for Bare {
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
}

impl Clock for Bare {
    #[inline]
    fn uptime(&self) -> Duration {
        (self.0.clock_cost)();
        Duration::from_nanos(self.0.now_ns.load(Relaxed))
    }

    fn sleep(&self, _: &Passive, time: Duration) {
        self.stall(time);
    }

    fn wait(&self, passive: &Passive, event: &Event, limit: Duration) {
        let until = self.uptime() + limit;
        while !event.wait(passive, Some(Duration::ZERO)) && self.uptime() < until {
            self.step(until);
        }
    }

    fn stall(&self, time: Duration) {
        self.with(|_, board| board.now += time);
    }
}

impl DmaAllocator for Bare {
    type Buffer = Buffer;

    fn allocate_dma(&self, _: &Passive, bytes: usize) -> Option<Buffer> {
        let (address, words) = self.with(|_, board| board.allocate(bytes))?;
        Some(Buffer {
            host: self.clone(),
            address,
            words,
            is_leaked: AtomicBool::new(false),
        })
    }
}

pub struct Buffer {
    host: Bare,
    address: u64,
    words: Arc<[AtomicU32]>,
    is_leaked: AtomicBool,
}

impl DmaBuffer for Buffer {
    #[inline]
    fn bus_address(&self) -> u64 {
        self.address
    }

    #[inline]
    fn words(&self) -> &[AtomicU32] {
        &self.words
    }

    fn leak(&self) {
        self.is_leaked.store(true, Relaxed);
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if *self.is_leaked.get_mut() || std::thread::panicking() {
            return;
        }
        assert!(Passive::current().is_some(), "freed under a spin lock");
        let user = self.host.with(|card, board| {
            board.memory.remove(&self.address);
            card.holds(self.address, self.words.len() as u64 * 4)
        });
        assert_eq!(user, None, "freed while the card has it");
    }
}

impl Sink for Bare {
    fn log(&self, _: Severity, message: Arguments<'_>) {
        self.0.log.lock().unwrap().push(message.to_string());
    }

    fn print(&self, text: &str) {
        self.log(Severity::Notice, format_args!("{text}"));
    }

    /// What the driver does while its printer is at work or resting.
    fn recorded(&self, _has_readers: bool) {
        // The driver pays this much while its printer is awake.
        static IS_PRINTER_ASLEEP: AtomicBool = AtomicBool::new(false);
        std::hint::black_box(IS_PRINTER_ASLEEP.load(SeqCst));
    }

    fn schedule(&self, work: Work) {
        self.0.wanted[work as usize].store(true, Relaxed);
    }

    fn set_timer(&self, delay: Duration) {
        *self.0.timer.lock().unwrap() = Some(self.uptime() + delay);
    }

    fn request_restart(&self) {
        self.0.restart_requests.fetch_add(1, Relaxed);
    }
}
