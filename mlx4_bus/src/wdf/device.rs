//! The function device object and its Plug and Play and power callbacks.

use core::ptr::{null, null_mut};

use wdk_sys::_WDF_DEVICE_FAILED_ACTION::WdfDeviceFailedAttemptRestart;
use wdk_sys::_WDF_DEVICE_IO_TYPE::WdfDeviceIoBuffered;
use wdk_sys::{
    FILE_DEVICE_BUS_EXTENDER, GUID, NTSTATUS, PWDFDEVICE_INIT, STATUS_INVALID_DEVICE_STATE,
    WDF_OBJECT_ATTRIBUTES, WDF_POWER_DEVICE_STATE, WDFCMRESLIST, WDFDEVICE, WDFOBJECT,
};

use super::file::{self, FileEvents};
use super::object::{Context, Handle, context, context_attributes, set_context};
use super::resources::Resources;
use crate::nt::event_log::EventLog;
use crate::nt::shared::Shared;
use crate::nt::status::{Result, status_of};

/// A device's callbacks, in the order of its life. All run at `PASSIVE_LEVEL`.
pub trait DeviceEvents: Context {
    fn prepare_hardware(&self, resources: &Resources) -> Result;
    /// Interrupts are not connected yet. If this fails there is no `d0_exit`.
    fn d0_entry(&self) -> Result;
    /// If this fails there is a `d0_exit`, but no `disabling_interrupts`.
    fn interrupts_enabled(&self) -> Result;
    /// Follows the first entry to D0 only.
    fn first_started(this: &Shared<Self>) -> Result;
    /// The one callback that can overlap the others.
    fn surprise_removed(&self);
    fn disabling_interrupts(&self);
    fn d0_exit(&self);
    /// Also follows a `prepare_hardware` that failed.
    fn release_hardware(&self);
    /// Follows `first_started`, once no handle is open and while the child objects still work.
    fn removing(&self);
    /// The child objects are already disposed of.
    fn cleanup(&self);
}

/// The description of a function device that is about to be created.
pub struct DeviceInit(pub(super) PWDFDEVICE_INIT);

impl DeviceInit {
    /// Creates the device, with the context that `build` makes for it.
    ///
    /// If `EvtDriverDeviceAdd` fails afterwards, the framework deletes the device.
    pub fn create<T: DeviceEvents + FileEvents>(
        mut self,
        build: impl FnOnce(Device) -> Result<Shared<T>>,
    ) -> Result<Shared<T>> {
        let mut callbacks = sized!(WDF_PNPPOWER_EVENT_CALLBACKS {
            EvtDevicePrepareHardware: Some(prepare_hardware::<T>),
            EvtDeviceD0Entry: Some(d0_entry::<T>),
            EvtDeviceD0EntryPostInterruptsEnabled: Some(interrupts_enabled::<T>),
            EvtDeviceSelfManagedIoInit: Some(first_started::<T>),
            EvtDeviceSurpriseRemoval: Some(surprise_removed::<T>),
            EvtDeviceD0ExitPreInterruptsDisabled: Some(disabling_interrupts::<T>),
            EvtDeviceD0Exit: Some(d0_exit::<T>),
            EvtDeviceReleaseHardware: Some(release_hardware::<T>),
            EvtDeviceSelfManagedIoCleanup: Some(removing::<T>),
        });
        let mut attributes = WDF_OBJECT_ATTRIBUTES {
            EvtCleanupCallback: Some(cleanup::<T>),
            ..context_attributes::<T>()
        };
        file::configure::<T>(&mut self);
        let mut handle = null_mut();
        // SAFETY: the description is unused so far, and the structures are valid for the calls.
        unsafe {
            wdf!(WdfDeviceInitSetDeviceType, self.0, FILE_DEVICE_BUS_EXTENDER);
            wdf!(WdfDeviceInitSetIoType, self.0, WdfDeviceIoBuffered);
            wdf!(
                WdfDeviceInitSetPnpPowerEventCallbacks,
                self.0,
                &raw mut callbacks
            );
            try_wdf!(
                WdfDeviceCreate,
                &raw mut self.0,
                &raw mut attributes,
                &raw mut handle
            )
        }?;
        let value = build(Device(Handle(handle)))?;
        // SAFETY: the device has room for a `T`, and is idle until `EvtDriverDeviceAdd` returns.
        unsafe { set_context(handle.cast(), value.clone()) };
        Ok(value)
    }
}

/// A function device.
#[derive(Clone, Copy)]
pub struct Device(Handle<WDFDEVICE>);

impl Device {
    pub(super) fn handle(self) -> WDFDEVICE {
        self.0.0
    }

    /// The handle's value, for the debugger.
    pub fn address(self) -> usize {
        self.handle() as usize
    }

    /// Lets programs find the device. The framework enables the interface while it is started.
    pub fn create_interface(self, class: &GUID) -> Result {
        // SAFETY: the device is alive, and the reference string is optional.
        unsafe { try_wdf!(WdfDeviceCreateDeviceInterface, self.handle(), class, null()) }
    }

    /// Has Plug and Play remove the device by surprise and then add it again.
    pub fn fail_and_restart(self) {
        // SAFETY: the device is alive.
        unsafe {
            wdf!(
                WdfDeviceSetFailed,
                self.handle(),
                WdfDeviceFailedAttemptRestart
            )
        };
    }

    pub fn event_log(self) -> EventLog {
        // SAFETY: the device is alive, and so is its device object.
        unsafe { EventLog::new(wdf!(WdfDeviceWdmGetDeviceObject, self.handle()).cast()) }
    }
}

/// Runs `event` on the context of `device`.
///
/// # Safety
/// The framework passed `device`, made by `DeviceInit::create::<T>`, to the running callback.
unsafe fn deliver<T: Context>(
    device: WDFDEVICE,
    event: impl FnOnce(&Shared<T>) -> Result,
) -> NTSTATUS {
    // SAFETY: the caller's promise.
    let this = unsafe { context::<T>(device.cast()) };
    this.map_or(STATUS_INVALID_DEVICE_STATE, |this| status_of(event(this)))
}

/// [`deliver`] for an event that cannot fail.
///
/// # Safety
/// As for [`deliver`].
unsafe fn notify<T: Context>(device: WDFDEVICE, event: fn(&T)) -> NTSTATUS {
    let event = |this: &Shared<T>| {
        event(this);
        Ok(())
    };
    // SAFETY: the caller's promise.
    unsafe { deliver(device, event) }
}

unsafe extern "C" fn prepare_hardware<T: DeviceEvents>(
    device: WDFDEVICE,
    _raw: WDFCMRESLIST,
    translated: WDFCMRESLIST,
) -> NTSTATUS {
    // SAFETY: the framework passed the device.
    unsafe { deliver::<T>(device, |this| this.prepare_hardware(&Resources(translated))) }
}

unsafe extern "C" fn d0_entry<T: DeviceEvents>(
    device: WDFDEVICE,
    _: WDF_POWER_DEVICE_STATE,
) -> NTSTATUS {
    // SAFETY: the framework passed the device.
    unsafe { deliver::<T>(device, |this| this.d0_entry()) }
}

unsafe extern "C" fn interrupts_enabled<T: DeviceEvents>(
    device: WDFDEVICE,
    _: WDF_POWER_DEVICE_STATE,
) -> NTSTATUS {
    // SAFETY: the framework passed the device.
    unsafe { deliver::<T>(device, |this| this.interrupts_enabled()) }
}

unsafe extern "C" fn first_started<T: DeviceEvents>(device: WDFDEVICE) -> NTSTATUS {
    // SAFETY: the framework passed the device.
    unsafe { deliver(device, T::first_started) }
}

unsafe extern "C" fn surprise_removed<T: DeviceEvents>(device: WDFDEVICE) {
    // SAFETY: the framework passed the device.
    unsafe { notify(device, T::surprise_removed) };
}

unsafe extern "C" fn disabling_interrupts<T: DeviceEvents>(
    device: WDFDEVICE,
    _: WDF_POWER_DEVICE_STATE,
) -> NTSTATUS {
    // SAFETY: the framework passed the device.
    unsafe { notify(device, T::disabling_interrupts) }
}

unsafe extern "C" fn d0_exit<T: DeviceEvents>(
    device: WDFDEVICE,
    _: WDF_POWER_DEVICE_STATE,
) -> NTSTATUS {
    // SAFETY: the framework passed the device.
    unsafe { notify(device, T::d0_exit) }
}

unsafe extern "C" fn release_hardware<T: DeviceEvents>(
    device: WDFDEVICE,
    _: WDFCMRESLIST,
) -> NTSTATUS {
    // SAFETY: the framework passed the device.
    unsafe { notify(device, T::release_hardware) }
}

unsafe extern "C" fn removing<T: DeviceEvents>(device: WDFDEVICE) {
    // SAFETY: the framework passed the device.
    unsafe { notify(device, T::removing) };
}

unsafe extern "C" fn cleanup<T: DeviceEvents>(device: WDFOBJECT) {
    // SAFETY: the framework passed the device.
    unsafe { notify(device.cast(), T::cleanup) };
}
