//! Text output that is several times faster than `core::fmt`, for lines written by the million.

use core::fmt;

/// Takes ASCII text piece by piece.
pub trait Sink {
    /// Appends ASCII bytes.
    fn ascii(&mut self, bytes: &[u8]) -> &mut Self;

    /// Appends ASCII text.
    #[inline(always)]
    fn text(&mut self, text: &str) -> &mut Self {
        self.ascii(text.as_bytes())
    }

    /// Appends a number in decimal.
    #[inline(always)]
    fn decimal(&mut self, value: u64) -> &mut Self {
        self.padded_decimal(value, 1, b'0')
    }

    /// Appends the first `length` of eight characters, the first in the lowest byte. A sink with a
    /// buffer can store all eight at once, and then advance by `length`.
    #[inline]
    fn word(&mut self, characters: u64, length: usize) -> &mut Self {
        self.ascii(characters.to_le_bytes().get(..length).unwrap_or_default())
    }

    /// Appends a number in decimal, filled on the left to `width` characters.
    #[inline(always)]
    fn padded_decimal(&mut self, value: u64, width: usize, fill: u8) -> &mut Self {
        if value >= EIGHT_DIGITS || width > 8 {
            return long_decimal(self, value, width, fill);
        }
        let digits = decimal_digits(value);
        let leading = (1 << (8 * leading_zeros(digits))) - 1;
        let characters = (digits + each(b'0')) & !leading | each(fill) & leading;
        trimmed(self, digits, characters, width)
    }

    /// Appends a number in hex, without a prefix, with at least `width` (at most 16) digits.
    #[inline(always)]
    fn hex(&mut self, value: u64, mut width: usize) -> &mut Self {
        if value >> 32 != 0 || width > 8 {
            hex_half(self, (value >> 32) as u32, width.saturating_sub(8));
            width = 8;
        }
        hex_half(self, value as u32, width)
    }
}

const EIGHT_DIGITS: u64 = 100_000_000;

/// `byte` in each byte of a word.
const fn each(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// The eight digits of `value`, one in a byte, the first in the lowest. Each step halves all the
/// groups at once, dividing by a multiplication that is exact within a group's range.
#[inline(always)]
fn decimal_digits(value: u64) -> u64 {
    let fours = (value / 10_000) | (value % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    tens | (twos - tens * 10) << 8
}

#[cold]
fn long_decimal<S: Sink + ?Sized>(out: &mut S, value: u64, width: usize, fill: u8) -> &mut S {
    if value < EIGHT_DIGITS {
        return out.ascii(&[fill]).padded_decimal(value, width - 1, fill);
    }
    out.padded_decimal(value / EIGHT_DIGITS, width.saturating_sub(8), fill)
        .padded_decimal(value % EIGHT_DIGITS, 8, b'0')
}

#[inline(always)]
fn hex_half<S: Sink + ?Sized>(out: &mut S, value: u32, width: usize) -> &mut S {
    let mut digits = u64::from(value);
    digits = (digits | digits << 16) & 0x0000_ffff_0000_ffff;
    digits = (digits | digits << 8) & 0x00ff_00ff_00ff_00ff;
    digits = ((digits | digits << 4) & each(0x0f)).swap_bytes();
    let letters = ((digits + each(6)) >> 4) & each(1);
    let characters = digits + each(b'0') + letters * u64::from(b'a' - b'0' - 10);
    trimmed(out, digits, characters, width)
}

/// The last digit does not count, so that zero has one.
#[inline(always)]
fn leading_zeros(digits: u64) -> usize {
    (digits | 1 << 56).trailing_zeros() as usize / 8
}

/// Appends `characters` without the leading zeros of `digits` that `width` does not call for.
#[inline(always)]
fn trimmed<S: Sink + ?Sized>(out: &mut S, digits: u64, characters: u64, width: usize) -> &mut S {
    let skip = leading_zeros(digits).min(8_usize.saturating_sub(width));
    out.word(characters >> (8 * skip), 8 - skip)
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
