//! Windows, as the portable adapter sees it.

use core::fmt::Arguments;
use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicU32, fence};
use core::time::Duration;

use mlx4_adapter::{Bar, ClientSlot, DmaBuffer, Lock, Platform, Severity, Signal};
use mlx4_trace::StatFlags;

use crate::bus::Children;
use crate::control::Requests;
use crate::device::Service;
use crate::driver::Services;
use crate::hardware::Hardware;
use crate::log::Speaker;
use crate::nt::debugger::{self, Level};
use crate::nt::event::Event;
use crate::nt::removable::Removable;
use crate::nt::spin_lock::SpinLock;
use crate::nt::status::Result;
use crate::nt::{event_log, time};
use crate::stat::Seat;
use crate::wdf::device::Device;
use crate::wdf::dma::{CommonBuffer, DmaEnabler};
use crate::wdf::wait_lock::WaitLock;
use crate::wdf::work_item::WorkItem;

/// What one adapter needs of the system, and those whom it wakes.
pub struct Host {
    pub services: Services,
    pub device: Device,
    pub seat: Seat,
    pub hardware: Removable<Hardware>,
    dma: DmaEnabler,
    pub service: WorkItem,
    pub requests: Requests,
    pub children: Children,
}

impl Host {
    pub fn new(services: &Services, device: Device, flags: StatFlags) -> Result<Self> {
        Ok(Self {
            services: services.clone(),
            device,
            seat: Seat::new(flags),
            hardware: Removable::empty(),
            dma: DmaEnabler::new(device)?,
            service: WorkItem::new::<Service>(device)?,
            requests: Requests::new(device)?,
            children: Children::new(device)?,
        })
    }

    /// Tells the debugger and the event log.
    pub fn report(&self, severity: event_log::Severity, message: Arguments<'_>) {
        self.speaker()
            .report(self.device.event_log(), severity, message);
    }

    fn speaker(&self) -> Speaker {
        Speaker::Adapter(self.seat.last_slot())
    }
}

impl Platform for Host {
    type Dma = CommonBuffer;
    type SpinLock<T: Send> = SpinLock<T>;
    type WaitLock<T: Send> = WaitLock<T>;
    type Signal = Event;

    fn spin_lock<T: Send>(&self, value: T) -> Option<SpinLock<T>> {
        Some(SpinLock::new(value))
    }

    fn wait_lock<T: Send>(&self, value: T) -> Option<WaitLock<T>> {
        WaitLock::new(value).ok()
    }

    fn signal(&self) -> Option<Event> {
        Event::new().ok()
    }

    fn allocate_dma(&self, bytes: usize) -> Option<CommonBuffer> {
        self.dma.allocate(bytes).ok()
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
        time::sleep(duration);
    }

    fn stall(&self, duration: Duration) {
        time::stall(duration);
    }

    fn log(&self, severity: Severity, message: Arguments<'_>) {
        match severity {
            Severity::Failure => self.report(event_log::Severity::Error, message),
            Severity::Notice => self.speaker().say(Level::Visible, message),
            Severity::Debug => self.speaker().say(Level::Hidden, message),
        }
    }

    fn print(&self, text: &str) {
        debugger::print(Level::Visible, text.as_bytes());
    }

    #[inline]
    fn trace_flags(&self) -> Option<StatFlags> {
        // Without a slot the tracer records nothing, so one load can serve both cases.
        Some(self.seat.live_flags())
    }

    fn trace_recorded(&self, has_readers: bool) {
        // Otherwise every traced packet would retry the requests that wait for MADs.
        if has_readers {
            self.requests.wake();
        }
        // Either the reporter sees the record, or this sees that it wants waking.
        fence(SeqCst);
        self.services.reporter.wake();
    }

    fn request_service(&self) {
        self.service.request();
    }

    fn request_restart(&self) {
        self.device.fail_and_restart();
    }

    fn notify(&self, client: ClientSlot) {
        if !self.children.notify(client) {
            self.requests.wake();
        }
    }
}

impl DmaBuffer for CommonBuffer {
    fn bus_address(&self) -> u64 {
        self.bus_address()
    }

    fn words(&self) -> &[AtomicU32] {
        self.words()
    }
}

impl<T: Send> Lock<T> for SpinLock<T> {
    fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        self.with(action)
    }
}

impl<T: Send> Lock<T> for WaitLock<T> {
    fn with<R>(&self, action: impl FnOnce(&mut T) -> R) -> R {
        self.with(action)
    }
}

impl Signal for Event {
    fn raise(&self) {
        self.set();
    }

    fn wait(&self, limit: Duration) {
        self.wait(Some(limit));
    }
}
