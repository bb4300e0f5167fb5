//! The hardware resources that Plug and Play assigned.

use mlx4_adapter::InterruptKind;
use wdk_sys::ntddk::RtlCmDecodeMemIoResource;
use wdk_sys::{
    CM_PARTIAL_RESOURCE_DESCRIPTOR, CM_RESOURCE_INTERRUPT_MESSAGE, CmResourceTypeInterrupt,
    CmResourceTypeMemory, CmResourceTypeMemoryLarge, WDFCMRESLIST,
};

use crate::nt::mmio::DeviceMemory;

/// The translated resources, for the length of `EvtDevicePrepareHardware`.
pub struct Resources(pub(super) WDFCMRESLIST);

impl Resources {
    /// The memory BARs, in the order of config space.
    pub fn memory(&self) -> impl Iterator<Item = DeviceMemory> {
        let is_memory =
            |kind: u8| [CmResourceTypeMemory, CmResourceTypeMemoryLarge].contains(&kind.into());
        self.descriptors()
            .filter(move |descriptor| is_memory(descriptor.Type))
            .map(|descriptor| {
                let mut start = 0;
                // SAFETY: the routine only reads the descriptor, which is this device's memory.
                unsafe {
                    let descriptor = core::ptr::from_ref(descriptor).cast_mut();
                    let length = RtlCmDecodeMemIoResource(descriptor, &raw mut start);
                    DeviceMemory::new(start, length)
                }
            })
    }

    pub fn interrupt(&self) -> Option<InterruptKind> {
        let interrupt = self
            .descriptors()
            .find(|descriptor| u32::from(descriptor.Type) == CmResourceTypeInterrupt)?;
        let is_message = u32::from(interrupt.Flags) & CM_RESOURCE_INTERRUPT_MESSAGE != 0;
        Some(if is_message {
            InterruptKind::Message
        } else {
            InterruptKind::Line
        })
    }

    fn descriptors(&self) -> impl Iterator<Item = &CM_PARTIAL_RESOURCE_DESCRIPTOR> {
        // SAFETY: the list is alive while `self` is.
        let count = unsafe { wdf!(WdfCmResourceListGetCount, self.0) };
        // SAFETY: as above, and its descriptors live as long as it does.
        (0..count).filter_map(|index| unsafe {
            wdf!(WdfCmResourceListGetDescriptor, self.0, index).as_ref()
        })
    }
}
