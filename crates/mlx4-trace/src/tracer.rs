//! One adapter's ring, filter and readers.

use alloc::collections::TryReserveError;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use crate::record::mark;
use crate::ring::Ring;
use crate::{Cursor, Direction, Filter, Record, StatFlags};

const RECORD_WORDS: usize = Record::SIZE / 8;

/// Proof that a reader keeps recording on. Give it back to [`Tracer::detach`].
#[derive(Debug)]
#[must_use = "recording stays on until this is given to Tracer::detach"]
pub struct Attachment(());

/// [`Tracer::MAX_READERS`] readers are attached already.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an adapter takes at most {} trace readers", Tracer::MAX_READERS)]
pub struct TooManyReaders;

/// The trace of one adapter. No method waits or allocates, and any number of
/// processors may call them at once.
#[derive(Debug)]
pub struct Tracer {
    ring: Ring<RECORD_WORDS>,
    readers: AtomicU32,
    filter: AtomicU64,
    boot_time_ns: AtomicU64,
    /// The slot that the adapter holds, or last held.
    slot: AtomicU8,
    has_slot: AtomicBool,
    show_keys: AtomicBool,
    report_wanted: AtomicBool,
}

impl Tracer {
    /// The number of readers that may be attached at once.
    pub const MAX_READERS: u32 = 16;

    /// Allocates a ring for `records` records. The slot starts as 0.
    pub fn new(records: u32) -> Result<Self, TryReserveError> {
        Ok(Self {
            ring: Ring::new(records)?,
            readers: AtomicU32::new(0),
            filter: AtomicU64::new(0),
            boot_time_ns: AtomicU64::new(0),
            slot: AtomicU8::new(0),
            has_slot: AtomicBool::new(true),
            show_keys: AtomicBool::new(false),
            report_wanted: AtomicBool::new(false),
        })
    }

    /// Sets the slot that later records name. Without one nothing is recorded.
    pub fn set_slot(&self, slot: Option<u8>) {
        if let Some(slot) = slot {
            self.slot.store(slot, Relaxed);
        }
        self.has_slot.store(slot.is_some(), Relaxed);
    }

    /// The slot that the adapter holds, or last held.
    pub fn slot(&self) -> u8 {
        self.slot.load(Relaxed)
    }

    /// Sets the moment at which uptime was 0, in nanoseconds since 1970, for later records.
    pub fn set_boot_time(&self, unix_ns: u64) {
        self.boot_time_ns.store(unix_ns, Relaxed);
    }

    /// Sets whether the debugger's text for later records shows management keys.
    pub fn set_show_keys(&self, show: bool) {
        self.show_keys.store(show, Relaxed);
    }

    /// Replaces the filter.
    pub fn set_filter(&self, filter: &Filter) {
        self.filter.store(filter.to_bits(), Relaxed);
    }

    /// The filter in force.
    pub fn filter(&self) -> Filter {
        Filter::from_bits(self.filter.load(Relaxed))
    }

    /// Whether to make a record. For a failed completion, ask as for a send.
    #[inline]
    pub fn wants(&self, flags: StatFlags, direction: Direction) -> bool {
        let readers = self.readers.load(Relaxed);
        // One test when tracing is off.
        if flags.bits() | readers == 0 {
            return false;
        }
        core::hint::cold_path();
        (readers != 0 || flags.records(direction)) && self.has_slot.load(Relaxed)
    }

    /// Adds `record` to the ring if the filter lets it, and completes it with
    /// its sequence number and slot. Returns whether the printer or an attached
    /// reader should be woken.
    #[inline]
    pub fn push(&self, record: &mut Record) -> bool {
        let flags = record.origin().flags;
        let attached = self.readers.load(Relaxed) != 0;
        if self.filter.load(Relaxed) != 0 && !self.apply_filter(record, attached) {
            return false;
        }
        record.head.slot = self.slot();
        record.head.boot_time_ns = self.boot_time_ns.load(Relaxed);
        if self.show_keys.load(Relaxed) {
            record.head.marks |= mark::SHOW_KEYS;
        }
        let for_printer = !flags.contains(StatFlags::QUIET)
            && (flags.contains(StatFlags::PAIR)
                || !(flags.contains(StatFlags::SYNC) || record.blocks(flags).is_empty()));
        let words: &[u64; RECORD_WORDS] = zerocopy::transmute_ref!(&*record);
        let sequence = self.ring.push(for_printer, |cell| {
            for (to, from) in cell.iter().zip(words).skip(1) {
                to.store(*from, Relaxed);
            }
        });
        record.head.sequence = sequence.unwrap_or(0);
        for_printer || attached
    }

    /// Marks a record that fails the filter, and returns whether to keep it.
    /// Half of an exchange is kept for whoever pairs, or the other half would
    /// be reported as unanswered.
    #[inline(never)]
    fn apply_filter(&self, record: &mut Record, attached: bool) -> bool {
        let filter = self.filter();
        if filter.passes(record) {
            return true;
        }
        record.head.marks |= mark::HIDDEN;
        let paired = attached || record.origin().flags.contains(StatFlags::PAIR);
        paired && filter.passes_exchange(record)
    }

    /// Turns recording on, in both directions, until [`Self::detach`].
    pub fn attach(&self) -> Result<Attachment, TooManyReaders> {
        let one_more = |readers| (readers < Self::MAX_READERS).then_some(readers + 1);
        match self.readers.fetch_update(Relaxed, Relaxed, one_more) {
            Ok(_) => Ok(Attachment(())),
            Err(_) => Err(TooManyReaders),
        }
    }

    /// Ends what [`Self::attach`] began.
    pub fn detach(&self, _attachment: Attachment) {
        self.readers.fetch_sub(1, Relaxed);
    }

    /// The number of attached readers.
    pub fn readers(&self) -> u32 {
        self.readers.load(Relaxed)
    }

    /// A cursor that will read what is pushed from now on.
    pub fn cursor_at_end(&self) -> Cursor {
        self.ring.cursor(0)
    }

    /// A cursor at the oldest record in the ring.
    pub fn cursor_at_start(&self) -> Cursor {
        self.ring.cursor(u64::MAX)
    }

    /// Copies the next record to `out`, or returns false if there is none yet.
    /// [`Cursor::take_lost`] then says how many were missed before this point.
    pub fn read(&self, cursor: &mut Cursor, out: &mut Record) -> bool {
        self.ring.read(cursor, zerocopy::transmute_mut!(out))
    }

    /// The number of records that the ring can hold.
    pub fn capacity(&self) -> u64 {
        self.ring.cells()
    }

    /// The number of records ever pushed, which is the last one's sequence number.
    pub fn recorded(&self) -> u64 {
        self.ring.next_sequence() - crate::ring::FIRST_SEQUENCE
    }

    /// The ring with its header, as [`crate::SavedRing`] reads it.
    pub fn ring_memory(&self) -> &[AtomicU64] {
        self.ring.memory()
    }

    /// Asks the printer to list the ring's last records, whatever the flags,
    /// after a fatal error. Wake the printer afterwards.
    pub fn request_report(&self) {
        self.report_wanted.store(true, Relaxed);
    }

    pub(crate) fn take_report_request(&self) -> bool {
        self.report_wanted.swap(false, Relaxed)
    }

    pub(crate) fn ring(&self) -> &Ring<RECORD_WORDS> {
        &self.ring
    }
}
