//! A driver that does, in safe code, what would be undefined behaviour with bare KMDF. The kernel
//! host stops on any of that, and `windows/wrappers.rs` checks what happens instead.

#![no_std]

extern crate wdk_panic;

#[cfg(feature = "compile-fail")]
mod compile_fail;

use core::sync::atomic::Ordering::Relaxed;
use core::time::Duration;

use kmdf::allocator::Pool;
use kmdf::nt::debugger::{Debugger, Level};
use kmdf::nt::guid;
use kmdf::nt::image::DriverObject;
use kmdf::nt::thread::Thread;
use kmdf::sync::{Event, SpinLock};
use kmdf::wdf::control::ControlEvents;
use kmdf::wdf::device::{Device, Recovery};
use kmdf::wdf::dma::DmaEnabler;
use kmdf::wdf::driver::Driver;
use kmdf::wdf::file::FileObject;
use kmdf::wdf::init::DeviceInit;
use kmdf::wdf::pnp::DeviceEvents;
use kmdf::wdf::queue::ManualQueue;
use kmdf::wdf::request::Request;
use kmdf::wdf::resources::Resources;
use kmdf::wdf::timer::Timer;
use kmdf::wdf::work_item::WorkItem;
use kmdf::wdk_sys::{_DPFLTR_TYPE, STATUS_PENDING};
use kmdf::{Arc, Error, Passive, Result, boxed, shared};

#[global_allocator]
static ALLOCATOR: Pool = Pool::NON_PAGED;

kmdf::driver_entry!(Careless);

macro_rules! say {
    ($($text:tt)*) => {
        Debugger(_DPFLTR_TYPE::DPFLTR_IHVNETWORK_ID).print_line(Level::Visible, format_args!($($text)*))
    };
}

const SECOND: Duration = Duration::from_secs(1);

/// It keeps its device's context until it unloads.
struct Careless(SpinLock<Option<Arc<Context>>>);

struct Context {
    device: Device,
    timer: Timer,
    item: WorkItem,
    queue: ManualQueue<()>,
    dma: DmaEnabler,
    released: Arc<Event>,
    thread: SpinLock<Option<Thread>>,
    file: SpinLock<Option<FileObject>>,
}

#[repr(align(256))]
struct Aligned(#[expect(dead_code, reason = "it gives the type a size")] u8);

impl Driver for Careless {
    const POOL_TAG: [u8; 4] = *b"Test";

    fn load(_: &Passive, _: DriverObject) -> Result<Self> {
        let aligned = boxed(Aligned(0))?;
        // Hidden from the optimiser, which would take the alignment for granted.
        let address = core::hint::black_box(&raw const *aligned).addr();
        say!("misaligned by {}", address % 256);
        Ok(Self(SpinLock::new(None)))
    }

    fn add_device(&self, passive: &Passive, init: DeviceInit<'_>) -> Result {
        let added = init.create_with_control(|device| Context::new(passive, device))?;
        let context = added.context;
        self.0.with(|kept| *kept = Some(context));
        Ok(())
    }

    fn unload(self, passive: &Passive) {
        let Some(kept) = self.0.with(Option::take) else {
            return;
        };
        kept.timer.start(Duration::ZERO);
        kept.item.request();
        passive.sleep(SECOND);
        kept.timer.stop(passive);
        kept.item.disable(passive);
        kept.device.set_failed(Recovery::Restart);
        kept.device.with_event_log(|_| say!("late event log"));
        let file = kept.file.with(Option::take);
        let request = (kept.queue.take()).or(file.and_then(|file| kept.queue.take_from(&file)));
        say!("late request: {}", request.is_some());
        for result in [
            kept.device.create_interface(passive, &guid(1)),
            kept.dma.allocate(passive, 8).map(drop),
            Timer::one_shot(&kept.device).map(drop),
        ] {
            let _ = result.inspect_err(|error| say!("late call: {error}"));
        }
    }
}

impl Context {
    fn new(passive: &Passive, device: &Device) -> Result<Arc<Self>> {
        let (timer, item) = (Timer::one_shot(device)?, WorkItem::new(device)?);
        timer.connect(passive, || say!("timer"))?;
        item.connect(passive, |_| say!("work item"))?;
        // The device has no context yet.
        timer.start(Duration::ZERO);
        item.enable();
        item.request();
        passive.sleep(SECOND);
        say!("context built");
        shared(Self {
            device: device.clone(),
            timer,
            item,
            queue: ManualQueue::new(device)?,
            dma: DmaEnabler::new(passive, device, 4096)?,
            released: shared(Event::new().ok_or(Error::no_memory("an event"))?)?,
            thread: SpinLock::new(None),
            file: SpinLock::new(None),
        })
    }
}

impl DeviceEvents for Context {
    fn prepare_hardware(&self, passive: &Passive, resources: &Resources<'_>) -> Result {
        let bar = resources.memory().next().ok_or(Error::no_memory("a BAR"))?;
        let (registers, buffer) = (bar.map(4096)?, self.dma.allocate(passive, 8)?);
        let released = self.released.clone();
        let thread = Thread::spawn(passive, move |passive| {
            released.wait(passive, None);
            passive.sleep(SECOND);
            say!("register {:#x}", registers.read32(0));
            drop(registers);
            passive.sleep(SECOND);
            say!(
                "buffer {:?}",
                buffer.words().first().map(|word| word.load(Relaxed))
            );
            SpinLock::new(()).with(|()| drop(buffer));
        })?;
        self.thread.with(|place| *place = Some(thread));
        Ok(())
    }

    fn first_started(&self, _: &Passive) -> Result {
        self.timer.start(SECOND);
        self.item.request();
        Ok(())
    }

    fn release_hardware(&self, _: &Passive) {
        say!("release hardware");
        self.released.set();
    }

    fn removing(&self, _: &Passive) {
        say!("removing");
    }

    fn cleanup(&self, _: &Passive) {
        say!("cleanup");
        drop(self.thread.with(Option::take));
    }
}

impl ControlEvents for Context {
    type File = ();

    fn open(&self, _: &Passive, object: FileObject) -> Result<Arc<()>> {
        self.file.with(|file| *file = Some(object));
        shared(())
    }

    fn device_control(&self, _: &Passive, mut request: Request<()>) {
        let Ok((code, room)) = request
            .buffered()
            .map(|call| (call.code, call.output_length))
        else {
            return;
        };
        match code {
            0 => request.complete(room),
            4 => request.complete(room + 1),
            8 => request.fail(STATUS_PENDING),
            _ => drop(request),
        }
    }
}
