//! Large areas of host memory that the firmware is given page by page.

use alloc::vec::Vec;

use connectx::PAGE;
use connectx::icm::{self, Block};

use crate::hardware::Shared;
use crate::{DmaBuffer, Fault, MAX_DMA_BYTES, Platform, Severity};

/// Buffers that count as one run of bytes.
pub struct Area<P: Platform> {
    name: &'static str,
    buffers: Vec<P::Dma>,
}

impl<P: Platform> Area<P> {
    pub fn new(name: &'static str) -> Self {
        Self {
            name,
            buffers: Vec::new(),
        }
    }

    /// Grows to `pages`. If a buffer is refused it goes on with smaller ones.
    pub fn reserve(&mut self, platform: &P, pages: usize) -> Result<(), Fault> {
        let held: usize = self.buffers.iter().map(Shared::bytes).sum();
        let mut missing = (pages * PAGE).saturating_sub(held);
        let mut limit = MAX_DMA_BYTES;
        while missing != 0 {
            let bytes = missing.min(limit);
            self.buffers
                .try_reserve(1)
                .map_err(|_| Fault::NoMemory(self.name))?;
            if let Some(buffer) = platform.allocate_dma(bytes) {
                self.buffers.push(buffer);
                missing -= bytes;
            } else if bytes == PAGE {
                return Err(Fault::NoMemory(self.name));
            } else {
                limit = (bytes / 2).next_multiple_of(PAGE);
                let (name, kib) = (self.name, bytes / 1024);
                platform.log(
                    Severity::Notice,
                    format_args!("no buffer of {kib} KiB for {name}; trying smaller ones"),
                );
            }
        }
        Ok(())
    }

    pub fn zero(&self) {
        self.buffers
            .iter()
            .for_each(|buffer| buffer.zero(0, buffer.bytes()));
    }

    /// The buffer that holds the byte at `position`, and its offset there.
    pub fn locate(&self, mut position: usize) -> Option<(&P::Dma, usize)> {
        self.buffers.iter().find_map(|buffer| {
            let offset = position;
            position = position.wrapping_sub(buffer.bytes());
            (offset < buffer.bytes()).then_some((buffer, offset))
        })
    }

    /// The blocks of `pages` pages from `first_page`, which the card is to know by `icm_address`.
    pub fn blocks(
        &self,
        first_page: usize,
        pages: usize,
        icm_address: Option<u64>,
    ) -> impl Iterator<Item = Block> {
        let mut next_start = 0;
        self.buffers.iter().flat_map(move |buffer| {
            let start = next_start;
            next_start += buffer.bytes() / PAGE;
            let (from, to) = (start.max(first_page), next_start.min(first_page + pages));
            icm::blocks(
                icm_address.map(|address| address + ((from - first_page) * PAGE) as u64),
                buffer.bus_address() + ((from - start) * PAGE) as u64,
                to.saturating_sub(from),
            )
        })
    }
}
