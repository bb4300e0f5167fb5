//! Why a call failed.

use std::io;

use mlx4_abi::ioctl;

/// The result of a call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The driver cannot be reached; says why.
    #[error("mlx4_bus is not running any adapter ({0})")]
    NoDriver(String),
    /// The request failed with this status.
    #[error(transparent)]
    Status(#[from] ioctl::Error),
    /// The same, with the driver's own words for the cause.
    #[error("{1}")]
    Explained(ioctl::Error, String),
    /// The system failed.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Error {
    /// The request's status, if it got one.
    pub fn status(&self) -> Option<ioctl::Error> {
        match self {
            Self::Status(status) | Self::Explained(status, _) => Some(*status),
            Self::NoDriver(_) | Self::Io(_) => None,
        }
    }
}
