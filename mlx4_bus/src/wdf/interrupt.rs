//! The device's interrupt.

use core::ptr::null_mut;

use wdk_sys::_WDF_INTERRUPT_POLICY::WdfIrqPolicySpecifiedProcessors;
use wdk_sys::_WDF_INTERRUPT_PRIORITY::WdfIrqPriorityNormal;
use wdk_sys::_WDF_TRI_STATE::WdfUseDefault;
use wdk_sys::{BOOLEAN, GROUP_AFFINITY, WDF_NO_OBJECT_ATTRIBUTES, WDFINTERRUPT, WDFOBJECT};

use super::device::Device;
use super::object::{Context, context};
use crate::nt::status::Result;

/// The interrupt callbacks of a device's context.
pub trait InterruptEvents: Context {
    /// Returns whether the device interrupted. Runs at DIRQL.
    ///
    /// `deferred` follows either way, since the interrupt can arrive before the card's event does.
    fn service(&self) -> bool;
    /// Runs at `DISPATCH_LEVEL`, possibly on several processors at once.
    fn deferred(&self);
}

/// Creates the interrupt of `device`, limited to `processors` of group 0 if given.
///
/// Call it in `EvtDriverDeviceAdd`: the framework applies no policy to a later interrupt.
pub fn create<T: InterruptEvents>(device: Device, processors: Option<u64>) -> Result {
    let mut config = sized!(WDF_INTERRUPT_CONFIG {
        ShareVector: WdfUseDefault,
        EvtInterruptIsr: Some(service::<T>),
        EvtInterruptDpc: Some(deferred::<T>),
        ReportInactiveOnPowerDown: WdfUseDefault,
    });
    let mut interrupt = null_mut();
    // SAFETY: the device is alive, and the pointers are valid for the call.
    unsafe {
        try_wdf!(
            WdfInterruptCreate,
            device.handle(),
            &raw mut config,
            WDF_NO_OBJECT_ATTRIBUTES,
            &raw mut interrupt
        )
    }?;
    if let Some(processors) = processors {
        let mut policy = sized!(WDF_INTERRUPT_EXTENDED_POLICY {
            Policy: WdfIrqPolicySpecifiedProcessors,
            Priority: WdfIrqPriorityNormal,
            TargetProcessorSetAndGroup: GROUP_AFFINITY {
                Mask: processors,
                ..Default::default()
            },
        });
        // SAFETY: the interrupt was just created, and the policy is valid for the call.
        unsafe { wdf!(WdfInterruptSetExtendedPolicy, interrupt, &raw mut policy) };
    }
    Ok(())
}

unsafe extern "C" fn service<T: InterruptEvents>(
    interrupt: WDFINTERRUPT,
    _message: u32,
) -> BOOLEAN {
    // SAFETY: a connected interrupt is alive, and so is its device.
    let this = unsafe { context::<T>(wdf!(WdfInterruptGetDevice, interrupt).cast()) };
    let claimed = this.is_some_and(|this| this.service());
    // SAFETY: this is the interrupt's own service routine.
    let _newly_queued = unsafe { wdf!(WdfInterruptQueueDpcForIsr, interrupt) };
    claimed.into()
}

unsafe extern "C" fn deferred<T: InterruptEvents>(_: WDFINTERRUPT, device: WDFOBJECT) {
    // SAFETY: the associated object of an interrupt's DPC is its device.
    if let Some(this) = unsafe { context::<T>(device) } {
        this.deferred();
    }
}
