//! Windows, as the portable adapter sees it.

use core::fmt::Arguments;
use core::sync::atomic::AtomicU32;
use core::time::Duration;

use kmdf::nt::debugger::Level;
use kmdf::nt::time;
use kmdf::sync::{Event, Revocable, SpinLock, WaitLock};
use kmdf::wdf::device::{Device, Recovery};
use kmdf::wdf::dma::{CommonBuffer, DmaEnabler};
use kmdf::wdf::timer::Timer;
use kmdf::wdf::work_item::WorkItem;
use kmdf::{Arc, Passive, Result};
use mlx4_adapter::{Bar, ClientSlot, DmaBuffer, Lock, MAX_DMA_BYTES, Platform, Severity, Signal};
use mlx4_trace::StatFlags;

use crate::hardware::Hardware;
use crate::log::{self, DEBUGGER};
use crate::requests::{Topic, Wakers};
use crate::slot::SlotClaim;
use crate::wake::{ChildWake, ReporterWake};

/// The `Platform` for Windows.
pub struct Host {
    pub device: Device,
    pub slot: SlotClaim,
    pub hardware: Revocable<Hardware>,
    dma: DmaEnabler,
    pub service: WorkItem,
    pub mad_timer: Timer,
    reporter: Arc<ReporterWake>,
    handles: Arc<Wakers>,
    pub children: ChildWake,
}

impl Host {
    pub fn new(
        passive: &Passive,
        device: &Device,
        flags: StatFlags,
        reporter: Arc<ReporterWake>,
        handles: Arc<Wakers>,
    ) -> Result<Self> {
        Ok(Self {
            device: device.clone(),
            slot: SlotClaim::new(flags),
            hardware: Revocable::empty(),
            dma: DmaEnabler::new(passive, device, MAX_DMA_BYTES)?,
            service: WorkItem::new(device)?,
            mad_timer: Timer::one_shot(device)?,
            reporter,
            handles,
            children: ChildWake::new(device)?,
        })
    }

    /// Tells the debugger and the event log.
    pub fn report(&self, severity: log::Severity, message: Arguments<'_>) {
        log::print(self.slot.last(), Level::Visible, message);
        self.device
            .with_event_log(|log| log.write(severity as u32, message));
    }
}

/// One of the `kmdf` crate's types, as the adapter's traits want it.
pub struct Nt<T>(T);

/// The adapter's waits cannot fail, so one at a raised IRQL stops the system, as Windows would.
#[expect(clippy::expect_used)]
fn passive() -> Passive {
    Passive::current().expect("a wait above PASSIVE_LEVEL")
}

impl Platform for Host {
    type Dma = Nt<CommonBuffer>;
    type SpinLock<T: Send> = Nt<SpinLock<T>>;
    type WaitLock<T: Send> = Nt<WaitLock<T>>;
    type Signal = Nt<Event>;

    fn spin_lock<T: Send>(&self, value: T) -> Option<Self::SpinLock<T>> {
        Some(Nt(SpinLock::new(value)))
    }

    fn wait_lock<T: Send>(&self, value: T) -> Option<Self::WaitLock<T>> {
        WaitLock::new(value).map(Nt)
    }

    fn signal(&self) -> Option<Self::Signal> {
        Event::new().map(Nt)
    }

    fn allocate_dma(&self, bytes: usize) -> Option<Self::Dma> {
        self.dma.allocate(&Passive::current()?, bytes).ok().map(Nt)
    }

    fn read_register(&self, bar: Bar, offset: usize) -> u32 {
        self.hardware
            .with(|hardware| hardware.bar(bar).read32(offset))
            .unwrap_or(u32::MAX)
    }

    fn write_register(&self, bar: Bar, offset: usize, value: u32) {
        self.hardware
            .with(|hardware| hardware.bar(bar).write32(offset, value));
    }

    fn write_register64(&self, bar: Bar, offset: usize, value: u64) {
        self.hardware
            .with(|hardware| hardware.bar(bar).write64(offset, value));
    }

    fn mapped_bytes(&self, bar: Bar) -> usize {
        self.hardware
            .with(|hardware| hardware.bar(bar).length())
            .unwrap_or(0)
    }

    fn read_config(&self, offset: u8, bytes: &mut [u8]) -> bool {
        self.hardware
            .with(|hardware| hardware.config.read(offset.into(), bytes))
            .unwrap_or(false)
    }

    fn write_config(&self, offset: u8, bytes: &[u8]) -> bool {
        self.hardware
            .with(|hardware| hardware.config.write(offset.into(), bytes))
            .unwrap_or(false)
    }

    fn uptime(&self) -> Duration {
        time::since_boot()
    }

    fn sleep(&self, duration: Duration) {
        passive().sleep(duration);
    }

    fn stall(&self, duration: Duration) {
        time::stall(duration);
    }

    fn log(&self, severity: Severity, message: Arguments<'_>) {
        match severity {
            Severity::Failure => self.report(log::Severity::Error, message),
            Severity::Notice => log::print(self.slot.last(), Level::Visible, message),
            Severity::Debug => log::print(self.slot.last(), Level::Hidden, message),
        }
    }

    fn print(&self, text: &str) {
        DEBUGGER.print(Level::Visible, text.as_bytes());
    }

    #[inline]
    fn trace_flags(&self) -> Option<StatFlags> {
        // Without a slot the tracer records nothing, so one load can serve both cases.
        Some(self.slot.live_flags())
    }

    fn trace_recorded(&self, has_readers: bool) {
        if has_readers {
            self.handles.wake(Topic::Records);
        }
        self.reporter.recorded();
    }

    fn request_service(&self) {
        self.service.request();
    }

    fn set_timer(&self, delay: Duration) {
        self.mad_timer.start(delay);
    }

    fn request_restart(&self) {
        self.device.set_failed(Recovery::Restart);
    }

    fn notify(&self, client: ClientSlot) {
        if !self.children.notify(client) {
            self.handles.wake(Topic::Client(client));
        }
    }
}

impl DmaBuffer for Nt<CommonBuffer> {
    fn bus_address(&self) -> u64 {
        self.0.bus_address()
    }

    fn words(&self) -> &[AtomicU32] {
        self.0.words()
    }
}

impl<T: Send> Lock<T> for Nt<SpinLock<T>> {
    #[allow(unsafe_code)]
    fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        // SAFETY: only the portable crates call this, and they have no `Passive`.
        unsafe { self.0.with_unchecked(action) }
    }
}

impl<T: Send> Lock<T> for Nt<WaitLock<T>> {
    fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        self.0.with(&passive(), action)
    }
}

impl Signal for Nt<Event> {
    fn raise(&self) {
        self.0.set();
    }

    fn wait(&self, limit: Duration) {
        self.0.wait(&passive(), Some(limit));
    }
}
