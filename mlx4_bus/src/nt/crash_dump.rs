//! Secondary data in crash dumps, which `.enumtag` shows in the debugger.

use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::ops::Range;

use wdk_sys::_KBUGCHECK_CALLBACK_REASON::KbCallbackSecondaryDumpData;
use wdk_sys::ntddk::{KeDeregisterBugCheckReasonCallback, KeRegisterBugCheckReasonCallback};
use wdk_sys::{
    GUID, KBUGCHECK_CALLBACK_REASON, KBUGCHECK_REASON_CALLBACK_RECORD,
    KBUGCHECK_SECONDARY_DUMP_DATA, PVOID, STATUS_UNSUCCESSFUL,
};

use super::shared::{Shared, try_box};
use super::status::{Failure, Result};

/// Memory that belongs in a crash dump.
pub trait DumpSource: Send + Sync {
    /// The addresses of the memory, which stays in place while `self` lives.
    fn memory(&self) -> Range<usize>;
}

/// The record comes first, so that the callback finds the rest from its address.
#[repr(C)]
struct Block {
    /// Room for a `KBUGCHECK_REASON_CALLBACK_RECORD`. From the WDK's headers bindgen gives that
    /// type no size.
    record: UnsafeCell<[usize; 6]>,
    tag: GUID,
    memory: Range<usize>,
}

/// Keeps a source in crash dumps until it is dropped.
pub struct CrashDump<T> {
    block: Box<Block>,
    _source: Shared<T>,
}

// SAFETY: only the kernel touches the record, under its own lock.
unsafe impl<T: DumpSource> Send for CrashDump<T> {}
// SAFETY: a shared `CrashDump` offers no operation.
unsafe impl<T: DumpSource> Sync for CrashDump<T> {}

impl<T: DumpSource> CrashDump<T> {
    /// `tag` names the data in the dump.
    pub fn register(source: Shared<T>, tag: GUID) -> Result<Self> {
        // A zeroed record is in the state `BufferEmpty`, as `KeInitializeCallbackRecord` leaves it.
        let record = UnsafeCell::default();
        let block = try_box(Block {
            record,
            tag,
            memory: source.memory(),
        })?;
        // SAFETY: the record stays in place until `drop` deregisters it, and the name is static.
        let registered = unsafe {
            KeRegisterBugCheckReasonCallback(
                (&raw const *block).cast_mut().cast(),
                Some(add_to_dump),
                KbCallbackSecondaryDumpData,
                c"mlx4_bus".as_ptr().cast_mut().cast(),
            )
        };
        if registered == 0 {
            return Err(Failure::new(
                "KeRegisterBugCheckReasonCallback",
                STATUS_UNSUCCESSFUL,
            ));
        }
        Ok(Self {
            block,
            _source: source,
        })
    }
}

impl<T> Drop for CrashDump<T> {
    fn drop(&mut self) {
        // SAFETY: `register` registered this record.
        unsafe { KeDeregisterBugCheckReasonCallback(self.block.record.get().cast()) };
    }
}

/// Runs at `HIGH_LEVEL` in a crashed system, once for the size and once for the data.
unsafe extern "C" fn add_to_dump(
    reason: KBUGCHECK_CALLBACK_REASON,
    record: *mut KBUGCHECK_REASON_CALLBACK_RECORD,
    data: PVOID,
    length: u32,
) {
    if reason != KbCallbackSecondaryDumpData
        || (length as usize) < size_of::<KBUGCHECK_SECONDARY_DUMP_DATA>()
    {
        return;
    }
    // SAFETY: the record starts a live `Block`, and for this reason the data has this type.
    let (block, data) = unsafe {
        (
            &*record.cast::<Block>(),
            &mut *data.cast::<KBUGCHECK_SECONDARY_DUMP_DATA>(),
        )
    };
    data.Guid = block.tag;
    data.OutBufferLength = block.memory.len().min(data.MaximumAllowed as usize) as u32;
    data.OutBuffer = block.memory.start as PVOID;
}
