//! The framework driver object.

use core::ptr::null_mut;

use wdk_sys::{
    NTSTATUS, PCUNICODE_STRING, PDRIVER_OBJECT, PWDFDEVICE_INIT, WDF_NO_OBJECT_ATTRIBUTES,
    WDFDRIVER,
};

use super::device::DeviceInit;
use super::object::Handle;
use crate::nt::event_log::EventLog;
use crate::nt::status::{Result, status_of};

/// The tag of the framework's allocations for this driver.
const POOL_TAG: u32 = u32::from_le_bytes(*b"Mlx4");

/// The callbacks of the driver as a whole. All run at `PASSIVE_LEVEL`.
pub trait DriverEvents {
    /// `driver` is an error if the framework could not create it.
    ///
    /// If this fails the image is unloaded with no call to `unload`.
    fn load(driver: Result<Driver>, log: EventLog) -> Result;
    fn add_device(init: DeviceInit) -> Result;
    fn unload();
}

/// The driver object, which lives as long as the image.
#[derive(Clone, Copy)]
pub struct Driver(pub(super) Handle<WDFDRIVER>);

impl Driver {
    /// The handle's value, for the debugger.
    pub fn address(self) -> usize {
        self.0.0 as usize
    }
}

/// The body of `DriverEntry`.
///
/// # Safety
/// The arguments are those of `DriverEntry`.
pub unsafe fn enter<T: DriverEvents>(
    object: PDRIVER_OBJECT,
    registry_path: PCUNICODE_STRING,
) -> NTSTATUS {
    let mut config = sized!(WDF_DRIVER_CONFIG {
        EvtDriverDeviceAdd: Some(add_device::<T>),
        EvtDriverUnload: Some(unload::<T>),
        DriverPoolTag: POOL_TAG,
    });
    let mut handle = null_mut();
    // SAFETY: the caller's promise, and the other pointers are valid for the call.
    let created = unsafe {
        try_wdf!(
            WdfDriverCreate,
            object,
            registry_path,
            WDF_NO_OBJECT_ATTRIBUTES,
            &raw mut config,
            &raw mut handle,
        )
    };
    // SAFETY: the driver object outlives the image's code.
    let log = unsafe { EventLog::new(object.cast()) };
    status_of(T::load(created.map(|()| Driver(Handle(handle))), log))
}

unsafe extern "C" fn add_device<T: DriverEvents>(_: WDFDRIVER, init: PWDFDEVICE_INIT) -> NTSTATUS {
    status_of(T::add_device(DeviceInit(init)))
}

unsafe extern "C" fn unload<T: DriverEvents>(_: WDFDRIVER) {
    T::unload();
}
