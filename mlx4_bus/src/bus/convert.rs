//! Translates between the C structures of the bus interface and the adapter's types.

use mlx4_abi::bus::{self as c, Status, status};
use mlx4_adapter::{
    Buffer, Completion, Error, PortStatus, Qp, Segment, SendOptions, SendRequest, SendStatus,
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
};

pub fn status(error: Error) -> Status {
    match error {
        Error::NotRunning => status::NOT_RUNNING,
        Error::InUse(_) => status::IN_USE,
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
        address: (&request.to).try_into()?,
        segment_count: request.segment_count,
        segments,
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
