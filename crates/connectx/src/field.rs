//! Bit fields of big-endian structures. One declaration serves to build, read and dump each.

/// A run of bits in a big-endian structure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Field {
    offset: usize,
    bytes: usize,
    high: u32,
    low: u32,
}

/// Bits `high` down to `low` of the byte at `offset`.
pub const fn byte(offset: usize, high: u32, low: u32) -> Field {
    Field {
        offset,
        bytes: 1,
        high,
        low,
    }
}

/// The 16 bits at `offset`.
pub const fn half(offset: usize) -> Field {
    Field {
        offset,
        bytes: 2,
        high: 15,
        low: 0,
    }
}

/// Bits `high` down to `low` of the 32-bit word at `offset`.
pub const fn word(offset: usize, high: u32, low: u32) -> Field {
    Field {
        offset,
        bytes: 4,
        high,
        low,
    }
}

/// Bits `high` down to `low` of the 64 bits at `offset`.
pub const fn quad(offset: usize, high: u32, low: u32) -> Field {
    Field {
        offset,
        bytes: 8,
        high,
        low,
    }
}

impl Field {
    const fn mask(self) -> u64 {
        u64::MAX >> (63 - (self.high - self.low))
    }

    #[inline]
    fn container(self, data: &[u8]) -> Option<u64> {
        let bytes = data.get(self.offset..self.offset + self.bytes)?;
        let mut wide = [0; 8];
        wide.get_mut(8 - self.bytes..)?.copy_from_slice(bytes);
        Some(u64::from_be_bytes(wide))
    }

    /// The field's value; 0 if `data` ends before it.
    #[inline]
    pub fn get(self, data: &[u8]) -> u64 {
        (self.container(data).unwrap_or(0) >> self.low) & self.mask()
    }

    /// The value of a field of at most 32 bits.
    #[inline]
    pub fn get32(self, data: &[u8]) -> u32 {
        self.get(data) as u32
    }

    /// The value of a field of at most 16 bits.
    #[inline]
    pub fn get16(self, data: &[u8]) -> u16 {
        self.get(data) as u16
    }

    /// The value of a field of at most 8 bits.
    #[inline]
    pub fn get8(self, data: &[u8]) -> u8 {
        self.get(data) as u8
    }

    /// Whether any bit of the field is set.
    #[inline]
    pub fn is_set(self, data: &[u8]) -> bool {
        self.get(data) != 0
    }

    /// Stores the low bits of `value` and leaves the neighbours alone.
    #[inline]
    pub fn set(self, data: &mut [u8], value: impl Into<u64>) {
        let others = self.container(data).unwrap_or(0) & !(self.mask() << self.low);
        let wide = (others | (value.into() & self.mask()) << self.low).to_be_bytes();
        if let (Some(to), Some(from)) = (
            data.get_mut(self.offset..self.offset + self.bytes),
            wide.get(8 - self.bytes..),
        ) {
            to.copy_from_slice(from);
        }
    }
}

/// Declares a structure's fields as constants of a module, and lists them in `FIELDS`.
macro_rules! layout {
    ($(#[$doc:meta])* $module:ident { $($name:ident = $field:expr,)* }) => {
        $(#[$doc])*
        pub mod $module {
            use $crate::field::*;
            $(
                #[doc = concat!("`", stringify!($field), "`")]
                pub const $name: Field = $field;
            )*
            /// Every field, with its name.
            pub const FIELDS: &[(&str, Field)] = &[$((stringify!($name), $name)),*];
        }
    };
}

/// Declares a code from or for the card, for which an unknown number is still a legal value.
macro_rules! codes {
    ($(#[$doc:meta])* $type:ident($number:ty) { $($name:ident = $value:literal $text:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $type(pub $number);

        impl $type {
            $(
                #[doc = $text]
                pub const $name: Self = Self($value);
            )*

            /// Its name, or "unknown".
            pub fn name(self) -> &'static str {
                match self.0 {
                    $($value => $text,)*
                    _ => "unknown",
                }
            }
        }
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn bit_zero_is_the_low_bit_of_the_last_byte() {
        let mut data = [0; 8];
        word(4, 23, 12).set(&mut data, 0xabc_u16);
        byte(1, 7, 7).set(&mut data, true);
        assert_eq!(data, [0, 0x80, 0, 0, 0, 0xab, 0xc0, 0]);
    }

    #[test]
    fn a_field_past_the_end_reads_zero_and_stores_nothing() {
        let mut data = [0xff; 6];
        word(4, 31, 0).set(&mut data, 0_u8);
        assert_eq!((data, word(4, 31, 0).get(&data)), ([0xff; 6], 0));
    }

    proptest! {
        #[test]
        fn a_store_changes_only_its_own_bits(before: u64, value: u64, a in 0..64_u32, b in 0..64_u32) {
            let (high, low) = (a.max(b), a.min(b));
            let mut data = before.to_be_bytes();
            quad(0, high, low).set(&mut data, value);
            let after = u64::from_be_bytes(data);
            for bit in 0..64 {
                let source = if (low..=high).contains(&bit) { value >> (bit - low) } else { before >> bit };
                prop_assert_eq!(after >> bit & 1, source & 1);
            }
        }
    }
}
