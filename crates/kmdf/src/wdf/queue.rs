//! Queues. None is power-managed, so none delays a power transition.

use core::marker::PhantomData;
use core::ptr::null_mut;

use wdk_sys::_WDF_EXECUTION_LEVEL::WdfExecutionLevelPassive;
use wdk_sys::_WDF_IO_QUEUE_DISPATCH_TYPE::WdfIoQueueDispatchManual;
use wdk_sys::_WDF_TRI_STATE::WdfFalse;
use wdk_sys::{WDF_IO_QUEUE_CONFIG, WDF_OBJECT_ATTRIBUTES, WDFDEVICE, WDFQUEUE, WDFREQUEST};

use super::device::Device;
use super::file::FileObject;
use super::object::{Handle, attributes};
use super::request::Request;
use crate::Result;

/// # Safety
/// `device` is alive, and the callbacks in `config` fit it.
pub(super) unsafe fn create(
    device: WDFDEVICE,
    mut config: WDF_IO_QUEUE_CONFIG,
) -> Result<WDFQUEUE> {
    config.PowerManaged = WdfFalse;
    let mut attributes = WDF_OBJECT_ATTRIBUTES {
        ExecutionLevel: WdfExecutionLevelPassive,
        ..attributes()
    };
    let mut queue = null_mut();
    // SAFETY: the caller keeps the device alive, and the pointers are valid for the call.
    unsafe {
        try_wdf!(
            WdfIoQueueCreate,
            device,
            &raw mut config,
            &raw mut attributes,
            &raw mut queue
        )
    }?;
    Ok(queue)
}

/// A queue of parked requests. The framework completes those that are cancelled there.
pub struct ManualQueue<F> {
    queue: Handle<WDFQUEUE>,
    device: Device,
    /// Invariant, so that what is taken has the type of what was parked.
    _requests: PhantomData<fn(F) -> F>,
}

impl<F> ManualQueue<F> {
    /// A queue that lasts as long as `device`.
    pub fn new(device: &Device) -> Result<Self> {
        let config = sized!(WDF_IO_QUEUE_CONFIG {
            DispatchType: WdfIoQueueDispatchManual
        });
        Ok(Self {
            // SAFETY: the handle is valid, and there is no callback.
            queue: Handle(device.while_alive(|device| unsafe { create(device, config) })?),
            device: device.clone(),
            _requests: PhantomData,
        })
    }

    /// Parks a request that came from another queue of the device, or else fails it.
    pub fn park(&self, request: Request<F>) {
        // SAFETY: the queue is alive while the device is started, and the driver owns the request.
        let forward =
            || unsafe { try_wdf!(WdfRequestForwardToIoQueue, request.handle, self.queue.0) };
        match self.device.while_started(forward) {
            Some(Ok(())) => core::mem::forget(request),
            Some(Err(error)) => request.fail(error.status),
            None => drop(request),
        }
    }

    /// Takes the oldest request.
    pub fn take(&self) -> Option<Request<F>> {
        // SAFETY: `retrieve` keeps the queue alive.
        self.retrieve(|out| unsafe { try_wdf!(WdfIoQueueRetrieveNextRequest, self.queue.0, out) })
    }

    /// Takes the oldest request that came through one handle.
    pub fn take_from(&self, file: &FileObject) -> Option<Request<F>> {
        file.0.with(|file| {
            // SAFETY: `retrieve` keeps the queue alive, and `with` the file object.
            self.retrieve(|out| unsafe {
                try_wdf!(
                    WdfIoQueueRetrieveRequestByFileObject,
                    self.queue.0,
                    file.0,
                    out
                )
            })
        })?
    }

    fn retrieve(&self, call: impl FnOnce(*mut WDFREQUEST) -> Result) -> Option<Request<F>> {
        let mut request = null_mut();
        self.device.while_started(|| call(&raw mut request))?.ok()?;
        // SAFETY: the driver owns it again, and it was a `Request<F>` when it was parked.
        Some(unsafe { Request::new(request) })
    }
}
