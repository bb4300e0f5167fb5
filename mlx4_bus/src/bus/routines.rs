//! The C routines for buffers, raw sends, MADs and the port. Their contract is in `context`.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::mem::MaybeUninit;

use connectx::number::SpecialQp;
use ib_mad::Mad;
use ib_mad::service::AgentId;
use ib_wire::PkeyIndex;
use mlx4_abi::bus::{self as c, Status, status};
use mlx4_abi::mad;
use mlx4_adapter::{Error, Next, PostError, RawSend};
use mlx4_trace::WorkRequest;

use super::connection::Callback;
use super::context::{Caller, Out, input, inputs, outputs};

pub unsafe extern "C" fn allocate_buffer(
    context: *mut c_void,
    length: u32,
    buffer: *mut c::DmaBuffer,
) -> Status {
    // SAFETY: the context is referenced, and `buffer` is writable.
    let (caller, buffer) = unsafe { (Caller::new(context), Out::new(buffer)) };
    caller.fetch(buffer, |owner| owner.allocate_buffer(length as usize))
}

pub unsafe extern "C" fn free_buffer(context: *mut c_void, bus_address: u64) -> Status {
    // SAFETY: the context is referenced.
    unsafe { Caller::new(context) }.perform(|owner| owner.free_buffer(bus_address))
}

/// Reads a child's chain as the adapter asks for each send. One that loops ends at a full queue.
struct Chain<'a>(Option<Result<&'a c::SendRequest, Error>>);

// SAFETY: it is read only during `post_send`, for which the child leaves the whole chain unchanged.
unsafe impl Send for Chain<'_> {}

impl<'a> Iterator for Chain<'a> {
    type Item = Result<RawSend<'a>, Error>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        Some(self.0.take()?.and_then(|send| {
            // SAFETY: every request of the chain is readable during `post_send`.
            self.0 = (!send.next.is_null()).then(|| unsafe { input(send.next) });
            let segments = match send.segment_count {
                0 => &[],
                // SAFETY: so are its segments.
                count @ 1..=c::MAX_SEGMENTS => unsafe { inputs(send.segments, count) }?,
                _ => return Err(Error::Invalid("a send has at most 4 segments")),
            };
            let request = WorkRequest {
                wr_id: send.id,
                wr_type: send.kind,
                send_opt: send.options,
                immediate_data: send.immediate,
            };
            Ok(RawSend {
                request,
                to: &send.to,
                segments,
            })
        }))
    }
}

pub unsafe extern "C" fn post_send(
    context: *mut c_void,
    qp: u32,
    first: *const c::SendRequest,
    posted: *mut u32,
) -> Status {
    // SAFETY: the context is referenced, the chain is readable, and `posted` is writable.
    let (caller, first, posted) = unsafe { (Caller::new(context), input(first), Out::new(posted)) };
    caller.post(posted, |owner| {
        let qp = SpecialQp::new(qp).ok_or(PostError::at_start(Error::Invalid(
            "the QP is neither 0 nor 1",
        )))?;
        owner.post(qp, Chain(Some(first)))
    })
}

pub unsafe extern "C" fn next_completion(
    context: *mut c_void,
    completion: *mut c::Completion,
) -> Status {
    // SAFETY: the context is referenced, and `completion` is writable.
    let (caller, completion) = unsafe { (Caller::new(context), Out::new(completion)) };
    caller.fetch_next(completion, |owner| owner.next_completion())
}

pub unsafe extern "C" fn register_agent(
    context: *mut c_void,
    wanted: *const mad::Registration,
    agent: *mut u32,
) -> Status {
    // SAFETY: the context is referenced, `wanted` is readable, and `agent` is writable.
    let (caller, wanted, agent) = unsafe { (Caller::new(context), input(wanted), Out::new(agent)) };
    caller.fetch(agent, |owner| Ok(owner.register(&wanted?.try_into()?)?.0))
}

pub unsafe extern "C" fn unregister_agent(context: *mut c_void, agent: u32) -> Status {
    // SAFETY: the context is referenced.
    unsafe { Caller::new(context) }.perform(|owner| owner.unregister(AgentId(agent)))
}

pub unsafe extern "C" fn set_capabilities(context: *mut c_void, bits: u32) -> Status {
    // SAFETY: the context is referenced.
    unsafe { Caller::new(context) }.perform(|owner| owner.set_capabilities(bits))
}

pub unsafe extern "C" fn send_mad(
    context: *mut c_void,
    send: *const mad::MadSend,
    message: *const u8,
    length: u32,
    tid: *mut u64,
) -> Status {
    // SAFETY: the context is referenced, `send` and `length` bytes are readable, and `tid` is writable.
    let (caller, send, message, tid) = unsafe {
        (
            Caller::new(context),
            input(send),
            inputs(message, length),
            Out::new(tid),
        )
    };
    caller.perform(|owner| {
        let (agent, to, options) = send?.checked()?;
        owner
            .send_mad(agent, &to, message?, options)
            .map(|sent| tid.store(sent))
    })
}

pub unsafe extern "C" fn next_received(
    context: *mut c_void,
    received: *mut mad::Received,
    message: *mut u8,
    capacity: u32,
) -> Status {
    let message = message.cast::<MaybeUninit<u8>>();
    // SAFETY: the context is referenced, and `received` and `capacity` bytes are writable.
    let (caller, received, room) = unsafe {
        (
            Caller::new(context),
            Out::new(received),
            outputs(message, capacity),
        )
    };
    let mut fits = true;
    let status = caller.fetch_next(received, |owner| {
        let room = room?;
        Ok(match owner.next_received(room.len())? {
            Next::Empty => None,
            Next::TooLong(length) => {
                fits = false;
                Some(mad::Received {
                    length: length as u32,
                    ..mad::Received::default()
                })
            }
            Next::Event(event) => {
                let place = room.get_mut(..event.message.len()).ok_or(Error::NoMemory)?;
                place.fill(MaybeUninit::new(0));
                // SAFETY: every byte has just been written.
                event.message.read(0, unsafe { place.assume_init_mut() });
                Some((&event).into())
            }
        })
    });
    if fits { status } else { status::TOO_SMALL }
}

pub unsafe extern "C" fn local_mad(context: *mut c_void, mad: *mut u8) -> Status {
    // SAFETY: the context is referenced, and the MAD's bytes are the driver's during the call.
    let (caller, mad) = unsafe {
        (
            Caller::new(context),
            outputs(mad.cast::<[u8; mad::MAD_SIZE]>(), 1),
        )
    };
    caller.perform(|owner| {
        mad?.iter_mut()
            .try_for_each(|mad| owner.local_mad(Mad::from_array_mut(mad)))
    })
}

pub unsafe extern "C" fn query_port(context: *mut c_void, state: *mut c::PortState) -> Status {
    // SAFETY: the context is referenced, and `state` is writable.
    let (caller, state) = unsafe { (Caller::new(context), Out::new(state)) };
    caller.fetch(state, |owner| Ok(owner.port_state()))
}

pub unsafe extern "C" fn query_pkey(context: *mut c_void, index: u16, pkey: *mut u16) -> Status {
    // SAFETY: the context is referenced, and `pkey` is writable.
    let (caller, pkey) = unsafe { (Caller::new(context), Out::new(pkey)) };
    caller.fetch(pkey, |owner| owner.pkey(PkeyIndex(index)))
}

pub unsafe extern "C" fn take_events(context: *mut c_void, events: *mut u32) -> Status {
    // SAFETY: the context is referenced, and `events` is writable.
    let (caller, events) = unsafe { (Caller::new(context), Out::new(events)) };
    caller.fetch(events, |owner| Ok(owner.take_events()?.bits()))
}

pub unsafe extern "C" fn query_counters(
    context: *mut c_void,
    counters: *mut c::Counters,
) -> Status {
    // SAFETY: the context is referenced, and `counters` is writable.
    let (caller, counters) = unsafe { (Caller::new(context), Out::new(counters)) };
    caller.fetch(counters, |owner| {
        let totals = owner.counters()?;
        Ok(c::Counters {
            link: totals.link,
            lower_bounds: totals.lower_bounds,
            queues: totals.queues,
            mads: totals.mads,
        })
    })
}

pub unsafe extern "C" fn set_notify(
    context: *mut c_void,
    notify: c::Notify,
    notify_context: *mut c_void,
) -> Status {
    let callback = notify.map(|notify| Callback(notify, notify_context));
    // SAFETY: the context is referenced.
    let connection = unsafe { Caller::new(context) }.connection();
    connection
        .and_then(|connection| connection.set_callback(callback))
        .err()
        .unwrap_or(status::SUCCESS)
}
