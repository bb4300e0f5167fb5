//! Numbers as text, eight digits at a time. `core::fmt` would take most of a listing's time.

/// The first number that has more than eight decimal digits.
pub const NINE_DIGITS: u64 = 100_000_000;

/// The digits of each number below 10,000, one in each byte, with the first in the lowest.
static FOUR_DIGITS: [u32; 10_000] = {
    let (mut table, mut n) = ([0; 10_000], 0);
    while n < 10_000 {
        let digits = [n / 1000, n / 100 % 10, n / 10 % 10, n % 10];
        table[n as usize] = digits[0] | digits[1] << 8 | digits[2] << 16 | digits[3] << 24;
        n += 1;
    }
    table
};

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
    let group = |number: u64| u64::from(FOUR_DIGITS[number as usize]);
    let digits = group(value / 10_000) | group(value % 10_000) << 32;
    let leading = (1 << (8 * leading_zeros(digits))) - 1;
    let characters = (digits | each(b'0')) ^ (each(b'0' ^ fill) & leading);
    trimmed(digits, characters, width)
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
