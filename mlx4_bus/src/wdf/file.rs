//! Open handles.

use wdk_sys::_WDF_FILEOBJECT_CLASS::WdfFileObjectWdfCannotUseFsContexts;
use wdk_sys::_WDF_TRI_STATE::WdfUseDefault;
use wdk_sys::{STATUS_OBJECT_NAME_NOT_FOUND, STATUS_SUCCESS, WDFDEVICE, WDFFILEOBJECT, WDFREQUEST};

use super::device::DeviceInit;
use super::object::{Context, context, context_attributes, set_context};
use super::queue::Request;
use crate::nt::shared::Shared;
use crate::nt::status::Result;

/// The handle callbacks of a device's context. Both run at `PASSIVE_LEVEL`.
pub trait FileEvents: Context {
    /// The state of one open handle.
    type File: Context;

    fn open(&self) -> Result<Shared<Self::File>>;
    /// The handle was closed. The framework then cancels its parked requests, but one that was
    /// under way can still arrive.
    fn close(&self, file: &Self::File);
}

pub(super) fn configure<T: FileEvents>(init: &mut DeviceInit) {
    let mut config = sized!(WDF_FILEOBJECT_CONFIG {
        EvtDeviceFileCreate: Some(create::<T>),
        EvtFileCleanup: Some(cleanup::<T>),
        AutoForwardCleanupClose: WdfUseDefault,
        FileObjectClass: WdfFileObjectWdfCannotUseFsContexts,
    });
    let mut attributes = context_attributes::<T::File>();
    // SAFETY: the description is unused so far, and the pointers are valid for the call.
    unsafe {
        wdf!(
            WdfDeviceInitSetFileObjectConfig,
            init.0,
            &raw mut config,
            &raw mut attributes
        )
    };
}

unsafe extern "C" fn create<T: FileEvents>(
    device: WDFDEVICE,
    request: WDFREQUEST,
    file: WDFFILEOBJECT,
) {
    // SAFETY: the framework passed both objects, and a name lives as long as its file object.
    let (this, name) = unsafe {
        (
            context::<T>(device.cast()),
            wdf!(WdfFileObjectGetFileName, file).as_ref(),
        )
    };
    // The device has no namespace, so `\\?\...\anything` names nothing.
    let this = this.filter(|_| name.is_none_or(|name| name.Length == 0));
    let status = match this.map(|this| this.open()) {
        Some(Ok(state)) => {
            // SAFETY: the file object has room for the state, and is idle until this completes.
            unsafe { set_context(file.cast(), state) };
            STATUS_SUCCESS
        }
        Some(Err(failure)) => failure.status,
        None => STATUS_OBJECT_NAME_NOT_FOUND,
    };
    Request(request).complete(status, 0);
}

unsafe extern "C" fn cleanup<T: FileEvents>(file: WDFFILEOBJECT) {
    // SAFETY: the framework passed the file object, which keeps its device alive.
    let contexts = unsafe {
        context::<T>(wdf!(WdfFileObjectGetDevice, file).cast()).zip(context::<T::File>(file.cast()))
    };
    if let Some((this, state)) = contexts {
        this.close(state);
    }
}
