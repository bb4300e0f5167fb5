//! What every handler works on.

use connectx::number::PortNumber;
use kmdf::Passive;
use mlx4_abi::ioctl::message::{self, Writer};
use mlx4_abi::ioctl::status::Status;
use mlx4_abi::ioctl::{Error, Request};
use mlx4_hca::Arc;
use mlx4_hca::platform::Platform;

use super::refusal::Refusal;
use super::session::Session;
use crate::adapter::Adapter;
use crate::port::{SharedPort, Wake};

/// What only the driver's Windows side knows of an adapter and of the calling handle.
pub trait DriverInfo {
    /// Fills in the slot, the flags and the image.
    fn describe(&self, status: &mut Status);
    /// Changes the `StatFlags` in force.
    fn set_flags(&self, flags: u32);
    /// What has the handle's pending requests dispatched again; `None` if memory is short.
    fn wake(&self) -> Option<Wake>;
}

/// How a request that did not fail ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The buffer starts with a reply of this length.
    Done(usize),
    /// There is nothing to return yet, and the buffer is untouched. Dispatch the request again when
    /// the handle is woken, or the trace has new records.
    Pending,
}

/// The context of one request.
pub struct Call<'a, P: Platform> {
    /// The proof that handlers may wait.
    pub passive: &'a Passive,
    /// The adapter that the handle has open.
    pub adapter: &'a Arc<Adapter<P>>,
    /// The handle's state.
    pub session: &'a Session<P>,
    /// The driver.
    pub host: &'a dyn DriverInfo,
}

impl<P: Platform> Call<'_, P> {
    pub(super) fn uptime_ns(&self) -> u64 {
        self.adapter.monitor().now().as_nanos() as u64
    }

    /// The InfiniBand port that a request names.
    pub(super) fn port(
        &self,
        number: u8,
    ) -> Result<(PortNumber, &SharedPort<P>), crate::error::Error> {
        let number = PortNumber::new(number).ok_or(crate::error::Error::NoSuchPort)?;
        Ok((number, self.adapter.served_port(number)?))
    }
}

pub type Handled = Result<Outcome, Refusal>;

/// A request's one system buffer.
pub struct Buffer<'a> {
    /// It starts with the input, and the output overwrites that.
    pub bytes: &'a mut [u8],
    /// Bytes of input.
    pub input_len: usize,
    /// The most bytes of output.
    pub output_len: usize,
}

impl<'a> Buffer<'a> {
    /// Copies the request out before the reply can overwrite it.
    // Not inlined, so that the stack holds the locals of one handler and not of all.
    #[inline(never)]
    pub(super) fn serve<P: Platform, R: Request>(
        self,
        call: &Call<'_, P>,
        handler: impl FnOnce(&Call<'_, P>, &mut R, Writer<'a, R>) -> Handled,
    ) -> Handled {
        let input = self.bytes.get(..self.input_len).ok_or(Error::BAD_LENGTH)?;
        let (mut request, _) = message::request(input)?;
        let output = self
            .bytes
            .get_mut(..self.output_len)
            .ok_or(Error::BAD_LENGTH)?;
        handler(call, &mut request, Writer::new(output)?)
    }
}

pub fn done<R: Request>(reply: Writer<'_, R>, body: &R::Reply) -> Handled {
    Ok(Outcome::Done(reply.finish(body)?))
}
