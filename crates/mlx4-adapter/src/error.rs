//! Why a call was refused.

use alloc::collections::TryReserveError;

use ib_mad::service;
use mlx4_hca::Fault;

/// Why a call was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The adapter is powered down, failed or not yet started, or the port could not be opened.
    #[error("the adapter is not running")]
    NotRunning,
    /// The card has no port of that number.
    #[error("no such port")]
    NoSuchPort,
    /// The port is there, but is not served.
    #[error("the port is an Ethernet port")]
    EthernetPort,
    /// The owner has been closed.
    #[error("no such client")]
    Closed,
    /// The object was destroyed, is another owner's, is of another kind, or went with a stop.
    #[error("no such object")]
    BadHandle,
    /// The CQ or QP has failed, and must be made anew.
    #[error("the queue has failed")]
    ObjectFailed,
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
    /// Says what is still in use, or what another owner has.
    #[error("{0}")]
    InUse(&'static str),
    /// The firmware dropped a local MAD without an answer.
    #[error("the firmware gave no reply")]
    NoReply,
    /// The card failed.
    #[error(transparent)]
    Card(Fault),
}

#[inline(always)]
pub fn require(condition: bool, otherwise: &'static str) -> Result<(), Error> {
    if condition {
        Ok(())
    } else {
        Err(Error::Invalid(otherwise))
    }
}

impl From<Fault> for Error {
    fn from(fault: Fault) -> Self {
        match fault {
            Fault::Invalid(cause) => Self::Invalid(cause),
            Fault::Exhausted(what) => Self::Limit(what),
            Fault::NoMemory(_) => Self::NoMemory,
            Fault::Stopped => Self::NotRunning,
            _ => Self::Card(fault),
        }
    }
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

impl From<TryReserveError> for Error {
    fn from(_: TryReserveError) -> Self {
        Self::NoMemory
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

impl PostError {
    /// A chain of which nothing was posted.
    #[inline]
    pub fn at_start(error: Error) -> Self {
        Self { position: 0, error }
    }
}
