//! Memory that a device and the processor share.

use alloc::boxed::Box;
use core::mem::ManuallyDrop;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU32};

use wdk_sys::_WDF_DMA_DIRECTION::WdfDmaDirectionReadFromDevice;
use wdk_sys::_WDF_DMA_PROFILE::WdfDmaProfileScatterGather64;
use wdk_sys::{STATUS_INVALID_PARAMETER, WDF_NO_OBJECT_ATTRIBUTES, WDFDMAENABLER};

use super::device::{Device, Hold};
use super::dma_block::Block;
use super::object::Handle;
use crate::{Error, Passive, Result};

/// A device's 64-bit bus-master adapter.
pub struct DmaEnabler {
    enabler: Handle<WDFDMAENABLER>,
    device: Device,
    largest: usize,
}

impl DmaEnabler {
    /// An adapter for buffers of up to `largest` bytes, which lasts as long as `device`.
    pub fn new(_: &Passive, device: &Device, largest: usize) -> Result<Self> {
        let mut config = sized!(WDF_DMA_ENABLER_CONFIG {
            Profile: WdfDmaProfileScatterGather64,
            MaximumLength: largest,
            // Version 3 of the DMA interface is the one that works with DMA remapping.
            WdmDmaVersionOverride: 3,
        });
        let mut enabler = null_mut();
        // SAFETY: the handle and the pointers are valid for the call.
        device.while_alive(|device| unsafe {
            try_wdf!(
                WdfDmaEnablerCreate,
                device,
                &raw mut config,
                WDF_NO_OBJECT_ATTRIBUTES,
                &raw mut enabler
            )
        })?;
        Ok(Self {
            enabler: Handle(enabler),
            device: device.clone(),
            largest,
        })
    }

    /// Allocates `length` zeroed bytes that start a page and are contiguous on the bus.
    pub fn allocate(&self, passive: &Passive, length: usize) -> Result<CommonBuffer> {
        let words = length.div_ceil(size_of::<u32>());
        let bytes = u32::try_from(words.saturating_mul(size_of::<u32>()))
            .ok()
            .filter(|_| (1..=self.largest).contains(&length))
            .ok_or(Error::new("sizing a DMA buffer", STATUS_INVALID_PARAMETER))?;
        let hold = self.device.hold(|state| &state.started)?;
        // SAFETY: the device's enablers and their adapters are alive while it is started.
        let block = unsafe {
            self.device.0.dropped_buffers.free_all(passive);
            let direction = WdfDmaDirectionReadFromDevice;
            let adapter = wdf!(WdfDmaEnablerWdmGetDmaAdapter, self.enabler.0, direction);
            Block::allocate(passive, adapter, bytes)
        }?;
        // SAFETY: the block has that many bytes, and nothing else knows it yet.
        unsafe { block.start.write_bytes(0, bytes as usize) };
        Ok(CommonBuffer {
            words: NonNull::slice_from_raw_parts(block.start.cast(), words),
            bus_address: block.bus_address,
            block: ManuallyDrop::new(block),
            is_leaked: AtomicBool::new(false),
            hold,
        })
    }
}

/// A common buffer. The removal of its device waits until it is dropped.
///
/// No type can know what the device was told. Stop its use of the buffer before the drop, or leak it.
pub struct CommonBuffer {
    words: NonNull<[AtomicU32]>,
    bus_address: u64,
    block: ManuallyDrop<Box<Block>>,
    is_leaked: AtomicBool,
    hold: Hold,
}

// SAFETY: the memory is reached only as atomic words, and the block only by `drop`.
unsafe impl Send for CommonBuffer {}
// SAFETY: as for `Send`.
unsafe impl Sync for CommonBuffer {}

impl CommonBuffer {
    /// The memory. It is atomic because the device writes it at any time. Any IRQL.
    #[inline]
    pub fn words(&self) -> &[AtomicU32] {
        // SAFETY: the memory is initialised, and only `drop` frees it.
        unsafe { self.words.as_ref() }
    }

    /// The address that the device uses. Any IRQL.
    #[inline]
    pub fn bus_address(&self) -> u64 {
        self.bus_address
    }

    /// Keeps the memory allocated for good, because the device may never stop using it. The buffer
    /// must still be dropped.
    pub fn leak(&self) {
        self.is_leaked.store(true, Relaxed);
    }
}

impl Drop for CommonBuffer {
    fn drop(&mut self) {
        // SAFETY: the field is not used again.
        let block = unsafe { ManuallyDrop::take(&mut self.block) };
        if *self.is_leaked.get_mut() {
            return;
        }
        match Passive::current() {
            // SAFETY: the hold keeps the adapter alive, and nothing borrows the words any more.
            Some(passive) => unsafe { block.free(&passive) },
            None => self.hold.device.0.dropped_buffers.push(block),
        }
    }
}
