//! Failures, as a status and as text.

use core::fmt::{self, Write};

use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::message::Writer;
use mlx4_abi::ioctl::status::Explain;
use mlx4_adapter::{self as adapter, Fault, Platform};

use crate::{Call, Handled, done};

/// A status, and the cause if the status does not say it all.
#[derive(Clone, Copy)]
pub(crate) struct Failure {
    pub status: Error,
    pub cause: Option<adapter::Error>,
}

impl Failure {
    pub fn because(status: Error, cause: &'static str) -> Self {
        Self {
            status,
            cause: Some(adapter::Error::Invalid(cause)),
        }
    }
}

impl From<Error> for Failure {
    fn from(status: Error) -> Self {
        Self {
            status,
            cause: None,
        }
    }
}

impl From<adapter::Error> for Failure {
    fn from(cause: adapter::Error) -> Self {
        use adapter::Error as Cause;
        let status = match cause {
            Cause::NotRunning => Error::NOT_READY,
            Cause::NoSuchPort => Error::NO_PORT,
            Cause::EthernetPort => Error::NOT_SUPPORTED,
            Cause::NoSuchClient => Error::WRONG_STATE,
            Cause::InUse(_) => Error::IN_USE,
            Cause::Limit(_) => Error::TOO_MANY,
            Cause::NoMemory | Cause::Card(Fault::NoMemory(_)) => Error::NO_MEMORY,
            Cause::QueueFull => Error::BUSY,
            Cause::Invalid(_) => Error::BAD_PARAMETER,
            Cause::Card(Fault::Timeout(_)) => Error::TIMED_OUT,
            Cause::NoReply | Cause::Card(_) => Error::FIRMWARE,
        };
        Self {
            status,
            cause: Some(cause),
        }
    }
}

impl From<ib_mad::service::Error> for Failure {
    fn from(cause: ib_mad::service::Error) -> Self {
        adapter::Error::from(cause).into()
    }
}

impl<P: Platform> Call<'_, P> {
    pub(crate) fn explain(&self, mut reply: Writer<'_, Explain>) -> Handled {
        if let Some(cause) = self.session.last_cause() {
            write!(Text(&mut reply), "{cause}").map_err(|_| Error::OUTPUT_TOO_SMALL)?;
        }
        done(reply, &())
    }
}

struct Text<'a, 'b>(&'a mut Writer<'b, Explain>);

impl Write for Text<'_, '_> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes()
            .try_for_each(|byte| self.0.push(&byte))
            .map_err(|_| fmt::Error)
    }
}
