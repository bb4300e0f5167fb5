//! Memory that the card and the processor share. Create and drop it at `PASSIVE_LEVEL`.

use core::ptr::{NonNull, null_mut};
use core::sync::atomic::AtomicU32;

use mlx4_adapter::MAX_DMA_BYTES;
use wdk_sys::_WDF_DMA_PROFILE::WdfDmaProfileScatterGather64;
use wdk_sys::{STATUS_INVALID_PARAMETER, WDF_NO_OBJECT_ATTRIBUTES, WDFCOMMONBUFFER, WDFDMAENABLER};

use super::device::Device;
use super::object::Handle;
use crate::nt::status::{Failure, Result};

const PAGE_SIZE: usize = 4096;

/// The device's 64-bit bus-master adapter.
pub struct DmaEnabler(Handle<WDFDMAENABLER>);

impl DmaEnabler {
    pub fn new(device: Device) -> Result<Self> {
        let mut config = sized!(WDF_DMA_ENABLER_CONFIG {
            Profile: WdfDmaProfileScatterGather64,
            MaximumLength: MAX_DMA_BYTES,
            // Version 3 of the DMA interface is the one that works with DMA remapping.
            WdmDmaVersionOverride: 3,
        });
        let mut enabler = null_mut();
        // SAFETY: the device is alive, and the pointers are valid for the call.
        unsafe {
            try_wdf!(
                WdfDmaEnablerCreate,
                device.handle(),
                &raw mut config,
                WDF_NO_OBJECT_ATTRIBUTES,
                &raw mut enabler
            )
        }?;
        Ok(Self(Handle(enabler)))
    }

    /// Allocates `length` zeroed bytes that start a page and are contiguous on the bus.
    pub fn allocate(&self, length: usize) -> Result<CommonBuffer> {
        if !(1..=MAX_DMA_BYTES).contains(&length) {
            return Err(Failure::new(
                "sizing a DMA buffer",
                STATUS_INVALID_PARAMETER,
            ));
        }
        let words = length.div_ceil(size_of::<u32>());
        let mut config = sized!(WDF_COMMON_BUFFER_CONFIG {
            AlignmentRequirement: PAGE_SIZE as u32 - 1
        });
        let mut buffer = null_mut();
        // SAFETY: the enabler is alive, and the pointers are valid for the call.
        unsafe {
            try_wdf!(
                WdfCommonBufferCreateWithConfig,
                self.0.0,
                words * size_of::<u32>(),
                &raw mut config,
                WDF_NO_OBJECT_ATTRIBUTES,
                &raw mut buffer,
            )
        }?;
        // SAFETY: the buffer was just created, with that many words at a non-null address.
        unsafe {
            let start = wdf!(WdfCommonBufferGetAlignedVirtualAddress, buffer).cast::<AtomicU32>();
            start.write_bytes(0, words);
            Ok(CommonBuffer {
                handle: buffer,
                words: NonNull::slice_from_raw_parts(NonNull::new_unchecked(start), words),
                bus_address: wdf!(WdfCommonBufferGetAlignedLogicalAddress, buffer)
                    .QuadPart
                    .cast_unsigned(),
            })
        }
    }
}

/// A common buffer. Its words are atomic because the card writes them at any time.
pub struct CommonBuffer {
    handle: WDFCOMMONBUFFER,
    words: NonNull<[AtomicU32]>,
    bus_address: u64,
}

// SAFETY: the memory is reached only as atomic words, and the handle works in any thread.
unsafe impl Send for CommonBuffer {}
// SAFETY: as above.
unsafe impl Sync for CommonBuffer {}

impl CommonBuffer {
    pub fn words(&self) -> &[AtomicU32] {
        // SAFETY: the memory is initialised and stays until `drop`.
        unsafe { self.words.as_ref() }
    }

    pub fn bus_address(&self) -> u64 {
        self.bus_address
    }
}

impl Drop for CommonBuffer {
    fn drop(&mut self) {
        // SAFETY: the buffer is alive, and nothing borrows its words any more.
        unsafe { wdf!(WdfObjectDelete, self.handle.cast()) };
    }
}
