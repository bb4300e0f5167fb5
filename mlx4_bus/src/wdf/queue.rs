//! Control requests and the queues that hold them. No queue is power-managed, so none delays a
//! power transition.

use core::ptr::null_mut;

use wdk_sys::_WDF_EXECUTION_LEVEL::WdfExecutionLevelPassive;
use wdk_sys::_WDF_IO_QUEUE_DISPATCH_TYPE::{WdfIoQueueDispatchManual, WdfIoQueueDispatchParallel};
use wdk_sys::_WDF_TRI_STATE::WdfFalse;
use wdk_sys::{
    METHOD_BUFFERED, NTSTATUS, PVOID, STATUS_INVALID_DEVICE_REQUEST, WDF_IO_QUEUE_CONFIG,
    WDF_OBJECT_ATTRIBUTES, WDFQUEUE, WDFREQUEST,
};

use super::device::Device;
use super::object::{Context, Handle, attributes, context};
use crate::nt::shared::Shared;
use crate::nt::status::Result;

/// The request callback of a device's context.
pub trait ControlEvents: Context {
    /// Runs at `PASSIVE_LEVEL`, for several requests at once.
    fn device_control(&self, request: Request);
}

/// A request that the driver owns until it completes or parks it.
#[must_use]
pub struct Request(pub(super) WDFREQUEST);

/// The contents of a `METHOD_BUFFERED` request.
pub struct Buffered<'a> {
    pub code: u32,
    /// The one system buffer. It starts with the input, and the output overwrites it.
    pub buffer: &'a mut [u8],
    pub input_length: usize,
    pub output_length: usize,
}

impl Request {
    /// The state of the handle that sent the request. A driver's request may have none.
    pub fn file<F: Context>(&self) -> Option<Shared<F>> {
        // SAFETY: the request is alive, and keeps its file object alive.
        unsafe {
            let file = wdf!(WdfRequestGetFileObject, self.0);
            if file.is_null() {
                None
            } else {
                context::<F>(file.cast()).cloned()
            }
        }
    }

    /// The code and buffer of a control request. Any other transfer method is refused.
    pub fn buffered(&mut self) -> core::result::Result<Buffered<'_>, NTSTATUS> {
        let mut parameters = sized!(WDF_REQUEST_PARAMETERS {});
        // SAFETY: the request is alive. Only control requests reach the queues, so that arm is set.
        let control = unsafe {
            wdf!(WdfRequestGetParameters, self.0, &raw mut parameters);
            parameters.Parameters.DeviceIoControl
        };
        let code = control.IoControlCode;
        if code & 3 != METHOD_BUFFERED {
            return Err(STATUS_INVALID_DEVICE_REQUEST);
        }
        let (input_length, output_length) = (control.InputBufferLength, control.OutputBufferLength);
        let buffer = self
            .system_buffer(input_length, output_length)
            .map_err(|failure| failure.status)?;
        Ok(Buffered {
            code,
            buffer,
            input_length,
            output_length,
        })
    }

    fn system_buffer(&mut self, input_length: usize, output_length: usize) -> Result<&mut [u8]> {
        let length = input_length.max(output_length);
        if length == 0 {
            return Ok(&mut []);
        }
        let mut start: PVOID = null_mut();
        // SAFETY: the request is alive. The framework checks that its buffer is that long.
        unsafe {
            if length == input_length {
                try_wdf!(
                    WdfRequestRetrieveInputBuffer,
                    self.0,
                    length,
                    &raw mut start,
                    null_mut()
                )
            } else {
                try_wdf!(
                    WdfRequestRetrieveOutputBuffer,
                    self.0,
                    length,
                    &raw mut start,
                    null_mut()
                )
            }
        }?;
        // SAFETY: the buffer is the request's alone until it completes. The I/O manager filled in
        // the input, and the rest is cleared first, which also keeps old pool from the caller.
        unsafe {
            start
                .cast::<u8>()
                .add(input_length)
                .write_bytes(0, length - input_length);
            Ok(core::slice::from_raw_parts_mut(start.cast(), length))
        }
    }

    /// Completes the request, with `length` bytes of output.
    pub fn complete(self, status: NTSTATUS, length: usize) {
        // SAFETY: the driver owns the request, and this consumes it.
        unsafe {
            wdf!(
                WdfRequestCompleteWithInformation,
                self.0,
                status,
                length as u64
            )
        };
    }
}

fn create(device: Device, mut config: WDF_IO_QUEUE_CONFIG) -> Result<WDFQUEUE> {
    config.PowerManaged = WdfFalse;
    let mut attributes = WDF_OBJECT_ATTRIBUTES {
        ExecutionLevel: WdfExecutionLevelPassive,
        ..attributes()
    };
    let mut queue = null_mut();
    // SAFETY: the device is alive, and the pointers are valid for the call.
    unsafe {
        try_wdf!(
            WdfIoQueueCreate,
            device.handle(),
            &raw mut config,
            &raw mut attributes,
            &raw mut queue
        )
    }?;
    Ok(queue)
}

/// Sends the control requests of `device` to its context. The framework fails every other kind.
pub fn create_default<T: ControlEvents>(device: Device) -> Result {
    let mut config = sized!(WDF_IO_QUEUE_CONFIG {
        DispatchType: WdfIoQueueDispatchParallel,
        DefaultQueue: 1,
        EvtIoDeviceControl: Some(device_control::<T>),
    });
    config.Settings.Parallel.NumberOfPresentedRequests = u32::MAX;
    create(device, config).map(drop)
}

unsafe extern "C" fn device_control<T: ControlEvents>(
    queue: WDFQUEUE,
    request: WDFREQUEST,
    _: usize,
    _: usize,
    _: u32,
) {
    // SAFETY: a queue that presents a request is alive, and so is its device.
    match unsafe { context::<T>(wdf!(WdfIoQueueGetDevice, queue).cast()) } {
        Some(this) => this.device_control(Request(request)),
        None => Request(request).complete(STATUS_INVALID_DEVICE_REQUEST, 0),
    }
}

/// A queue of parked requests. The framework completes those that are cancelled there.
pub struct ManualQueue(Handle<WDFQUEUE>);

impl ManualQueue {
    pub fn new(device: Device) -> Result<Self> {
        let config = sized!(WDF_IO_QUEUE_CONFIG {
            DispatchType: WdfIoQueueDispatchManual
        });
        create(device, config).map(|queue| Self(Handle(queue)))
    }

    /// Parks a request that came from another queue, or fails it if this one is being purged.
    pub fn park(&self, request: Request) {
        // SAFETY: the queue is alive. The driver owns the request, and gives it up on success.
        if let Err(failure) = unsafe { try_wdf!(WdfRequestForwardToIoQueue, request.0, self.0.0) } {
            request.complete(failure.status, 0);
        }
    }

    /// Takes the oldest request.
    pub fn take(&self) -> Option<Request> {
        let mut request = null_mut();
        // SAFETY: the queue is alive, and the pointer is valid for the call.
        unsafe { try_wdf!(WdfIoQueueRetrieveNextRequest, self.0.0, &raw mut request) }.ok()?;
        Some(Request(request))
    }
}
