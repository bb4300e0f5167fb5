//! Queries to the subnet administrator: their records, and when to send them again.

use core::time::Duration;

use ib_mad::{Mad, attribute, class, method};
use ib_wire::{Gid, GlobalRoute, Lid, QKey, Qpn, ServiceLevel};
use zerocopy::byteorder::big_endian::{U16, U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, transmute};

use crate::{Destination, Port};

/// A byte with an MTU or a rate has a selector above the code.
const CODE: u8 = 0x3f;
const EXACTLY: u8 = 2 << 6;
const FULL_MEMBER: u8 = 1;
const FLOW_LABEL: u32 = 0xf_ffff;
const FIRST_MULTICAST_LID: u16 = 0xc000;

/// Component masks.
const MGID_PORT_AND_STATE: u64 = 0x1_0003;
const MEMBER_PKEY: u64 = 0x80;
/// Q_Key, MTU, traffic class, rate, SL, flow label and hop limit, which a new group needs.
const GROUP_PARAMETERS: u64 = 0x7374;
/// Both GIDs, the traffic class, the number of paths and the P_Key.
const ONE_PATH: u64 = 0x340c;

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Body<R> {
    headers: [u8; 48],
    component_mask: U64,
    record: R,
}

#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct MemberRecord {
    mgid: Gid,
    port_gid: Gid,
    qkey: U32,
    mlid: U16,
    mtu: u8,
    traffic_class: u8,
    pkey: U16,
    rate: u8,
    packet_life: u8,
    sl_flow_hops: U32,
    scope_and_state: u8,
    reserved: [u8; 15],
}

#[derive(Default, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct PathRecord {
    service_id: U64,
    destination_gid: Gid,
    source_gid: Gid,
    destination_lid: U16,
    source_lid: U16,
    flow_hops: U32,
    traffic_class: u8,
    paths: u8,
    pkey: U16,
    qos_class: u8,
    service_level: u8,
    mtu: u8,
    rate: u8,
    reserved: [u8; 8],
}

/// Both records have this size.
type Record = [u8; 64];

fn query(method: u8, attribute: u16, tid: u32, mask: u64, record: Record) -> Mad {
    let mut mad = Mad::request(class::SUBN_ADM, method, attribute, 0, tid.into());
    if let Ok((body, _)) = Body::<Record>::mut_from_prefix(&mut mad.0) {
        (body.component_mask, body.record) = (mask.into(), record);
    }
    mad
}

/// The record in a successful reply to a Get or a Set.
fn record(reply: &Mad, attribute: u16) -> Option<Record> {
    let (body, _) = Body::ref_from_prefix(&reply.0).ok()?;
    (reply.method() == method::GET_RESP && reply.attribute() == attribute && reply.status() == 0)
        .then_some(body.record)
}

/// A group that the port has joined, as the SA describes it.
#[derive(Clone, Copy)]
pub struct Membership(MemberRecord);

impl Membership {
    /// With the broadcast group's membership, the request creates a group like it if need be.
    pub fn join(port: &Port, mgid: Gid, broadcast: Option<&Self>, tid: u32) -> Mad {
        let (mut record, mut mask) = (Self::key(port, mgid), MGID_PORT_AND_STATE | MEMBER_PKEY);
        if let Some(Self(broadcast)) = broadcast {
            mask |= GROUP_PARAMETERS;
            record.qkey = broadcast.qkey;
            record.mtu = EXACTLY | broadcast.mtu & CODE;
            record.rate = EXACTLY | broadcast.rate & CODE;
            record.traffic_class = broadcast.traffic_class;
            record.sl_flow_hops = broadcast.sl_flow_hops;
        }
        query(
            method::SET,
            attribute::MC_MEMBER_RECORD,
            tid,
            mask,
            transmute!(record),
        )
    }

    pub fn leave(port: &Port, mgid: Gid, tid: u32) -> Mad {
        let record = transmute!(Self::key(port, mgid));
        query(
            method::DELETE,
            attribute::MC_MEMBER_RECORD,
            tid,
            MGID_PORT_AND_STATE,
            record,
        )
    }

    /// Even a port that only sends joins as a full member. Old managers lack the one join state
    /// that sends and can create a group.
    fn key(port: &Port, mgid: Gid) -> MemberRecord {
        MemberRecord {
            mgid,
            port_gid: port.gid,
            pkey: port.full_pkey().into(),
            scope_and_state: FULL_MEMBER,
            ..MemberRecord::default()
        }
    }

    /// `None` if `reply` refuses the join, or makes no sense.
    pub fn from_reply(reply: &Mad, mgid: Gid) -> Option<Self> {
        let record: MemberRecord = transmute!(record(reply, attribute::MC_MEMBER_RECORD)?);
        let is_valid = record.mgid == mgid
            && (FIRST_MULTICAST_LID..Lid::PERMISSIVE.0).contains(&record.mlid.get())
            && (1..=5).contains(&(record.mtu & CODE));
        is_valid.then_some(Self(record))
    }

    pub fn lid(&self) -> Lid {
        Lid(self.0.mlid.get())
    }

    pub fn qkey(&self) -> QKey {
        QKey(self.0.qkey.get())
    }

    /// The longest datagram.
    pub fn mtu(&self) -> u16 {
        128 << (self.0.mtu & CODE)
    }

    pub fn destination(&self, port: &Port, qkey: QKey) -> Destination {
        let word = self.0.sl_flow_hops.get();
        Destination {
            lid: self.lid(),
            qpn: Qpn::MULTICAST,
            qkey,
            service_level: ServiceLevel::from_low_bits((word >> 28) as u8),
            rate: self.0.rate & CODE,
            global: Some(global_route(port, self.0.mgid, self.0.traffic_class, word)),
        }
    }
}

fn global_route(port: &Port, to: Gid, traffic_class: u8, flow_hops: u32) -> GlobalRoute {
    GlobalRoute {
        traffic_class,
        flow_label: flow_hops >> 8 & FLOW_LABEL,
        hop_limit: flow_hops as u8,
        source_gid: port.gid,
        destination_gid: to,
    }
}

/// The way to another port.
#[derive(Clone, Copy)]
pub struct Path {
    pub lid: Lid,
    service_level: ServiceLevel,
    rate: u8,
    traffic_class: u8,
    flow_hops: u32,
}

impl Path {
    pub fn query(port: &Port, to: Gid, broadcast: &Membership, tid: u32) -> Mad {
        let record = PathRecord {
            destination_gid: to,
            source_gid: port.gid,
            traffic_class: broadcast.0.traffic_class,
            paths: 1,
            pkey: port.full_pkey().into(),
            ..PathRecord::default()
        };
        query(
            method::GET,
            attribute::PATH_RECORD,
            tid,
            ONE_PATH,
            transmute!(record),
        )
    }

    /// `None` if `reply` has no path, or makes no sense.
    pub fn from_reply(reply: &Mad, to: Gid) -> Option<Self> {
        let record: PathRecord = transmute!(record(reply, attribute::PATH_RECORD)?);
        let lid = record.destination_lid.get();
        (record.destination_gid == to && (1..FIRST_MULTICAST_LID).contains(&lid)).then_some(Self {
            lid: Lid(lid),
            service_level: ServiceLevel::from_low_bits(record.service_level),
            rate: record.rate & CODE,
            traffic_class: record.traffic_class,
            flow_hops: record.flow_hops.get(),
        })
    }

    pub fn destination(&self, port: &Port, gid: Gid, qpn: Qpn, qkey: QKey) -> Destination {
        let route = global_route(port, gid, self.traffic_class, self.flow_hops);
        Destination {
            lid: self.lid,
            qpn,
            qkey,
            service_level: self.service_level,
            rate: self.rate,
            // A limit of 0 or 1 keeps a packet within the subnet.
            global: (route.hop_limit > 1).then_some(route),
        }
    }
}

/// Numbers an interface's transactions.
#[derive(Default)]
pub struct Transactions(u32);

/// One query and its retries. Each try has a TID of its own, and a late reply to any counts.
#[derive(Clone, Copy, Default)]
pub struct Transaction {
    /// The upper 24 bits of the TIDs, from the first try on.
    number: u32,
    pub tries: u8,
    due: Duration,
}

impl Transaction {
    /// Whether the last try has had its time.
    pub fn is_due(&self, now: Duration) -> bool {
        now >= self.due
    }

    /// Returns the TID for another try. The waits grow from 1 to 16 seconds.
    pub fn next_try(&mut self, now: Duration, transactions: &mut Transactions) -> u32 {
        if self.tries == 0 {
            transactions.0 = transactions.0.wrapping_add(1 << 8);
            self.number = transactions.0;
        }
        self.due = now.saturating_add(Duration::from_secs(1 << self.tries.min(4)));
        self.tries = self.tries.saturating_add(1);
        self.number | u32::from(self.tries)
    }

    pub fn is_answered_by(&self, reply: &Mad) -> bool {
        self.tries > 0 && reply.tid() as u32 & !0xff == self.number
    }
}
