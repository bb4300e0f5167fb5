//! Text output that is several times faster than `core::fmt`, for lines written by the million.

use core::fmt;

/// Takes ASCII text piece by piece.
pub trait Sink {
    /// Appends ASCII bytes.
    fn ascii(&mut self, bytes: &[u8]) -> &mut Self;

    /// Appends ASCII text.
    #[inline]
    fn text(&mut self, text: &str) -> &mut Self {
        self.ascii(text.as_bytes())
    }

    /// Appends a number in decimal.
    #[inline]
    fn decimal(&mut self, value: u64) -> &mut Self {
        self.padded_decimal(value, 1, b'0')
    }

    /// Appends a number in decimal, filled on the left to `width` (at most 20) characters.
    #[inline]
    fn padded_decimal(&mut self, mut value: u64, width: usize, fill: u8) -> &mut Self {
        let mut digits = [fill; 20];
        let mut used = 0;
        for digit in digits.iter_mut().rev() {
            *digit = b'0' + (value % 10) as u8;
            used += 1;
            value /= 10;
            if value == 0 {
                break;
            }
        }
        self.ascii(tail(&digits, used.max(width)))
    }

    /// Appends a number in hex, without a prefix, with at least `width` (at most 16) digits.
    #[inline]
    fn hex(&mut self, value: u64, width: usize) -> &mut Self {
        let mut digits = [0; 16];
        for (pair, byte) in digits.as_chunks_mut().0.iter_mut().zip(value.to_be_bytes()) {
            *pair = [hex_digit(byte >> 4), hex_digit(byte & 0xf)];
        }
        let used = (64 - value.leading_zeros()).div_ceil(4) as usize;
        self.ascii(tail(&digits, used.max(width)))
    }
}

#[inline]
fn hex_digit(nibble: u8) -> u8 {
    nibble + if nibble < 10 { b'0' } else { b'a' - 10 }
}

#[inline]
fn tail(bytes: &[u8], length: usize) -> &[u8] {
    bytes
        .get(bytes.len().saturating_sub(length)..)
        .unwrap_or_default()
}

/// A formatter as a sink. It keeps the first error.
pub(crate) struct Formatter<'a, 'b> {
    inner: &'a mut fmt::Formatter<'b>,
    result: fmt::Result,
}

impl Sink for Formatter<'_, '_> {
    fn ascii(&mut self, bytes: &[u8]) -> &mut Self {
        self.text(str::from_utf8(bytes).unwrap_or_default())
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.result = self.result.and_then(|()| self.inner.write_str(text));
        self
    }
}

/// Implements `Display` with a function that writes to a sink.
pub(crate) fn display(
    inner: &mut fmt::Formatter<'_>,
    write: impl FnOnce(&mut Formatter<'_, '_>),
) -> fmt::Result {
    let mut sink = Formatter {
        inner,
        result: Ok(()),
    };
    write(&mut sink);
    sink.result
}
