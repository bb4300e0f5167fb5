//! The least that runs the driver's `Adapter` in a Linux process, on one thread.
//!
//! What a post touches costs about what it does in the kernel: a spin lock, the
//! slot's flags, a clock read. The send doorbell is only noted, so that the card
//! model does its work outside the measured time.

use std::fmt;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use connectx::registers::SEND_DOORBELL;
use mlx4_adapter::{Adapter, Bar, ClientSlot, Lock, Platform, Severity, Signal};
use mlx4_card::{BAR0_SIZE, BAR2_SIZE};
use mlx4_trace::StatFlags;
use rustix::time::{ClockId, clock_gettime};
use spin::mutex::SpinMutex;

use crate::slot::{Memory, Slot};

/// With `HOOK` false the flags are a constant, so the compiler removes the trace hook.
pub struct Host<const HOOK: bool> {
    pub machine: Arc<Machine<HOOK>>,
    /// Behind a pointer, as the word in `g_stat` is.
    pub flags: Box<AtomicU32>,
    wake_ups: AtomicU32,
}

/// What the host shares with its signals.
pub struct Machine<const HOOK: bool> {
    pub slot: SpinMutex<Slot>,
    pub adapter: OnceLock<Weak<Adapter<Host<HOOK>>>>,
    send_doorbell: AtomicU32,
    skipped_ns: AtomicU64,
}

impl<const HOOK: bool> Machine<HOOK> {
    /// Lets the card work for at most `limit`, and delivers its interrupts.
    /// Returns the time that passed.
    pub fn run(&self, limit: Duration) -> Duration {
        let passed = {
            let mut slot = self.slot.lock();
            let Slot { card, bus } = &mut *slot;
            match self.send_doorbell.swap(0, Relaxed) {
                0 => {}
                value => card.bar_write(bus, 2, SEND_DOORBELL as u64, 4, value.into()),
            }
            let limit = if bus.interrupt_pending {
                Duration::ZERO
            } else {
                limit
            };
            slot.run(limit)
        };
        self.skipped_ns.fetch_add(passed.as_nanos() as u64, Relaxed);
        let interrupted = std::mem::take(&mut self.slot.lock().bus.interrupt_pending);
        let adapter = self.adapter.get().and_then(Weak::upgrade);
        if let Some(adapter) = adapter.filter(|_| interrupted) {
            adapter.interrupt();
            adapter.process_events();
        }
        passed
    }

    pub fn run_until(&self, mut limit: Duration, done: impl Fn() -> bool) {
        while !done() && !limit.is_zero() {
            limit -= self.run(limit);
        }
    }
}

impl<const HOOK: bool> Host<HOOK> {
    pub fn new() -> Self {
        Self {
            machine: Arc::new(Machine {
                slot: SpinMutex::new(Slot::new()),
                adapter: OnceLock::new(),
                send_doorbell: AtomicU32::new(0),
                skipped_ns: AtomicU64::new(0),
            }),
            flags: Box::default(),
            wake_ups: AtomicU32::new(0),
        }
    }

    #[inline(never)]
    fn write_to_card(&self, bar: Bar, offset: usize, size: u8, value: u64) {
        let Slot { card, bus } = &mut *self.machine.slot.lock();
        card.bar_write(bus, bar as u8, offset as u64, size, value);
    }
}

pub struct SpinLock<T>(SpinMutex<T>);

impl<T: Send> Lock<T> for SpinLock<T> {
    #[inline]
    fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        action(&mut self.0.lock())
    }
}

pub struct Event<const HOOK: bool> {
    machine: Arc<Machine<HOOK>>,
    raised: AtomicBool,
}

impl<const HOOK: bool> Signal for Event<HOOK> {
    fn raise(&self) {
        self.raised.store(true, Relaxed);
    }

    fn wait(&self, limit: Duration) {
        (self.machine).run_until(limit, || self.raised.swap(false, Relaxed));
    }
}

impl<const HOOK: bool> Platform for Host<HOOK> {
    type Dma = Memory;
    type SpinLock<T: Send> = SpinLock<T>;
    type WaitLock<T: Send> = SpinLock<T>;
    type Signal = Event<HOOK>;

    fn spin_lock<T: Send>(&self, value: T) -> Option<SpinLock<T>> {
        Some(SpinLock(SpinMutex::new(value)))
    }

    fn wait_lock<T: Send>(&self, value: T) -> Option<SpinLock<T>> {
        self.spin_lock(value)
    }

    fn signal(&self) -> Option<Event<HOOK>> {
        Some(Event {
            machine: self.machine.clone(),
            raised: AtomicBool::new(false),
        })
    }

    fn allocate_dma(&self, bytes: usize) -> Option<Memory> {
        Some(self.machine.slot.lock().bus.allocate(bytes))
    }

    fn read_register(&self, bar: Bar, offset: usize) -> u32 {
        let Slot { card, bus } = &mut *self.machine.slot.lock();
        card.bar_read(bus, bar as u8, offset as u64, 4) as u32
    }

    #[inline]
    fn write_register(&self, bar: Bar, offset: usize, value: u32) {
        if (bar, offset) == (Bar::Doorbells, SEND_DOORBELL) {
            self.machine.send_doorbell.store(value, Relaxed);
        } else {
            self.write_to_card(bar, offset, 4, value.into());
        }
    }

    fn write_register64(&self, bar: Bar, offset: usize, value: u64) {
        self.write_to_card(bar, offset, 8, value);
    }

    fn mapped_bytes(&self, bar: Bar) -> usize {
        match bar {
            Bar::Control => BAR0_SIZE as usize,
            Bar::Doorbells => BAR2_SIZE as usize,
        }
    }

    fn read_config(&self, offset: u8, bytes: &mut [u8]) -> bool {
        let Slot { card, bus } = &mut *self.machine.slot.lock();
        for (offset, piece) in (offset.into()..).step_by(4).zip(bytes.chunks_mut(4)) {
            let value = card.config_read(bus, offset, piece.len() as u8);
            piece.copy_from_slice(&value.to_le_bytes()[..piece.len()]);
        }
        true
    }

    fn write_config(&self, offset: u8, bytes: &[u8]) -> bool {
        let Slot { card, bus } = &mut *self.machine.slot.lock();
        for (offset, piece) in (offset.into()..).step_by(4).zip(bytes.chunks(4)) {
            let mut value = [0; 4];
            value[..piece.len()].copy_from_slice(piece);
            card.config_write(bus, offset, piece.len() as u8, u32::from_le_bytes(value));
        }
        true
    }

    fn uptime(&self) -> Duration {
        let now = clock_gettime(ClockId::Monotonic);
        let now_ns = now.tv_sec as u64 * 1_000_000_000 + now.tv_nsec as u64;
        Duration::from_nanos(now_ns + self.machine.skipped_ns.load(Relaxed))
    }

    fn sleep(&self, time: Duration) {
        self.machine.run_until(time, || false);
    }

    fn stall(&self, time: Duration) {
        self.sleep(time);
    }

    fn log(&self, severity: Severity, message: fmt::Arguments<'_>) {
        if severity == Severity::Failure {
            eprintln!("{message}");
        }
    }

    fn print(&self, text: &str) {
        eprint!("{text}");
    }

    #[inline]
    fn trace_flags(&self) -> Option<StatFlags> {
        HOOK.then(|| StatFlags::from_bits_retain(self.flags.load(Relaxed)))
    }

    /// What the driver does while its printer is at work or resting.
    fn trace_recorded(&self, _has_readers: bool) {
        self.wake_ups.fetch_add(1, SeqCst);
    }

    fn request_service(&self) {}

    fn set_timer(&self, _delay: Duration) {}

    fn request_restart(&self) {}

    fn notify(&self, _client: ClientSlot) {}
}
