//! What happens to a port or an adapter. Events are recorded whatever the flags and the filter.

use core::fmt::{self, Write};

use ib_mad::{Inert, PortState};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::Record;

bitflags::bitflags! {
    /// What a [`PortChange`] is about.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Changed: u8 {
        /// The logical state.
        const STATE = 0x01;
        /// The base LID.
        const LID = 0x02;
        /// The subnet manager's address.
        const MANAGER = 0x04;
        /// The P_Key table.
        const PKEYS = 0x08;
        /// The subnet prefix or the GUID table.
        const GIDS = 0x10;
        /// The manager asks clients to register with it again.
        const REREGISTER = 0x20;
    }
}

impl Changed {
    /// The names of the bits that are set, as JSON has them.
    pub fn names(self) -> impl Iterator<Item = &'static str> {
        let names = ["state", "lid", "manager", "pkeys", "gids", "reregister"];
        let set = Self::all().iter().zip(names);
        set.filter_map(move |(bit, name)| self.contains(bit).then_some(name))
    }
}

/// A change of a port, with the values that hold after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortChange {
    /// The port, from 1.
    pub port: u8,
    /// What changed.
    pub changed: Changed,
    /// The logical state.
    pub state: PortState,
    /// The base LID.
    pub lid: u16,
    /// The subnet manager's LID.
    pub sm_lid: u16,
}

/// Why an adapter failed, in words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Cause([u8; Cause::MAX_LEN]);

impl Cause {
    /// The bytes that a record has room for. A longer text ends in `...`.
    pub const MAX_LEN: usize = Record::MAX_WQE - 8;

    /// The text of `cause`, with `?` for each byte that is not printable ASCII.
    pub fn new(cause: impl fmt::Display) -> Self {
        struct Filler<'a>(core::slice::IterMut<'a, u8>);

        impl Write for Filler<'_> {
            fn write_str(&mut self, text: &str) -> fmt::Result {
                text.bytes().try_for_each(|byte| {
                    *self.0.next().ok_or(fmt::Error)? =
                        if is_printable(byte) { byte } else { b'?' };
                    Ok(())
                })
            }
        }

        let mut text = [0; Self::MAX_LEN];
        if write!(Filler(text.iter_mut()), "{cause}").is_err() {
            text.iter_mut().rev().take(3).for_each(|byte| *byte = b'.');
        }
        Self(text)
    }

    /// The text. One from a file may hold any byte but NUL.
    pub fn as_bytes(&self) -> &[u8] {
        self.0.split(|&byte| byte == 0).next().unwrap_or_default()
    }
}

fn is_printable(byte: u8) -> bool {
    matches!(byte, b' '..=b'~')
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Inert(self.as_bytes()).fmt(f)
    }
}

/// Something that happened to an adapter or to one of its ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// A port changed.
    Port(PortChange),
    /// The adapter failed.
    Failed(Cause),
    /// The adapter works again after a failure.
    Restarted,
}

/// An event in a record, in the place of the WQE.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Stored {
    kind: u8,
    changed: u8,
    state: u8,
    reserved: u8,
    lid: u16,
    sm_lid: u16,
    cause: Cause,
}

const PORT: u8 = 1;
const FAILED: u8 = 2;
const RESTARTED: u8 = 3;

impl Event {
    /// The port, or 0 for the whole adapter.
    pub fn port(&self) -> u8 {
        match self {
            Self::Port(change) => change.port,
            Self::Failed(_) | Self::Restarted => 0,
        }
    }

    /// Whether the adapter failed or a link went down.
    pub fn is_error(&self) -> bool {
        match self {
            Self::Port(change) => {
                change.changed.contains(Changed::STATE) && change.state == PortState::DOWN
            }
            Self::Failed(_) => true,
            Self::Restarted => false,
        }
    }

    pub(crate) fn to_bytes(self) -> [u8; Record::MAX_WQE] {
        let mut stored = Stored::new_zeroed();
        match self {
            Self::Port(change) => {
                (stored.kind, stored.changed) = (PORT, change.changed.bits());
                stored.state = change.state.0;
                (stored.lid, stored.sm_lid) = (change.lid, change.sm_lid);
            }
            Self::Failed(cause) => (stored.kind, stored.cause) = (FAILED, cause),
            Self::Restarted => stored.kind = RESTARTED,
        }
        zerocopy::transmute!(stored)
    }

    pub(crate) fn from_bytes(port: u8, bytes: &[u8; Record::MAX_WQE]) -> Option<Self> {
        let stored: Stored = zerocopy::transmute!(*bytes);
        match stored.kind {
            PORT => Some(Self::Port(PortChange {
                port,
                changed: Changed::from_bits(stored.changed)?,
                state: PortState(stored.state),
                lid: stored.lid,
                sm_lid: stored.sm_lid,
            })),
            FAILED => Some(Self::Failed(stored.cause)),
            RESTARTED => Some(Self::Restarted),
            _ => None,
        }
    }
}

/// `port 1 changed: state Active, LID 4`, `adapter failed: CAUSE` or `adapter restarted`.
impl fmt::Display for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let change = match self {
            Self::Port(change) => change,
            Self::Failed(cause) => return write!(f, "adapter failed: {cause}"),
            Self::Restarted => return f.write_str("adapter restarted"),
        };
        write!(f, "port {} changed:", change.port)?;
        for (index, bit) in change.changed.iter().enumerate() {
            f.write_str(if index == 0 { " " } else { ", " })?;
            match bit {
                Changed::STATE => write!(f, "state {}", change.state),
                Changed::LID => write!(f, "LID {}", change.lid),
                Changed::MANAGER => write!(f, "manager at LID {}", change.sm_lid),
                Changed::PKEYS => f.write_str("P_Key table"),
                Changed::GIDS => f.write_str("GID table"),
                _ => f.write_str("clients must re-register"),
            }?;
        }
        Ok(())
    }
}
