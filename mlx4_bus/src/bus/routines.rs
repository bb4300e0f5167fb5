//! The C routines that child drivers call.
//!
//! A child is kernel code and is trusted to keep the interface's contract: it passes the context
//! that it was given while it holds a reference, and pointers that are valid for the call. Null and
//! misaligned pointers, and every field, are still checked.

#![allow(unsafe_code)]

use alloc::boxed::Box;
use core::ffi::c_void;
use core::ptr::{self, NonNull};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

use ib_mad::Mad;
use ib_mad::service::AgentId;
use kmdf::nt::guid;
use kmdf::wdf::child::Exporter;
use kmdf::{Passive, boxed};
use mlx4_abi::bus::{self as c, PortInterface, Status, status};
use mlx4_abi::mad;
use mlx4_adapter::{Adapter, ClientId, Error, Next, SendRequest, State};
use wdk_sys::GUID;

use super::connection::{Callback, Connection, Port};
use super::convert;
use crate::host::Host;

/// What the `context` of an interface points to.
struct Counted {
    references: AtomicUsize,
    connection: Connection,
}

// SAFETY: `PortInterface` starts with an `INTERFACE`, and every routine expects a `Counted`.
unsafe impl Exporter for Port {
    type Interface = PortInterface;
    const GUID: GUID = guid(c::INTERFACE_GUID);
    const TEMPLATE: PortInterface = PortInterface {
        size: size_of::<PortInterface>() as u16,
        version: c::INTERFACE_VERSION,
        context: ptr::null_mut(),
        reference,
        dereference,
        allocate_buffer,
        free_buffer,
        post_send,
        next_completion,
        register_agent,
        unregister_agent,
        set_capabilities,
        send_mad,
        next_received,
        local_mad,
        query_port,
        query_pkey,
        take_events,
        query_counters,
        set_notify,
    };

    fn connect(&self, _: &Passive) -> kmdf::Result<*mut c_void> {
        let counted = Counted {
            references: AtomicUsize::new(0),
            connection: Connection::open(self)?,
        };
        Ok(Box::into_raw(boxed(counted)?).cast())
    }
}

fn checked<T>(pointer: *const T) -> Result<NonNull<T>, Error> {
    let usable = NonNull::new(pointer.cast_mut()).filter(|pointer| pointer.is_aligned());
    usable.ok_or(Error::Invalid("a pointer is null or misaligned"))
}

/// # Safety
/// The caller holds a reference to `context` for `'a`.
unsafe fn connection<'a>(context: *mut c_void) -> Result<&'a Connection, Status> {
    let counted = checked(context.cast::<Counted>()).map_err(convert::status)?;
    // SAFETY: the caller's promise.
    Ok(&unsafe { counted.as_ref() }.connection)
}

/// Runs `work` for the client behind `context`.
///
/// # Safety
/// The caller holds a reference to `context`.
unsafe fn perform(
    context: *mut c_void,
    work: impl FnOnce(&Adapter<Host>, ClientId) -> Result<(), Error>,
) -> Status {
    // SAFETY: the caller's promise.
    let outcome = unsafe { connection(context) }.and_then(|connection| connection.enter(work));
    outcome.err().unwrap_or(status::SUCCESS)
}

/// Runs `work` and stores what it gives in `out`. Nothing is fetched that could not be stored.
///
/// # Safety
/// The caller holds a reference to `context`, and `out` is null, misaligned or writable.
unsafe fn fetch<T>(
    context: *mut c_void,
    out: *mut T,
    work: impl FnOnce(&Adapter<Host>, ClientId) -> Result<Option<T>, Error>,
) -> Status {
    let mut empty = false;
    let store = |adapter: &Adapter<Host>, id| {
        let out = checked(out)?;
        match work(adapter, id)? {
            // SAFETY: the caller's promise.
            Some(value) => unsafe { out.write(value) },
            None => empty = true,
        }
        Ok(())
    };
    // SAFETY: the caller's promise.
    let status = unsafe { perform(context, store) };
    if empty { status::EMPTY } else { status }
}

unsafe extern "C" fn reference(context: *mut c_void) {
    // SAFETY: the contract. The first call is the framework's, straight after `connect`.
    if let Some(counted) = unsafe { context.cast::<Counted>().as_ref() } {
        counted.references.fetch_add(1, Relaxed);
    }
}

unsafe extern "C" fn dereference(context: *mut c_void) {
    let counted = context.cast::<Counted>();
    // SAFETY: the contract.
    if !counted.is_null() && unsafe { &(*counted).references }.fetch_sub(1, AcqRel) == 1 {
        // SAFETY: that was the last reference to the box that `connect` made.
        drop(unsafe { Box::from_raw(counted) });
    }
}

unsafe extern "C" fn allocate_buffer(
    context: *mut c_void,
    length: u32,
    buffer: *mut c::DmaBuffer,
) -> Status {
    // SAFETY: the contract.
    unsafe {
        fetch(context, buffer, |adapter, id| {
            adapter
                .allocate_buffer(id, length as usize)
                .map(convert::buffer)
                .map(Some)
        })
    }
}

unsafe extern "C" fn free_buffer(context: *mut c_void, bus_address: u64) -> Status {
    // SAFETY: the contract.
    unsafe { perform(context, |adapter, id| adapter.free_buffer(id, bus_address)) }
}

/// Reads a child's chain as the adapter asks for each send, up to the first that is malformed.
/// A chain that loops ends when the queue is full.
struct Chain {
    next: *const c::SendRequest,
    taken: usize,
    fault: Option<Error>,
}

impl Chain {
    fn read(&mut self) -> Result<SendRequest, Error> {
        // SAFETY: the contract of `post_send`, the only place where a chain is made.
        let request = unsafe { checked(self.next)?.as_ref() };
        let segments = match request.segment_count {
            // The adapter refuses a count that is too high.
            count @ 1..=c::MAX_SEGMENTS => {
                let first = checked(request.segments)?;
                // SAFETY: as above.
                unsafe { NonNull::slice_from_raw_parts(first, count as usize).as_ref() }
            }
            _ => &[],
        };
        self.next = request.next;
        convert::send_request(request, segments)
    }
}

impl Iterator for Chain {
    type Item = SendRequest;

    fn next(&mut self) -> Option<SendRequest> {
        if self.next.is_null() || self.fault.is_some() {
            return None;
        }
        let request = self.read().map_err(|fault| self.fault = Some(fault)).ok()?;
        self.taken += 1;
        Some(request)
    }
}

unsafe extern "C" fn post_send(
    context: *mut c_void,
    qp: u32,
    first: *const c::SendRequest,
    posted: *mut u32,
) -> Status {
    let mut position = 0;
    let post = |adapter: &Adapter<Host>, id| {
        let mut chain = Chain {
            next: checked(first)?.as_ptr(),
            taken: 0,
            fault: None,
        };
        let outcome = adapter.post(id, convert::qp(qp)?, &mut chain);
        position = outcome.map_or_else(|refused| refused.position, |()| chain.taken);
        outcome
            .map_err(|refused| refused.error)
            .and(chain.fault.map_or(Ok(()), Err))
    };
    // SAFETY: the contract.
    let status = unsafe { perform(context, post) };
    if !posted.is_null() {
        // SAFETY: the contract.
        unsafe { posted.write_unaligned(position as u32) };
    }
    status
}

unsafe extern "C" fn next_completion(
    context: *mut c_void,
    completion: *mut c::Completion,
) -> Status {
    // SAFETY: the contract.
    unsafe {
        fetch(context, completion, |adapter, id| {
            Ok(adapter.next_completion(id)?.map(convert::completion))
        })
    }
}

unsafe extern "C" fn register_agent(
    context: *mut c_void,
    wanted: *const mad::Registration,
    agent: *mut u32,
) -> Status {
    // SAFETY: the contract.
    unsafe {
        fetch(context, agent, |adapter, id| {
            let wanted = checked(wanted)?.as_ref().try_into()?;
            Ok(Some(adapter.register(id, &wanted)?.0))
        })
    }
}

unsafe extern "C" fn unregister_agent(context: *mut c_void, agent: u32) -> Status {
    // SAFETY: the contract.
    unsafe {
        perform(context, |adapter, id| {
            adapter.unregister(id, AgentId(agent))
        })
    }
}

unsafe extern "C" fn set_capabilities(context: *mut c_void, bits: u32) -> Status {
    // SAFETY: the contract.
    unsafe { perform(context, |adapter, id| adapter.set_capabilities(id, bits)) }
}

unsafe extern "C" fn send_mad(
    context: *mut c_void,
    send: *const mad::MadSend,
    message: *const u8,
    length: u32,
    tid: *mut u64,
) -> Status {
    let mut unwanted = 0;
    let tid = if tid.is_null() {
        &raw mut unwanted
    } else {
        tid
    };
    // SAFETY: the contract, by which `message` has `length` bytes.
    unsafe {
        fetch(context, tid, |adapter, id| {
            let (agent, to, options) = checked(send)?.as_ref().checked()?;
            let bytes = NonNull::slice_from_raw_parts(checked(message)?, length as usize);
            adapter
                .send_mad(id, agent, &to, bytes.as_ref(), options)
                .map(Some)
        })
    }
}

unsafe extern "C" fn next_received(
    context: *mut c_void,
    received: *mut mad::Received,
    message: *mut u8,
    capacity: u32,
) -> Status {
    let mut fits = true;
    let next = |adapter: &Adapter<Host>, id| {
        let message = checked(message)?;
        Ok(match adapter.next_received(id, capacity as usize)? {
            Next::Empty => None,
            Next::TooLong(length) => {
                fits = false;
                Some(mad::Received {
                    length: length as u32,
                    ..mad::Received::default()
                })
            }
            Next::Event(event) => {
                let mut bytes = NonNull::slice_from_raw_parts(message, event.message.len());
                // SAFETY: the contract makes `capacity` bytes writable, and the message has no more.
                // Zeroing them first makes them initialised.
                let bytes = unsafe {
                    message.write_bytes(0, bytes.len());
                    bytes.as_mut()
                };
                event.message.read(0, bytes);
                Some((&event).into())
            }
        })
    };
    // SAFETY: the contract.
    let status = unsafe { fetch(context, received, next) };
    if fits { status } else { status::TOO_SMALL }
}

unsafe extern "C" fn local_mad(context: *mut c_void, mad: *mut u8) -> Status {
    let mad = mad.cast::<[u8; mad::MAD_SIZE]>();
    // SAFETY: the contract, by which the bytes are the driver's for the length of the call.
    unsafe {
        perform(context, |adapter, id| {
            adapter.local_mad(id.port(), Mad::from_array_mut(checked(mad)?.as_mut()))
        })
    }
}

unsafe extern "C" fn query_port(context: *mut c_void, state: *mut c::PortState) -> Status {
    let describe = |adapter: &Adapter<Host>, id: ClientId| {
        let (node_guid, running) = (
            adapter.identity().node_guid,
            adapter.state() == State::Running,
        );
        Ok(Some(convert::port_state(
            id.port(),
            node_guid,
            running,
            &adapter.port_status(id.port())?,
        )))
    };
    // SAFETY: the contract.
    unsafe { fetch(context, state, describe) }
}

unsafe extern "C" fn query_pkey(context: *mut c_void, index: u16, pkey: *mut u16) -> Status {
    // SAFETY: the contract.
    unsafe {
        fetch(context, pkey, |adapter, id| {
            adapter.pkey(id.port(), index).map(Some)
        })
    }
}

unsafe extern "C" fn take_events(context: *mut c_void, events: *mut u32) -> Status {
    // SAFETY: the contract.
    unsafe {
        fetch(context, events, |adapter, id| {
            Ok(Some(adapter.take_events(id)?.bits()))
        })
    }
}

unsafe extern "C" fn query_counters(context: *mut c_void, counters: *mut c::Counters) -> Status {
    let read = |adapter: &Adapter<Host>, id: ClientId| match adapter.refresh_counters() {
        Ok(()) | Err(Error::NotRunning) => Ok(Some(convert::counters(
            &adapter.statistics().snapshot_port(id.port()),
        ))),
        Err(error) => Err(error),
    };
    // SAFETY: the contract.
    unsafe { fetch(context, counters, read) }
}

unsafe extern "C" fn set_notify(
    context: *mut c_void,
    notify: c::Notify,
    notify_context: *mut c_void,
) -> Status {
    let callback = notify.map(|notify| Callback(notify, notify_context));
    // SAFETY: the contract.
    let outcome =
        unsafe { connection(context) }.and_then(|connection| connection.set_callback(callback));
    outcome.err().unwrap_or(status::SUCCESS)
}
