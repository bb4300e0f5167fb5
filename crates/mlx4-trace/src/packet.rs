//! What the adapter knows of a packet when it records it.

use ib_mad::Direction;

use crate::StatFlags;

/// The longest WQE.
pub(crate) const MAX_WQE: usize = 176;

/// Where and when a record was made.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The flags in force, by which the record will be printed.
    pub flags: StatFlags,
    /// Nanoseconds since boot.
    pub uptime_ns: u64,
    /// The port, from 1.
    pub port: u8,
    /// 0 or 1.
    pub qp: u8,
    /// The card's number for that QP.
    pub real_qpn: u32,
    /// The port's base LID.
    pub lid: u16,
}

/// A send work request. Its data segments are read from the WQE.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct WorkRequest {
    /// The caller's cookie.
    pub wr_id: u64,
    /// The operation; 0 is a send.
    pub wr_type: u32,
    /// The option bits.
    pub send_opt: u32,
    /// Immediate data, in host order.
    pub immediate_data: u32,
}

/// A send as the post path has it, but for its payload.
#[derive(Clone, Copy, Debug)]
pub struct Post<'a> {
    /// Where and when.
    pub origin: Origin,
    /// The work request.
    pub request: WorkRequest,
    /// The WQE as the card will read it, owner word included, and then zeros.
    pub wqe: &'a [u8; MAX_WQE],
    /// The WQE's own length.
    pub wqe_len: usize,
}

/// What the CQE says of a received packet.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Arrival {
    /// The sender's LID.
    pub source_lid: u16,
    /// The sender's QP.
    pub source_qpn: u32,
    /// The service level.
    pub service_level: u8,
    /// The low bits of the destination LID.
    pub path_bits: u8,
    /// The entry of the port's P_Key table that the packet matched; QP0 has none.
    pub pkey: Option<u16>,
    /// Immediate data, in host order.
    pub immediate: Option<u32>,
}

/// What the CQE says of a failed request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The queue that the request was on.
    pub direction: Direction,
    /// The request's cookie.
    pub wr_id: u64,
    /// The WQE's position in its queue.
    pub wqe_counter: u16,
    /// The cause.
    pub syndrome: u8,
    /// The firmware's own code for the cause.
    pub vendor_syndrome: u8,
}

impl Failure {
    /// The syndrome in words.
    pub fn cause(&self) -> &'static str {
        connectx::entry::Syndrome(self.syndrome).name()
    }
}
