//! The driver's registration, and its handlers.

use alloc::boxed::Box;
use core::ffi::c_void;
use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;

use kmdf::nt::image::DriverObject;
use kmdf::sync::Revocable;
use kmdf::wdf::miniport::{self, Device};
use kmdf::{Error, Passive, Result, boxed, check};
use wdk_sys::{PCUNICODE_STRING, PDRIVER_OBJECT, STATUS_INSUFFICIENT_RESOURCES};

use super::POOL_TAG;
use super::handle::{Description, Handle};
use super::imports::*;
use super::receive::Returned;
use super::request::{self, Answer, Refusal};
use super::send::Sends;
use super::sys::*;

/// How `MiniportPause` returns.
pub enum Pause {
    Complete,
    /// [`Handle::complete_pause`] will follow.
    Pending,
}

/// One adapter. Dropping it is `MiniportHaltEx`, at `PASSIVE_LEVEL`.
pub trait Miniport: Send + Sync + Sized + 'static {
    /// The major and minor version of the driver.
    const VERSION: [u8; 2];

    /// The first half of `MiniportInitializeEx`, in which nothing may be indicated.
    fn new(
        passive: &Passive,
        driver: DriverObject,
        handle: &Handle,
        device: &Device,
    ) -> Result<(Self, Description)>;
    /// The second half, once the attributes are set.
    fn start(&self, passive: &Passive) -> Result;
    /// Loading or `MiniportInitializeEx` failed.
    fn failed(driver: DriverObject, error: Error);
    /// `MiniportPause`.
    fn pause(&self) -> Pause;
    /// `MiniportRestart`.
    fn restart(&self);
    /// `MiniportSendNetBufferLists`.
    fn send(&self, sends: Sends);
    /// `MiniportCancelSend`.
    fn cancel_sends(&self, id: usize);
    /// `MiniportReturnNetBufferLists`.
    fn reclaim(&self, lists: Returned);
    /// `MiniportOidRequest`, for a query.
    fn query(&self, oid: u32, answer: &mut Answer<'_>) -> core::result::Result<(), Refusal>;
    /// `MiniportOidRequest`, for a set. Returns the bytes that it has read.
    fn set(
        &self,
        passive: &Passive,
        oid: u32,
        input: &[u8],
    ) -> core::result::Result<usize, Refusal>;
}

/// A `MiniportAdapterContext`.
struct Context<M> {
    adapter: M,
    handle: Handle,
    _device: Device,
}

/// The driver object, while the driver is loaded.
static DRIVER: Revocable<DriverObject> = Revocable::empty();
/// The `NdisMiniportDriverHandle`. NDIS stores it before it can call a handler.
static REGISTRATION: AtomicPtr<c_void> = AtomicPtr::new(null_mut());

/// The body of `DriverEntry`.
///
/// # Safety
/// `DriverEntry` calls it once, with its own arguments.
pub unsafe fn register<M: Miniport>(object: PDRIVER_OBJECT, path: PCUNICODE_STRING) -> Result {
    // SAFETY: these are the arguments and the IRQL of `DriverEntry`.
    let (passive, driver) =
        unsafe { (Passive::assume(), miniport::enter(object, path, POOL_TAG)?) };
    DRIVER.replace(&passive, Some(driver));
    let [major, minor] = M::VERSION;
    let mut characteristics = NDIS_MINIPORT_DRIVER_CHARACTERISTICS {
        Header: NDIS_OBJECT_HEADER::new(
            NDIS_OBJECT_TYPE_MINIPORT_DRIVER_CHARACTERISTICS,
            2,
            NDIS_SIZEOF_MINIPORT_DRIVER_CHARACTERISTICS_REVISION_2,
        ),
        MajorNdisVersion: 6,
        MinorNdisVersion: 30,
        MajorDriverVersion: major,
        MinorDriverVersion: minor,
        Flags: NDIS_WDM_DRIVER,
        InitializeHandlerEx: initialize::<M> as Pointer,
        HaltHandlerEx: halt::<M> as Pointer,
        UnloadHandler: unload as Pointer,
        PauseHandler: pause::<M> as Pointer,
        RestartHandler: restart::<M> as Pointer,
        OidRequestHandler: oid_request::<M> as Pointer,
        SendNetBufferListsHandler: send::<M> as Pointer,
        ReturnNetBufferListsHandler: reclaim::<M> as Pointer,
        CancelSendHandler: cancel_sends::<M> as Pointer,
        // The bus driver stops the card at a shutdown, and its calls fail safely after a surprise
        // removal. No request is ever pending.
        DevicePnPEventNotifyHandler: ignore as Pointer,
        ShutdownHandlerEx: ignore as Pointer,
        CancelOidRequestHandler: ignore as Pointer,
        ..Default::default()
    };
    // SAFETY: each handler has the signature of its field, and NDIS copies the structure.
    let status = unsafe {
        NdisMRegisterMiniportDriver(
            object,
            path,
            null_mut(),
            &raw mut characteristics,
            REGISTRATION.as_ptr(),
        )
    };
    check("NdisMRegisterMiniportDriver", status).inspect_err(|&error| {
        M::failed(driver, error);
        miniport::abandon(&passive);
    })
}

unsafe extern "system" fn unload(_: PDRIVER_OBJECT) {
    // SAFETY: NDIS calls this once, at `PASSIVE_LEVEL`, after `register` succeeded and every halt.
    unsafe {
        NdisMDeregisterMiniportDriver(*REGISTRATION.as_ptr());
        miniport::unload(&Passive::assume());
    }
}

unsafe extern "system" fn initialize<M: Miniport>(raw: Pointer, _: Pointer, _: Pointer) -> u32 {
    let create = |&driver: &DriverObject| {
        // SAFETY: NDIS calls this at `PASSIVE_LEVEL`, with a new adapter's handle.
        unsafe { create::<M>(&Passive::assume(), driver, raw) }
            .inspect_err(|&error| M::failed(driver, error))
    };
    match DRIVER.with(create) {
        Some(Ok(())) => NDIS_STATUS_SUCCESS,
        Some(Err(error)) if error.status == STATUS_INSUFFICIENT_RESOURCES => NDIS_STATUS_RESOURCES,
        _ => NDIS_STATUS_FAILURE,
    }
}

/// # Safety
/// `MiniportInitializeEx` is running for `raw`.
unsafe fn create<M: Miniport>(passive: &Passive, driver: DriverObject, raw: Pointer) -> Result {
    let [mut physical, mut function, mut next] = [null_mut(); 3];
    // SAFETY: the handle and its device objects are valid until the adapter has failed or halted,
    // and by then the device is dropped and the handle revoked.
    let (device, handle) = unsafe {
        NdisMGetDeviceProperty(
            raw,
            &raw mut physical,
            &raw mut function,
            &raw mut next,
            null_mut(),
            null_mut(),
        );
        (
            Device::new(passive, [function, next, physical])?,
            Handle::new(raw)?,
        )
    };
    let started = M::new(passive, driver, &handle, &device).and_then(|(adapter, description)| {
        let context = Box::into_raw(boxed(Context {
            adapter,
            handle: handle.clone(),
            _device: device,
        })?);
        // SAFETY: the handlers expect this context. After a failure NDIS calls none of them.
        unsafe {
            (handle.set_attributes(context.cast(), &description))
                .and_then(|()| (*context).adapter.start(passive))
                .inspect_err(|_| drop(Box::from_raw(context)))
        }
    });
    started.inspect_err(|_| handle.revoke(passive))
}

unsafe extern "system" fn halt<M: Miniport>(context: Pointer, _action: u32) {
    // SAFETY: this is the last handler to get the box that `create` leaked, at `PASSIVE_LEVEL`.
    let (context, passive) = unsafe {
        (
            Box::from_raw(context.cast::<Context<M>>()),
            Passive::assume(),
        )
    };
    // NDIS may halt as soon as a pause is completed, while the thread that did so is still in that call.
    context.handle.revoke(&passive);
}

/// # Safety
/// NDIS passed `context` to the running handler.
unsafe fn adapter<'a, M>(context: Pointer) -> &'a M {
    // SAFETY: it is the box that `create` leaked, and NDIS halts an adapter only between handlers.
    unsafe { &(*context.cast::<Context<M>>()).adapter }
}

unsafe extern "system" fn pause<M: Miniport>(context: Pointer, _parameters: Pointer) -> u32 {
    // SAFETY: this is a handler.
    match unsafe { adapter::<M>(context) }.pause() {
        Pause::Complete => NDIS_STATUS_SUCCESS,
        Pause::Pending => NDIS_STATUS_PENDING,
    }
}

unsafe extern "system" fn restart<M: Miniport>(context: Pointer, _parameters: Pointer) -> u32 {
    // SAFETY: this is a handler.
    unsafe { adapter::<M>(context) }.restart();
    NDIS_STATUS_SUCCESS
}

unsafe extern "system" fn oid_request<M: Miniport>(
    context: Pointer,
    request: *mut NDIS_OID_REQUEST,
) -> u32 {
    // SAFETY: this is that handler, which runs at `PASSIVE_LEVEL`.
    unsafe {
        let (this, passive) = (adapter::<M>(context), Passive::assume());
        request::serve(
            request,
            |oid, answer| this.query(oid, answer),
            |oid, input| this.set(&passive, oid, input),
        )
    }
}

unsafe extern "system" fn send<M: Miniport>(
    context: Pointer,
    first: *mut NET_BUFFER_LIST,
    _port: u32,
    _flags: u32,
) {
    // SAFETY: this is the handler that is given sends.
    unsafe { adapter::<M>(context).send(Sends::new(first)) };
}

unsafe extern "system" fn reclaim<M: Miniport>(
    context: Pointer,
    first: *mut NET_BUFFER_LIST,
    _flags: u32,
) {
    // SAFETY: this is the handler that is given returned lists.
    unsafe { adapter::<M>(context).reclaim(Returned::new(first)) };
}

unsafe extern "system" fn cancel_sends<M: Miniport>(context: Pointer, id: Pointer) {
    // SAFETY: this is a handler.
    unsafe { adapter::<M>(context) }.cancel_sends(id.addr());
}

extern "system" fn ignore(_context: Pointer, _argument: usize) {}
