//! The numbers that address a datagram, each as a type of its own.

use core::fmt;

use crate::{GSI_QKEY, MASK_24_BITS, PERMISSIVE_LID};

/// A local identifier: a port's address within its subnet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Lid(pub u16);

impl Lid {
    /// The LID that every port accepts on QP0.
    pub const PERMISSIVE: Self = Self(PERMISSIVE_LID);
}

/// A queue pair's number, which has 24 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Qpn(u32);

impl Qpn {
    /// QP0, for subnet management.
    pub const SMI: Self = Self(0);
    /// QP1, for every other management class.
    pub const GSI: Self = Self(1);
    /// The destination of a multicast packet.
    pub const MULTICAST: Self = Self(MASK_24_BITS);

    /// `number`, if it fits.
    #[inline]
    pub const fn new(number: u32) -> Option<Self> {
        if number <= MASK_24_BITS {
            Some(Self(number))
        } else {
            None
        }
    }

    /// The number in the low 24 bits of a word whose top byte is another field.
    #[inline]
    pub const fn from_low_bits(word: u32) -> Self {
        Self(word & MASK_24_BITS)
    }

    /// The number.
    #[inline]
    pub const fn get(self) -> u32 {
        self.0
    }
}

/// The key that a datagram needs to enter a queue pair.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct QKey(pub u32);

impl QKey {
    /// The well-known key of QP1.
    pub const GSI: Self = Self(GSI_QKEY);
}

/// A partition key, with its membership bit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PKey(pub u16);

impl PKey {
    /// Full membership of the default partition.
    pub const DEFAULT: Self = Self(0xffff);
}

/// An index into a port's table of partition keys.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct PkeyIndex(pub u16);

/// A service level, which has 4 bits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct ServiceLevel(u8);

impl ServiceLevel {
    /// `level`, if it fits.
    #[inline]
    pub const fn new(level: u8) -> Option<Self> {
        if level < 16 { Some(Self(level)) } else { None }
    }

    /// The level in the low 4 bits of a byte whose other bits are another field.
    #[inline]
    pub const fn from_low_bits(byte: u8) -> Self {
        Self(byte & 0xf)
    }

    /// The level.
    #[inline]
    pub const fn get(self) -> u8 {
        self.0
    }
}

impl fmt::Display for Lid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Qpn {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
