//! Allocations of a WDM DMA adapter.
//!
//! The framework's own common buffers are freed with their device, so they cannot be leaked to a
//! device that may still write to them.

use alloc::boxed::Box;
use core::ptr::NonNull;

use wdk_sys::{PDMA_ADAPTER, PHYSICAL_ADDRESS};

use crate::sync::SpinLock;
use crate::{Error, Passive, Result, boxed};

/// Memory is coherent on x64, and the kernel ignores this there.
const CACHED: u8 = 1;

/// A common buffer. Dropping it leaks the memory.
pub(super) struct Block {
    adapter: PDMA_ADAPTER,
    pub start: NonNull<u8>,
    pub bus_address: u64,
    length: u32,
    next: Option<Box<Block>>,
}

// SAFETY: it holds addresses, which are valid in every thread.
unsafe impl Send for Block {}

impl Block {
    /// Allocates whole pages, with any content.
    ///
    /// # Safety
    /// `adapter` is alive.
    pub unsafe fn allocate(_: &Passive, adapter: PDMA_ADAPTER, length: u32) -> Result<Box<Self>> {
        let mut block = boxed(Self {
            adapter,
            start: NonNull::dangling(),
            bus_address: 0,
            length,
            next: None,
        })?;
        let mut bus_address = PHYSICAL_ADDRESS::default();
        // SAFETY: the caller keeps the adapter alive, and every bit pattern is a `QuadPart`.
        unsafe {
            let allocate = (*(*adapter).DmaOperations).AllocateCommonBuffer;
            let start =
                allocate.map(|allocate| allocate(adapter, length, &raw mut bus_address, CACHED));
            block.start = start
                .and_then(|start| NonNull::new(start.cast()))
                .ok_or(Error::no_memory("AllocateCommonBuffer"))?;
            block.bus_address = bus_address.QuadPart.cast_unsigned();
        }
        Ok(block)
    }

    /// # Safety
    /// The adapter is alive, and nothing uses the memory any more.
    pub unsafe fn free(self, _: &Passive) {
        let bus_address = PHYSICAL_ADDRESS {
            QuadPart: self.bus_address.cast_signed(),
        };
        // SAFETY: the caller keeps the adapter alive, and these are the values of the allocation.
        unsafe {
            if let Some(free) = (*(*self.adapter).DmaOperations).FreeCommonBuffer {
                free(
                    self.adapter,
                    self.length,
                    bus_address,
                    self.start.as_ptr().cast(),
                    CACHED,
                );
            }
        }
    }
}

/// Unused blocks that wait for `PASSIVE_LEVEL` to be freed.
pub(super) struct FreeList(SpinLock<Option<Box<Block>>>);

impl FreeList {
    pub const fn new() -> Self {
        Self(SpinLock::new(None))
    }

    pub fn push(&self, mut block: Box<Block>) {
        self.0.with(|first| {
            block.next = first.take();
            *first = Some(block);
        });
    }

    /// # Safety
    /// The adapters of the blocks are alive.
    pub unsafe fn free_all(&self, passive: &Passive) {
        let mut next = self.0.with(Option::take);
        while let Some(mut block) = next {
            next = block.next.take();
            // SAFETY: the caller keeps the adapter alive, and the list holds only unused blocks.
            unsafe { block.free(passive) };
        }
    }
}
