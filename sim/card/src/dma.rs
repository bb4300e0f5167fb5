//! The card's view of host memory.

use std::ops::Range;

use crate::{Host, rule::Checked};

pub const PAGE: u64 = 4096;

pub fn read(host: &mut dyn Host, what: &str, address: u64, buffer: &mut [u8]) -> Checked {
    let length = buffer.len();
    host.dma_read(address, buffer).map_err(|_| {
        violation!(
            DmaAddress,
            "cannot read {length} bytes of {what} at {address:#x}"
        )
    })
}

pub fn write(host: &mut dyn Host, what: &str, address: u64, data: &[u8]) -> Checked {
    host.dma_write(address, data).map_err(|_| {
        violation!(
            DmaAddress,
            "cannot write {} bytes of {what} at {address:#x}",
            data.len()
        )
    })
}

pub fn read_word(host: &mut dyn Host, what: &str, address: u64) -> Checked<u32> {
    let mut word = [0; 4];
    read(host, what, address, &mut word)?;
    Ok(u32::from_be_bytes(word))
}

pub fn overlap(a: &Range<u64>, b: &Range<u64>) -> bool {
    a.start < b.end && b.start < a.end
}

pub fn span(start: u64, length: u64) -> Range<u64> {
    start..start.saturating_add(length)
}

/// A queue's buffer, with its MTT entries already looked up.
pub struct Buffer {
    pub pages: Vec<u64>,
    pub page_size: u64,
    pub first_offset: u64,
}

impl Buffer {
    /// The bus address of a byte. No entry crosses a page, since strides are powers of two.
    pub fn address(&self, offset: u64) -> u64 {
        let offset = offset + self.first_offset;
        self.pages[(offset / self.page_size) as usize] + offset % self.page_size
    }

    pub fn size(&self) -> u64 {
        self.pages.len() as u64 * self.page_size
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.pages
            .iter()
            .any(|&page| overlap(&span(page, self.page_size), range))
    }
}
