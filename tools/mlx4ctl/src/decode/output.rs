//! Standard output, buffered, for text that is put together without `format!`.

use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use ib_mad::Sink;

/// Half of a pipe on Linux, so that a write seldom has to wait for the reader.
const FLUSH_AT: usize = 32 << 10;

pub fn is_terminal() -> bool {
    io::stdout().is_terminal()
}

pub struct Output {
    /// Kept at its full size, so that appending is a comparison and a store.
    buffer: Vec<u8>,
    used: usize,
    has_colour: bool,
}

impl Output {
    pub fn new() -> Self {
        Self {
            buffer: vec![0; 2 * FLUSH_AT],
            used: 0,
            has_colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
        }
    }

    /// Runs `write` with `style` in force, if there is colour.
    #[inline]
    pub fn styled(&mut self, style: Style, write: impl FnOnce(&mut Self)) -> io::Result<()> {
        if self.has_colour {
            style.write_to(self)?;
        }
        write(self);
        if self.has_colour {
            style.write_reset_to(self)?;
        }
        Ok(())
    }

    #[cold]
    fn grow(&mut self, bytes: &[u8]) {
        self.buffer.truncate(self.used);
        self.buffer.extend_from_slice(bytes);
    }

    #[inline]
    pub fn end_line(&mut self) -> io::Result<()> {
        self.text("\n");
        if self.used < FLUSH_AT {
            Ok(())
        } else {
            self.flush()
        }
    }
}

impl Sink for Output {
    #[inline(always)]
    fn ascii(&mut self, bytes: &[u8]) -> &mut Self {
        let end = self.used + bytes.len();
        match self.buffer.get_mut(self.used..end) {
            Some(place) => place.copy_from_slice(bytes),
            None => self.grow(bytes),
        }
        self.used = end;
        self
    }

    #[inline(always)]
    fn word(&mut self, characters: u64, length: usize) -> &mut Self {
        self.ascii(&characters.to_le_bytes()).used -= 8 - length;
        self
    }
}

impl Write for Output {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.ascii(bytes);
        Ok(bytes.len())
    }

    /// Plain text goes round `anstream`, which would search all of it for escape codes.
    fn flush(&mut self) -> io::Result<()> {
        let text = &self.buffer[..std::mem::take(&mut self.used)];
        if self.has_colour {
            anstream::stdout().write_all(text)
        } else {
            io::stdout().write_all(text)
        }
    }
}

/// Writes a duration in microseconds, to a tenth.
pub fn microseconds(out: &mut impl Sink, nanoseconds: u64) {
    out.decimal(nanoseconds / 1000)
        .text(".")
        .decimal(nanoseconds / 100 % 10)
        .text(" us");
}

/// A string as a sink.
pub struct Text(String);

impl Text {
    pub fn of(write: impl FnOnce(&mut Self)) -> String {
        let mut text = Self(String::new());
        write(&mut text);
        text.0
    }
}

impl Sink for Text {
    fn ascii(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend(bytes.iter().copied().map(char::from));
        self
    }
}

pub fn write_hex(out: &mut impl Sink, bytes: &[u8]) {
    for &byte in bytes {
        out.hex(byte.into(), 2);
    }
}
