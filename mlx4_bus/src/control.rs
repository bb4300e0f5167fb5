//! The device interface: open handles, and their requests from arrival to completion.

use kmdf::nt::image::ImageId;
use kmdf::wdf::device::Device;
use kmdf::wdf::file::FileObject;
use kmdf::wdf::request::Request;
use kmdf::{Arc, Passive, Result, shared};
use mlx4_abi::ioctl::status::Status;
use mlx4_abi::ioctl::{DEVICE_INTERFACE, Error};
use mlx4_adapter::Wake;
use mlx4_adapter::ioctl::{self, Buffer, Call, Outcome, Session};
use mlx4_trace::StatFlags;
use wdk_sys::GUID;

use crate::host::{Adapter, Host};
use crate::requests::{Requests, Waker};
use crate::settings;
use crate::slot::SlotClaim;

/// Lets programs find `device`.
pub fn expose(passive: &Passive, device: &Device) -> Result {
    let class = GUID {
        Data1: DEVICE_INTERFACE.data1,
        Data2: DEVICE_INTERFACE.data2,
        Data3: DEVICE_INTERFACE.data3,
        Data4: DEVICE_INTERFACE.data4,
    };
    device.create_interface(passive, &class)
}

/// The context of an open handle.
pub struct OpenHandle {
    session: Session<Host>,
    waker: Arc<Waker>,
}

/// What programs reach.
pub struct Control {
    pub adapter: Arc<Adapter>,
    pub image: ImageId,
    pub slot: Arc<SlotClaim>,
    pub requests: Requests<OpenHandle>,
}

impl Control {
    pub fn open(&self, file: FileObject) -> Result<Arc<OpenHandle>> {
        let waker = self.requests.add_handle(file)?;
        let handle = OpenHandle {
            session: Session::default(),
            waker: waker.clone(),
        };
        shared(handle).inspect_err(|_| self.requests.forget(&waker))
    }

    pub fn handle_closed(&self, passive: &Passive, handle: &OpenHandle) {
        handle.session.close(passive, &self.adapter);
        // The framework misses a request that is between two queues just now.
        handle.waker.wake();
    }

    pub fn file_closed(&self, handle: &OpenHandle) {
        self.requests.forget(&handle.waker);
    }

    /// Runs `request`, and completes or parks it.
    pub fn attempt(&self, passive: &Passive, mut request: Request<OpenHandle>) {
        let Some(handle) = request.file() else {
            return request.fail(Error::UNKNOWN_CODE.ntstatus());
        };
        let seen = handle.waker.seen();
        let outcome = self.dispatch(passive, &handle, &mut request);
        if handle.session.is_reader() {
            handle.waker.follow_records();
        }
        match outcome {
            Ok(Outcome::Done(length)) => request.complete(length),
            Ok(Outcome::Pending) => self.requests.park(&handle.waker, request, seen),
            Err(error) => request.fail(error.ntstatus()),
        }
    }

    fn dispatch(
        &self,
        passive: &Passive,
        handle: &OpenHandle,
        request: &mut Request<OpenHandle>,
    ) -> core::result::Result<Outcome, Error> {
        if self.requests.is_removed() {
            return Err(Error::REMOVED);
        }
        let buffered = request
            .buffered()
            .map_err(|error| Error(error.status.cast_unsigned()))?;
        let host = &Caller {
            image: self.image,
            slot: &self.slot,
            waker: &handle.waker,
        };
        let call = Call {
            passive,
            adapter: &self.adapter,
            session: &handle.session,
            host,
        };
        let io = Buffer {
            bytes: buffered.buffer,
            input_len: buffered.input_length,
            output_len: buffered.output_length,
        };
        ioctl::dispatch(&call, buffered.code, io)
    }
}

/// The Windows side of one request.
struct Caller<'a> {
    image: ImageId,
    slot: &'a SlotClaim,
    waker: &'a Arc<Waker>,
}

impl ioctl::DriverInfo for Caller<'_> {
    fn describe(&self, status: &mut Status) {
        status.slot = self.slot.held().map_or(Status::NO_SLOT, |slot| slot as u8);
        status.stat_flags = self.slot.flags().bits();
        status.registry_flags = settings::stat_flags().bits();
        (status.image_time_stamp, status.image_size) = (self.image.time_stamp, self.image.size);
    }

    fn set_flags(&self, flags: u32) {
        self.slot.set_flags(StatFlags::from_bits_truncate(flags));
    }

    fn wake(&self) -> Option<Wake> {
        let waker = self.waker.clone();
        Some(kmdf::boxed(move || waker.wake()).ok()?)
    }
}
