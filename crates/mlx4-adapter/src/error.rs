//! Why something could not be done.

use connectx::command::{Opcode, Status};
use connectx::query::BadAnswer;
use ib_mad::service;

/// A failure of the card, or of the host on its behalf.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Fault {
    /// The firmware refused a command.
    #[error("{0} failed: {1}")]
    Refused(Opcode, Status),
    /// A command did not finish.
    #[error("{0} failed: timed out after 10 s")]
    Timeout(Opcode),
    /// The card reads as all ones; names the step that found out.
    #[error("{0} failed: the card is gone")]
    Gone(&'static str),
    /// The error buffer is not empty; names the step that found out.
    #[error("{0} failed: the firmware has died")]
    FirmwareDied(&'static str),
    /// An answer that no working card gives.
    #[error(transparent)]
    BadAnswer(#[from] BadAnswer),
    /// Every counter was at its limit, which is what a vanishing card gives.
    #[error("reading counters failed: every one is all ones")]
    AllOnes,
    /// Names what could not be allocated.
    #[error("allocating {0} failed: out of memory")]
    NoMemory(&'static str),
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
    /// The card gave up on a completion queue.
    #[error("CQ {0:#x} failed: overrun or access violation")]
    CompletionQueue(u32),
    /// The card had no room for an event.
    #[error("the event queue failed: overrun")]
    EventQueue,
}

impl Fault {
    /// Whether only a reset makes the card safe to use again.
    pub(crate) fn is_fatal(self) -> bool {
        matches!(
            self,
            Self::Timeout(_)
                | Self::Gone(_)
                | Self::FirmwareDied(_)
                | Self::NoInterrupt
                | Self::CompletionQueue(_)
                | Self::EventQueue
        )
    }
}

/// Why a client's call was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The adapter is powered down, failed or not yet started.
    #[error("the adapter is not running")]
    NotRunning,
    /// The card has no port of that number.
    #[error("no such port")]
    NoSuchPort,
    /// The port is there, but is not served.
    #[error("the port is an Ethernet port")]
    EthernetPort,
    /// The client has been closed.
    #[error("no such client")]
    NoSuchClient,
    /// Names what there are too many of.
    #[error("too many {0}")]
    Limit(&'static str),
    /// Memory is short.
    #[error("out of memory")]
    NoMemory,
    /// Try again after completions have been fetched, or the queue has recovered.
    #[error("the send queue is full")]
    QueueFull,
    /// Says what is wrong with the request.
    #[error("{0}")]
    Invalid(&'static str),
    /// Says what another client has.
    #[error("{0}")]
    InUse(&'static str),
    /// The firmware dropped a local MAD without an answer.
    #[error("the firmware gave no reply")]
    NoReply,
    /// The card failed.
    #[error(transparent)]
    Card(#[from] Fault),
}

impl From<service::Error> for Error {
    fn from(error: service::Error) -> Self {
        match error {
            service::Error::Invalid(cause) => Self::Invalid(cause),
            service::Error::InUse(cause) => Self::InUse(cause),
            service::Error::Limit(what) => Self::Limit(what),
            service::Error::Busy => Self::QueueFull,
            service::Error::NoMemory => Self::NoMemory,
        }
    }
}

/// The first request of a chain that was not posted. Those before it were.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("request {position}: {error}")]
pub struct PostError {
    /// From 0.
    pub position: usize,
    /// Why.
    pub error: Error,
}
