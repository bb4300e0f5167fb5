//! The DMA memory that the card has been told about.
//!
//! This list holds a reference to every such buffer, so no other drop can free one. A buffer
//! leaves it only when the firmware has let go of it, or after a shutdown or a reset that worked.

use alloc::vec::Vec;

use connectx::PAGE;
use kmdf::sync::SpinLock;
use triomphe::Arc;

use crate::dma::Access;
use crate::fault::{Fault, passive};
use crate::function::Function;
use crate::platform::{DmaBuffer, MAX_DMA_BYTES, Platform};

pub struct DeviceOwned<P: Platform> {
    function: Arc<Function<P>>,
    buffers: SpinLock<Vec<Arc<P::Buffer>>>,
}

impl<P: Platform> DeviceOwned<P> {
    pub fn new(function: &Arc<Function<P>>) -> Self {
        Self {
            function: function.clone(),
            buffers: SpinLock::new(Vec::new()),
        }
    }

    /// Zeroed pages for `what`, already handed over.
    pub fn allocate(&self, bytes: usize, what: &'static str) -> Result<Arc<P::Buffer>, Fault> {
        let bytes = bytes.next_multiple_of(PAGE);
        if bytes > MAX_DMA_BYTES {
            return Err(Fault::Invalid("a queue takes at most 256 KiB"));
        }
        let buffer = self
            .function
            .allocate(&passive()?, bytes)
            .ok_or(Fault::NoMemory(what))?;
        buffer.zero(0, bytes)?;
        self.hand_over(&buffer).map(|()| buffer)
    }

    pub fn hand_over(&self, buffer: &Arc<P::Buffer>) -> Result<(), Fault> {
        self.buffers.with(|buffers| {
            buffers
                .try_reserve(1)
                .map_err(|_| Fault::NoMemory("the list of DMA buffers"))?;
            buffers.push(buffer.clone());
            Ok(())
        })
    }

    /// Takes back one reference to a buffer that the firmware has let go of.
    pub fn reclaim(&self, buffer: &Arc<P::Buffer>) {
        // During a power-down it stays, to be kept for the next start with the rest.
        if !self.function.is_leaving() {
            drop(self.buffers.with(|buffers| {
                let index = buffers.iter().position(|held| Arc::ptr_eq(held, buffer))?;
                Some(buffers.swap_remove(index))
            }));
        }
    }

    /// Takes back every buffer, once the card can reach no memory.
    pub fn reclaim_all(&self) {
        self.function.keep_spare(self.buffers.with(core::mem::take));
    }

    /// Gives up on what a card that is out of control may still use. Returns the bytes.
    pub fn leak_all(&self) -> usize {
        let buffers = self.buffers.with(core::mem::take);
        buffers
            .iter()
            .inspect(|buffer| buffer.leak())
            .map(|buffer| buffer.length())
            .sum()
    }
}

impl<P: Platform> Drop for DeviceOwned<P> {
    fn drop(&mut self) {
        self.leak_all();
    }
}
