//! The direction of a packet at a port.

/// Which way a packet went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// To the wire.
    Send,
    /// From the wire.
    Receive,
}

impl Direction {
    /// `send` or `recv`.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "send",
            Self::Receive => "recv",
        }
    }

    /// The way that a reply goes.
    #[inline]
    #[must_use]
    pub fn reversed(self) -> Self {
        match self {
            Self::Send => Self::Receive,
            Self::Receive => Self::Send,
        }
    }
}
