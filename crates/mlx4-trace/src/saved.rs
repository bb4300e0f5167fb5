//! Reads a ring that was saved from a debugger or a crash dump.

use core::ops::Range;

use crate::Record;
use crate::ring::{self, header, stamp};

/// Why bytes are not a ring that this code reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SavedRingError {
    /// The magic number is missing.
    #[error("not a trace ring: it does not start with MLX4RING")]
    NotARing,
    /// The bytes end inside the header.
    #[error("the trace ring ends inside its {}-byte header", SavedRing::HEADER_LEN)]
    Truncated,
    /// Another version of the driver wrote it.
    #[error("the trace ring has version {0}; this program reads versions 1 to {known}", known = ring::VERSION)]
    Version(u64),
    /// The header contradicts itself.
    #[error("the trace ring's header is damaged: {0}")]
    Damaged(&'static str),
}

/// The header of a saved ring, which says where each record is. A caller can
/// thus read the records in order without holding the whole file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SavedRing {
    cells: u64,
    next_sequence: u64,
}

impl SavedRing {
    /// The first bytes of a ring.
    pub const MAGIC: [u8; 8] = ring::MAGIC;
    /// Bytes before the first record.
    pub const HEADER_LEN: usize = header::WORDS * 8;

    /// Reads the header at the start of `bytes`.
    pub fn parse(bytes: &[u8]) -> Result<Self, SavedRingError> {
        if !bytes.starts_with(&Self::MAGIC) {
            return Err(SavedRingError::NotARing);
        }
        let words = bytes
            .get(..Self::HEADER_LEN)
            .unwrap_or_default()
            .as_chunks();
        let word = |index: usize| {
            let bytes = words.0.get(index).ok_or(SavedRingError::Truncated)?;
            Ok(u64::from_le_bytes(*bytes))
        };
        let version = word(header::VERSION)?;
        if !(1..=ring::VERSION).contains(&version) {
            return Err(SavedRingError::Version(version));
        }
        let saved = Self {
            cells: word(header::CELLS)?,
            next_sequence: word(header::NEXT_SEQUENCE)?,
        };
        let damage = if word(header::CELL_BYTES)? != Record::SIZE as u64 {
            "wrong record size"
        } else if !(1..=crate::Settings::MAX_TRACE_RECORDS.into()).contains(&saved.cells) {
            "impossible number of records"
        } else if word(header::TOTAL_BYTES)? != saved.total_bytes() {
            "wrong total size"
        } else if saved.next_sequence < ring::FIRST_SEQUENCE {
            "impossible sequence number"
        } else {
            return Ok(saved);
        };
        Err(SavedRingError::Damaged(damage))
    }

    /// The size of the whole ring.
    pub fn total_bytes(&self) -> u64 {
        Self::HEADER_LEN as u64 + self.cells * Record::SIZE as u64
    }

    /// The sequence numbers that the ring should hold, oldest first.
    pub fn sequences(&self) -> Range<u64> {
        let oldest = self.next_sequence.saturating_sub(self.cells);
        oldest.max(ring::FIRST_SEQUENCE)..self.next_sequence
    }

    /// How many older records had been overwritten.
    pub fn overwritten(&self) -> u64 {
        self.sequences().start - ring::FIRST_SEQUENCE
    }

    /// Where the cell for `sequence` starts, in bytes from the start of the ring.
    pub fn offset_of(&self, sequence: u64) -> u64 {
        let index = sequence.wrapping_sub(ring::FIRST_SEQUENCE) % self.cells;
        Self::HEADER_LEN as u64 + index * Record::SIZE as u64
    }

    /// The record `sequence`, from its cell. `None` if the cell holds another,
    /// or was being written when the machine stopped.
    pub fn record(sequence: u64, cell: &[u8; Record::SIZE]) -> Option<Record> {
        let mut record: Record = zerocopy::transmute!(*cell);
        let seen = core::mem::replace(&mut record.head.sequence, sequence);
        let whole = seen & (stamp::BUSY | stamp::VOID) == 0;
        (whole && seen >> stamp::SEQUENCE_SHIFT == sequence && record.is_supported())
            .then_some(record)
    }

    /// Each of [`Self::sequences`] from `bytes`, which start with the header.
    /// `None` stands for a record that is unfinished, damaged or cut off.
    pub fn records(self, bytes: &[u8]) -> impl Iterator<Item = Option<Record>> {
        self.sequences().map(move |sequence| {
            let offset = usize::try_from(self.offset_of(sequence)).ok()?;
            Self::record(sequence, bytes.get(offset..)?.first_chunk()?)
        })
    }
}
