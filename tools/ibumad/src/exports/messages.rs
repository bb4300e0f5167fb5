//! Sending and receiving.

use std::ffi::c_int;
use std::slice;
use std::time::{Duration, Instant};

use ib_mad::MAD_SIZE;
use ib_mad::service::{Address, Outcome};
use ib_wire::{GlobalRoute, Lid, PkeyIndex, QKey, Qpn, ServiceLevel};
use mlx4_client::MadEvent;
use zerocopy::FromZeros;

use super::agents::port;
use super::{call, call_or};
use crate::abi::{self, Header, MadAddr};
use crate::error::{Errno, INVALID, Result};
use crate::port::{Wait, Waited};

/// Sends the `length` bytes after the header. With a timeout, the send comes back through
/// `umad_recv` unless its response does; a negative one is the longest there is.
#[unsafe(no_mangle)]
unsafe extern "C" fn umad_send(
    id: c_int,
    agent: c_int,
    umad: *const Header,
    length: c_int,
    timeout_ms: c_int,
    retries: c_int,
) -> c_int {
    call_or(
        |_| -libc::EIO,
        || {
            let length = usize::try_from(length).map_err(|_| INVALID)?;
            let retries = u32::try_from(retries).map_err(|_| INVALID)?;
            // SAFETY: `umad` points to a header, and `length` bytes follow it.
            let (addr, message) = unsafe {
                (
                    (*umad).addr,
                    slice::from_raw_parts(umad.add(1).cast(), length),
                )
            };
            let to = destination(&addr).ok_or(INVALID)?;
            port(id)?.send(agent, &to, message, timeout_ms.cast_unsigned(), retries)?;
            Ok(0)
        },
    )
}

/// Takes the oldest message, and returns its agent. `length` is the room after the header, and
/// becomes the message's length. A message that does not fit stays first.
#[unsafe(no_mangle)]
unsafe extern "C-unwind" fn umad_recv(
    id: c_int,
    umad: *mut Header,
    length: Option<&mut c_int>,
    timeout_ms: c_int,
) -> c_int {
    let Some(length) = length.filter(|length| **length >= 0 && !umad.is_null()) else {
        return call(|| Err(INVALID));
    };
    let room = *length as usize;
    let take = |agent, event: &MadEvent| {
        let (header, message) = received(agent, event);
        let fits = message.len() <= room;
        let part = &message[..message.len().min(if fits { room } else { MAD_SIZE })];
        *length = message.len() as c_int;
        if part.len() > room {
            return (Err(Errno(abi::NO_ROOM_FOR_A_MAD)), false);
        }
        // SAFETY: `umad` has room for a header and `room` bytes, and `part` is no longer.
        unsafe {
            umad.write(header);
            (umad.add(1).cast::<u8>()).copy_from_nonoverlapping(part.as_ptr(), part.len());
        }
        (fits.then_some(agent).ok_or(Errno(libc::ENOSPC)), fits)
    };
    let timed_out = match timeout_ms {
        0 => libc::EWOULDBLOCK,
        _ => abi::RECV_TIMED_OUT,
    };
    // SAFETY: this frame can unwind, and holds only numbers and references.
    unsafe { wait(id, timeout_ms, timed_out, take) }
}

/// Waits until `umad_recv` has something.
#[unsafe(no_mangle)]
extern "C-unwind" fn umad_poll(id: c_int, timeout_ms: c_int) -> c_int {
    // SAFETY: this frame can unwind, and holds only numbers.
    unsafe { wait(id, timeout_ms, libc::ETIMEDOUT, |_, _| (Ok(0), false)) }
}

symbol_version!("IBUMAD_1.0": umad_send umad_recv umad_poll);

/// Waits in slices, between which `pthread_cancel` can end the thread: OpenSM stops that way.
///
/// # Safety
/// The caller's frame must be able to unwind. Neither it nor `take` may hold anything to drop.
unsafe fn wait(
    id: c_int,
    timeout_ms: c_int,
    timed_out: c_int,
    mut take: impl FnMut(c_int, &MadEvent) -> (Result<c_int>, bool),
) -> c_int {
    let wait = match u64::try_from(timeout_ms) {
        Ok(0) => Wait::No,
        Ok(timeout) => Wait::Until(Instant::now() + Duration::from_millis(timeout)),
        Err(_) => Wait::Forever,
    };
    loop {
        // SAFETY: the caller's promise; and here the port is held only within a slice.
        unsafe { abi::cancellation_point() };
        let slice = || match port(id)?.wait(wait, &mut take)? {
            Waited::Found(result) => result.map(Some),
            Waited::TimedOut => Err(Errno(timed_out)),
            Waited::NotYet => Ok(None),
        };
        if let Some(result) = call_or(|errno| Some(-errno), slice) {
            return result;
        }
    }
}

/// `None` if a field does not fit, or the source GID is not the port's first.
fn destination(addr: &MadAddr) -> Option<Address> {
    let qpn = Qpn::new(addr.qpn.get())?;
    let route = (addr.grh_present != 0).then(|| GlobalRoute {
        traffic_class: addr.traffic_class,
        flow_label: addr.flow_label(),
        hop_limit: addr.hop_limit,
        source_gid: [0; 16],
        destination_gid: addr.gid,
    });
    if route.is_some() && addr.gid_index != 0 {
        return None;
    }
    Some(Address {
        lid: Lid(addr.lid.get()),
        qpn,
        // Linux never looks at the header's Q_Key, and programs rely on that when they reply.
        qkey: if qpn == Qpn::SMI { QKey(0) } else { QKey::GSI },
        service_level: ServiceLevel::new(addr.sl)?,
        path_bits: addr.path_bits,
        pkey_index: PkeyIndex(addr.pkey_index),
        route,
    })
}

/// The header and the bytes that a program gets for an event.
fn received(agent: c_int, event: &MadEvent) -> (Header, &[u8]) {
    let has_arrived = matches!(event.outcome, Outcome::Received | Outcome::Response);
    let (mut header, mut message) = (Header::new_zeroed(), &event.bytes[..]);
    if !has_arrived {
        header.status = libc::ETIMEDOUT.cast_unsigned();
        message = &message[..message.len().min(abi::RETURNED_BYTES)];
    }
    header.agent_id = agent.cast_unsigned();
    header.length = (abi::LENGTH_BIAS + message.len()) as u32;

    let (addr, other) = (&mut header.addr, &event.address);
    addr.qpn = other.qpn.get().into();
    addr.qkey = other.qkey.0.into();
    addr.lid = other.lid.0.into();
    addr.sl = other.service_level.get();
    addr.path_bits = other.path_bits;
    addr.pkey_index = other.pkey_index.0;
    if let Some(route) = other.route {
        addr.grh_present = 1;
        addr.traffic_class = route.traffic_class;
        addr.set_received_flow_label(route.flow_label);
        // The way back may be longer than what was left of the sender's limit.
        (addr.gid, addr.hop_limit) = match has_arrived {
            true => (route.source_gid, u8::MAX),
            false => (route.destination_gid, route.hop_limit),
        };
    }
    (header, message)
}
