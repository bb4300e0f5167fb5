//! The bytes of a message.

use alloc::vec::Vec;
use core::fmt;

use super::{Error, limits};
use crate::{MAD_SIZE, Mad};

const BLOCK: usize = 16 << 10;

/// One MAD, or the headers of a transfer followed by all its data.
///
/// It is kept in blocks, so that growing never copies it and no allocation is large.
#[derive(Clone)]
pub struct Message {
    /// Holds one MAD, padded with zeros; an array, as only a slice can be boxed fallibly.
    head: alloc::boxed::Box<[Mad; 1]>,
    blocks: Vec<Vec<u8>>,
    len: usize,
}

impl Message {
    /// A copy of `bytes`.
    pub fn new(bytes: &[u8]) -> Result<Self, Error> {
        if bytes.len() > limits::MESSAGE_BYTES {
            return Err(Error::Limit("bytes in a message; the limit is 32 MiB"));
        }
        let mut head = Vec::new();
        head.try_reserve_exact(1)?;
        head.push(Mad::ZERO);
        let mut message = Self {
            head: head.try_into().map_err(|_| Error::NoMemory)?,
            blocks: Vec::new(),
            len: 0,
        };
        message.write(0, bytes)?;
        Ok(message)
    }

    /// The length in bytes.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no bytes.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The first 256 bytes, padded with zeros.
    pub fn mad(&self) -> &Mad {
        let [mad] = &*self.head;
        mad
    }

    pub(super) fn mad_mut(&mut self) -> &mut Mad {
        let [mad] = &mut *self.head;
        mad
    }

    /// Copies from `offset` to the start of `out`, until either ends.
    pub fn read(&self, mut offset: usize, mut out: &mut [u8]) {
        while offset < self.len && !out.is_empty() {
            let (piece, start) = match offset.checked_sub(MAD_SIZE) {
                None => (Some(self.mad().0.as_slice()), offset),
                Some(at) => (self.blocks.get(at / BLOCK).map(Vec::as_slice), at % BLOCK),
            };
            let Some(piece) = piece.and_then(|piece| piece.get(start..)) else {
                return;
            };
            let room = out.len().min(self.len - offset);
            let copied = copy(out.get_mut(..room).unwrap_or_default(), piece);
            out = out.get_mut(copied..).unwrap_or_default();
            offset += copied;
        }
    }

    /// All the bytes in one piece, for a program: this allocation cannot fail gracefully.
    pub fn to_vec(&self) -> Vec<u8> {
        let mut bytes = alloc::vec![0; self.len];
        self.read(0, &mut bytes);
        bytes
    }

    /// Copies `bytes` in at `offset`, and grows to their end.
    pub(super) fn write(&mut self, mut offset: usize, mut bytes: &[u8]) -> Result<(), Error> {
        let end = offset + bytes.len();
        while MAD_SIZE + self.blocks.len() * BLOCK < end {
            let mut block = Vec::new();
            block.try_reserve_exact(BLOCK)?;
            block.resize(BLOCK, 0);
            self.blocks.try_reserve(1)?;
            self.blocks.push(block);
        }
        self.len = self.len.max(end);
        while !bytes.is_empty() {
            let piece = match offset.checked_sub(MAD_SIZE) {
                None => self.mad_mut().0.get_mut(offset..),
                Some(at) => (self.blocks.get_mut(at / BLOCK)).and_then(|b| b.get_mut(at % BLOCK..)),
            };
            let copied = copy(piece.ok_or(Error::NoMemory)?, bytes);
            bytes = bytes.get(copied..).unwrap_or_default();
            offset += copied;
        }
        Ok(())
    }

    pub(super) fn truncate(&mut self, len: usize) {
        self.len = self.len.min(len);
        if let Some(padding) = self.mad_mut().0.get_mut(len..) {
            padding.fill(0);
            self.blocks = Vec::new();
        }
        self.blocks.truncate(Self::blocks_for(self.len));
    }

    /// The memory that it holds.
    pub(super) fn footprint(&self) -> usize {
        Self::footprint_of(self.len)
    }

    pub(super) fn footprint_of(len: usize) -> usize {
        MAD_SIZE + Self::blocks_for(len) * BLOCK
    }

    fn blocks_for(len: usize) -> usize {
        len.saturating_sub(MAD_SIZE).div_ceil(BLOCK)
    }
}

/// Copies as much as both have, and returns how much.
fn copy(to: &mut [u8], from: &[u8]) -> usize {
    let count = to.len().min(from.len());
    if let (Some(to), Some(from)) = (to.get_mut(..count), from.get(..count)) {
        to.copy_from_slice(from);
    }
    count
}

impl fmt::Debug for Message {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of {:?}", self.len, self.mad())
    }
}
