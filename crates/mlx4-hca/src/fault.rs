//! Why the card, or the host on its behalf, could not do something.

use connectx::command::{Opcode, Status};
use connectx::query::BadAnswer;
use kmdf::Passive;

/// A failure of the card, or of the host on its behalf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The firmware refused a command.
    #[error("{0} failed: {1}")]
    Refused(Opcode, Status),
    /// A command did not finish within so many seconds.
    #[error("{0} failed: timed out after {1} s")]
    Timeout(Opcode, u8),
    /// The card reads as all ones; names the step that found out.
    #[error("{0} failed: the card is gone")]
    Gone(&'static str),
    /// The error buffer is not empty; names the step that found out.
    #[error("{0} failed: the firmware has died")]
    FirmwareDied(&'static str),
    /// An answer that no working card gives.
    #[error(transparent)]
    BadAnswer(#[from] BadAnswer),
    /// Names what could not be allocated.
    #[error("allocating {0} failed: out of memory")]
    NoMemory(&'static str),
    /// Names the objects of which the card's tables hold no more.
    #[error("the card has no room for more {0}")]
    Exhausted(&'static str),
    /// Says what the caller asked for that cannot be done.
    #[error("{0}")]
    Invalid(&'static str),
    /// The ownership semaphore is taken.
    #[error("taking ownership failed: another driver or function has the card")]
    Owned,
    /// Names what kept the reset from finishing.
    #[error("reset failed: {0}")]
    Reset(&'static str),
    /// A register lies outside what is mapped.
    #[error("mapping failed: BAR{0} is too small")]
    SmallBar(u8),
    /// A command finished, but its interrupt never came.
    #[error("interrupt test failed: NOP raised no interrupt")]
    NoInterrupt,
    /// The card had no room for an event.
    #[error("the event queue failed: overrun")]
    EventQueue,
    /// The firmware that the object belongs to has been shut down.
    #[error("the card has been stopped")]
    Stopped,
}

impl Fault {
    /// Whether the command channel, the event queue or the firmware is lost until the next reset.
    pub fn is_fatal(self) -> bool {
        matches!(
            self,
            Self::Timeout(..)
                | Self::Gone(_)
                | Self::FirmwareDied(_)
                | Self::NoInterrupt
                | Self::EventQueue
                | Self::Stopped
        )
    }
}

/// Proof that the caller may wait. A child driver that calls at a raised IRQL gets an error.
pub fn passive() -> Result<Passive, Fault> {
    Passive::current().ok_or(Fault::Invalid(
        "a call that may wait was made above PASSIVE_LEVEL",
    ))
}
