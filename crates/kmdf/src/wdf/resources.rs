//! The hardware resources that Plug and Play assigned.

use wdk_sys::ntddk::RtlCmDecodeMemIoResource;
use wdk_sys::{
    CM_PARTIAL_RESOURCE_DESCRIPTOR, CM_RESOURCE_INTERRUPT_MESSAGE, CmResourceTypeInterrupt,
    CmResourceTypeMemory, CmResourceTypeMemoryLarge, WDFCMRESLIST,
};

use super::device::Device;
use super::mmio::DeviceMemory;

/// The translated resources, for the length of `EvtDevicePrepareHardware`.
pub struct Resources<'a> {
    pub(super) list: WDFCMRESLIST,
    pub(super) device: &'a Device,
}

/// How a device interrupts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum InterruptKind {
    /// On a line, which may be shared.
    Line,
    /// By MSI or MSI-X.
    Message,
}

impl Resources<'_> {
    /// The memory ranges. For PCI they are the memory BARs, in the order of config space.
    pub fn memory(&self) -> impl Iterator<Item = DeviceMemory<'_>> {
        let is_memory =
            |kind: u8| [CmResourceTypeMemory, CmResourceTypeMemoryLarge].contains(&kind.into());
        self.descriptors()
            .filter(move |descriptor| is_memory(descriptor.Type))
            .map(|descriptor| {
                let mut start = 0;
                let descriptor = core::ptr::from_ref(descriptor).cast_mut();
                // SAFETY: the routine only reads the descriptor, which is one of memory.
                let length = unsafe { RtlCmDecodeMemIoResource(descriptor, &raw mut start) };
                DeviceMemory {
                    start,
                    length,
                    device: self.device,
                }
            })
    }

    /// The kind of the first interrupt.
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
        let count = unsafe { wdf!(WdfCmResourceListGetCount, self.list) };
        // SAFETY: its descriptors live as long as it does.
        (0..count).filter_map(|index| unsafe {
            wdf!(WdfCmResourceListGetDescriptor, self.list, index).as_ref()
        })
    }
}
