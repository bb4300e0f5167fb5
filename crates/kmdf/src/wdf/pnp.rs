//! Plug and Play and power callbacks.

use core::sync::atomic::Ordering::Relaxed;

use triomphe::Arc;
use wdk_sys::{
    NTSTATUS, STATUS_INVALID_DEVICE_STATE, WDF_PNPPOWER_EVENT_CALLBACKS, WDF_POWER_DEVICE_STATE,
    WDFCMRESLIST, WDFDEVICE, WDFOBJECT,
};

use super::device::Device;
use super::object::context;
use super::resources::Resources;
use crate::{Error, Passive, Result, status_of};

/// The context of a function device, with its callbacks in the order of its life.
#[allow(unused_variables, reason = "the names document the parameters")]
pub trait DeviceEvents: Send + Sync + Sized + 'static {
    /// `EvtDevicePrepareHardware`.
    fn prepare_hardware(&self, passive: &Passive, resources: &Resources<'_>) -> Result {
        Ok(())
    }
    /// `EvtDeviceD0Entry`. Interrupts are not connected yet. If this fails there is no `d0_exit`.
    fn d0_entry(&self, passive: &Passive) -> Result {
        Ok(())
    }
    /// `EvtDeviceD0EntryPostInterruptsEnabled`. If this fails there is a `d0_exit`, but no
    /// `disabling_interrupts`.
    fn interrupts_enabled(&self, passive: &Passive) -> Result {
        Ok(())
    }
    /// `EvtDeviceSelfManagedIoInit`, which follows the first entry to D0 only.
    fn first_started(&self, passive: &Passive) -> Result {
        Ok(())
    }
    /// One of the above failed during the first start, and the framework is about to be told. Unless
    /// this calls [`Device::set_failed`], it may remove the device and try again, five times.
    fn first_start_failed(&self, passive: &Passive, error: Error) {}
    /// `EvtDeviceSurpriseRemoval`, the one callback that can overlap the others.
    fn surprise_removed(&self, passive: &Passive) {}
    /// `EvtDeviceD0ExitPreInterruptsDisabled`.
    fn disabling_interrupts(&self, passive: &Passive) {}
    /// `EvtDeviceD0Exit`.
    fn d0_exit(&self, passive: &Passive) {}
    /// `EvtDeviceReleaseHardware`, which also follows a `prepare_hardware` that failed. Drop every
    /// mapping by now, and every common buffer if there was no `first_started`.
    fn release_hardware(&self, passive: &Passive) {}
    /// `EvtDeviceSelfManagedIoCleanup`, which follows `first_started` once no handle is open. Drop
    /// every common buffer by now.
    fn removing(&self, passive: &Passive) {}
    /// `EvtCleanupCallback`. The device's timers, work items and queues have gone.
    fn cleanup(&self, passive: &Passive) {}
}

/// What the framework keeps for a function device.
pub(super) struct Context<T> {
    /// `None` while it is being built, and if that failed.
    pub value: Option<Arc<T>>,
    pub device: Device,
}

/// The driver's context of `device`.
///
/// # Safety
/// `device` lives for `'a`, and has a `Context<T>`.
pub(super) unsafe fn value<'a, T: 'a>(device: WDFDEVICE) -> Option<&'a T> {
    // SAFETY: the caller keeps the device alive, and knows its type.
    unsafe { context::<Context<T>>(device.cast()) }?
        .value
        .as_deref()
}

pub(super) fn callbacks<T: DeviceEvents>() -> WDF_PNPPOWER_EVENT_CALLBACKS {
    sized!(WDF_PNPPOWER_EVENT_CALLBACKS {
        EvtDevicePrepareHardware: Some(prepare_hardware::<T>),
        EvtDeviceD0Entry: Some(d0_entry::<T>),
        EvtDeviceD0EntryPostInterruptsEnabled: Some(interrupts_enabled::<T>),
        EvtDeviceSelfManagedIoInit: Some(first_started::<T>),
        EvtDeviceSurpriseRemoval: Some(surprise_removed::<T>),
        EvtDeviceD0ExitPreInterruptsDisabled: Some(disabling_interrupts::<T>),
        EvtDeviceD0Exit: Some(d0_exit::<T>),
        EvtDeviceReleaseHardware: Some(release_hardware::<T>),
        EvtDeviceSelfManagedIoCleanup: Some(removing::<T>),
    })
}

/// Runs one step of a start.
///
/// # Safety
/// The framework passed `device`, which has a `Context<T>`, to the running `PASSIVE_LEVEL` callback.
unsafe fn start<T: DeviceEvents>(
    device: WDFDEVICE,
    step: impl FnOnce(&T, &Passive, &Device) -> Result,
) -> NTSTATUS {
    // SAFETY: the callback keeps the device alive, and has this IRQL.
    let (context, passive) = unsafe { (context::<Context<T>>(device.cast()), Passive::assume()) };
    let Some(Context {
        value: Some(this),
        device,
    }) = context
    else {
        return STATUS_INVALID_DEVICE_STATE;
    };
    let is_first = !device.0.has_started.load(Relaxed);
    status_of(step(this, &passive, device).inspect_err(|&error| {
        if is_first {
            this.first_start_failed(&passive, error);
        }
    }))
}

/// Delivers an event that cannot fail.
///
/// # Safety
/// As for [`start`].
unsafe fn notify<T: DeviceEvents>(
    device: WDFDEVICE,
    event: impl FnOnce(&T, &Passive, &Device),
) -> NTSTATUS {
    // SAFETY: the caller has a live `T` device from the framework, at `PASSIVE_LEVEL`.
    unsafe {
        start(device, |this, passive, device| {
            event(this, passive, device);
            Ok(())
        })
    }
}

/// Ends the phase in which the device's objects and common buffers may be used.
fn end_started(device: &Device, passive: &Passive) {
    device.0.started.close(passive);
    // SAFETY: the device's DMA enablers are deleted only with it, after this callback.
    unsafe { device.0.dropped_buffers.free_all(passive) };
}

unsafe extern "C" fn prepare_hardware<T: DeviceEvents>(
    device: WDFDEVICE,
    _raw: WDFCMRESLIST,
    translated: WDFCMRESLIST,
) -> NTSTATUS {
    let prepare = |this: &T, passive: &Passive, device: &Device| {
        device.0.started.open();
        device.0.hardware.open();
        this.prepare_hardware(
            passive,
            &Resources {
                list: translated,
                device,
            },
        )
    };
    // SAFETY: `callbacks::<T>` registered this for the device.
    unsafe { start(device, prepare) }
}

unsafe extern "C" fn d0_entry<T: DeviceEvents>(
    device: WDFDEVICE,
    _: WDF_POWER_DEVICE_STATE,
) -> NTSTATUS {
    // SAFETY: `callbacks::<T>` registered this for the device.
    unsafe { start::<T>(device, |this, passive, _| this.d0_entry(passive)) }
}

unsafe extern "C" fn interrupts_enabled<T: DeviceEvents>(
    device: WDFDEVICE,
    _: WDF_POWER_DEVICE_STATE,
) -> NTSTATUS {
    // SAFETY: `callbacks::<T>` registered this for the device.
    unsafe { start::<T>(device, |this, passive, _| this.interrupts_enabled(passive)) }
}

unsafe extern "C" fn first_started<T: DeviceEvents>(device: WDFDEVICE) -> NTSTATUS {
    let init = |this: &T, passive: &Passive, device: &Device| {
        device.0.has_started.store(true, Relaxed);
        this.first_started(passive)
    };
    // SAFETY: `callbacks::<T>` registered this for the device.
    unsafe { start(device, init) }
}

unsafe extern "C" fn surprise_removed<T: DeviceEvents>(device: WDFDEVICE) {
    // SAFETY: `callbacks::<T>` registered this for the device.
    unsafe { notify::<T>(device, |this, passive, _| this.surprise_removed(passive)) };
}

unsafe extern "C" fn disabling_interrupts<T: DeviceEvents>(
    device: WDFDEVICE,
    _: WDF_POWER_DEVICE_STATE,
) -> NTSTATUS {
    // SAFETY: `callbacks::<T>` registered this for the device.
    unsafe {
        notify::<T>(device, |this, passive, _| {
            this.disabling_interrupts(passive)
        })
    }
}

unsafe extern "C" fn d0_exit<T: DeviceEvents>(
    device: WDFDEVICE,
    _: WDF_POWER_DEVICE_STATE,
) -> NTSTATUS {
    // SAFETY: `callbacks::<T>` registered this for the device.
    unsafe { notify::<T>(device, |this, passive, _| this.d0_exit(passive)) }
}

unsafe extern "C" fn release_hardware<T: DeviceEvents>(
    device: WDFDEVICE,
    _: WDFCMRESLIST,
) -> NTSTATUS {
    let release = |this: &T, passive: &Passive, device: &Device| {
        this.release_hardware(passive);
        device.0.hardware.close(passive);
        if !device.0.has_started.load(Relaxed) {
            end_started(device, passive);
        }
    };
    // SAFETY: `callbacks::<T>` registered this for the device.
    unsafe { notify(device, release) }
}

unsafe extern "C" fn removing<T: DeviceEvents>(device: WDFDEVICE) {
    let remove = |this: &T, passive: &Passive, device: &Device| {
        this.removing(passive);
        end_started(device, passive);
    };
    // SAFETY: `callbacks::<T>` registered this for the device.
    unsafe { notify(device, remove) };
}

pub(super) unsafe extern "C" fn cleanup<T: DeviceEvents>(device: WDFOBJECT) {
    // SAFETY: the device has a `Context<T>`, and the framework cleans a device up at `PASSIVE_LEVEL`.
    let (context, passive) = unsafe { (context::<Context<T>>(device), Passive::assume()) };
    if let Some(Context { value, device }) = context {
        if let Some(this) = value {
            this.cleanup(&passive);
        }
        device.0.alive.close(&passive);
    }
}
