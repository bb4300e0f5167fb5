//! Bit fields of big-endian structures. One declaration serves to build, read and dump each.
//!
//! A field belongs to one structure and holds one type of exactly its width. Both are checked at
//! compile time, so no access is out of range and no value is cut to fit:
//!
//! ```compile_fail,E0308
//! use connectx::{context::{CqContext, QpContext}, number::Eqn};
//! QpContext([0; _]).set(CqContext::EQN, Eqn::new(4).unwrap());
//! ```

use core::marker::PhantomData;

/// A run of bits in a big-endian structure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    offset: usize,
    bytes: usize,
    high: u32,
    low: u32,
}

/// Bits `high` down to `low` of the byte at `offset`.
pub(crate) const fn byte(offset: usize, high: u32, low: u32) -> Position {
    Position {
        offset,
        bytes: 1,
        high,
        low,
    }
}

/// The 16 bits at `offset`.
pub(crate) const fn half(offset: usize) -> Position {
    Position {
        offset,
        bytes: 2,
        high: 15,
        low: 0,
    }
}

/// Bits `high` down to `low` of the 32-bit word at `offset`.
pub(crate) const fn word(offset: usize, high: u32, low: u32) -> Position {
    Position {
        offset,
        bytes: 4,
        high,
        low,
    }
}

/// Bits `high` down to `low` of the 64 bits at `offset`.
pub(crate) const fn quad(offset: usize, high: u32, low: u32) -> Position {
    Position {
        offset,
        bytes: 8,
        high,
        low,
    }
}

impl Position {
    const fn mask(self) -> u64 {
        u64::MAX >> (63 - (self.high - self.low))
    }

    /// The bits in `data`, unless it ends before them.
    #[inline(always)]
    pub fn read(self, data: &[u8]) -> Option<u64> {
        Some(self.container(data)? >> self.low & self.mask())
    }

    #[inline(always)]
    fn container(self, data: &[u8]) -> Option<u64> {
        let mut wide = [0; 8];
        let bytes = data.get(self.offset..self.offset + self.bytes)?;
        wide.get_mut(8 - self.bytes..)?.copy_from_slice(bytes);
        Some(u64::from_be_bytes(wide))
    }

    #[inline(always)]
    fn write(self, data: &mut [u8], bits: u64) -> Option<()> {
        let others = self.container(data)? & !(self.mask() << self.low);
        let wide = (others | bits << self.low).to_be_bytes();
        let place = data.get_mut(self.offset..self.offset + self.bytes)?;
        place.copy_from_slice(wide.get(8 - self.bytes..)?);
        Some(())
    }
}

/// A structure of fixed size that the card reads or writes.
pub trait Layout: Sized {
    /// All zeros.
    const ZERO: Self;
    /// Every field, with its name.
    const FIELDS: &[(&str, Position)];

    /// The structure as the card has it.
    fn bytes(&self) -> &[u8];
    /// The same, to fill.
    fn bytes_mut(&mut self) -> &mut [u8];
}

/// What a field can hold: a type with one value for each pattern of `BITS` bits.
pub trait Value: Copy {
    /// The width.
    const BITS: u32;

    /// A number below `1 << BITS`.
    fn to_bits(self) -> u64;
    /// The value of the low `BITS` bits.
    fn from_bits(bits: u64) -> Self;
}

/// The field of `L` that holds a `V`.
pub struct Field<L, V>(Position, PhantomData<fn(L) -> V>);

impl<L: Layout, V: Value> Field<L, V> {
    /// Only evaluated in constants, where a failed check stops the build.
    pub(crate) const fn new(position: Position) -> Self {
        assert!(position.offset + position.bytes <= size_of::<L>());
        assert!(position.high - position.low + 1 == V::BITS);
        Self(position, PhantomData)
    }

    /// Where it lies.
    pub const fn position(self) -> Position {
        self.0
    }

    #[inline(always)]
    pub(crate) fn get(self, layout: &L) -> V {
        // `new` has ruled out `None`.
        V::from_bits(self.0.read(layout.bytes()).unwrap_or(0))
    }

    #[inline(always)]
    pub(crate) fn set(self, layout: &mut L, value: V) {
        self.0.write(layout.bytes_mut(), value.to_bits());
    }
}

/// Declares a structure of so many bytes, with its fields as constants.
macro_rules! layout {
    ($(#[$doc:meta])* $type:ident[$bytes:expr] { $($name:ident: $value:ty = $position:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $type(pub [u8; $bytes]);

        impl $type {
            $(
                #[doc = concat!("`", stringify!($position), "`")]
                pub const $name: $crate::field::Field<Self, $value> = $crate::field::Field::new($position);
            )*

            /// Reads a field.
            #[inline(always)]
            pub fn get<V: $crate::field::Value>(&self, field: $crate::field::Field<Self, V>) -> V {
                field.get(self)
            }

            /// Changes a field, and leaves its neighbours alone.
            #[inline(always)]
            pub fn set<V: $crate::field::Value>(&mut self, field: $crate::field::Field<Self, V>, value: V) -> &mut Self {
                field.set(self, value);
                self
            }
        }

        impl $crate::field::Layout for $type {
            const ZERO: Self = Self([0; $bytes]);
            const FIELDS: &[(&str, $crate::field::Position)] = &[$((stringify!($name), Self::$name.position())),*];

            #[inline(always)]
            fn bytes(&self) -> &[u8] {
                &self.0
            }

            #[inline(always)]
            fn bytes_mut(&mut self) -> &mut [u8] {
                &mut self.0
            }
        }

        // Checks the fields that only dumps use, too.
        const _: &[(&str, $crate::field::Position)] = <$type as $crate::field::Layout>::FIELDS;
    };
}

/// Makes types [`Value`]s, given each one's width and its two conversions.
macro_rules! values {
    ($($type:ty: $width:expr, |$value:ident| $to:expr, |$bits:ident| $from:expr;)*) => {$(
        impl $crate::field::Value for $type {
            const BITS: u32 = $width;

            #[inline(always)]
            fn to_bits(self) -> u64 {
                let $value = self;
                $to.into()
            }

            #[inline(always)]
            fn from_bits($bits: u64) -> Self {
                $from
            }
        }
    )*};
}

values! {
    bool: 1, |flag| flag, |bits| bits != 0;
    u8: 8, |number| number, |bits| bits as u8;
    u16: 16, |number| number, |bits| bits as u16;
    u32: 32, |number| number, |bits| bits as u32;
    u64: 64, |number| number, |bits| bits;
}

/// An unsigned number of `BITS` bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Uint<const BITS: u32>(u64);

impl<const BITS: u32> Uint<BITS> {
    const MAX: u64 = (1 << BITS) - 1;

    /// A constant, which must fit.
    #[inline(always)]
    pub const fn of<const VALUE: u64>() -> Self {
        const { assert!(VALUE <= Self::MAX) };
        Self(VALUE)
    }

    /// `value`, if it fits.
    #[inline(always)]
    pub const fn new(value: u64) -> Option<Self> {
        if value <= Self::MAX {
            Some(Self(value))
        } else {
            None
        }
    }

    /// What a counter of this width shows after `count` steps.
    #[inline(always)]
    pub const fn wrapping(count: u64) -> Self {
        Self(count & Self::MAX)
    }

    /// The same number in a field that is at least as wide.
    #[inline(always)]
    pub const fn widen<const WIDER: u32>(self) -> Uint<WIDER> {
        const { assert!(WIDER >= BITS) };
        Uint(self.0)
    }

    /// The number.
    #[inline(always)]
    pub const fn get(self) -> u32 {
        const { assert!(BITS <= 32) };
        self.0 as u32
    }

    /// The number, of a field no wider than a byte.
    #[inline(always)]
    pub const fn byte(self) -> u8 {
        const { assert!(BITS <= 8) };
        self.0 as u8
    }
}

impl<const WIDTH: u32> Value for Uint<WIDTH> {
    const BITS: u32 = WIDTH;

    #[inline(always)]
    fn to_bits(self) -> u64 {
        self.0
    }

    #[inline(always)]
    fn from_bits(bits: u64) -> Self {
        Self::wrapping(bits)
    }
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

        values! { $type: <$number>::BITS, |code| code.0, |bits| Self(bits as $number); }
    };
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    layout! {
        /// Two fields.
        Sample[8] {
            FLAG: bool = byte(1, 7, 7),
            NUMBER: Uint<12> = word(4, 23, 12),
        }
    }

    #[test]
    fn bit_zero_is_the_low_bit_of_the_last_byte() {
        let mut sample = Sample::ZERO;
        sample
            .set(Sample::NUMBER, Uint::of::<0xabc>())
            .set(Sample::FLAG, true);
        assert_eq!(sample.0, [0, 0x80, 0, 0, 0, 0xab, 0xc0, 0]);
        assert_eq!(sample.get(Sample::NUMBER).get(), 0xabc);
    }

    #[test]
    fn what_does_not_fit_is_refused() {
        assert_eq!(
            [15, 16].map(|value| Uint::<4>::new(value).is_some()),
            [true, false]
        );
        assert_eq!(word(4, 31, 0).read(&[0xff; 6]), None);
    }

    proptest! {
        #[test]
        fn a_store_changes_only_its_own_bits(before: u64, value: u64, a in 0..64_u32, b in 0..64_u32) {
            let (high, low) = (a.max(b), a.min(b));
            let (position, mut data) = (quad(0, high, low), before.to_be_bytes());
            position.write(&mut data, value & position.mask());
            let after = u64::from_be_bytes(data);
            for bit in 0..64 {
                let source = if (low..=high).contains(&bit) { value >> (bit - low) } else { before >> bit };
                prop_assert_eq!(after >> bit & 1, source & 1);
            }
        }
    }
}
