//! Failures as C programs see them: an `errno`, and a line on standard error where that says too little.

use std::ffi::c_int;
use std::fmt::Display;
use std::io::{self, Write};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};

use mlx4_abi::ioctl;
use mlx4_client::{Driver, Error};

/// The level that `umad_debug` has set. Above 0, the cause of each failure is printed.
pub static DEBUG_LEVEL: AtomicI32 = AtomicI32::new(0);

pub type Result<T> = std::result::Result<T, Errno>;

/// The cause of a failure.
#[derive(Clone, Copy, PartialEq)]
pub struct Errno(pub c_int);

pub const INVALID: Errno = Errno(libc::EINVAL);
pub const NO_DEVICE: Errno = Errno(libc::ENODEV);
pub const NO_MEMORY: Errno = Errno(libc::ENOMEM);

impl From<Error> for Errno {
    fn from(error: Error) -> Self {
        let (errno, advice) = match error.status() {
            None if matches!(error, Error::NoDriver(_)) => (libc::ENODEV, Driver::NO_DRIVER_ADVICE),
            Some(ioctl::Error::ACCESS_DENIED) => (libc::EACCES, Driver::ELEVATION_ADVICE),
            Some(ioctl::Error::BAD_VERSION | ioctl::Error::UNKNOWN_CODE) => (
                libc::EPROTO,
                "Use the library from the driver's own package.",
            ),
            Some(ioctl::Error::NO_DEVICE | ioctl::Error::NO_PORT) => (libc::ENODEV, ""),
            Some(ioctl::Error::BAD_PARAMETER | ioctl::Error::BAD_LENGTH) => (libc::EINVAL, ""),
            Some(ioctl::Error::NO_MEMORY | ioctl::Error::TOO_MANY) => (libc::ENOMEM, ""),
            Some(ioctl::Error::BUSY | ioctl::Error::IN_USE) => (libc::EBUSY, ""),
            Some(ioctl::Error::NOT_SUPPORTED) => (libc::EOPNOTSUPP, ""),
            _ => (libc::EIO, ""),
        };
        // Programs say only that they found no port, and may ask several times.
        static ADVISED: AtomicBool = AtomicBool::new(false);
        if !advice.is_empty() && !ADVISED.swap(true, Ordering::Relaxed) {
            warn(format_args!("{error}. {advice}"));
        } else if DEBUG_LEVEL.load(Ordering::Relaxed) > 0 {
            warn(error);
        }
        Self(errno)
    }
}

/// Prints a line on standard error, which a service may not have.
pub fn warn(message: impl Display) {
    let _ = writeln!(io::stderr(), "libibumad: {message}");
}
