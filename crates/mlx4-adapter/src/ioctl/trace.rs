//! Flags, the filter and readers of the ring.

use mlx4_abi::ioctl::Error;
use mlx4_abi::ioctl::message::Writer;
use mlx4_abi::ioctl::trace::{Attach, Attached, Batch, Filter, Read, SetFlags};
use mlx4_hca::platform::Platform;

use super::call::{Call, Handled, Outcome, done};
use super::reader::Reader;
use super::refusal::Refusal;

pub fn set_flags<P: Platform>(
    call: &Call<'_, P>,
    request: &mut SetFlags,
    reply: Writer<'_, SetFlags>,
) -> Handled {
    call.host.set_flags(request.flags);
    done(reply, &())
}

pub fn set_filter<P: Platform>(
    call: &Call<'_, P>,
    request: &mut Filter,
    reply: Writer<'_, Filter>,
) -> Handled {
    let filter = mlx4_trace::Filter::from(*request);
    if !matches!(
        (filter.port, filter.qp),
        (None | Some(1..=2), None | Some(0..=1))
    ) {
        return Err(Refusal::because(
            Error::BAD_PARAMETER,
            "ports are 1 and 2, and QPs are 0 and 1",
        ));
    }
    call.adapter.monitor().tracer.set_filter(&filter);
    done(reply, &())
}

pub fn attach<P: Platform>(
    call: &Call<'_, P>,
    request: &mut Attach,
    reply: Writer<'_, Attach>,
) -> Handled {
    let tracer = &call.adapter.monitor().tracer;
    let first = call.session.with(|state| {
        if let Some(earlier) = state.reader.take() {
            earlier.detach(tracer);
        }
        let reader = state
            .reader
            .insert(Reader::attach(tracer, request.options)?);
        Ok(reader.position())
    })?;
    done(reply, &Attached { first })
}

pub fn read<P: Platform>(
    call: &Call<'_, P>,
    request: &mut Read,
    mut reply: Writer<'_, Read>,
) -> Handled {
    reply.require(1)?;
    let (uptime_ns, tracer) = (call.uptime_ns(), &call.adapter.monitor().tracer);
    let (batch, following) = call.session.with(|state| {
        let reader = state.reader.as_mut();
        let reader = reader.ok_or(Refusal::because(
            Error::WRONG_STATE,
            "the handle is not attached to the trace",
        ))?;
        let batch = reader.read(tracer, &mut reply)?;
        Ok((batch, reader.is_following()))
    })?;
    if request.wait != 0 && following && reply.is_empty() && batch.lost == 0 {
        return Ok(Outcome::Pending);
    }
    done(reply, &Batch { uptime_ns, ..batch })
}
