//! Output for the kernel debugger and DbgView. It works up to DIRQL.

use core::fmt::{self, Write};

use wdk_sys::ntddk::DbgPrintEx;
use wdk_sys::{DPFLTR_ERROR_LEVEL, DPFLTR_INFO_LEVEL, DPFLTR_TYPE};

/// What one call carries. The kernel drops the rest.
const LONGEST_PRINT: usize = 511;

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
        let length = text.len().min(LONGEST_PRINT) as i32;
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

    /// Prints `text` and a newline, in as few calls as whole lines allow.
    // Kept out of line, so that the buffer is on the stack only while it is needed.
    #[inline(never)]
    pub fn print_line(self, level: Level, text: fmt::Arguments<'_>) {
        let mut lines = Lines {
            debugger: self,
            level,
            buffer: [0; LONGEST_PRINT],
            length: 0,
        };
        let _ = writeln!(lines, "{text}");
        self.print(level, lines.text());
    }
}

struct Lines {
    debugger: Debugger,
    level: Level,
    buffer: [u8; LONGEST_PRINT],
    length: usize,
}

impl Lines {
    fn text(&self) -> &[u8] {
        self.buffer.get(..self.length).unwrap_or_default()
    }

    /// Prints the finished lines, or everything if one line fills the buffer.
    fn make_room(&mut self) {
        let last_newline = self.buffer.iter().rposition(|&byte| byte == b'\n');
        let printed = last_newline.map_or(LONGEST_PRINT, |position| position + 1);
        self.debugger
            .print(self.level, self.buffer.get(..printed).unwrap_or_default());
        self.buffer.copy_within(printed.., 0);
        self.length = LONGEST_PRINT - printed;
    }
}

impl Write for Lines {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if self.length >= LONGEST_PRINT {
                self.make_room();
            }
            *self.buffer.get_mut(self.length).ok_or(fmt::Error)? = byte;
            self.length += 1;
        }
        Ok(())
    }
}
