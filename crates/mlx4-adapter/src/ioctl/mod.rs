//! The driver's side of the IOCTLs in [`mlx4_abi::ioctl`].
//!
//! The driver keeps a [`Session`] for each open handle and passes every request to [`dispatch`].

mod call;
mod mad;
mod objects;
mod reader;
mod refusal;
mod session;
mod status;
mod trace;

use mlx4_abi::ioctl::counters::GetCounters;
use mlx4_abi::ioctl::dump::Dump;
use mlx4_abi::ioctl::mad::{Bind, GetPkeys, LocalMad, Receive, Register, SendMad, Unregister};
use mlx4_abi::ioctl::objects::GetObjects;
use mlx4_abi::ioctl::status::{Explain, GetStatus};
use mlx4_abi::ioctl::trace::{Attach, Filter, Read, SetFlags};
use mlx4_abi::ioctl::{Error, Request};
use mlx4_hca::platform::Platform;

pub use self::call::{Buffer, Call, DriverInfo, Outcome};
pub use self::session::Session;

/// Carries out one IOCTL, at `PASSIVE_LEVEL`. A malformed request has no effect.
pub fn dispatch<P: Platform>(
    call: &Call<'_, P>,
    code: u32,
    io: Buffer<'_>,
) -> Result<Outcome, Error> {
    let result = match code {
        GetStatus::CODE => io.serve(call, status::status),
        Explain::CODE => io.serve(call, status::explain),
        GetCounters::CODE => io.serve(call, status::counters),
        Bind::CODE => io.serve(call, mad::bind),
        Register::CODE => io.serve(call, mad::register),
        Unregister::CODE => io.serve(call, mad::unregister),
        GetPkeys::CODE => io.serve(call, mad::pkeys),
        SendMad::CODE => mad::send(call, io),
        Receive::CODE => io.serve(call, mad::receive),
        LocalMad::CODE => io.serve(call, mad::local),
        SetFlags::CODE => io.serve(call, trace::set_flags),
        Filter::CODE => io.serve(call, trace::set_filter),
        Attach::CODE => io.serve(call, trace::attach),
        Read::CODE => io.serve(call, trace::read),
        Dump::CODE => io.serve(call, objects::dump),
        GetObjects::CODE => io.serve(call, objects::list),
        _ => Err(Error::UNKNOWN_CODE.into()),
    };
    result.map_err(|refusal| call.session.note(refusal))
}
