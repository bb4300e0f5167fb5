//! Interrupts.

use alloc::boxed::Box;
use core::ptr::null_mut;

use wdk_sys::_WDF_INTERRUPT_POLICY::WdfIrqPolicySpecifiedProcessors;
use wdk_sys::_WDF_INTERRUPT_PRIORITY::WdfIrqPriorityNormal;
use wdk_sys::_WDF_TRI_STATE::WdfUseDefault;
use wdk_sys::{BOOLEAN, GROUP_AFFINITY, WDFDEVICE, WDFINTERRUPT, WDFOBJECT};

use super::object::{context, context_attributes, replace_context};
use crate::{Result, above_dispatch, boxed};

/// The service routine and the DPC.
type Routines<S, D> = Box<(S, D)>;

/// # Safety
/// `EvtDriverDeviceAdd` is running, and created `device`.
pub(super) unsafe fn create<S, D>(
    device: WDFDEVICE,
    processors: Option<u64>,
    service: S,
    deferred: D,
) -> Result
where
    S: Fn() -> bool + Send + Sync + 'static,
    D: Fn() + Send + Sync + 'static,
{
    let routines = boxed((service, deferred))?;
    let mut config = sized!(WDF_INTERRUPT_CONFIG {
        ShareVector: WdfUseDefault,
        EvtInterruptIsr: Some(isr::<S, D>),
        EvtInterruptDpc: Some(dpc::<S, D>),
        ReportInactiveOnPowerDown: WdfUseDefault,
    });
    let mut interrupt = null_mut();
    // SAFETY: the device is alive, and the interrupt is not connected until the device starts.
    unsafe {
        try_wdf!(
            WdfInterruptCreate,
            device,
            &raw mut config,
            &mut context_attributes::<Routines<S, D>>(),
            &raw mut interrupt
        )?;
        replace_context(interrupt.cast(), Some(routines));
    }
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

unsafe extern "C" fn isr<S: Fn() -> bool + Sync, D>(interrupt: WDFINTERRUPT, _: u32) -> BOOLEAN {
    // SAFETY: a connected interrupt is alive, and `create::<S, D>` made it.
    let routines = unsafe { context::<Routines<S, D>>(interrupt.cast()) };
    let claimed = routines.is_some_and(|routines| above_dispatch(&routines.0));
    // SAFETY: this is the interrupt's own service routine.
    let _newly_queued = unsafe { wdf!(WdfInterruptQueueDpcForIsr, interrupt) };
    claimed.into()
}

unsafe extern "C" fn dpc<S, D: Fn()>(interrupt: WDFINTERRUPT, _device: WDFOBJECT) {
    // SAFETY: the framework flushes the DPC before it deletes the interrupt.
    if let Some(routines) = unsafe { context::<Routines<S, D>>(interrupt.cast()) } {
        routines.1();
    }
}
