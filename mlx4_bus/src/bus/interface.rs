//! The table of routines that a port's child device gives out.

use core::ffi::c_void;

use kmdf::Passive;
use kmdf::nt::guid;
use kmdf::wdf::child::Exporter;
use mlx4_abi::bus::{INTERFACE_GUID, INTERFACE_VERSION, PortInterface};
use wdk_sys::GUID;

use super::connection::{Connection, Port};
use super::{context, routines, verbs};

// SAFETY: `PortInterface` starts with an `INTERFACE`, and every routine expects a context that
// `context::create` made.
#[allow(unsafe_code)]
unsafe impl Exporter for Port {
    type Interface = PortInterface;
    const GUID: GUID = guid(INTERFACE_GUID);
    const TEMPLATE: PortInterface = PortInterface {
        size: size_of::<PortInterface>() as u16,
        version: INTERFACE_VERSION,
        context: core::ptr::null_mut(),
        reference: context::reference,
        dereference: context::dereference,
        allocate_buffer: routines::allocate_buffer,
        free_buffer: routines::free_buffer,
        post_send: routines::post_send,
        next_completion: routines::next_completion,
        register_agent: routines::register_agent,
        unregister_agent: routines::unregister_agent,
        set_capabilities: routines::set_capabilities,
        send_mad: routines::send_mad,
        next_received: routines::next_received,
        local_mad: routines::local_mad,
        query_port: routines::query_port,
        query_pkey: routines::query_pkey,
        take_events: routines::take_events,
        query_counters: routines::query_counters,
        set_notify: routines::set_notify,
        create_pd: verbs::create_pd,
        create_region: verbs::create_region,
        create_cq: verbs::create_cq,
        create_qp: verbs::create_qp,
        destroy: verbs::destroy,
        set_qkey: verbs::set_qkey,
        attach_group: verbs::attach_group,
        detach_group: verbs::detach_group,
        make_destination: verbs::make_destination,
        post_datagrams: verbs::post_datagrams,
        post_receives: verbs::post_receives,
        poll_cq: verbs::poll_cq,
        arm_cq: verbs::arm_cq,
    };

    fn connect(&self, passive: &Passive) -> kmdf::Result<*mut c_void> {
        context::create(Connection::open(passive, self)?)
    }
}
