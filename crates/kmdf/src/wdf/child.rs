//! Child devices that export an interface.
//!
//! They are not raw. The framework makes a raw child own its power policy even under a function
//! driver, and two owners are a bug check at the next sleep.

use core::fmt::Arguments;
use core::ptr::{self, null_mut};

use triomphe::Arc;
use wdk_sys::_INTERFACE_TYPE::PNPBus;
use wdk_sys::_WDF_TRI_STATE::{WdfFalse, WdfTrue, WdfUseDefault};
use wdk_sys::{
    GUID, INTERFACE, NTSTATUS, PINTERFACE, PNP_BUS_INFORMATION, PVOID, PWDFDEVICE_INIT,
    STATUS_INVALID_DEVICE_STATE, WDFDEVICE,
};

use super::device::Device;
use super::object::{context, context_attributes, replace_context};
use crate::nt::text::Wide;
use crate::{Error, Passive, Result, status_of};

const ENGLISH_US: u32 = 0x0409;
/// `SDDL_DEVOBJ_SYS_ALL_ADM_ALL`.
const SYSTEM_AND_ADMINISTRATORS: &str = "D:P(A;;GA;;;SY)(A;;GA;;;BA)";

/// The context of a child that answers `IRP_MN_QUERY_INTERFACE`.
///
/// # Safety
/// `Interface` is `repr(C)` and starts with an `INTERFACE`, whose `Size` in `TEMPLATE` is its own.
/// The routines in `TEMPLATE` accept every context that `connect` returns.
pub unsafe trait Exporter: Send + Sync + 'static {
    /// The structure that a caller gets.
    type Interface: 'static;
    /// What the caller asks for.
    const GUID: GUID;
    /// What every caller gets, but for the context.
    const TEMPLATE: Self::Interface;

    /// Makes the context for one caller. The framework then calls `InterfaceReference` on it.
    fn connect(&self, passive: &Passive) -> Result<PVOID>;
}

/// How a child appears to Plug and Play.
pub struct Identity<'a> {
    /// Its `FILE_DEVICE_` type.
    pub device_type: u32,
    /// Both the device ID and the hardware ID.
    pub id: &'a str,
    /// Tells siblings apart. It is also the instance ID.
    pub address: u32,
    /// What Device Manager calls it, in up to 64 characters.
    pub description: Arguments<'a>,
    /// Where Device Manager says that it is, in up to 32.
    pub location: Arguments<'a>,
}

/// Names the bus that the children of `device` sit on.
pub fn describe_bus(device: &Device, bus_type: GUID) -> Result {
    let mut bus = PNP_BUS_INFORMATION {
        BusTypeGuid: bus_type,
        LegacyBusType: PNPBus,
        BusNumber: 0,
    };
    device.while_alive(|device| {
        // SAFETY: the handle is valid, and the framework copies the structure.
        unsafe { wdf!(WdfDeviceSetBusInformationForChildren, device, &raw mut bus) };
        Ok(())
    })
}

/// Reports a child of `parent`, which stays until the parent is removed. Only the system and
/// administrators can open it.
pub fn add<T: Exporter>(
    _: &Passive,
    parent: &Device,
    identity: &Identity<'_>,
    state: Arc<T>,
) -> Result {
    parent.while_alive(|parent| {
        let child = ChildInit::new(parent, identity)?.create(state)?;
        set_capabilities(child, identity.address);
        export::<T>(child)
            // SAFETY: both devices are alive.
            .and_then(|()| unsafe { try_wdf!(WdfFdoAddStaticChild, parent, child) })
            // SAFETY: a child that was never reported is the driver's to delete.
            .inspect_err(|_| unsafe { wdf!(WdfObjectDelete, child.cast()) })
    })
}

/// The description of a child. The driver frees it unless a device is created from it.
struct ChildInit(PWDFDEVICE_INIT);

impl ChildInit {
    fn new(parent: WDFDEVICE, identity: &Identity<'_>) -> Result<Self> {
        // SAFETY: `add` keeps the parent alive.
        let init = Self(unsafe { wdf!(WdfPdoInitAllocate, parent) });
        if init.0.is_null() {
            return Err(Error::no_memory("WdfPdoInitAllocate"));
        }
        let id = Wide::<32>::exact(identity.id)?;
        let instance = Wide::<10>::exact(identity.address)?;
        let description = Wide::<64>::exact(identity.description)?;
        let location = Wide::<32>::exact(identity.location)?;
        let security = Wide::<32>::exact(SYSTEM_AND_ADMINISTRATORS)?;
        // SAFETY: the description is unused so far, and the framework copies every argument.
        unsafe {
            wdf!(WdfDeviceInitSetDeviceType, init.0, identity.device_type);
            try_wdf!(
                WdfDeviceInitAssignSDDLString,
                init.0,
                &security.as_unicode()
            )?;
            try_wdf!(WdfPdoInitAssignDeviceID, init.0, &id.as_unicode())?;
            try_wdf!(WdfPdoInitAddHardwareID, init.0, &id.as_unicode())?;
            try_wdf!(WdfPdoInitAssignInstanceID, init.0, &instance.as_unicode())?;
            try_wdf!(
                WdfPdoInitAddDeviceText,
                init.0,
                &description.as_unicode(),
                &location.as_unicode(),
                ENGLISH_US
            )?;
            wdf!(WdfPdoInitSetDefaultLocale, init.0, ENGLISH_US);
        }
        Ok(init)
    }

    fn create<T: Exporter>(mut self, state: Arc<T>) -> Result<WDFDEVICE> {
        let mut child = null_mut();
        // SAFETY: on success the framework takes the description and clears the pointer. The child
        // has room for a `T`, and is idle until it is reported.
        unsafe {
            try_wdf!(
                WdfDeviceCreate,
                &raw mut self.0,
                &mut context_attributes::<Arc<T>>(),
                &raw mut child
            )?;
            replace_context(child.cast(), Some(state));
        }
        Ok(child)
    }
}

impl Drop for ChildInit {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: no device took the description.
            unsafe { wdf!(WdfDeviceInitFree, self.0) };
        }
    }
}

fn set_capabilities(child: WDFDEVICE, address: u32) {
    let mut capabilities = sized!(WDF_DEVICE_PNP_CAPABILITIES {
        LockSupported: WdfUseDefault,
        EjectSupported: WdfUseDefault,
        Removable: WdfFalse,
        DockDevice: WdfUseDefault,
        // The instance ID is unique only among siblings.
        UniqueID: WdfFalse,
        SilentInstall: WdfTrue,
        SurpriseRemovalOK: WdfUseDefault,
        HardwareDisabled: WdfUseDefault,
        NoDisplayInUI: WdfUseDefault,
        Address: address,
        UINumber: address,
    });
    // SAFETY: the child is alive, and the framework copies the structure.
    unsafe { wdf!(WdfDeviceSetPnpCapabilities, child, &raw mut capabilities) };
}

/// Registers the template. Only with one does the framework check the caller's size and version,
/// which the callback is not told.
fn export<T: Exporter>(child: WDFDEVICE) -> Result {
    let (mut template, guid) = (T::TEMPLATE, T::GUID);
    let mut config = sized!(WDF_QUERY_INTERFACE_CONFIG {
        Interface: ptr::from_mut(&mut template).cast::<INTERFACE>(),
        InterfaceType: &raw const guid,
        EvtDeviceProcessQueryInterfaceRequest: Some(query::<T>),
    });
    // SAFETY: the child is alive, and the framework copies the GUID and `Size` bytes of template.
    unsafe { try_wdf!(WdfDeviceAddQueryInterface, child, &raw mut config) }
}

unsafe extern "C" fn query<T: Exporter>(
    child: WDFDEVICE,
    _: *mut GUID,
    interface: PINTERFACE,
    _: PVOID,
) -> NTSTATUS {
    // SAFETY: `add::<T>` made the child, and Plug and Play requests arrive at `PASSIVE_LEVEL`.
    let (this, passive) = unsafe { (context::<Arc<T>>(child.cast()), Passive::assume()) };
    let Some(this) = this else {
        return STATUS_INVALID_DEVICE_STATE;
    };
    // SAFETY: the framework has copied the template to `interface`.
    status_of(
        this.connect(&passive)
            .map(|context| unsafe { (*interface).Context = context }),
    )
}
