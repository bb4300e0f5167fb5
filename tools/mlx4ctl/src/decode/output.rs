//! Standard output, buffered, for text that is put together without `format!`.

use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use ib_mad::Sink;

/// The capacity of a pipe on Linux.
const FLUSH_AT: usize = 64 << 10;

pub fn is_terminal() -> bool {
    io::stdout().is_terminal()
}

pub struct Output {
    buffer: Vec<u8>,
    has_colour: bool,
}

impl Output {
    pub fn new() -> Self {
        Self {
            buffer: Vec::with_capacity(2 * FLUSH_AT),
            has_colour: AutoStream::choice(&io::stdout()) != ColorChoice::Never,
        }
    }

    /// Runs `write` with `style` in force, if there is colour.
    #[inline]
    pub fn styled(&mut self, style: Style, write: impl FnOnce(&mut Self)) -> io::Result<()> {
        if self.has_colour {
            style.write_to(&mut self.buffer)?;
        }
        write(self);
        if self.has_colour {
            style.write_reset_to(&mut self.buffer)?;
        }
        Ok(())
    }

    #[inline]
    pub fn end_line(&mut self) -> io::Result<()> {
        self.buffer.push(b'\n');
        if self.buffer.len() < FLUSH_AT {
            Ok(())
        } else {
            self.flush()
        }
    }
}

impl Sink for Output {
    #[inline]
    fn ascii(&mut self, bytes: &[u8]) -> &mut Self {
        self.buffer.extend_from_slice(bytes);
        self
    }
}

impl Write for Output {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.buffer.write(bytes)
    }

    /// Plain text goes round `anstream`, which would search all of it for escape codes.
    fn flush(&mut self) -> io::Result<()> {
        let result = if self.has_colour {
            anstream::stdout().write_all(&self.buffer)
        } else {
            io::stdout().write_all(&self.buffer)
        };
        self.buffer.clear();
        result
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
