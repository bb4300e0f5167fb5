//! The device interface: open handles, and their requests from arrival to completion.

use kmdf::wdf::device::Device;
use kmdf::wdf::file::FileObject;
use kmdf::wdf::request::Request;
use kmdf::{Arc, Passive, Result, shared};
use mlx4_abi::ioctl::{DEVICE_INTERFACE, Error};
use mlx4_adapter::Adapter;
use mlx4_control::{Outcome, Session};
use mlx4_trace::StatFlags;
use wdk_sys::GUID;

use crate::host::Host;
use crate::requests::{Requests, Topic, Waker};
use crate::settings;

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
    pub adapter: Arc<Adapter<Host>>,
    pub requests: Requests<OpenHandle>,
}

impl Control {
    pub fn open(&self, file: FileObject) -> Result<Arc<OpenHandle>> {
        let session =
            Session::new(&self.adapter).ok_or(kmdf::Error::no_memory("opening a session"))?;
        let waker = self.requests.add_handle(file)?;
        let handle = OpenHandle {
            session,
            waker: waker.clone(),
        };
        shared(handle).inspect_err(|_| self.requests.forget(&waker))
    }

    pub fn handle_closed(&self, handle: &OpenHandle) {
        handle.session.close(&self.adapter);
        // The framework misses a request that is between two queues just now.
        handle.waker.wake();
    }

    pub fn file_closed(&self, handle: &OpenHandle) {
        self.requests.forget(&handle.waker);
    }

    /// Runs `request`, and completes or parks it.
    pub fn attempt(&self, mut request: Request<OpenHandle>) {
        let Some(handle) = request.file() else {
            return request.fail(Error::UNKNOWN_CODE.ntstatus());
        };
        let seen = handle.waker.seen();
        let outcome = self.dispatch(&handle.session, &mut request);
        let (client, is_reader) = handle.session.waits_for();
        let topics = client
            .map(Topic::Client)
            .into_iter()
            .chain(is_reader.then_some(Topic::Records));
        topics.for_each(|topic| handle.waker.subscribe(topic));
        match outcome {
            Ok(Outcome::Done(length)) => request.complete(length),
            Ok(Outcome::Pending) => self.requests.park(&handle.waker, request, seen),
            Err(error) => request.fail(error.ntstatus()),
        }
    }

    fn dispatch(
        &self,
        session: &Session<Host>,
        request: &mut Request<OpenHandle>,
    ) -> core::result::Result<Outcome, Error> {
        if self.requests.is_removed() {
            return Err(Error::REMOVED);
        }
        let call = request
            .buffered()
            .map_err(|error| Error(error.status.cast_unsigned()))?;
        mlx4_control::dispatch(
            &self.adapter,
            session,
            self.adapter.platform(),
            call.code,
            call.buffer,
            call.input_length,
            call.output_length,
        )
    }
}

impl mlx4_control::Host for Host {
    fn slot(&self) -> Option<u8> {
        self.slot.held().map(|slot| slot as u8)
    }

    fn flags(&self) -> u32 {
        self.slot.flags().bits()
    }

    fn set_flags(&self, flags: u32) {
        self.slot.set_flags(StatFlags::from_bits_truncate(flags));
    }

    fn registry_flags(&self) -> u32 {
        settings::stat_flags().bits()
    }
}
