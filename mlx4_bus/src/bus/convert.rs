//! Translates between the C structures of the bus interface and the adapter's types.

use mlx4_abi::bus::{self as c, Status, status};
use mlx4_adapter::{
    Address, Buffer, Completion, Error, GlobalRoute, Listen, PortEvents, PortStatus, Qp, Received,
    Segment, SendOptions, SendRequest, SendStatus, TidMatch,
};
use mlx4_stats::PortSnapshot;

/// Bits and limits pass through unchanged, so the two sides must agree on them.
const _: () = {
    assert!(c::MAX_SEGMENTS as usize == mlx4_adapter::MAX_SEGMENTS);
    assert!(c::SEND_IMMEDIATE == SendOptions::IMMEDIATE.bits());
    assert!(c::SEND_FENCE == SendOptions::FENCE.bits());
    assert!(c::SEND_SIGNALED == SendOptions::SIGNALED.bits());
    assert!(c::SEND_SOLICITED == SendOptions::SOLICITED.bits());
    assert!(c::SEND_LOOPBACK == SendOptions::LOOPBACK.bits());
    assert!(c::EVENT_STATE == PortEvents::STATE.bits());
    assert!(c::EVENT_LID == PortEvents::LID.bits());
    assert!(c::EVENT_MANAGER == PortEvents::MANAGER.bits());
    assert!(c::EVENT_PKEY == PortEvents::PKEY.bits());
    assert!(c::EVENT_GID == PortEvents::GID.bits());
    assert!(c::EVENT_REREGISTER == PortEvents::REREGISTER.bits());
    assert!(c::EVENT_STOPPED == PortEvents::STOPPED.bits());
    assert!(c::EVENT_STARTED == PortEvents::STARTED.bits());
    assert!(c::EVENT_OVERRUN == PortEvents::OVERRUN.bits());
};

pub fn status(error: Error) -> Status {
    match error {
        Error::NotRunning => status::NOT_RUNNING,
        Error::Limit(_) => status::LIMIT,
        Error::NoMemory => status::NO_MEMORY,
        Error::QueueFull => status::QUEUE_FULL,
        Error::NoReply => status::NO_REPLY,
        Error::Card(_) => status::CARD_ERROR,
        _ => status::INVALID,
    }
}

pub fn qp(number: u32) -> Result<Qp, Error> {
    Qp::from_number(number).ok_or(Error::Invalid("the QP is neither 0 nor 1"))
}

fn flag(value: u8) -> Result<bool, Error> {
    value
        .try_into()
        .map_err(|_| Error::Invalid("a flag is neither 0 nor 1"))
}

/// Refuses what a later version might give a meaning.
fn require_zero(reserved: bool) -> Result<(), Error> {
    reserved
        .then_some(())
        .ok_or(Error::Invalid("a reserved field is not zero"))
}

pub fn send_request(request: &c::SendRequest, pieces: &[c::Segment]) -> Result<SendRequest, Error> {
    let mut segments = [Segment::default(); mlx4_adapter::MAX_SEGMENTS];
    for (segment, piece) in segments.iter_mut().zip(pieces) {
        *segment = Segment {
            address: piece.bus_address,
            length: piece.length,
            lkey: piece.lkey,
        };
    }
    Ok(SendRequest {
        id: request.id,
        kind: request.kind,
        options: SendOptions::from_bits_retain(request.options),
        immediate: request.immediate,
        address: destination(&request.to)?,
        segment_count: request.segment_count,
        segments,
    })
}

fn destination(to: &c::Address) -> Result<Address, Error> {
    let has_route = flag(to.has_route)?;
    require_zero(to.reserved == 0 && (!has_route || to.route.reserved == 0))?;
    Ok(Address {
        lid: to.lid,
        qpn: to.qpn,
        qkey: to.qkey,
        service_level: to.service_level,
        path_bits: to.path_bits,
        pkey_index: to.pkey_index,
        route: has_route.then_some(GlobalRoute {
            traffic_class: to.route.traffic_class,
            flow_label: to.route.flow_label,
            hop_limit: to.route.hop_limit,
            source_gid: to.route.source_gid,
            destination_gid: to.route.destination_gid,
        }),
    })
}

fn source(from: &Address) -> c::Address {
    let route = from.route.unwrap_or_default();
    c::Address {
        qpn: from.qpn,
        qkey: from.qkey,
        lid: from.lid,
        pkey_index: from.pkey_index,
        service_level: from.service_level,
        path_bits: from.path_bits,
        has_route: from.route.is_some().into(),
        reserved: 0,
        route: c::GlobalRoute {
            source_gid: route.source_gid,
            destination_gid: route.destination_gid,
            flow_label: route.flow_label,
            traffic_class: route.traffic_class,
            hop_limit: route.hop_limit,
            reserved: 0,
        },
    }
}

pub fn listen(choice: &c::Listen) -> Result<Listen, Error> {
    require_zero(choice.reserved == [0; _])?;
    Ok(Listen {
        request_classes: choice.request_classes,
        responses: flag(choice.responses)?.then_some(TidMatch {
            mask: choice.tid_mask,
            value: choice.tid_value,
        }),
        subnet_manager: flag(choice.subnet_manager)?,
    })
}

pub fn buffer(buffer: Buffer) -> c::DmaBuffer {
    c::DmaBuffer {
        cpu_address: core::ptr::with_exposed_provenance_mut(buffer.cpu_address),
        bus_address: buffer.bus_address,
        length: buffer.length as u32,
        lkey: buffer.lkey,
    }
}

pub fn completion(completion: Completion) -> c::Completion {
    let (outcome, syndrome) = match completion.status {
        SendStatus::Sent => (c::COMPLETION_SENT, 0),
        SendStatus::Failed(syndrome) => (c::COMPLETION_FAILED, syndrome.0),
        SendStatus::Cancelled => (c::COMPLETION_CANCELLED, 0),
    };
    c::Completion {
        id: completion.id,
        qp: completion.qp.number(),
        outcome,
        syndrome,
        reserved: [0; _],
    }
}

pub fn received(received: Received) -> c::Received {
    c::Received {
        from: source(&received.source),
        immediate: received.immediate.unwrap_or(0),
        has_immediate: received.immediate.is_some().into(),
        qp: received.qp.number(),
        reserved: 0,
        mad: received.mad.0,
    }
}

pub fn port_state(port: u8, node_guid: u64, running: bool, status: &PortStatus) -> c::PortState {
    c::PortState {
        node_guid,
        port_guid: status.guid,
        gid_prefix: status.gid_prefix,
        capability_mask: status.capability_mask,
        lid: status.lid,
        sm_lid: status.sm_lid,
        port,
        running: running.into(),
        state: status.state,
        physical_state: status.physical_state,
        lmc: status.lmc,
        sm_sl: status.sm_sl,
        width: status.width,
        speed: status.speed,
        extended_speed: status.extended_speed,
        mtu: status.mtu,
        reserved: [0; _],
    }
}

pub fn counters(totals: &PortSnapshot) -> c::Counters {
    c::Counters {
        link: totals.link,
        lower_bounds: totals.lower_bounds,
        queues: totals.queues,
        mads: totals.mads,
    }
}
