//! Entries in the System event log.

use core::fmt;
use core::marker::PhantomData;

use wdk_sys::ntddk::{IoAllocateErrorLogEntry, IoWriteErrorLogEntry};
use wdk_sys::{IO_ERROR_LOG_PACKET, NTSTATUS, PVOID};

use super::text::Wide;
use crate::irql;

/// `ERROR_LOG_MAXIMUM_SIZE` on x64. bindgen cannot evaluate the macro.
const LARGEST_ENTRY: usize = 240;
const TEXT_OFFSET: usize = size_of::<IO_ERROR_LOG_PACKET>();
/// UTF-16 units in one entry, before the terminator.
const UNITS_PER_ENTRY: usize = (LARGEST_ENTRY - TEXT_OFFSET) / 2 - 1;
/// A longer message takes several entries, up to this many.
const MOST_ENTRIES: usize = 3;

/// The driver or device object that entries are filed under.
#[derive(Clone, Copy)]
pub struct EventLog<'a>(PVOID, PhantomData<&'a ()>);

// SAFETY: the object is only passed to the I/O manager, which takes it from any thread.
unsafe impl Send for EventLog<'_> {}
// SAFETY: as for `Send`.
unsafe impl Sync for EventLog<'_> {}

impl EventLog<'_> {
    /// # Safety
    /// `object` is a driver or device object that outlives the lifetime.
    pub(crate) unsafe fn new(object: PVOID) -> Self {
        Self(object, PhantomData)
    }

    /// Logs `text`, as far as memory allows, as the one insertion string of the message `id` in the
    /// image's message table.
    #[inline(never)]
    pub fn write(self, id: u32, text: fmt::Arguments<'_>) {
        irql::assert_at_most_dispatch();
        let text = Wide::<{ UNITS_PER_ENTRY * MOST_ENTRIES }>::truncated(text);
        let mut rest = text.units();
        while !rest.is_empty() {
            let (entry, later) = split_at_word(rest);
            self.write_entry(id, entry);
            rest = later;
        }
    }

    fn write_entry(self, id: u32, text: &[u16]) {
        let size = TEXT_OFFSET + (text.len() + 1) * 2;
        let Ok(size) = u8::try_from(size) else { return };
        // SAFETY: the object is alive, by the contract of `new`.
        let entry = unsafe { IoAllocateErrorLogEntry(self.0, size) };
        if entry.is_null() {
            return;
        }
        let header = IO_ERROR_LOG_PACKET {
            NumberOfStrings: 1,
            StringOffset: TEXT_OFFSET as u16,
            ErrorCode: id as NTSTATUS,
            ..Default::default()
        };
        // SAFETY: the entry has room for the header, the text and a terminator. Writing frees it.
        unsafe {
            entry.cast::<IO_ERROR_LOG_PACKET>().write(header);
            let string = entry.byte_add(TEXT_OFFSET).cast::<u16>();
            string.copy_from_nonoverlapping(text.as_ptr(), text.len());
            string.add(text.len()).write(0);
            IoWriteErrorLogEntry(entry);
        }
    }
}

/// Splits off what fits in an entry, at a space if there is one.
fn split_at_word(text: &[u16]) -> (&[u16], &[u16]) {
    const SPACE: u16 = b' ' as u16;
    let Some(window) = text.get(..=UNITS_PER_ENTRY) else {
        return (text, &[]);
    };
    let space = window.iter().rposition(|&unit| unit == SPACE);
    let (entry, rest) = text
        .split_at_checked(space.unwrap_or(UNITS_PER_ENTRY))
        .unwrap_or_default();
    (entry, rest.strip_prefix(&[SPACE]).unwrap_or(rest))
}
