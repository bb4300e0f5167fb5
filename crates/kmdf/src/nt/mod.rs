//! The kernel's own routines. None of them needs the framework.

pub mod crash_dump;
pub mod debugger;
pub(crate) mod error;
pub mod etw;
pub mod event_log;
pub mod image;
pub(crate) mod text;
pub mod thread;
pub mod time;

/// The active processors of group 0, as a mask. Any IRQL.
pub fn active_processors() -> u64 {
    // SAFETY: group 0 always exists.
    unsafe { wdk_sys::ntddk::KeQueryGroupAffinity(0) }
}

/// The GUID whose digits spell `number`.
pub const fn guid(number: u128) -> wdk_sys::GUID {
    wdk_sys::GUID {
        Data1: (number >> 96) as u32,
        Data2: (number >> 80) as u16,
        Data3: (number >> 64) as u16,
        Data4: (number as u64).to_be_bytes(),
    }
}
