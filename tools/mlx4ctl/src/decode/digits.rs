//! Numbers as text, eight digits at a time. `core::fmt` would take most of a listing's time.

/// The first number that has more than eight decimal digits.
pub const NINE_DIGITS: u64 = 100_000_000;

/// Up to eight characters.
#[derive(Clone, Copy)]
pub struct Digits {
    pub characters: [u8; 8],
    pub length: usize,
}

/// `byte` in each byte of a word.
const fn each(byte: u8) -> u64 {
    u64::from_le_bytes([byte; 8])
}

/// `value`, which is below [`NINE_DIGITS`], filled on the left to `width` characters.
#[inline(always)]
pub fn decimal(value: u64, width: usize, fill: u8) -> Digits {
    // Each step halves all groups of digits at once, dividing by a multiplication that is exact
    // within a group's range.
    let fours = (value / 10_000) | (value % 10_000) << 32;
    let hundreds = ((fours * 10_486) >> 20) & 0x7f_0000_007f;
    let twos = hundreds | (fours - hundreds * 100) << 16;
    let tens = ((twos * 103) >> 10) & 0x000f_000f_000f_000f;
    let digits = tens | (twos - tens * 10) << 8;
    let leading = (1 << (8 * leading_zeros(digits))) - 1;
    trimmed(
        digits,
        (digits + each(b'0')) & !leading | each(fill) & leading,
        width,
    )
}

/// `value` with at least `width` digits.
#[inline(always)]
pub fn hex(value: u32, width: usize) -> Digits {
    let mut digits = u64::from(value);
    digits = (digits | digits << 16) & 0x0000_ffff_0000_ffff;
    digits = (digits | digits << 8) & 0x00ff_00ff_00ff_00ff;
    digits = ((digits | digits << 4) & each(0x0f)).swap_bytes();
    let letters = ((digits + each(6)) >> 4) & each(1);
    trimmed(
        digits,
        digits + each(b'0') + letters * u64::from(b'a' - b'0' - 10),
        width,
    )
}

/// The last digit does not count, so that zero has one.
#[inline(always)]
fn leading_zeros(digits: u64) -> usize {
    (digits | 1 << 56).trailing_zeros() as usize / 8
}

/// `characters` without the leading zeros of `digits` that `width` does not call for.
#[inline(always)]
fn trimmed(digits: u64, characters: u64, width: usize) -> Digits {
    let skip = leading_zeros(digits).min(8_usize.saturating_sub(width));
    Digits {
        characters: (characters >> (8 * skip)).to_le_bytes(),
        length: 8 - skip,
    }
}
