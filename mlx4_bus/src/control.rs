//! The device interface: open handles, and their requests from arrival to completion.

use core::sync::atomic::Ordering::SeqCst;
use core::sync::atomic::{AtomicBool, AtomicU32};

use mlx4_abi::ioctl::{DEVICE_INTERFACE, Error};
use mlx4_control::{Outcome, Session};
use mlx4_trace::StatFlags;
use wdk_sys::{GUID, STATUS_SUCCESS};

use crate::device::DeviceContext;
use crate::host::Host;
use crate::nt::shared::Shared;
use crate::nt::status::{Failure, Result};
use crate::settings;
use crate::wdf::device::Device;
use crate::wdf::file::FileEvents;
use crate::wdf::object::context_type;
use crate::wdf::queue::{self, ControlEvents, ManualQueue, Request};
use crate::wdf::work_item::{Job, WorkItem};

/// Lets programs find `device` and send it requests.
pub fn expose(device: Device) -> Result {
    queue::create_default::<DeviceContext>(device)?;
    device.create_interface(&GUID {
        Data1: DEVICE_INTERFACE.data1,
        Data2: DEVICE_INTERFACE.data2,
        Data3: DEVICE_INTERFACE.data3,
        Data4: DEVICE_INTERFACE.data4,
    })
}

/// The context of an open handle.
pub struct OpenHandle(Session<Host>);

context_type!(OpenHandle, c"MLX4_HANDLE");

/// The requests that wait for a MAD or a record. Each wake-up tries all of them again.
///
/// No lock is held while a request runs or completes. Instead, whoever parks a request looks
/// afterwards for a wake-up that it may have missed.
pub struct Requests {
    parked: ManualQueue,
    /// Those that the current pass has yet to try.
    retrying: ManualQueue,
    retry: WorkItem,
    wake_ups: AtomicU32,
    /// Something was parked since the last pass began.
    any_parked: AtomicBool,
    /// The adapter is in D0.
    may_wait: AtomicBool,
    removed: AtomicBool,
}

impl Requests {
    pub fn new(device: Device) -> Result<Self> {
        Ok(Self {
            parked: ManualQueue::new(device)?,
            retrying: ManualQueue::new(device)?,
            retry: WorkItem::new::<Retry>(device)?,
            wake_ups: AtomicU32::new(0),
            any_parked: AtomicBool::new(false),
            may_wait: AtomicBool::new(false),
            removed: AtomicBool::new(false),
        })
    }

    /// Lets requests wait, until [`end_waits`].
    pub fn let_wait(&self) {
        self.retry.enable();
        self.may_wait.store(true, SeqCst);
    }

    /// Fails every request from now on, so that programs close the handles that hold up removal.
    pub fn refuse_all(&self) {
        self.removed.store(true, SeqCst);
        self.wake();
    }

    /// Says that a waiting request may now be able to finish.
    pub fn wake(&self) {
        self.wake_ups.fetch_add(1, SeqCst);
        if self.any_parked.load(SeqCst) {
            self.retry.request();
        }
    }

    /// Parks a request that had nothing to return when the count of wake-ups was `seen`.
    fn park(&self, request: Request, seen: u32) {
        self.parked.park(request);
        self.any_parked.store(true, SeqCst);
        if !self.may_wait.load(SeqCst) {
            let error = if self.removed.load(SeqCst) {
                Error::REMOVED
            } else {
                Error::NOT_READY
            };
            while let Some(request) = self.parked.take() {
                request.complete(error.ntstatus(), 0);
            }
        } else if self.wake_ups.load(SeqCst) != seen {
            self.retry.request();
        }
    }
}

/// Gives each waiting request a last try, and fails those that still have nothing.
pub fn end_waits(device: &DeviceContext) {
    let requests = &device.host().requests;
    requests.retry.disable();
    requests.may_wait.store(false, SeqCst);
    Retry::run(device);
}

/// Runs `request`, and completes or parks it.
fn attempt(device: &DeviceContext, mut request: Request) {
    let requests = &device.host().requests;
    let seen = requests.wake_ups.load(SeqCst);
    match dispatch(device, &mut request) {
        Ok(Outcome::Done(length)) => request.complete(STATUS_SUCCESS, length),
        Ok(Outcome::Pending) => requests.park(request, seen),
        Err(error) => request.complete(error.ntstatus(), 0),
    }
}

fn dispatch(device: &DeviceContext, request: &mut Request) -> core::result::Result<Outcome, Error> {
    if device.host().requests.removed.load(SeqCst) {
        return Err(Error::REMOVED);
    }
    let handle = request.file::<OpenHandle>().ok_or(Error::UNKNOWN_CODE)?;
    let call = request
        .buffered()
        .map_err(|status| Error(status.cast_unsigned()))?;
    mlx4_control::dispatch(
        &device.adapter,
        &handle.0,
        device.host(),
        call.code,
        call.buffer,
        call.input_length,
        call.output_length,
    )
}

struct Retry;

impl Job for Retry {
    type Owner = DeviceContext;

    fn item(owner: &DeviceContext) -> &WorkItem {
        &owner.host().requests.retry
    }

    fn run(owner: &DeviceContext) {
        let requests = &owner.host().requests;
        requests.any_parked.store(false, SeqCst);
        while let Some(request) = requests.parked.take() {
            requests.retrying.park(request);
        }
        while let Some(request) = requests.retrying.take() {
            attempt(owner, request);
        }
    }
}

impl ControlEvents for DeviceContext {
    fn device_control(&self, request: Request) {
        attempt(self, request);
    }
}

impl FileEvents for DeviceContext {
    type File = OpenHandle;

    fn open(&self) -> Result<Shared<OpenHandle>> {
        let session = Session::new(&self.adapter).ok_or(Failure::no_memory("opening a session"))?;
        Shared::new(OpenHandle(session))
    }

    fn close(&self, handle: &OpenHandle) {
        handle.0.close(&self.adapter);
        // The framework misses a request that is between two queues just now.
        self.host().requests.wake();
    }
}

impl mlx4_control::Host for Host {
    fn slot(&self) -> Option<u8> {
        self.seat.slot().map(|slot| slot as u8)
    }

    fn flags(&self) -> u32 {
        self.seat.flags().bits()
    }

    fn set_flags(&self, flags: u32) {
        self.seat.set_flags(StatFlags::from_bits_truncate(flags));
    }

    fn registry_flags(&self) -> u32 {
        settings::stat_flags(self.services.driver).bits()
    }
}
