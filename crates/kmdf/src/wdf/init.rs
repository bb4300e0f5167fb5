//! What can be done only in `EvtDriverDeviceAdd`. If that fails, the framework deletes the device.

use core::marker::PhantomData;
use core::ptr::null_mut;

use triomphe::Arc;
use wdk_sys::_WDF_DEVICE_IO_TYPE::WdfDeviceIoBuffered;
use wdk_sys::{PWDFDEVICE_INIT, WDF_OBJECT_ATTRIBUTES, WDFDEVICE};

use super::control::{self, ControlEvents};
use super::device::Device;
use super::interrupt;
use super::object::{context_attributes, replace_context};
use super::pnp::{self, Context, DeviceEvents};
use crate::{Passive, Result};

/// The description of a function device that is about to be created.
pub struct DeviceInit<'a> {
    pub(super) init: PWDFDEVICE_INIT,
    pub(super) passive: &'a Passive,
}

/// A device that has been created, and none of whose callbacks has run.
pub struct Added<'a, T> {
    /// The device's context.
    pub context: Arc<T>,
    handle: WDFDEVICE,
    _callback: PhantomData<&'a Passive>,
}

impl<'a> DeviceInit<'a> {
    /// Sets the `FILE_DEVICE_` type.
    pub fn set_device_type(&mut self, device_type: u32) {
        // SAFETY: the description is valid until `create` consumes it.
        unsafe { wdf!(WdfDeviceInitSetDeviceType, self.init, device_type) };
    }

    /// Creates a device that takes no requests, with the context that `build` makes for it.
    pub fn create<T: DeviceEvents>(
        mut self,
        build: impl FnOnce(&Device) -> Result<Arc<T>>,
    ) -> Result<Added<'a, T>> {
        let mut attributes = WDF_OBJECT_ATTRIBUTES {
            EvtCleanupCallback: Some(pnp::cleanup::<T>),
            ..context_attributes::<Context<T>>()
        };
        let mut handle = null_mut();
        // SAFETY: the description is unused so far, and the structures are valid for the calls.
        unsafe {
            wdf!(WdfDeviceInitSetIoType, self.init, WdfDeviceIoBuffered);
            wdf!(
                WdfDeviceInitSetPnpPowerEventCallbacks,
                self.init,
                &mut pnp::callbacks::<T>()
            );
            try_wdf!(
                WdfDeviceCreate,
                &raw mut self.init,
                &raw mut attributes,
                &raw mut handle
            )
        }?;
        let device = Device::new(handle)?;
        let built = build(&device);
        let value = built.as_ref().ok().cloned();
        // SAFETY: the device has room for it, and gets no callback until `EvtDriverDeviceAdd` returns.
        unsafe { replace_context(handle.cast(), Some(Context { value, device })) };
        Ok(Added {
            context: built?,
            handle,
            _callback: PhantomData,
        })
    }

    /// Creates a device that programs can open and send control requests to.
    pub fn create_with_control<T: ControlEvents>(
        self,
        build: impl FnOnce(&Device) -> Result<Arc<T>>,
    ) -> Result<Added<'a, T>> {
        let passive = self.passive;
        // SAFETY: the description is unused so far, and becomes a device with a `Context<T>`.
        unsafe { control::configure_files::<T>(passive, self.init) };
        let added = self.create(build)?;
        // SAFETY: the device was just created, with those files.
        unsafe { control::create_default_queue::<T>(added.handle) }?;
        Ok(added)
    }
}

impl<T> Added<'_, T> {
    /// Creates an interrupt, limited to `processors` of group 0 if given.
    ///
    /// `service` runs at DIRQL, where only what works at any IRQL is of use, and returns whether the
    /// device interrupted. `deferred` follows either way, at `DISPATCH_LEVEL` and possibly on several
    /// processors at once.
    pub fn create_interrupt(
        &self,
        processors: Option<u64>,
        service: impl Fn() -> bool + Send + Sync + 'static,
        deferred: impl Fn() + Send + Sync + 'static,
    ) -> Result {
        // SAFETY: `self` cannot outlive `EvtDriverDeviceAdd`.
        unsafe { interrupt::create(self.handle, processors, service, deferred) }
    }
}
