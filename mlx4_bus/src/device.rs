//! One adapter's life: device add, Plug and Play, power and interrupts.

use core::ffi::c_void;
use core::ptr;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicPtr};

use kmdf::nt::image::DriverObject;
use kmdf::nt::time;
use kmdf::wdf::control::ControlEvents;
use kmdf::wdf::device::{Device, Recovery};
use kmdf::wdf::file::FileObject;
use kmdf::wdf::init::DeviceInit;
use kmdf::wdf::pnp::DeviceEvents;
use kmdf::wdf::request::Request;
use kmdf::wdf::resources::{InterruptKind, Resources};
use kmdf::wdf::timer::Timer;
use kmdf::{Arc, Error, Passive, Result, boxed, shared};
use mlx4_adapter::{CHECK_PERIOD, Options, Severity, Sink, Statistics, Work};
use mlx4_hca::Fault;

use mlx4_trace::{SLOTS, Settings, SlotOwner, SlotTable, Tracer};
use wdk_sys::{
    FILE_DEVICE_BUS_EXTENDER, STATUS_DEVICE_HARDWARE_ERROR, STATUS_INSUFFICIENT_RESOURCES,
    STATUS_IO_TIMEOUT, STATUS_NO_SUCH_DEVICE,
};

use crate::bus::{self, Children};
use crate::control::{self, Control, OpenHandle};
use crate::hardware::Hardware;
use crate::host::{Adapter, Host};
use crate::reporter::Reporter;
use crate::requests::Requests;
use crate::settings;
use crate::sink::DeviceSink;

const WORK: [Work; 2] = [Work::Agent, Work::Health];

/// What all adapters share.
#[derive(Clone)]
pub struct Services {
    pub driver: DriverObject,
    pub slots: &'static SlotTable<DeviceContext>,
    pub reporter: Arc<Reporter>,
}

/// The context of an adapter's function device. A `g_stat` slot points to it.
#[repr(C)]
pub struct DeviceContext {
    /// The adapter's counters. They come first, so that a debugger needs no types to find them.
    totals: AtomicPtr<Statistics>,
    adapter: Arc<Adapter>,
    sink: DeviceSink,
    options: Options,
    control: Control,
    children: Arc<Children>,
    services: Services,
    tick: Timer,
    told_of_no_slot: AtomicBool,
}

impl DeviceContext {
    /// `EvtDriverDeviceAdd`. After a failure the framework deletes what was created.
    pub fn add(
        passive: &Passive,
        services: &Services,
        settings: &Settings,
        mut init: DeviceInit<'_>,
    ) -> Result {
        init.set_device_type(FILE_DEVICE_BUS_EXTENDER);
        let added =
            init.create_with_control(|device| Self::new(passive, services, settings, device))?;
        let this = &added.context;
        let (for_isr, for_dpc) = (this.adapter.clone(), this.adapter.clone());
        added.create_interrupt(
            Some(settings.processor_affinity).filter(|&mask| mask != 0),
            move || for_isr.interrupt(),
            move || for_dpc.process_events(),
        )?;
        Self::connect(this, passive)?;
        control::expose(passive, &this.sink.device)?;
        services.reporter.add(passive, &this.adapter)?;
        this.take_slot();
        Ok(())
    }

    // Kept out of line, so that the copies of the adapter leave the stack when it returns.
    #[inline(never)]
    fn new(
        passive: &Passive,
        services: &Services,
        settings: &Settings,
        device: &Device,
    ) -> Result<Arc<Self>> {
        let requests = Requests::new(device)?;
        let (reporter, handles) = (services.reporter.wake.clone(), requests.wakers.clone());
        let sink = DeviceSink::new(device, settings.stat_flags, reporter, handles)?;
        let host = shared(Host::new(passive, device)?)?;
        let tracer = Tracer::new(settings.trace_records)
            .map_err(|_| Error::no_memory("allocating the TraceRecords ring"))?;
        tracer.set_show_keys(settings.show_keys);
        let options = Options {
            clear_counters: settings.clear_counters,
            port_types: settings.port_types,
            description: None,
        };
        let adapter = Adapter::new(host, boxed(sink.clone())?, tracer)
            .map_err(|_| Error::no_memory("allocating the adapter"))?;
        shared(Self {
            totals: AtomicPtr::new(ptr::from_ref(&*adapter.monitor().totals).cast_mut()),
            control: Control {
                adapter: adapter.clone(),
                image: services.driver.image_id(),
                slot: sink.slot.clone(),
                requests,
            },
            children: Children::new(passive, device, &adapter)?,
            adapter,
            sink,
            options,
            services: services.clone(),
            tick: Timer::periodic(device, CHECK_PERIOD)?,
            told_of_no_slot: AtomicBool::new(false),
        })
    }

    /// Gives the timers and work items their jobs.
    fn connect(this: &Arc<Self>, passive: &Passive) -> Result {
        let device = this.clone();
        this.tick.connect(passive, move || {
            device.follow_clock();
            device.sink.schedule(Work::Health);
        })?;
        for work in WORK {
            let adapter = this.adapter.clone();
            this.sink
                .item(work)
                .connect(passive, move |passive| adapter.work(passive, work))?;
        }
        let adapter = this.adapter.clone();
        this.sink
            .timer
            .connect(passive, move || adapter.timer_expired())?;
        let device = this.clone();
        this.control
            .requests
            .retry
            .connect(passive, move |passive| {
                let control = &device.control;
                control
                    .requests
                    .retry_due(|request| control.attempt(passive, request));
            })
    }

    fn take_slot(&self) {
        let ring = self.adapter.monitor().tracer.ring_memory();
        let slot = self.sink.slot.take(self.services.slots, || SlotOwner {
            context: ptr::from_ref(self).cast_mut(),
            device: self.sink.device.address() as *mut c_void,
            ring: ring.as_ptr().cast_mut().cast(),
            ring_bytes: size_of_val(ring),
        });
        self.adapter.monitor().set_slot(slot);
        if slot.is_none() && !self.told_of_no_slot.swap(true, Relaxed) {
            let message = format_args!(
                "no slot: all {SLOTS} slots of g_stat are taken, so this adapter does not trace"
            );
            self.sink.log(Severity::Warning, message);
        }
    }

    fn leave_slot(&self) {
        self.adapter.monitor().set_slot(None);
        self.sink.slot.leave(self.services.slots, &self.sink.device);
    }

    /// Records hold uptime. This keeps their wall-clock time right when the clock is set.
    fn follow_clock(&self) {
        let boot = time::since_unix_epoch().saturating_sub(time::since_boot());
        self.adapter
            .monitor()
            .tracer
            .set_boot_time(boot.as_nanos() as u64);
    }

    /// Reports a failure of this crate's own. The adapter reports the card's.
    fn report(&self, error: &Error) {
        let firmware = self.adapter.monitor().identity().firmware;
        self.sink.log(
            Severity::Failure,
            format_args!("{error}; firmware {firmware}"),
        );
    }
}

impl DeviceEvents for DeviceContext {
    fn prepare_hardware(&self, passive: &Passive, resources: &Resources<'_>) -> Result {
        let hardware =
            Hardware::open(passive, resources).inspect_err(|error| self.report(error))?;
        let interrupt = match hardware.interrupt {
            InterruptKind::Message => mlx4_hca::InterruptKind::Message,
            InterruptKind::Line => mlx4_hca::InterruptKind::Line,
        };
        self.adapter
            .attach(passive, hardware, interrupt)
            .map_err(card_failure)
    }

    fn d0_entry(&self, passive: &Passive) -> Result {
        self.take_slot();
        self.follow_clock();
        let description = settings::node_description(passive, self.sink.slot.last());
        self.adapter
            .start(
                passive,
                &Options {
                    description,
                    ..self.options
                },
            )
            .map_err(card_failure)?;
        WORK.into_iter()
            .for_each(|work| self.sink.item(work).enable());
        self.control.requests.begin_waits();
        Ok(())
    }

    fn interrupts_enabled(&self, passive: &Passive) -> Result {
        self.adapter.open(passive).map_err(card_failure)?;
        self.tick.start(CHECK_PERIOD);
        Ok(())
    }

    fn first_started(&self, passive: &Passive) -> Result {
        bus::enumerate(passive, &self.children).inspect_err(|error| self.report(error))
    }

    fn first_start_failed(&self, _: &Passive, _: Error) {
        // Otherwise the framework resets the card five more times, while an installer sees no problem.
        self.sink.device.set_failed(Recovery::None);
    }

    fn surprise_removed(&self, _: &Passive) {
        self.control.requests.refuse_all();
    }

    fn disabling_interrupts(&self, passive: &Passive) {
        self.tick.stop(passive);
        self.adapter.close(passive);
        self.sink.timer.stop(passive);
    }

    fn d0_exit(&self, passive: &Passive) {
        WORK.into_iter()
            .for_each(|work| self.sink.item(work).disable(passive));
        self.adapter.stop(passive);
        let control = &self.control;
        control
            .requests
            .end_waits(passive, |request| control.attempt(passive, request));
        self.leave_slot();
    }

    fn release_hardware(&self, passive: &Passive) {
        self.adapter.detach(passive);
    }

    fn removing(&self, passive: &Passive) {
        self.children.disconnect_all(passive);
    }

    fn cleanup(&self, passive: &Passive) {
        self.services.reporter.remove(passive, &self.adapter);
        self.leave_slot();
    }
}

impl ControlEvents for DeviceContext {
    type File = OpenHandle;

    fn open(&self, _: &Passive, object: FileObject) -> Result<Arc<OpenHandle>> {
        self.control.open(object)
    }

    fn device_control(&self, passive: &Passive, request: Request<OpenHandle>) {
        self.control.attempt(passive, request);
    }

    fn handle_closed(&self, passive: &Passive, handle: &OpenHandle) {
        self.control.handle_closed(passive, handle);
    }

    fn file_closed(&self, _: &Passive, handle: &OpenHandle) {
        self.control.file_closed(handle);
    }
}

fn card_failure(fault: Fault) -> Error {
    let status = match fault {
        Fault::NoMemory(_) => STATUS_INSUFFICIENT_RESOURCES,
        Fault::Timeout(..) => STATUS_IO_TIMEOUT,
        Fault::Gone(_) => STATUS_NO_SUCH_DEVICE,
        _ => STATUS_DEVICE_HARDWARE_ERROR,
    };
    Error::new("starting the card", status)
}
