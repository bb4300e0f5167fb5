//! Output for the kernel debugger and DbgView. It works up to DIRQL.

use core::fmt;

use debug_lines::{MAX_CALL_LEN, in_calls};
use wdk_sys::ntddk::DbgPrintEx;
use wdk_sys::{DPFLTR_ERROR_LEVEL, DPFLTR_INFO_LEVEL, DPFLTR_TYPE};

/// What the default filter masks do with a message.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Level {
    /// Show it.
    Visible = DPFLTR_ERROR_LEVEL,
    /// Hide it.
    Hidden = DPFLTR_INFO_LEVEL,
}

/// The debugger, for the `DPFLTR_` component whose filter mask applies.
#[derive(Clone, Copy)]
pub struct Debugger(pub DPFLTR_TYPE);

impl Debugger {
    /// Prints up to 511 bytes of `text` in one call.
    pub fn print(self, level: Level, text: &[u8]) {
        let length = text.len().min(MAX_CALL_LEN) as i32;
        // SAFETY: the format takes a length and that many bytes. The text is never the format.
        unsafe {
            DbgPrintEx(
                self.0 as _,
                level as u32,
                c"%.*s".as_ptr(),
                length,
                text.as_ptr(),
            )
        };
    }

    /// Prints `text` and a newline, as ASCII, in as few calls as whole lines allow.
    // Kept out of line, so that the buffer is on the stack only while it is needed.
    #[inline(never)]
    pub fn print_line(self, level: Level, text: fmt::Arguments<'_>) {
        in_calls(&mut |lines| self.print(level, lines.as_bytes()), |out| {
            writeln!(out, "{text}")
        });
    }
}
