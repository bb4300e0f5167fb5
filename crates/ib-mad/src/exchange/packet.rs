//! What the caller knows of a MAD.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use crate::{Direction, MAD_SIZE, Mad};

/// Stirs `value` into `hash`. Zeros leave a hash of zero as it is.
#[inline(always)]
pub(super) fn mix(hash: u64, value: u64) -> u64 {
    (hash.rotate_left(29) ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// One end of a packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address(pub(super) u64);

impl Address {
    /// A port, by its LID.
    #[inline]
    pub fn lid(lid: u16) -> Self {
        Self(lid.into())
    }

    /// A port of a network without LIDs, which is RoCE.
    pub fn gid(gid: &[u8; 16]) -> Self {
        let gid = u128::from_be_bytes(*gid);
        Self(mix(mix(0, (gid >> 64) as u64), gid as u64) | 1 << 63)
    }
}

/// Where and when a MAD was seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    /// Nanoseconds, on any one clock.
    pub time_ns: u64,
    /// The port or capture interface.
    pub interface: u32,
    /// With a direction, each interface has its own exchanges. Without one, a request that another
    /// interface saw too is a copy, and a reply on any interface answers it.
    pub direction: Option<Direction>,
    /// The sender.
    pub source: Address,
    /// The receiver.
    pub destination: Address,
    /// A reply to this packet would be seen.
    pub covers_reply: bool,
}

impl Packet {
    /// A packet on the only interface, which sees everything and records no direction.
    #[inline]
    pub fn between(source: Address, destination: Address, time_ns: u64) -> Self {
        Self {
            time_ns,
            interface: 0,
            direction: None,
            source,
            destination,
            covers_reply: true,
        }
    }

    /// A packet that a port sent to `peer_lid` or received from it, and whose reply would be seen.
    #[inline]
    pub fn at_port(direction: Direction, peer_lid: u16, time_ns: u64) -> Self {
        let (port, peer) = (Address::default(), Address::lid(peer_lid));
        Self {
            direction: Some(direction),
            ..match direction {
                Direction::Send => Self::between(port, peer, time_ns),
                Direction::Receive => Self::between(peer, port, time_ns),
            }
        }
    }
}

/// A MAD that can be read in place, since only a few of its words matter to an exchange.
pub trait MadWords {
    /// The four bytes at `4 * index`, or zeros beyond the end.
    fn word(&self, index: usize) -> [u8; 4];
}

impl MadWords for Mad {
    #[inline(always)]
    fn word(&self, index: usize) -> [u8; 4] {
        self.0.as_chunks().0.get(index).copied().unwrap_or_default()
    }
}

/// A MAD in DMA memory.
impl MadWords for [AtomicU32; MAD_SIZE / 4] {
    #[inline(always)]
    fn word(&self, index: usize) -> [u8; 4] {
        let word = self.get(index).map_or(0, |word| word.load(Relaxed));
        word.to_ne_bytes()
    }
}
