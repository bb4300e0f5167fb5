//! What carries the bytes of an IOCTL.

use std::time::Duration;

use crate::Result;

/// An open handle. Dropping it closes it.
pub trait Transport: Send + Sync {
    /// Starts a request, as overlapped I/O.
    fn submit(&self, code: u32, input: Vec<u8>, output_len: usize)
    -> Result<Box<dyn Pending + '_>>;

    /// Closes the handle now. Pending and later requests fail.
    fn close(&self);
}

/// A request that has been started.
pub trait Pending: Send + Sync {
    /// The output, or `None` if the request outlasts `timeout`. The output is given only once.
    fn wait(&self, timeout: Option<Duration>) -> Option<Result<Vec<u8>>>;

    /// Asks for the request to end. It may complete all the same, so wait for it.
    fn cancel(&self);
}
