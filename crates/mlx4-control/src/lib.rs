//! The driver's side of the IOCTLs in [`mlx4_abi::ioctl`].
//!
//! The driver keeps a [`Session`] for each open handle and passes every request to [`dispatch`].

#![no_std]
#![forbid(unsafe_code)]
// A panic in the driver is a bug check.
#![cfg_attr(
    not(test),
    deny(
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

mod failure;
mod inspect;
mod mad;
mod session;
mod trace;

use mlx4_abi::ioctl::counters::GetCounters;
use mlx4_abi::ioctl::dump::Dump;
use mlx4_abi::ioctl::mad::{Bind, GetPkeys, LocalMad, Receive, Register, SendMad, Unregister};
use mlx4_abi::ioctl::message::{self, Writer};
use mlx4_abi::ioctl::status::{Explain, GetStatus};
use mlx4_abi::ioctl::trace::{Attach, Filter, Read, SetFlags};
use mlx4_abi::ioctl::{Error, Request};
use mlx4_adapter::{Adapter, Platform};

use failure::Failure;
pub use session::Session;

/// What only the driver's Windows side knows of an adapter. Called at `PASSIVE_LEVEL`.
pub trait Host {
    /// The adapter's index in `g_stat`, while it has one.
    fn slot(&self) -> Option<u8>;
    /// The `StatFlags` in force.
    fn flags(&self) -> u32;
    /// Changes them, in the slot too.
    fn set_flags(&self, flags: u32);
    /// Reads `StatFlags` from the registry, without a message.
    fn registry_flags(&self) -> u32;
}

/// How a request that did not fail ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The buffer starts with a reply of this length.
    Done(usize),
    /// There is nothing to return yet, and the buffer is untouched. Dispatch the request again
    /// after [`Platform::notify`] or [`Platform::trace_recorded`].
    Pending,
}

/// Whether `code` can give [`Outcome::Pending`]. Such a request never waits, and may be
/// dispatched at `DISPATCH_LEVEL`; all others need `PASSIVE_LEVEL`.
pub fn may_pend(code: u32) -> bool {
    matches!(code, Receive::CODE | Read::CODE)
}

/// Carries out one IOCTL.
///
/// `buffer` is the request's one system buffer: it starts with `input_len` bytes of input, and
/// takes up to `output_len` bytes of output. A malformed request has no effect.
pub fn dispatch<P: Platform>(
    adapter: &Adapter<P>,
    session: &Session<P>,
    host: &dyn Host,
    code: u32,
    buffer: &mut [u8],
    input_len: usize,
    output_len: usize,
) -> Result<Outcome, Error> {
    let call = Call {
        adapter,
        session,
        host,
    };
    let io = Buffer {
        bytes: buffer,
        input_len,
        output_len,
    };
    let result = match code {
        GetStatus::CODE => io.serve(|request, reply| call.status(request, reply)),
        Explain::CODE => io.serve(|_, reply| call.explain(reply)),
        Bind::CODE => io.serve(|request, reply| call.bind(request, reply)),
        Register::CODE => io.serve(|request, reply| call.register(request, reply)),
        Unregister::CODE => io.serve(|request, reply| call.unregister(request, reply)),
        GetPkeys::CODE => io.serve(|request, reply| call.pkeys(request, reply)),
        SendMad::CODE => call.send_mad(io),
        Receive::CODE => io.serve(|_, reply| call.receive(reply)),
        LocalMad::CODE => io.serve(|request, reply| call.local_mad(request, reply)),
        SetFlags::CODE => io.serve(|request, reply| call.set_flags(request, reply)),
        Filter::CODE => io.serve(|request, reply| call.set_filter(request, reply)),
        Attach::CODE => io.serve(|request, reply| call.attach(request, reply)),
        Read::CODE => io.serve(|request, reply| call.read(request, reply)),
        GetCounters::CODE => io.serve(|_, reply| call.counters(reply)),
        Dump::CODE => io.serve(|request, reply| call.dump(request, reply)),
        _ => Err(Error::UNKNOWN_CODE.into()),
    };
    result.map_err(|failure| session.note(failure))
}

/// What every handler works on.
struct Call<'a, P: Platform> {
    adapter: &'a Adapter<P>,
    session: &'a Session<P>,
    host: &'a dyn Host,
}

type Handled = Result<Outcome, Failure>;

struct Buffer<'a> {
    bytes: &'a mut [u8],
    input_len: usize,
    output_len: usize,
}

impl<'a> Buffer<'a> {
    /// Copies the request out before the reply can overwrite it.
    // Not inlined, so that the stack holds the locals of one handler and not of all.
    #[inline(never)]
    fn serve<R: Request>(self, handler: impl FnOnce(&mut R, Writer<'a, R>) -> Handled) -> Handled {
        let input = self.bytes.get(..self.input_len).ok_or(Error::BAD_LENGTH)?;
        let (mut request, _) = message::request(input)?;
        let output = self
            .bytes
            .get_mut(..self.output_len)
            .ok_or(Error::BAD_LENGTH)?;
        handler(&mut request, Writer::new(output)?)
    }
}

fn done<R: Request>(reply: Writer<'_, R>, body: &R::Reply) -> Handled {
    Ok(Outcome::Done(reply.finish(body)?))
}
