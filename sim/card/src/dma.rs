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

/// The memory of a ring or a region, with its MTT entries already looked up.
pub struct Buffer {
    pub pages: Vec<u64>,
    pub page_size: u64,
    pub first_offset: u64,
    pub length: u64,
    /// The first entry's byte offset in the MTT table.
    pub mtt_offset: u64,
}

impl Buffer {
    /// The bus address of a byte. No entry crosses a page, since strides are powers of two.
    pub fn address(&self, offset: u64) -> u64 {
        let offset = offset + self.first_offset;
        self.pages[(offset / self.page_size) as usize] + offset % self.page_size
    }

    /// The part of each page that is in use, widened to whole pages of the host.
    pub fn spans(&self) -> impl Iterator<Item = Range<u64>> {
        let first = self.first_offset / PAGE * PAGE;
        let end = (self.first_offset + self.length).next_multiple_of(PAGE);
        (0..).zip(&self.pages).map(move |(index, &page)| {
            let start = index * self.page_size;
            page + first.saturating_sub(start)
                ..page.saturating_add((end - start).min(self.page_size))
        })
    }

    pub fn size(&self) -> u64 {
        self.spans().map(|span| span.end - span.start).sum()
    }

    pub fn overlaps(&self, range: &Range<u64>) -> bool {
        self.spans().any(|span| overlap(&span, range))
    }
}
