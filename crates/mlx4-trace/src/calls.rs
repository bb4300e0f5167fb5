//! Splits text into debugger calls of whole lines.

use core::fmt;

/// `DbgPrintEx` passes on at most this many bytes.
pub const MAX_CALL_LEN: usize = 511;

/// Packs the lines written to it into as few calls as their order allows.
struct CallWriter<'a> {
    buffer: [u8; MAX_CALL_LEN],
    len: usize,
    call: &'a mut dyn FnMut(&str),
}

impl CallWriter<'_> {
    /// Passes on the whole lines in the buffer and keeps the rest.
    fn flush_lines(&mut self) {
        let held = self.buffer.get_mut(..self.len).unwrap_or_default();
        let end = match held.iter().rposition(|&byte| byte == b'\n') {
            Some(newline) => newline + 1,
            // A line too long for one call is cut, and goes on in the next.
            None => held.len(),
        };
        let (lines, _) = held.split_at_mut_checked(end).unwrap_or_default();
        if let Some(last) = lines.last_mut() {
            *last = b'\n';
            (self.call)(str::from_utf8(lines).unwrap_or_default());
        }
        held.rotate_left(end);
        self.len -= end;
    }
}

impl fmt::Write for CallWriter<'_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for byte in text.bytes() {
            if self.len == MAX_CALL_LEN {
                self.flush_lines();
            }
            if let Some(place) = self.buffer.get_mut(self.len) {
                // The last line of defence: nothing but plain text reaches a debugger.
                *place = match byte {
                    b' '..=b'~' | b'\n' | b'\t' => byte,
                    _ => b'?',
                };
                self.len += 1;
            }
        }
        Ok(())
    }
}

/// Gives the lines that `write` produces to `call`, as ASCII, in pieces of
/// whole lines and at most [`MAX_CALL_LEN`] bytes.
pub(crate) fn in_calls(
    call: &mut dyn FnMut(&str),
    write: impl FnOnce(&mut dyn fmt::Write) -> fmt::Result,
) {
    let mut writer = CallWriter {
        buffer: [0; MAX_CALL_LEN],
        len: 0,
        call,
    };
    // The writer never fails, and what was written before another error is worth showing.
    let _ = write(&mut writer);
    writer.flush_lines();
}
