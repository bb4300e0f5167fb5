//! Typed IOCTLs on an open adapter.

use std::path::PathBuf;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, Instant};

use mlx4_abi::ioctl::message::{self, Reply};
use mlx4_abi::ioctl::status::{Explain, GetStatus, Port, Status};
use mlx4_abi::ioctl::{self, Request};

use crate::{Error, Result, Transport};

/// Room for what a newer driver has added to a reply.
const GROWTH: usize = 4096;
/// How often [`Device::wait`] asks whether to give up.
const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A reply's body and items.
pub type Listing<R> = (<R as Request>::Reply, Vec<<R as Request>::Item>);

/// An open adapter. Any number of threads can call it at once, also while one of them waits.
pub struct Device {
    /// The adapter's number.
    pub number: u32,
    /// The path of its device interface, on Windows.
    pub path: Option<PathBuf>,
    transport: Box<dyn Transport>,
    /// The output that the next waiting message needs, if the last reply said so.
    pub(crate) needed: AtomicUsize,
}

impl Device {
    /// The adapter `number` behind `transport`. A program uses [`Driver::open`](crate::Driver::open).
    pub fn new(number: u32, transport: Box<dyn Transport>) -> Self {
        Self {
            number,
            path: None,
            transport,
            needed: AtomicUsize::new(0),
        }
    }

    /// Closes the handle now. Calls that wait, and later ones, fail as `REMOVED`.
    pub fn close(&self) {
        self.transport.close();
    }

    /// The adapter and its ports, as the firmware sees them now.
    pub fn status(&self) -> Result<(Status, Vec<Port>)> {
        self.list(&GetStatus { refresh: 1 }, Port::MAX)
    }

    /// The same without a command to the card, for when the state of the links does not matter.
    pub fn last_status(&self) -> Result<(Status, Vec<Port>)> {
        self.list(&GetStatus { refresh: 0 }, Port::MAX)
    }

    /// Sends a request and returns the body of its reply.
    pub fn call<R: Request>(&self, request: &R) -> Result<R::Reply> {
        Ok(self.list(request, 0)?.0)
    }

    /// Sends a request and waits for its reply, with room for at least `items` items.
    pub fn list<R: Request>(&self, request: &R, items: usize) -> Result<Listing<R>> {
        self.list_with(request, &[], items)
    }

    pub(crate) fn list_with<R: Request>(
        &self,
        request: &R,
        bytes: &[u8],
        items: usize,
    ) -> Result<Listing<R>> {
        let input = message::encode_with(request, bytes);
        let output = self.ioctl(R::CODE, input, output_size::<R>(items), None, None);
        let output = output.map_err(|error| self.explain(error))?;
        listing::<R>(&output.ok_or(ioctl::Error::REMOVED)?)
    }

    /// Sends a request that may stay pending. It is cancelled, and loses nothing, at `deadline` or
    /// once `give_up` says so, which is asked ten times a second.
    pub fn wait<R: Request>(
        &self,
        request: &R,
        items: usize,
        deadline: Instant,
        give_up: &dyn Fn() -> bool,
    ) -> Result<Option<Listing<R>>> {
        let (input, size) = (message::encode(request), output_size::<R>(items));
        let output = self.ioctl(R::CODE, input, size, Some(deadline), Some(give_up));
        let output = output.map_err(|error| self.explain(error))?;
        output.as_deref().map(listing::<R>).transpose()
    }

    /// Adds what the driver knows about the handle's last failure.
    pub fn explain(&self, error: Error) -> Error {
        let Error::Status(status) = error else {
            return error;
        };
        let size = output_size::<Explain>(Explain::MAX_LEN);
        let output = self.ioctl(
            Explain::CODE,
            message::encode(&Explain {}),
            size,
            None,
            None,
        );
        match output.ok().flatten().as_deref().map(listing::<Explain>) {
            Some(Ok(((), text))) if !text.is_empty() => {
                Error::Explained(status, String::from_utf8_lossy(&text).into())
            }
            _ => error,
        }
    }

    /// `None` if the request was cancelled, at `deadline` or for `give_up`.
    pub(crate) fn ioctl(
        &self,
        code: u32,
        input: Vec<u8>,
        output_len: usize,
        deadline: Option<Instant>,
        give_up: Option<&dyn Fn() -> bool>,
    ) -> Result<Option<Vec<u8>>> {
        let pending = self.transport.submit(code, input, output_len)?;
        let mut is_cancelled = false;
        loop {
            let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
            let timeout = left.into_iter().chain(give_up.map(|_| POLL_INTERVAL)).min();
            match pending.wait(timeout.filter(|_| !is_cancelled)) {
                Some(Err(Error::Status(ioctl::Error::CANCELLED))) if is_cancelled => {
                    return Ok(None);
                }
                // Nothing else but closing the handle, or removing its device, cancels a request.
                Some(Err(Error::Status(ioctl::Error::CANCELLED))) => {
                    return Err(ioctl::Error::REMOVED.into());
                }
                Some(output) => return output.map(Some),
                None => {}
            }
            is_cancelled = deadline.is_some_and(|deadline| Instant::now() >= deadline)
                || give_up.is_some_and(|give_up| give_up());
            if is_cancelled {
                pending.cancel();
            }
        }
    }
}

fn output_size<R: Request>(items: usize) -> usize {
    message::reply_size::<R>(items) + GROWTH
}

/// The body and the items in the output of `R`.
pub fn listing<R: Request>(output: &[u8]) -> Result<Listing<R>> {
    let reply = Reply::<R>::parse(output)?;
    let items = reply.items().collect();
    Ok((reply.body, items))
}
