//! The ring: one block of atomic words that describes itself.
//!
//! A producer takes the next sequence number, and with it a cell. The cell's
//! first word, its stamp, says which record it holds and whether that is whole.
//! A reader copies the cell and then checks that the stamp has not changed, so
//! nobody ever waits for anybody.

use alloc::collections::TryReserveError;
use alloc::vec::Vec;

use crate::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use crate::atomic::{AtomicU64, fence};

/// The first bytes of a ring.
pub(crate) const MAGIC: [u8; 8] = *b"MLX4RING";
/// The version of the ring's layout. Version 1 differs only in the version of its records.
pub(crate) const VERSION: u64 = 2;

/// Positions in the header, in words.
pub(crate) mod header {
    pub const MAGIC: usize = 0;
    pub const VERSION: usize = 1;
    pub const TOTAL_BYTES: usize = 2;
    pub const CELL_BYTES: usize = 3;
    pub const CELLS: usize = 4;
    /// In a cache line of its own, since every producer changes it.
    pub const NEXT_SEQUENCE: usize = 8;
    /// Records that were overwritten before the printer took them.
    pub const UNPRINTED: usize = 9;
    pub const WORDS: usize = 64;
}

/// A stamp is a sequence number above these bits.
pub(crate) mod stamp {
    /// A producer is writing the cell.
    pub const BUSY: u64 = 1;
    /// The record was dropped, because a producer one lap behind still had the cell.
    pub const VOID: u64 = 2;
    /// The printer has yet to take the record.
    pub const UNPRINTED: u64 = 4;
    pub const SEQUENCE_SHIFT: u32 = 3;
}

/// Sequence numbers start here, so that a zero stamp marks an unused cell.
pub(crate) const FIRST_SEQUENCE: u64 = 1;

/// A reader's place in a ring.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cursor {
    next: u64,
    lost: u64,
}

impl Cursor {
    /// The sequence number of the next record to read.
    pub fn position(&self) -> u64 {
        self.next
    }

    /// How many records were overwritten unread since the last call.
    pub fn take_lost(&mut self) -> u64 {
        core::mem::take(&mut self.lost)
    }

    fn skip(&mut self, records: u64) {
        self.next += records;
        self.lost += records;
    }
}

/// A ring whose cells have `WORDS` words, the stamp included.
#[derive(Debug)]
pub(crate) struct Ring<const WORDS: usize> {
    words: Vec<AtomicU64>,
    cells: u64,
}

impl<const WORDS: usize> Ring<WORDS> {
    pub fn new(cells: u32) -> Result<Self, TryReserveError> {
        let cells = cells.max(1);
        let len = header::WORDS + cells as usize * WORDS;
        let mut words = Vec::new();
        words.try_reserve_exact(len)?;
        words.extend((0..len).map(|index| {
            AtomicU64::new(match index {
                header::MAGIC => u64::from_le_bytes(MAGIC),
                header::VERSION => VERSION,
                header::TOTAL_BYTES => len as u64 * 8,
                header::CELL_BYTES => WORDS as u64 * 8,
                header::CELLS => cells.into(),
                header::NEXT_SEQUENCE => FIRST_SEQUENCE,
                _ => 0,
            })
        }));
        let cells = cells.into();
        Ok(Self { words, cells })
    }

    pub fn memory(&self) -> &[AtomicU64] {
        &self.words
    }

    pub fn cells(&self) -> u64 {
        self.cells
    }

    pub fn next_sequence(&self) -> u64 {
        let next = self.words.get(header::NEXT_SEQUENCE);
        next.map_or(FIRST_SEQUENCE, |next| next.load(Acquire))
    }

    /// The cell that the next record will take.
    #[inline]
    pub fn next_cell(&self) -> Option<&[AtomicU64; WORDS]> {
        self.cell(self.next_sequence()).map(|(_, cell)| cell)
    }

    /// A cursor at the oldest of the last `records` records that the ring holds.
    pub fn cursor(&self, records: u64) -> Cursor {
        let start = self.next_sequence().saturating_sub(records.min(self.cells));
        Cursor {
            next: start.max(FIRST_SEQUENCE),
            lost: 0,
        }
    }

    /// Adds a record and returns its sequence number. `fill` stores the cell's
    /// words, all but the first; it is not called if the record is dropped.
    ///
    /// What a reader waits for is written with `SeqCst`, so that the caller needs no fence before it
    /// looks whether one is asleep. On x64 that ordering costs nothing more.
    #[inline(always)]
    pub fn push(&self, for_printer: bool, fill: impl FnOnce(&[AtomicU64; WORDS])) -> Option<u64> {
        let sequence = self.words.get(header::NEXT_SEQUENCE)?.fetch_add(1, SeqCst);
        let (stamp, cell) = self.cell(sequence)?;
        let mine = (sequence << stamp::SEQUENCE_SHIFT) | stamp::BUSY;
        let wanted = if for_printer { stamp::UNPRINTED } else { 0 };
        let claim = stamp.fetch_update(SeqCst, Relaxed, |old| {
            let lapped = old > mine;
            let taken = old & stamp::BUSY != 0;
            (!lapped).then_some(mine | if taken { stamp::VOID } else { wanted })
        });
        if claim.is_ok_and(|old| old & stamp::UNPRINTED != 0) {
            self.count_unprinted();
        }
        if claim.is_ok_and(|old| old & stamp::BUSY == 0) {
            // A reader that sees any new word must also see the new stamp.
            fence(Release);
            fill(cell);
            // Not a store: a producer one lap ahead may have put its own number there.
            stamp.fetch_and(!stamp::BUSY, SeqCst);
        } else if for_printer {
            self.count_unprinted();
        }
        Some(sequence)
    }

    /// Copies the next record to `out`, with its sequence number in the first word.
    pub fn read(&self, cursor: &mut Cursor, out: &mut [u64; WORDS]) -> bool {
        self.advance(cursor, |stamp, seen, cell| {
            copy(cell, seen, out);
            (stamp.load(Relaxed) ^ seen) & !stamp::UNPRINTED == 0
        })
    }

    /// As [`Self::read`], but only for records pushed for the printer. Each of
    /// those is either returned here once or counted by [`Self::take_unprinted`].
    pub fn take_for_printer(&self, cursor: &mut Cursor, out: &mut [u64; WORDS]) -> bool {
        self.advance(cursor, |stamp, seen, cell| {
            seen & stamp::UNPRINTED != 0 && {
                copy(cell, seen, out);
                let taken = seen & !stamp::UNPRINTED;
                let exchange = stamp.compare_exchange(seen, taken, Relaxed, Relaxed);
                exchange.is_ok()
            }
        })
    }

    /// How many records the printer missed since the last call.
    pub fn take_unprinted(&self) -> u64 {
        let unprinted = self.words.get(header::UNPRINTED);
        unprinted.map_or(0, |count| count.swap(0, Relaxed))
    }

    /// Moves to the next whole record that `take` accepts, and past it.
    fn advance(
        &self,
        cursor: &mut Cursor,
        mut take: impl FnMut(&AtomicU64, u64, &[AtomicU64; WORDS]) -> bool,
    ) -> bool {
        // Producers may outrun this loop, so it stops at the end that it first saw.
        let end = self.next_sequence();
        cursor.skip(end.saturating_sub(self.cells).saturating_sub(cursor.next));
        while cursor.next < end {
            let Some((stamp, cell)) = self.cell(cursor.next) else {
                break;
            };
            let seen = stamp.load(Acquire);
            let holds = seen >> stamp::SEQUENCE_SHIFT;
            let gone = holds > cursor.next || (holds == cursor.next && seen & stamp::VOID != 0);
            if !gone {
                if holds < cursor.next || seen & stamp::BUSY != 0 {
                    // Its producer is still at work.
                    break;
                }
                if take(stamp, seen, cell) {
                    cursor.next += 1;
                    return true;
                }
            }
            cursor.skip(1);
        }
        false
    }

    #[inline]
    fn cell(&self, sequence: u64) -> Option<(&AtomicU64, &[AtomicU64; WORDS])> {
        let count = sequence.wrapping_sub(FIRST_SEQUENCE);
        // The default size needs no division, which is slow enough to show in a post.
        let index = match self.cells.is_power_of_two() {
            true => count & (self.cells - 1),
            false => count.checked_rem(self.cells)?,
        };
        let start = header::WORDS + index as usize * WORDS;
        let cell: &[AtomicU64; WORDS] = self.words.get(start..)?.first_chunk()?;
        Some((cell.first()?, cell))
    }

    fn count_unprinted(&self) {
        if let Some(count) = self.words.get(header::UNPRINTED) {
            count.fetch_add(1, SeqCst);
        }
    }
}

fn copy<const WORDS: usize>(cell: &[AtomicU64; WORDS], seen: u64, out: &mut [u64; WORDS]) {
    for (to, from) in out.iter_mut().zip(cell).skip(1) {
        *to = from.load(Relaxed);
    }
    if let Some(first) = out.first_mut() {
        *first = seen >> stamp::SEQUENCE_SHIFT;
    }
    // Pairs with the fence in `push`, for the caller's second look at the stamp.
    fence(Acquire);
}
