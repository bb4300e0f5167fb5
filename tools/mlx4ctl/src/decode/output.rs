//! Standard output, buffered, for text that is put together without `format!`.

use std::fmt;
use std::io::{self, IsTerminal, Write};

use anstream::{AutoStream, ColorChoice};
use anstyle::Style;
use ib_mad::LineWriter;

use super::digits::{self, Digits, NINE_DIGITS};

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
    #[inline(always)]
    pub fn styled(
        &mut self,
        style: impl FnOnce() -> Style,
        write: impl FnOnce(&mut Self),
    ) -> &mut Self {
        let style = self.has_colour.then(style);
        if let Some(style) = style {
            self.display(style);
        }
        write(self);
        if let Some(style) = style {
            self.display(style.render_reset());
        }
        self
    }

    #[inline(always)]
    fn bytes(&mut self, bytes: &[u8]) -> &mut Self {
        let end = self.used + bytes.len();
        match self.buffer.get_mut(self.used..end) {
            Some(place) => place.copy_from_slice(bytes),
            None => self.grow(bytes),
        }
        self.used = end;
        self
    }

    #[cold]
    fn grow(&mut self, bytes: &[u8]) {
        self.buffer.truncate(self.used);
        self.buffer.extend_from_slice(bytes);
    }

    /// One store of all eight characters is faster than a copy of some.
    #[inline(always)]
    fn digits(&mut self, digits: Digits) -> &mut Self {
        self.bytes(&digits.characters).used -= 8 - digits.length;
        self
    }

    /// Appends a number in decimal, filled on the left to `width` (at most 8) characters.
    #[inline(always)]
    pub fn padded(&mut self, value: u64, width: usize, fill: u8) -> &mut Self {
        match value {
            ..NINE_DIGITS => self.digits(digits::decimal(value, width, fill)),
            _ => self.long_decimal(value),
        }
    }

    #[cold]
    fn long_decimal(&mut self, value: u64) -> &mut Self {
        self.decimal(value / NINE_DIGITS)
            .padded(value % NINE_DIGITS, 8, b'0')
    }

    #[inline]
    pub fn flush_if_full(&mut self) -> io::Result<()> {
        if self.used < FLUSH_AT {
            Ok(())
        } else {
            self.flush()
        }
    }
}

impl LineWriter for Output {
    #[inline(always)]
    fn text(&mut self, text: &str) -> &mut Self {
        self.bytes(text.as_bytes())
    }

    #[inline(always)]
    fn decimal(&mut self, value: u64) -> &mut Self {
        match value {
            ..10 => self.bytes(&[b'0' + value as u8]),
            _ => self.padded(value, 1, b'0'),
        }
    }

    #[inline(always)]
    fn hex(&mut self, value: u64, mut width: usize) -> &mut Self {
        if value >> 32 != 0 || width > 8 {
            self.digits(digits::hex((value >> 32) as u32, width.saturating_sub(8)));
            width = 8;
        }
        self.digits(digits::hex(value as u32, width))
    }

    #[inline(never)]
    fn display(&mut self, value: impl fmt::Display) -> &mut Self {
        write!(self, "{value}").expect("the buffer grows");
        self
    }
}

impl Write for Output {
    #[inline]
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.bytes(bytes);
        Ok(bytes.len())
    }

    #[inline]
    fn write_all(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.write(bytes).map(drop)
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

/// Nanoseconds as microseconds, to a tenth.
pub struct Microseconds(pub u64);

impl fmt::Display for Microseconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{} us", self.0 / 1000, self.0 / 100 % 10)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(out: &mut Output, value: u64, width: usize) {
        out.used = 0;
        let half = width / 2;
        out.decimal(value)
            .text("|")
            .padded(value, half, b' ')
            .text("|");
        out.padded(value, half, b'0').text("|").hex(value, width);
        let expected = format!("{value}|{value:half$}|{value:0half$}|{value:0width$x}");
        assert_eq!(str::from_utf8(&out.buffer[..out.used]), Ok(&*expected));
    }

    #[test]
    fn numbers_come_out_as_fmt_writes_them() {
        let out = &mut Output::new();
        for group in 0..10_000 {
            check(out, group, 12);
            check(out, group * 10_001, 12);
        }
        let powers = (0..20)
            .map(|n| 10_u64.pow(n))
            .chain((0..64).map(|n| 1 << n));
        for value in powers
            .flat_map(|power| [power - 1, power])
            .chain([0xfedc_ba98_7654_3210, u64::MAX])
        {
            (0..=16).for_each(|width| check(out, value, width));
        }
    }
}
