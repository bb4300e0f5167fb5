//! The framework in a miniport, whose port driver (such as NDIS) owns the devices and the requests.
//!
//! `wdk-sys` does not bind `wdfminiport.h`, so that header's two functions are spelled out here.

use core::mem::{MaybeUninit, transmute};
use core::ptr::null_mut;
use core::sync::atomic::Ordering::Acquire;

use wdk_sys::_WDF_DRIVER_INIT_FLAGS::WdfDriverInitNoDispatchOverride;
use wdk_sys::_WDFFUNCENUM::WdfDeviceMiniportCreateTableIndex;
use wdk_sys::{
    GUID, NTSTATUS, PCUNICODE_STRING, PDEVICE_OBJECT, PDRIVER_OBJECT, PWDF_DRIVER_GLOBALS,
    PWDF_OBJECT_ATTRIBUTES, STATUS_NOT_IMPLEMENTED, WDF_NO_OBJECT_ATTRIBUTES, WDFDEVICE, WDFDRIVER,
    WDFFUNC, WdfDriverGlobals, WdfDriverMiniportUnloadOverride, WdfFunctions,
};

use super::driver::{self, HANDLE};
use super::object::Handle;
use crate::nt::image::{self, DriverObject};
use crate::sync::Protection;
use crate::{Passive, Result, check, irql};

type MiniportUnload = unsafe extern "C" fn(PWDF_DRIVER_GLOBALS, WDFDRIVER);
type MiniportCreate = unsafe extern "C" fn(
    PWDF_DRIVER_GLOBALS,
    WDFDRIVER,
    PWDF_OBJECT_ATTRIBUTES,
    PDEVICE_OBJECT,
    PDEVICE_OBJECT,
    PDEVICE_OBJECT,
    *mut WDFDEVICE,
) -> NTSTATUS;

/// Creates the framework's driver object. Unless that fails, [`unload`] or [`abandon`] must follow.
///
/// # Safety
/// `DriverEntry` calls it once, with its own arguments.
pub unsafe fn enter(
    object: PDRIVER_OBJECT,
    registry_path: PCUNICODE_STRING,
    pool_tag: [u8; 4],
) -> Result<DriverObject> {
    let config = sized!(WDF_DRIVER_CONFIG {
        DriverInitFlags: WdfDriverInitNoDispatchOverride as _,
        DriverPoolTag: u32::from_le_bytes(pool_tag),
    });
    // SAFETY: these are `DriverEntry`'s own arguments, and it calls only once.
    unsafe { driver::create(object, registry_path, config) }.map(|()| DriverObject(object))
}

/// Waits until every thread, key and device is dropped, for a `DriverEntry` that fails after
/// [`enter`]. The entry stub then unbinds from the framework by itself.
pub fn abandon(passive: &Passive) {
    image::LOADED.close(passive);
}

/// Waits likewise, deletes the driver object and unbinds from the framework.
///
/// # Safety
/// It is called once after `DriverEntry` has succeeded, by the port driver's unload callback.
pub unsafe fn unload(passive: &Passive) {
    image::LOADED.close(passive);
    // The table's WdfDriverMiniportUnload would not unbind; only the entry stub's override does.
    // SAFETY: the stub stored a function of this type there, and `enter` the handle, which nothing
    // else uses any more.
    unsafe {
        if let Some(unload) =
            transmute::<WDFFUNC, Option<MiniportUnload>>(WdfDriverMiniportUnloadOverride)
        {
            unload(WdfDriverGlobals, HANDLE.load(Acquire).cast());
        }
    }
}

/// The framework's view of a miniport's device.
pub struct Device {
    handle: Handle<WDFDEVICE>,
    _image: Protection<'static>,
}

impl Device {
    /// # Safety
    /// These are a miniport's function device, the one below it, and the physical device. They outlive
    /// the result.
    pub unsafe fn new(
        _: &Passive,
        [function, next, physical]: [PDEVICE_OBJECT; 3],
    ) -> Result<Self> {
        let _image = image::hold("WdfDeviceMiniportCreate")?;
        let mut handle = null_mut();
        // SAFETY: the hold keeps the driver bound. Every version's table has this entry, of this type.
        let create = unsafe {
            transmute::<WDFFUNC, Option<MiniportCreate>>(
                WdfFunctions
                    .add(WdfDeviceMiniportCreateTableIndex as usize)
                    .read(),
            )
        };
        // SAFETY: the hold keeps the driver alive, and the caller the device objects.
        let status = create.map_or(STATUS_NOT_IMPLEMENTED, |create| unsafe {
            create(
                WdfDriverGlobals,
                HANDLE.load(Acquire).cast(),
                WDF_NO_OBJECT_ATTRIBUTES,
                function,
                next,
                physical,
                &raw mut handle,
            )
        });
        check("WdfDeviceMiniportCreate", status)?;
        Ok(Self {
            handle: Handle(handle),
            _image,
        })
    }

    /// Asks the device's stack for an interface, which the caller must then dereference.
    ///
    /// # Safety
    /// `T` is the structure of this version of the interface.
    pub unsafe fn query_interface<T>(&self, _: &Passive, guid: &GUID, version: u16) -> Result<T> {
        const { assert!(size_of::<T>() <= u16::MAX as usize) };
        let mut interface = MaybeUninit::<T>::zeroed();
        // SAFETY: the device is alive, the size is the buffer's, and a query that succeeds fills it.
        unsafe {
            try_wdf!(
                WdfFdoQueryForInterface,
                self.handle.0,
                guid,
                interface.as_mut_ptr().cast(),
                size_of::<T>() as u16,
                version,
                null_mut(),
            )
            .map(|()| interface.assume_init())
        }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        irql::assert_at_most_dispatch();
        // SAFETY: a miniport's device is the driver's to delete, and is not used again.
        unsafe { wdf!(WdfObjectDelete, self.handle.0.cast()) };
    }
}
