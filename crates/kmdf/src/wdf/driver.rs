//! The driver as a whole.

use alloc::boxed::Box;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{Acquire, Release};

use wdk_sys::{
    NTSTATUS, PCUNICODE_STRING, PDRIVER_OBJECT, PWDFDEVICE_INIT, STATUS_INVALID_DEVICE_STATE,
    WDF_DRIVER_CONFIG, WDF_NO_OBJECT_ATTRIBUTES, WDFDRIVER,
};

use super::init::DeviceInit;
use crate::nt::image::{self, DriverObject};
use crate::{Error, Passive, Result, boxed, status_of};

/// The state of a driver from load to unload. Name it in [`driver_entry!`](crate::driver_entry).
#[allow(unused_variables, reason = "the names document the parameters")]
pub trait Driver: Send + Sync + Sized + 'static {
    /// The tag of the framework's allocations for this driver.
    const POOL_TAG: [u8; 4];

    /// `DriverEntry`, once the framework's driver object exists.
    fn load(passive: &Passive, object: DriverObject) -> Result<Self>;
    /// Loading failed, in `load` or before it. There is no `unload`.
    fn load_failed(passive: &Passive, object: DriverObject, error: Error) {}
    /// `EvtDriverDeviceAdd`.
    fn add_device(&self, passive: &Passive, init: DeviceInit<'_>) -> Result;
    /// `EvtDriverUnload`. It then waits until every thread, key and registration is dropped.
    fn unload(self, passive: &Passive) {}
}

/// Defines `DriverEntry` for a [`Driver`].
#[macro_export]
macro_rules! driver_entry {
    ($driver:ty) => {
        #[allow(unsafe_code)]
        #[unsafe(export_name = "DriverEntry")]
        unsafe extern "system" fn driver_entry(
            object: $crate::wdk_sys::PDRIVER_OBJECT,
            registry_path: $crate::wdk_sys::PCUNICODE_STRING,
        ) -> $crate::wdk_sys::NTSTATUS {
            // SAFETY: the framework's entry stub passes on what the I/O manager gave it.
            unsafe { $crate::wdf::driver::enter::<$driver>(object, registry_path) }
        }
    };
}

/// The WDFDRIVER, which is valid under `image::LOADED`.
pub(super) static HANDLE: AtomicPtr<()> = AtomicPtr::new(null_mut());
/// A leaked `Box<Option<T>>` of the one type that `enter` is called with.
static STATE: AtomicPtr<()> = AtomicPtr::new(null_mut());

/// The value of the WDFDRIVER, for the debugger. Any IRQL.
pub fn address() -> usize {
    HANDLE.load(Acquire) as usize
}

/// The body of `DriverEntry`.
///
/// # Safety
/// `DriverEntry` calls it once, with its own arguments.
pub unsafe fn enter<T: Driver>(
    object: PDRIVER_OBJECT,
    registry_path: PCUNICODE_STRING,
) -> NTSTATUS {
    let config = sized!(WDF_DRIVER_CONFIG {
        EvtDriverDeviceAdd: Some(add_device::<T>),
        EvtDriverUnload: Some(unload::<T>),
        DriverPoolTag: u32::from_le_bytes(T::POOL_TAG),
    });
    // SAFETY: these are the arguments and the IRQL of `DriverEntry`.
    let (passive, created) = unsafe { (Passive::assume(), create(object, registry_path, config)) };
    let loaded = created.and_then(|()| {
        let mut state = boxed(None)?;
        *state = Some(T::load(&passive, DriverObject(object))?);
        STATE.store(Box::into_raw(state).cast(), Release);
        Ok(())
    });
    status_of(loaded.inspect_err(|&error| {
        T::load_failed(&passive, DriverObject(object), error);
        image::LOADED.close(&passive);
    }))
}

/// # Safety
/// As for [`enter`]. The callbacks in `config` fit the driver.
pub(super) unsafe fn create(
    object: PDRIVER_OBJECT,
    registry_path: PCUNICODE_STRING,
    mut config: WDF_DRIVER_CONFIG,
) -> Result {
    let mut handle = null_mut();
    // SAFETY: the caller passes on the arguments of `DriverEntry`.
    unsafe {
        try_wdf!(
            WdfDriverCreate,
            object,
            registry_path,
            WDF_NO_OBJECT_ATTRIBUTES,
            &raw mut config,
            &raw mut handle,
        )
    }?;
    HANDLE.store(handle.cast(), Release);
    image::LOADED.open();
    Ok(())
}

unsafe extern "C" fn add_device<T: Driver>(_: WDFDRIVER, init: PWDFDEVICE_INIT) -> NTSTATUS {
    // SAFETY: devices are added at `PASSIVE_LEVEL`, after `enter::<T>` succeeded and before `unload`.
    let (this, passive) = unsafe {
        (
            &*STATE.load(Acquire).cast::<Option<T>>(),
            &Passive::assume(),
        )
    };
    this.as_ref().map_or(STATUS_INVALID_DEVICE_STATE, |this| {
        status_of(this.add_device(passive, DeviceInit { init, passive }))
    })
}

unsafe extern "C" fn unload<T: Driver>(_: WDFDRIVER) {
    // SAFETY: this runs once, at `PASSIVE_LEVEL`, after the last use of the box that `enter` leaked.
    let (this, passive) = unsafe {
        (
            Box::from_raw(STATE.load(Acquire).cast::<Option<T>>()),
            Passive::assume(),
        )
    };
    if let Some(this) = *this {
        this.unload(&passive);
    }
    image::LOADED.close(&passive);
}
