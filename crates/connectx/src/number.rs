//! A type for each kind of number, so that one cannot be passed for another.

use core::fmt;
use core::ops::{Index, IndexMut};

use ib_wire::{Lid, QKey, Qpn, ServiceLevel};

use crate::field::Uint;

/// One of a card's two ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum PortNumber {
    /// Port 1.
    One = 1,
    /// Port 2.
    Two = 2,
}

impl PortNumber {
    /// Both.
    pub const ALL: [Self; 2] = [Self::One, Self::Two];

    /// The port of this number, if a card can have it.
    #[inline]
    pub fn new(number: u8) -> Option<Self> {
        Self::ALL.into_iter().find(|port| port.get() == number)
    }

    /// 1 or 2.
    #[inline]
    pub const fn get(self) -> u8 {
        self as u8
    }
}

impl fmt::Display for PortNumber {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.get().fmt(f)
    }
}

/// One of the two management queue pairs of a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SpecialQp {
    /// QP0, for subnet management.
    Smi = 0,
    /// QP1, for every other class.
    Gsi = 1,
}

impl SpecialQp {
    /// Both.
    pub const ALL: [Self; 2] = [Self::Smi, Self::Gsi];

    /// The QP that packets call `number`.
    #[inline]
    pub fn new(number: u32) -> Option<Self> {
        Self::ALL.get(number as usize).copied()
    }

    /// 0 or 1.
    #[inline]
    pub const fn get(self) -> u8 {
        self as u8
    }

    /// The Q_Key that the InfiniBand specification gives it.
    #[inline]
    pub const fn qkey(self) -> QKey {
        match self {
            Self::Smi => QKey(0),
            Self::Gsi => QKey(ib_wire::GSI_QKEY),
        }
    }

    /// The card's number for it. Both ports' QP0 come before their QP1.
    pub fn qpn(self, port: PortNumber, first_special: Qpn) -> Option<Qpn> {
        Qpn::new(first_special.get() + u32::from(2 * self.get() + port.get() - 1))
    }
}

impl fmt::Display for SpecialQp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "QP{}", self.get())
    }
}

/// Declares an array of two that can only be indexed by the two values of an enum.
macro_rules! pair {
    ($(#[$doc:meta])* $name:ident[$key:ident: $first:ident, $second:ident]) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, zerocopy::FromZeros)]
        #[repr(transparent)]
        pub struct $name<T>(pub [T; 2]);

        impl<T> $name<T> {
            /// Makes both values, unless one fails.
            pub fn try_from_fn<E>(mut make: impl FnMut($key) -> Result<T, E>) -> Result<Self, E> {
                Ok(Self([make($key::$first)?, make($key::$second)?]))
            }
        }

        impl<T> Index<$key> for $name<T> {
            type Output = T;

            #[inline(always)]
            fn index(&self, key: $key) -> &T {
                let [first, second] = &self.0;
                if key == $key::$first { first } else { second }
            }
        }

        impl<T> IndexMut<$key> for $name<T> {
            #[inline(always)]
            fn index_mut(&mut self, key: $key) -> &mut T {
                let [first, second] = &mut self.0;
                if key == $key::$first { first } else { second }
            }
        }
    };
}

pair! {
    /// A value for each port.
    PerPort[PortNumber: One, Two]
}

pair! {
    /// A value for each of QP0 and QP1.
    PerQp[SpecialQp: Smi, Gsi]
}

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($bits:literal);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub struct $name(Uint<$bits>);

        impl $name {
            #[doc = concat!("`number`, if it fits in ", $bits, " bits.")]
            #[inline]
            pub fn new(number: u32) -> Option<Self> {
                Uint::new(number.into()).map(Self)
            }

            /// The number.
            #[inline]
            pub const fn get(self) -> u32 {
                self.0.get()
            }
        }

        values! { $name: $bits, |number| number.get(), |bits| Self(Uint::wrapping(bits)); }
    )*};
}

numbers! {
    /// The number of a completion queue.
    Cqn(24);
    /// The number of an event queue.
    Eqn(9);
    /// The number of a protection domain.
    Pdn(24);
    /// The index of an entry in the memory protection table.
    MptIndex(24);
    /// The index of an entry in the memory translation table.
    MttIndex(29);
    /// The index of an entry in the multicast table.
    MulticastIndex(26);
}

impl MttIndex {
    /// Bytes in an entry.
    pub const ENTRY_BYTES: u32 = 8;

    /// How a context names the entry: by its offset in the table.
    pub fn byte_offset(self) -> Uint<40> {
        Uint::<32>::wrapping((self.get() * Self::ENTRY_BYTES).into()).widen()
    }
}

/// The key by which work requests name a memory region.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Lkey(pub u32);

impl Lkey {
    /// The key of a protection entry whose `KEY` field is `stored`: its index, under a tag.
    pub fn of_entry(stored: u32) -> Self {
        Self(stored.rotate_left(8))
    }
}

/// The number of entries in a ring: a power of two, at most 32,768.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RingSize(Uint<4>);

impl RingSize {
    /// A constant size.
    pub const fn of<const ENTRIES: u32>() -> Self {
        const { assert!(ENTRIES.is_power_of_two() && ENTRIES.ilog2() < 16) };
        Self(Uint::wrapping(ENTRIES.ilog2() as u64))
    }

    /// The smallest ring with room for `entries`.
    pub fn holding(entries: u32) -> Option<Self> {
        Uint::new(entries.checked_next_power_of_two()?.ilog2().into()).map(Self)
    }

    /// Entries.
    #[inline(always)]
    pub const fn entries(self) -> u32 {
        1 << self.0.get()
    }

    /// The entry that a free-running count selects.
    #[inline(always)]
    pub const fn index(self, count: u32) -> usize {
        (count & (self.entries() - 1)) as usize
    }

    /// The owner bit that hands over the entry with this count: set on odd laps.
    #[inline(always)]
    pub const fn owner(self, count: u32) -> bool {
        count & self.entries() != 0
    }

    pub(crate) const fn log2(self) -> Uint<4> {
        self.0
    }
}

values! {
    Lkey: 32, |key| key.0, |bits| Self(bits as u32);
    QKey: 32, |key| key.0, |bits| Self(bits as u32);
    Lid: 16, |lid| lid.0, |bits| Self(bits as u16);
    Qpn: 24, |qpn| qpn.get(), |bits| Self::from_low_bits(bits as u32);
    ServiceLevel: 4, |level| level.get(), |bits| Self::from_low_bits(bits as u8);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn there_is_no_port_0_or_3() {
        let ports = [0, 1, 2, 3].map(PortNumber::new);
        assert_eq!(
            ports,
            [None, Some(PortNumber::One), Some(PortNumber::Two), None]
        );
    }

    #[test]
    fn both_ports_qp0_come_before_their_qp1() {
        let first = Qpn::new(64).unwrap();
        let qpns =
            SpecialQp::ALL.map(|qp| PortNumber::ALL.map(|port| qp.qpn(port, first).unwrap().get()));
        assert_eq!(qpns, [[64, 65], [66, 67]]);
    }

    #[test]
    fn the_owner_bit_is_the_parity_of_the_lap_also_where_the_count_wraps() {
        let owners =
            [0, 255, 256, 512, 1 << 24, u32::MAX].map(|count| RingSize::of::<256>().owner(count));
        assert_eq!(owners, [false, false, true, false, false, true]);
    }

    #[test]
    fn a_ring_is_rounded_up_or_refused() {
        let sizes =
            [0, 100, 128, 32_769].map(|wanted| RingSize::holding(wanted).map(RingSize::entries));
        assert_eq!(sizes, [Some(1), Some(128), Some(128), None]);
    }
}
