//! Output for the kernel debugger and DbgView.

use core::fmt::{self, Write};

use wdk_sys::_DPFLTR_TYPE::DPFLTR_IHVNETWORK_ID;
use wdk_sys::ntddk::DbgPrintEx;
use wdk_sys::{DPFLTR_ERROR_LEVEL, DPFLTR_INFO_LEVEL};

/// What one call carries. The kernel drops the rest.
const LONGEST_PRINT: usize = 511;

/// What the default filter masks do with a message.
#[derive(Clone, Copy)]
#[repr(u32)]
pub enum Level {
    Visible = DPFLTR_ERROR_LEVEL,
    Hidden = DPFLTR_INFO_LEVEL,
}

/// Prints `text` in one call.
pub fn print(level: Level, text: &[u8]) {
    let length = text.len().min(LONGEST_PRINT) as i32;
    // SAFETY: the format takes a length and that many bytes. The text is never the format.
    unsafe {
        DbgPrintEx(
            DPFLTR_IHVNETWORK_ID as _,
            level as u32,
            c"%.*s".as_ptr(),
            length,
            text.as_ptr(),
        );
    }
}

/// Prints `text` and a newline, in as few calls as whole lines allow.
// Kept out of line, so that the buffer is on the stack only while it is needed.
#[inline(never)]
pub fn print_line(level: Level, text: fmt::Arguments<'_>) {
    let mut lines = Lines {
        level,
        buffer: [0; LONGEST_PRINT],
        length: 0,
    };
    let _ = writeln!(lines, "{text}");
    print(level, lines.text());
}

struct Lines {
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
        print(self.level, self.buffer.get(..printed).unwrap_or_default());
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
