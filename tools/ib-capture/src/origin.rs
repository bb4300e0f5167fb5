//! Where a packet was captured, and which way it went.

use std::fmt;

/// Which way a packet went, seen from the capturing port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The port sent it.
    Sent,
    /// The port received it.
    Received,
}

impl Direction {
    /// The direction bits of a pcapng packet's flags.
    pub(crate) fn flags(self) -> u32 {
        match self {
            Self::Received => 1,
            Self::Sent => 2,
        }
    }

    #[inline]
    pub(crate) fn from_flags(flags: u32) -> Option<Self> {
        let mut both = [Self::Received, Self::Sent].into_iter();
        both.find(|direction| direction.flags() == flags & 3)
    }
}

/// The adapter and port at which a packet was captured.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Origin {
    /// The adapter's number.
    pub adapter: u32,
    /// The port, from 1. A note about the whole adapter has 0.
    pub port: u8,
}

impl Origin {
    /// Reads the interface name that [`fmt::Display`] writes.
    pub(crate) fn from_name(name: &[u8]) -> Option<Self> {
        let name = str::from_utf8(name).ok()?.trim_end_matches('\0');
        let (adapter, port) = name.strip_prefix("mlx4_bus[")?.split_once("] port ")?;
        Some(Self {
            adapter: adapter.parse().ok()?,
            port: port.parse().ok()?,
        })
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "mlx4_bus[{}] port {}", self.adapter, self.port)
    }
}
