//! Open handles, and the arrival of their control requests.

use triomphe::Arc;
use wdk_sys::_WDF_FILEOBJECT_CLASS::{
    WdfFileObjectCanBeOptional, WdfFileObjectWdfCannotUseFsContexts,
};
use wdk_sys::_WDF_IO_QUEUE_DISPATCH_TYPE::WdfIoQueueDispatchParallel;
use wdk_sys::_WDF_TRI_STATE::WdfUseDefault;
use wdk_sys::{
    PWDFDEVICE_INIT, STATUS_OBJECT_NAME_NOT_FOUND, WDFDEVICE, WDFFILEOBJECT, WDFQUEUE, WDFREQUEST,
};

use super::file::{Context, FileObject};
use super::object::{Handle, context, context_attributes, replace_context};
use super::pnp::{self, DeviceEvents};
use super::queue;
use super::request::Request;
use crate::sync::Revocable;
use crate::{Passive, Result, shared};

/// The callbacks of a device that programs can open. The framework fails other kinds of request.
#[allow(unused_variables, reason = "the names document the parameters")]
pub trait ControlEvents: DeviceEvents {
    /// The state of one open handle.
    type File: Send + Sync + 'static;

    /// `EvtDeviceFileCreate`.
    fn open(&self, passive: &Passive, object: FileObject) -> Result<Arc<Self::File>>;
    /// `EvtIoDeviceControl`, for several requests at once.
    fn device_control(&self, passive: &Passive, request: Request<Self::File>);
    /// `EvtFileCleanup`: the handle was closed. The framework then cancels its parked requests, but
    /// one that was under way can still arrive.
    fn handle_closed(&self, passive: &Passive, file: &Self::File) {}
    /// `EvtFileClose`: its last request has completed.
    fn file_closed(&self, passive: &Passive, file: &Self::File) {}
}

/// # Safety
/// `init` is unused so far, and becomes a device with a `pnp::Context<T>`.
pub(super) unsafe fn configure_files<T: ControlEvents>(_: &Passive, init: PWDFDEVICE_INIT) {
    let mut config = sized!(WDF_FILEOBJECT_CONFIG {
        EvtDeviceFileCreate: Some(create::<T>),
        EvtFileCleanup: Some(cleanup::<T>),
        EvtFileClose: Some(close::<T>),
        AutoForwardCleanupClose: WdfUseDefault,
        // Another driver can send a request without a file object, which the verifier would stop on.
        FileObjectClass: WdfFileObjectWdfCannotUseFsContexts | WdfFileObjectCanBeOptional,
    });
    let mut attributes = context_attributes::<Context<T::File>>();
    // SAFETY: the caller keeps the description valid, and the framework copies the structures.
    unsafe {
        wdf!(
            WdfDeviceInitSetFileObjectConfig,
            init,
            &raw mut config,
            &raw mut attributes
        )
    };
}

/// # Safety
/// `device` is alive, and was created after `configure_files::<T>`.
pub(super) unsafe fn create_default_queue<T: ControlEvents>(device: WDFDEVICE) -> Result {
    let mut config = sized!(WDF_IO_QUEUE_CONFIG {
        DispatchType: WdfIoQueueDispatchParallel,
        DefaultQueue: 1,
        EvtIoDeviceControl: Some(device_control::<T>),
    });
    config.Settings.Parallel.NumberOfPresentedRequests = u32::MAX;
    // SAFETY: the caller keeps the device alive.
    unsafe { queue::create(device, config) }.map(drop)
}

unsafe extern "C" fn device_control<T: ControlEvents>(
    queue: WDFQUEUE,
    request: WDFREQUEST,
    _: usize,
    _: usize,
    _: u32,
) {
    // SAFETY: the queue is passive, and presents a control request of its live device.
    let (this, passive, request) = unsafe {
        let device = wdf!(WdfIoQueueGetDevice, queue);
        (
            pnp::value::<T>(device),
            Passive::assume(),
            Request::new(request),
        )
    };
    if let Some(this) = this {
        this.device_control(&passive, request);
    }
}

unsafe extern "C" fn create<T: ControlEvents>(
    device: WDFDEVICE,
    request: WDFREQUEST,
    file: WDFFILEOBJECT,
) {
    // SAFETY: the framework passed these at `PASSIVE_LEVEL`, and a name lives as long as its file.
    let (this, passive, request, name) = unsafe {
        (
            pnp::value::<T>(device),
            Passive::assume(),
            Request::<T::File>::new(request),
            wdf!(WdfFileObjectGetFileName, file).as_ref(),
        )
    };
    // The device has no namespace, so `\\?\...\anything` names nothing.
    let Some(this) = this.filter(|_| name.is_none_or(|name| name.Length == 0)) else {
        return request.fail(STATUS_OBJECT_NAME_NOT_FOUND);
    };
    let opened = shared(Revocable::empty())
        .map(FileObject)
        .and_then(|object| {
            let value = this.open(&passive, object.clone())?;
            // Only now, since a create that fails gets no `close` to revoke it.
            object.0.replace(&passive, Some(Handle(file)));
            Ok(Context { value, object })
        });
    match opened {
        Ok(context) => {
            // SAFETY: the file object has room for it, and is idle until the request completes.
            unsafe { replace_context(file.cast(), Some(context)) };
            request.complete(0);
        }
        Err(error) => request.fail(error.status),
    }
}

/// # Safety
/// The framework passed `file` to the running callback, which `configure_files::<T>` registered.
unsafe fn notify<T: ControlEvents>(
    file: WDFFILEOBJECT,
    event: impl FnOnce(&T, &Passive, &Context<T::File>),
) {
    // SAFETY: a file object keeps its device alive, and its callbacks run at `PASSIVE_LEVEL`.
    unsafe {
        let this = pnp::value::<T>(wdf!(WdfFileObjectGetDevice, file));
        if let Some((this, context)) = this.zip(context(file.cast())) {
            event(this, &Passive::assume(), context);
        }
    }
}

unsafe extern "C" fn cleanup<T: ControlEvents>(file: WDFFILEOBJECT) {
    // SAFETY: the framework passes a live file of a `T` device, at `PASSIVE_LEVEL`.
    unsafe {
        notify::<T>(file, |this, passive, file| {
            this.handle_closed(passive, &file.value)
        })
    };
}

unsafe extern "C" fn close<T: ControlEvents>(file: WDFFILEOBJECT) {
    let close = |this: &T, passive: &Passive, file: &Context<T::File>| {
        file.object.0.replace(passive, None);
        this.file_closed(passive, &file.value);
    };
    // SAFETY: the framework passes a live file of a `T` device, at `PASSIVE_LEVEL`.
    unsafe { notify(file, close) };
}
