//! The C routines for datagram verbs. Their contract is in `context`.

#![allow(unsafe_code)]

use core::ffi::c_void;
use core::mem::MaybeUninit;

use ib_wire::{Gid, QKey};
use mlx4_abi::bus::{self as c, Handle, Status};
use mlx4_abi::mad::Address;
use mlx4_adapter::{CqCallback, Error, PostError};

use super::connection::Callback;
use super::context::{Caller, Out, input, inputs, outputs};

pub unsafe extern "C" fn create_pd(context: *mut c_void, pd: *mut Handle) -> Status {
    // SAFETY: the context is referenced, and `pd` is writable.
    let (caller, pd) = unsafe { (Caller::new(context), Out::new(pd)) };
    caller.fetch(pd, |owner| owner.create_pd())
}

pub unsafe extern "C" fn create_region(
    context: *mut c_void,
    pd: Handle,
    bus_address: u64,
    region: *mut c::Region,
) -> Status {
    // SAFETY: the context is referenced, and `region` is writable.
    let (caller, region) = unsafe { (Caller::new(context), Out::new(region)) };
    caller.fetch(region, |owner| owner.verbs().create_region(pd, bus_address))
}

pub unsafe extern "C" fn create_cq(
    context: *mut c_void,
    entries: u32,
    callback: c::CqCallback,
    callback_context: *mut c_void,
    cq: *mut Handle,
) -> Status {
    // SAFETY: the context is referenced, and `cq` is writable.
    let (caller, cq) = unsafe { (Caller::new(context), Out::new(cq)) };
    let wrap = |function| -> Result<CqCallback, Error> {
        let callback = Callback(function, callback_context);
        Ok(kmdf::boxed(move || callback.call()).map_err(|_| Error::NoMemory)?)
    };
    caller.fetch(cq, |owner| {
        owner.create_cq(entries, callback.map(wrap).transpose()?)
    })
}

pub unsafe extern "C" fn create_qp(
    context: *mut c_void,
    request: *const c::QpRequest,
    qp: *mut c::QueuePair,
) -> Status {
    // SAFETY: the context is referenced, `request` is readable, and `qp` is writable.
    let (caller, request, qp) = unsafe { (Caller::new(context), input(request), Out::new(qp)) };
    caller.fetch(qp, |owner| owner.verbs().create_qp(request?))
}

pub unsafe extern "C" fn destroy(context: *mut c_void, object: Handle) -> Status {
    // SAFETY: the context is referenced.
    unsafe { Caller::new(context) }.perform(|owner| owner.verbs().destroy(object))
}

pub unsafe extern "C" fn set_qkey(context: *mut c_void, qp: Handle, qkey: u32) -> Status {
    // SAFETY: the context is referenced.
    unsafe { Caller::new(context) }.perform(|owner| owner.verbs().set_qkey(qp, QKey(qkey)))
}

pub unsafe extern "C" fn attach_group(context: *mut c_void, qp: Handle, gid: *const u8) -> Status {
    // SAFETY: the context is referenced, and the GID's 16 bytes are readable.
    let (caller, gid) = unsafe { (Caller::new(context), input(gid.cast::<Gid>())) };
    caller.perform(|owner| owner.verbs().attach(qp, *gid?))
}

pub unsafe extern "C" fn detach_group(context: *mut c_void, qp: Handle, gid: *const u8) -> Status {
    // SAFETY: the context is referenced, and the GID's 16 bytes are readable.
    let (caller, gid) = unsafe { (Caller::new(context), input(gid.cast::<Gid>())) };
    caller.perform(|owner| owner.verbs().detach(qp, *gid?))
}

pub unsafe extern "C" fn make_destination(
    context: *mut c_void,
    address: *const Address,
    rate: u8,
    destination: *mut c::Destination,
) -> Status {
    // SAFETY: the context is referenced, `address` is readable, and `destination` is writable.
    let (caller, address, destination) =
        unsafe { (Caller::new(context), input(address), Out::new(destination)) };
    caller.fetch(destination, |owner| {
        owner.verbs().make_destination(address?, rate)
    })
}

pub unsafe extern "C" fn post_datagrams(
    context: *mut c_void,
    qp: Handle,
    sends: *const c::DatagramSend,
    count: u32,
    posted: *mut u32,
) -> Status {
    // SAFETY: the context is referenced, `count` sends are readable, and `posted` is writable.
    let (caller, sends, posted) =
        unsafe { (Caller::new(context), inputs(sends, count), Out::new(posted)) };
    caller.post(posted, |owner| {
        owner
            .verbs()
            .post_sends(qp, sends.map_err(PostError::at_start)?)
            .map(|()| count as usize)
    })
}

pub unsafe extern "C" fn post_receives(
    context: *mut c_void,
    qp: Handle,
    receives: *const c::DatagramReceive,
    count: u32,
    posted: *mut u32,
) -> Status {
    // SAFETY: the context is referenced, `count` receives are readable, and `posted` is writable.
    let (caller, receives, posted) = unsafe {
        (
            Caller::new(context),
            inputs(receives, count),
            Out::new(posted),
        )
    };
    caller.post(posted, |owner| {
        owner
            .verbs()
            .post_receives(qp, receives.map_err(PostError::at_start)?)
            .map(|()| count as usize)
    })
}

pub unsafe extern "C" fn poll_cq(
    context: *mut c_void,
    cq: Handle,
    completions: *mut c::WorkCompletion,
    capacity: u32,
    count: *mut u32,
) -> Status {
    let completions = completions.cast::<MaybeUninit<c::WorkCompletion>>();
    // SAFETY: the context is referenced, and `capacity` completions and `count` are writable.
    let (caller, room, count) = unsafe {
        (
            Caller::new(context),
            outputs(completions, capacity),
            Out::new(count),
        )
    };
    count.store(0);
    caller.fetch(count, |owner| Ok(owner.verbs().poll(cq, room?)? as u32))
}

pub unsafe extern "C" fn arm_cq(context: *mut c_void, cq: Handle) -> Status {
    // SAFETY: the context is referenced.
    unsafe { Caller::new(context) }.perform(|owner| owner.verbs().arm(cq))
}
