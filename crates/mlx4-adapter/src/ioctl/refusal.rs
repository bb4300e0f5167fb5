//! Why a request is refused: a status and a cause.

use mlx4_abi::ioctl::Error as Status;
use mlx4_hca::Fault;

use crate::error::Error;

/// A status, and the cause if the status does not say it all.
#[derive(Clone, Copy)]
pub struct Refusal {
    pub status: Status,
    pub cause: Option<Error>,
}

impl Refusal {
    pub fn because(status: Status, cause: &'static str) -> Self {
        Self {
            status,
            cause: Some(Error::Invalid(cause)),
        }
    }
}

impl From<Status> for Refusal {
    fn from(status: Status) -> Self {
        Self {
            status,
            cause: None,
        }
    }
}

impl From<Error> for Refusal {
    fn from(cause: Error) -> Self {
        let status = match cause {
            Error::NotRunning => Status::NOT_READY,
            Error::NoSuchPort => Status::NO_PORT,
            Error::EthernetPort => Status::NOT_SUPPORTED,
            Error::Closed | Error::ObjectFailed => Status::WRONG_STATE,
            Error::InUse(_) => Status::IN_USE,
            Error::Limit(_) => Status::TOO_MANY,
            Error::NoMemory => Status::NO_MEMORY,
            Error::QueueFull => Status::BUSY,
            Error::Invalid(_) | Error::BadHandle => Status::BAD_PARAMETER,
            Error::Card(Fault::Timeout(..)) => Status::TIMED_OUT,
            Error::NoReply | Error::Card(_) => Status::FIRMWARE,
        };
        Self {
            status,
            cause: Some(cause),
        }
    }
}

impl From<ib_mad::service::Error> for Refusal {
    fn from(cause: ib_mad::service::Error) -> Self {
        Error::from(cause).into()
    }
}
