//! One adapter's ring, filter and readers.

use alloc::collections::TryReserveError;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU32, AtomicU64};

use ib_mad::MAD_SIZE;

use crate::head::{Head, coverage, mark};
use crate::ring::Ring;
use crate::{Cursor, Direction, Event, Filter, Post, Record, StatFlags};

/// No packet has gone unrecorded since the last record, and the filter has not changed.
const NO_GAP: u32 = 1;
const READER: u32 = 2;
const RECORD_WORDS: usize = Record::SIZE / 8;
const HEAD_WORDS: usize = size_of::<Head>() / 8;

#[inline(always)]
fn store<'a>(places: impl IntoIterator<Item = &'a AtomicU64>, words: impl Iterator<Item = u64>) {
    for (place, word) in places.into_iter().zip(words) {
        place.store(word, Relaxed);
    }
}

/// Proof that a reader keeps recording on. Give it back to [`Tracer::detach`].
#[derive(Debug)]
#[must_use = "recording stays on until this is given to Tracer::detach"]
pub struct Attachment(());

/// [`Tracer::MAX_READERS`] readers are attached already.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("an adapter takes at most {} trace readers", Tracer::MAX_READERS)]
pub struct TooManyReaders;

/// What became of a send that was offered to [`Tracer::push_post`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pushed {
    /// It is in the ring, and nobody waits for it.
    Quietly,
    /// It is in the ring; wake the printer and the attached readers.
    ForReaders,
    /// Nothing was done: the filter or `sync` needs a [`Record`].
    Declined,
}

/// The trace of one adapter. No method waits or allocates, and any number of
/// processors may call them at once.
#[derive(Debug)]
pub struct Tracer {
    ring: Ring<RECORD_WORDS>,
    /// The count of readers in units of [`READER`], and [`NO_GAP`]. While it is 0 and no flag is
    /// set, a post has nothing to do here.
    watch: AtomicU32,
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
            watch: AtomicU32::new(NO_GAP),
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
        let bits = filter.to_bits();
        if self.filter.swap(bits, Relaxed) != bits && self.recorded() != 0 {
            self.note_gap();
        }
    }

    /// The filter in force.
    pub fn filter(&self) -> Filter {
        Filter::from_bits(self.filter.load(Relaxed))
    }

    /// Whether to make a record. For a failed completion, ask as for a send. Ask for every packet:
    /// a refusal is remembered, since the packet may be the reply to one that was recorded.
    #[inline]
    pub fn wants(&self, flags: StatFlags, direction: Direction) -> bool {
        let is_selected = self.readers() != 0 || flags.records(direction);
        self.note_gap_unless(is_selected && self.has_slot.load(Relaxed))
    }

    /// The one test that the post path makes before it turns to [`Self::wants`].
    #[inline(always)]
    pub fn is_on(&self, flags: StatFlags) -> bool {
        flags.bits() | self.watch.load(Relaxed) != 0
    }

    #[inline]
    fn note_gap(&self) {
        if !self.has_gap() {
            self.watch.fetch_and(!NO_GAP, Relaxed);
        }
    }

    #[inline(always)]
    fn note_gap_unless(&self, is_recorded: bool) -> bool {
        if !is_recorded {
            self.note_gap();
        }
        is_recorded
    }

    /// Whether packets have gone unrecorded since the last record.
    #[inline]
    pub(crate) fn has_gap(&self) -> bool {
        self.watch.load(Relaxed) & NO_GAP == 0
    }

    /// Adds `record` to the ring if the filter lets it, and completes it with
    /// its sequence number and slot. Returns whether the printer or an attached
    /// reader should be woken.
    #[inline]
    pub fn push(&self, record: &mut Record) -> bool {
        let attached = self.readers() != 0;
        let reply_way = record.direction().reversed();
        if attached || record.origin().flags.records(reply_way) {
            record.head.coverage = coverage::REPLIES;
        }
        if self.filter.load(Relaxed) != 0 && !self.apply_filter(record, attached) {
            return false;
        }
        let for_printer = self.complete(&mut record.head);
        self.store(record, for_printer);
        for_printer || attached
    }

    /// Records `event`, whatever the flags and the filter; the printer prints it unless `flags`
    /// has `quiet`. Returns whether the printer or an attached reader should be woken.
    #[inline(never)]
    pub fn push_event(&self, flags: StatFlags, uptime_ns: u64, event: &Event) -> bool {
        if !self.has_slot.load(Relaxed) {
            return false;
        }
        let mut record = Record::event(flags, uptime_ns, event);
        if matches!(event, Event::Failed(_)) {
            // Replies that reach a failed card are not seen.
            self.note_gap();
        }
        self.complete(&mut record.head);
        let for_printer = !flags.contains(StatFlags::QUIET);
        self.store(&mut record, for_printer);
        for_printer || self.readers() != 0
    }

    #[inline]
    fn store(&self, record: &mut Record, for_printer: bool) {
        let words: &[u64; RECORD_WORDS] = zerocopy::transmute_ref!(&*record);
        let sequence = self.ring.push(for_printer, |cell| {
            store(cell.iter().skip(1), words.iter().skip(1).copied());
        });
        record.head.sequence = sequence.unwrap_or(0);
    }

    /// [`Self::push`] for the usual send, a whole MAD, which goes straight from
    /// DMA memory to the ring.
    #[inline(always)]
    pub fn push_post(&self, post: &Post<'_>, mad: &[AtomicU32; MAD_SIZE / 4]) -> Pushed {
        if self.filter.load(Relaxed) != 0 || post.origin.flags.prints_at_once() {
            return Pushed::Declined;
        }
        let mut head = Head::posted(post);
        head.payload_len = MAD_SIZE as u16;
        if self.readers() != 0 || post.origin.flags.records(Direction::Receive) {
            head.coverage = coverage::REPLIES;
        }
        let for_printer = self.complete(&mut head);
        let head: [u64; HEAD_WORDS] = zerocopy::transmute!(head);
        let wqe = post.wqe.as_chunks().0.iter();
        let join = |[low, high]: &[AtomicU32; 2]| {
            u64::from(low.load(Relaxed)) | u64::from(high.load(Relaxed)) << 32
        };
        self.ring.push(
            for_printer,
            #[inline(always)]
            |cell| {
                let (head_place, rest) = cell.split_at(HEAD_WORDS);
                let (wqe_place, mad_place) = rest.split_at(Record::MAX_WQE / 8);
                store(head_place.iter().skip(1), head.into_iter().skip(1));
                store(wqe_place, wqe.map(|bytes| u64::from_le_bytes(*bytes)));
                store(mad_place, mad.as_chunks().0.iter().map(join));
            },
        );
        match for_printer || self.readers() != 0 {
            true => Pushed::ForReaders,
            false => Pushed::Quietly,
        }
    }

    /// Adds what only the tracer knows, and returns whether the printer has use for the record.
    #[inline(always)]
    fn complete(&self, head: &mut Head) -> bool {
        head.slot = self.slot();
        head.boot_time_ns = self.boot_time_ns.load(Relaxed);
        if self.show_keys.load(Relaxed) {
            head.marks |= mark::SHOW_KEYS;
        }
        if self.has_gap() && self.watch.fetch_or(NO_GAP, Relaxed) & NO_GAP == 0 {
            head.coverage |= coverage::GAP_BEFORE;
        }
        let flags = StatFlags::from_bits_retain(head.flags.into());
        let prints_later = !flags.contains(StatFlags::SYNC) && !head.blocks(flags).is_empty();
        !flags.contains(StatFlags::QUIET) && (prints_later || flags.contains(StatFlags::PAIR))
    }

    /// Marks a record that fails the filter, and returns whether to keep it.
    /// Half of an exchange is kept for whoever pairs, or the other half would
    /// be reported as unanswered.
    #[inline(never)]
    fn apply_filter(&self, record: &mut Record, attached: bool) -> bool {
        let filter = self.filter();
        let paired = attached || record.origin().flags.contains(StatFlags::PAIR);
        if !paired && filter.parts_exchange(record) {
            record.head.coverage = 0;
        }
        if filter.passes(record) {
            return true;
        }
        record.head.marks |= mark::HIDDEN;
        if filter.passes_exchange(record) {
            return self.note_gap_unless(paired);
        }
        // A reader learns of a new filter from the next record, so one is kept to tell it.
        record.head.coverage = 0;
        paired && self.has_gap()
    }

    /// Turns recording on, in both directions, until [`Self::detach`].
    pub fn attach(&self) -> Result<Attachment, TooManyReaders> {
        let one_more = |watch| (watch / READER < Self::MAX_READERS).then_some(watch + READER);
        match self.watch.fetch_update(Relaxed, Relaxed, one_more) {
            Ok(_) => Ok(Attachment(())),
            Err(_) => Err(TooManyReaders),
        }
    }

    /// Ends what [`Self::attach`] began.
    pub fn detach(&self, _attachment: Attachment) {
        self.watch.fetch_sub(READER, Relaxed);
    }

    /// The number of attached readers.
    #[inline]
    pub fn readers(&self) -> u32 {
        self.watch.load(Relaxed) / READER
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
        let found = self.ring.read(cursor, zerocopy::transmute_mut!(&mut *out));
        if found && self.has_gap() && out.sequence() == self.recorded() {
            out.head.coverage |= coverage::GAP_AFTER;
        }
        found
    }

    /// The number of records that the ring can hold.
    pub fn capacity(&self) -> u64 {
        self.ring.cells()
    }

    /// The number of records ever pushed, which is the last one's sequence number.
    pub fn recorded(&self) -> u64 {
        self.ring.next_sequence() - crate::ring::FIRST_SEQUENCE
    }

    /// The memory that the next record will take, for a prefetch.
    #[inline]
    pub fn next_cell(&self) -> Option<&[AtomicU64; RECORD_WORDS]> {
        self.ring.next_cell()
    }

    /// The ring with its header, as [`crate::SavedRing`] reads it.
    pub fn ring_memory(&self) -> &[AtomicU64] {
        self.ring.memory()
    }

    /// Masks the management keys in the ring itself, but for records made with `ShowKeys`. It is for a
    /// crash dump: no producer may be running, and it neither allocates nor locks.
    pub fn mask_keys(&self) {
        let cells = self.ring.memory().get(crate::ring::header::WORDS..);
        for cell in cells.unwrap_or_default().as_chunks::<RECORD_WORDS>().0 {
            let words: [u64; RECORD_WORDS] = cell.each_ref().map(|word| word.load(Relaxed));
            let mut record: Record = zerocopy::transmute!(words);
            if record.keys() == ib_mad::Keys::Masked {
                record.mask_keys();
                let words: [u64; RECORD_WORDS] = zerocopy::transmute!(record);
                store(cell, words.into_iter());
            }
        }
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
