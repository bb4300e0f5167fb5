//! One adapter's life: device add, Plug and Play, power and interrupts.

use core::ffi::c_void;
use core::ops::Range;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr};
use core::time::Duration;

use mlx4_adapter::{Adapter, Fault, InterruptKind, Options, SERVICE_PERIOD};
use mlx4_stats::Statistics;
use mlx4_trace::{SLOTS, Settings, SlotOwner, Tracer};
use wdk_sys::{
    STATUS_DEVICE_HARDWARE_ERROR, STATUS_INSUFFICIENT_RESOURCES, STATUS_IO_TIMEOUT,
    STATUS_NO_SUCH_DEVICE,
};

use crate::driver::Services;
use crate::hardware::Hardware;
use crate::host::Host;
use crate::nt::crash_dump::DumpSource;
use crate::nt::event_log::Severity;
use crate::nt::shared::Shared;
use crate::nt::status::{Failure, Result};
use crate::nt::time;
use crate::wdf::device::{Device, DeviceEvents, DeviceInit};
use crate::wdf::interrupt::{self, InterruptEvents};
use crate::wdf::object::context_type;
use crate::wdf::resources::Resources;
use crate::wdf::timer::{Timer, TimerEvents};
use crate::wdf::work_item::{Job, WorkItem};
use crate::{bus, control, settings};

/// The context of an adapter's function device. A `g_stat` slot points to it.
#[repr(C)]
pub struct DeviceContext {
    /// The adapter's counters. They come first, so that a debugger needs no types to find them.
    totals: AtomicPtr<Statistics>,
    pub adapter: Adapter<Host>,
    timer: Timer,
    told_of_no_slot: AtomicBool,
}

context_type!(DeviceContext, c"MLX4_ADAPTER");

impl DeviceContext {
    /// `EvtDriverDeviceAdd`. After a failure the framework deletes what was created.
    pub fn add(services: &Services, init: DeviceInit) -> Result {
        let settings = settings::load(services.driver, services.log);
        let this = init.create(|device| Self::new(services, device, &settings))?;
        let device = this.host().device;
        interrupt::create::<Self>(
            device,
            Some(settings.processor_affinity).filter(|&mask| mask != 0),
        )?;
        control::expose(device)?;
        services.reporter.add(&this)?;
        this.take_slot();
        Ok(())
    }

    // Kept out of line, so that the copies of the adapter leave the stack when it returns.
    #[inline(never)]
    fn new(services: &Services, device: Device, settings: &Settings) -> Result<Shared<Self>> {
        let timer = Timer::new::<Self>(device)?;
        let host = Host::new(services, device, settings.stat_flags)?;
        let tracer = Tracer::new(settings.trace_records)
            .map_err(|_| Failure::no_memory("allocating the TraceRecords ring"))?;
        tracer.set_show_keys(settings.show_keys);
        let options = Options {
            clear_counters: settings.clear_counters,
        };
        let this = Shared::new(Self {
            totals: AtomicPtr::default(),
            adapter: Adapter::new(host, tracer, options)
                .map_err(|_| Failure::no_memory("allocating the adapter"))?,
            timer,
            told_of_no_slot: AtomicBool::new(false),
        })?;
        this.totals
            .store(ptr::from_ref(this.adapter.statistics()).cast_mut(), Relaxed);
        Ok(this)
    }

    pub fn host(&self) -> &Host {
        self.adapter.platform()
    }

    fn take_slot(&self) {
        let ring = self.memory();
        let slot = self.host().seat.take(&SlotOwner {
            context: ptr::from_ref(self).cast_mut(),
            device: self.host().device.address() as *mut c_void,
            ring: ring.start as *mut c_void,
            ring_bytes: ring.len(),
        });
        self.adapter.tracer().set_slot(slot.map(|slot| slot as u8));
        if slot.is_none() && !self.told_of_no_slot.swap(true, Relaxed) {
            let message = format_args!(
                "no slot: all {SLOTS} slots of g_stat are taken, so this adapter does not trace"
            );
            self.host().report(Severity::Warning, message);
        }
    }

    fn leave_slot(&self) {
        self.adapter.tracer().set_slot(None);
        self.host().seat.leave(self.host().device);
    }

    /// Records hold uptime. This keeps their wall-clock time right when the clock is set.
    fn follow_clock(&self) {
        let boot = time::since_unix_epoch().saturating_sub(time::since_boot());
        self.adapter.tracer().set_boot_time(boot.as_nanos() as u64);
    }

    /// Reports a failure of this crate's own. The adapter reports the card's.
    fn report(&self, failure: &Failure) {
        let firmware = self.adapter.identity().firmware;
        self.host().report(
            Severity::Error,
            format_args!("{failure}; firmware {firmware}"),
        );
    }
}

impl DeviceEvents for DeviceContext {
    fn prepare_hardware(&self, resources: &Resources) -> Result {
        let hardware = Hardware::open(self.host().device, resources)
            .inspect_err(|failure| self.report(failure))?;
        self.host().hardware.replace(Some(hardware));
        Ok(())
    }

    fn d0_entry(&self) -> Result {
        let host = self.host();
        self.take_slot();
        self.follow_clock();
        let interrupt = host.hardware.with(|hardware| hardware.interrupt);
        self.adapter
            .start(interrupt.unwrap_or(InterruptKind::Line))
            .map_err(card_failure)?;
        host.service.enable();
        host.requests.let_wait();
        Ok(())
    }

    fn interrupts_enabled(&self) -> Result {
        self.adapter.enable_events().map_err(card_failure)?;
        self.timer.start();
        Ok(())
    }

    fn first_started(this: &Shared<Self>) -> Result {
        bus::enumerate(this).inspect_err(|failure| this.report(failure))
    }

    fn surprise_removed(&self) {
        self.host().requests.refuse_all();
    }

    fn disabling_interrupts(&self) {
        self.timer.stop();
        self.adapter.quiesce();
    }

    fn d0_exit(&self) {
        self.host().service.disable();
        self.adapter.stop();
        control::end_waits(self);
        self.leave_slot();
    }

    fn release_hardware(&self) {
        self.adapter.release();
        self.host().hardware.replace(None);
    }

    fn removing(&self) {
        bus::disconnect_all(self);
    }

    fn cleanup(&self) {
        self.host().services.reporter.remove(self);
        self.leave_slot();
    }
}

fn card_failure(fault: Fault) -> Failure {
    let status = match fault {
        Fault::NoMemory(_) => STATUS_INSUFFICIENT_RESOURCES,
        Fault::Timeout(_) => STATUS_IO_TIMEOUT,
        Fault::Gone(_) => STATUS_NO_SUCH_DEVICE,
        _ => STATUS_DEVICE_HARDWARE_ERROR,
    };
    Failure::new("starting the card", status)
}

impl InterruptEvents for DeviceContext {
    fn service(&self) -> bool {
        self.adapter.interrupt()
    }

    fn deferred(&self) {
        self.adapter.process_events();
    }
}

impl TimerEvents for DeviceContext {
    const PERIOD: Duration = SERVICE_PERIOD;

    fn tick(&self) {
        self.follow_clock();
        self.host().service.request();
    }
}

/// The adapter's passive-level work: the MAD agent, link polling and the watchdog.
pub struct Service;

impl Job for Service {
    type Owner = DeviceContext;

    fn item(owner: &DeviceContext) -> &WorkItem {
        &owner.host().service
    }

    fn run(owner: &DeviceContext) {
        owner.adapter.service();
    }
}

impl DumpSource for DeviceContext {
    /// The trace ring.
    fn memory(&self) -> Range<usize> {
        let ring = self.adapter.tracer().ring_memory().as_ptr_range();
        ring.start as usize..ring.end as usize
    }
}
