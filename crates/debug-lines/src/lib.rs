//! Packs text into as few calls of `DbgPrintEx` as whole lines allow, without allocating.

#![no_std]
#![forbid(unsafe_code)]
// A panic in a driver is a bug check.
#![deny(
    clippy::expect_used,
    clippy::indexing_slicing,
    clippy::panic,
    clippy::unreachable,
    clippy::unwrap_used
)]

use core::fmt;

/// `DbgPrintEx` passes on at most this many bytes.
pub const MAX_CALL_LEN: usize = 511;

struct CallWriter<'a> {
    buffer: [u8; MAX_CALL_LEN],
    len: usize,
    /// How many of the buffer's bytes are in whole lines.
    finished: usize,
    call: &'a mut dyn FnMut(&str),
}

impl CallWriter<'_> {
    fn push(&mut self, byte: u8) {
        if let Some(place) = self.buffer.get_mut(self.len) {
            *place = byte;
            self.len += 1;
        }
        if byte == b'\n' {
            self.finished = self.len;
        }
    }

    /// Passes on the whole lines and keeps the rest.
    fn flush(&mut self) {
        let lines = self.buffer.get(..self.finished).unwrap_or_default();
        (self.call)(str::from_utf8(lines).unwrap_or_default());
        self.buffer.copy_within(self.finished..self.len, 0);
        self.len -= self.finished;
        self.finished = 0;
    }
}

impl fmt::Write for CallWriter<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            // A line that has not ended still needs room for its newline.
            let needed = if byte == b'\n' { 1 } else { 2 };
            while self.len + needed > MAX_CALL_LEN {
                if self.finished == 0 {
                    // It is too long for one call, and goes on in the next.
                    self.push(b'\n');
                }
                self.flush();
            }
            // A control character could be a command to the debugger's terminal.
            self.push(match byte {
                b' '..=b'~' | b'\n' | b'\t' => byte,
                _ => b'?',
            });
        }
        Ok(())
    }
}

/// Gives the lines that `write` produces to `call`, as ASCII, in pieces of whole lines and at most
/// [`MAX_CALL_LEN`] bytes.
pub fn in_calls(
    call: &mut dyn FnMut(&str),
    write: impl FnOnce(&mut dyn fmt::Write) -> fmt::Result,
) {
    let mut writer = CallWriter {
        buffer: [0; MAX_CALL_LEN],
        len: 0,
        finished: 0,
        call,
    };
    // The writer never fails, and what was written before another error is worth showing.
    let _ = write(&mut writer);
    if writer.len > writer.finished {
        writer.push(b'\n');
    }
    if writer.len > 0 {
        writer.flush();
    }
}
