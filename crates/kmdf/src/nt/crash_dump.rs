//! Secondary data in crash dumps, which `.enumtag` shows in the debugger.

use alloc::boxed::Box;
use core::cell::UnsafeCell;
use core::ffi::CStr;
use core::ptr::NonNull;
use core::sync::atomic::AtomicU64;

use wdk_sys::_KBUGCHECK_CALLBACK_REASON::KbCallbackSecondaryDumpData;
use wdk_sys::ntddk::{KeDeregisterBugCheckReasonCallback, KeRegisterBugCheckReasonCallback};
use wdk_sys::{
    GUID, KBUGCHECK_CALLBACK_REASON, KBUGCHECK_REASON_CALLBACK_RECORD,
    KBUGCHECK_SECONDARY_DUMP_DATA, PVOID, STATUS_UNSUCCESSFUL,
};

use super::error::{Error, Result, boxed};
use super::image;
use crate::above_dispatch;
use crate::sync::Protection;

/// Memory that belongs in a crash dump.
pub trait DumpSource: Send + Sync + 'static {
    /// The memory, with whatever must not be in a dump overwritten. It is called at `HIGH_LEVEL` in a
    /// system that has crashed, and more than once.
    fn prepare(&self) -> &[AtomicU64];
}

/// The record comes first, so that the callback finds the rest from its address.
#[repr(C)]
struct Block<T> {
    /// Room for a `KBUGCHECK_REASON_CALLBACK_RECORD`. From the WDK's headers bindgen gives that
    /// type no size.
    record: UnsafeCell<[usize; 6]>,
    tag: GUID,
    source: T,
}

/// Keeps a source in crash dumps until it is dropped. The driver's unloading waits for that.
pub struct CrashDump<T: DumpSource> {
    /// A leaked box, since the kernel also points to it.
    block: NonNull<Block<T>>,
    _image: Protection<'static>,
}

// SAFETY: only the kernel touches the record, under its own lock, and the source is `Send`.
unsafe impl<T: DumpSource> Send for CrashDump<T> {}
// SAFETY: a shared `CrashDump` offers no operation.
unsafe impl<T: DumpSource> Sync for CrashDump<T> {}

impl<T: DumpSource> CrashDump<T> {
    /// `component` names the driver to the debugger, and `tag` the data in the dump.
    pub fn register(component: &'static CStr, tag: GUID, source: T) -> Result<Self> {
        const STEP: &str = "KeRegisterBugCheckReasonCallback";
        // A zeroed record is in the state `BufferEmpty`, as `KeInitializeCallbackRecord` leaves it.
        let record = UnsafeCell::default();
        let this = Self {
            _image: image::hold(STEP)?,
            block: Box::leak(boxed(Block {
                record,
                tag,
                source,
            })?)
            .into(),
        };
        // SAFETY: the record stays in place until `drop` deregisters it, and the name is static.
        let registered = unsafe {
            KeRegisterBugCheckReasonCallback(
                this.block.as_ptr().cast(),
                Some(add_to_dump::<T>),
                KbCallbackSecondaryDumpData,
                component.as_ptr().cast_mut().cast(),
            )
        };
        (registered != 0)
            .then_some(this)
            .ok_or(Error::new(STEP, STATUS_UNSUCCESSFUL))
    }
}

impl<T: DumpSource> Drop for CrashDump<T> {
    fn drop(&mut self) {
        // SAFETY: the kernel ignores a record that is not registered. Then nothing else points to
        // the box that `register` leaked.
        unsafe {
            KeDeregisterBugCheckReasonCallback(self.block.as_ptr().cast());
            drop(Box::from_raw(self.block.as_ptr()));
        }
    }
}

/// Runs at `HIGH_LEVEL` in a crashed system, once for the size and once for the data.
unsafe extern "C" fn add_to_dump<T: DumpSource>(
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
    // SAFETY: the record starts a live `Block<T>`, and for this reason the data has this type.
    let (Block { tag, source, .. }, data) = unsafe {
        (
            &*record.cast::<Block<T>>(),
            &mut *data.cast::<KBUGCHECK_SECONDARY_DUMP_DATA>(),
        )
    };
    let memory = above_dispatch(|| source.prepare());
    data.Guid = *tag;
    data.OutBufferLength = size_of_val(memory).min(data.MaximumAllowed as usize) as u32;
    data.OutBuffer = memory.as_ptr().cast_mut().cast();
}
