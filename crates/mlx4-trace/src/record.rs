//! The record: a packet, a failed completion or an event, in 512 bytes.

use ib_mad::{Keys, MAD_SIZE, Mad};
use ib_wire::{GSI_QKEY, Grh, MANAGEMENT_VL, PERMISSIVE_LID, UdAddress, UdHeader};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout};

use crate::head::{self, Head, coverage, mark};
use crate::{Arrival, Direction, Event, Failure, Origin, Post, StatFlags, WorkRequest, Wqe};

/// What a record holds besides its payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind<'a> {
    /// A posted packet.
    Send(WorkRequest, Wqe<'a>),
    /// A received packet.
    Receive(Arrival, Option<Grh>),
    /// A failed completion.
    Failed(Failure),
    /// A change of a port, or the adapter's failure or restart.
    Event(Event),
}

/// One entry of the trace. Any 512 bytes are safe to read as one; check
/// [`Record::is_supported`] on bytes from elsewhere.
///
/// The payload holds management keys until [`Record::mask_keys`] is called.
#[derive(Clone, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Record {
    pub(crate) head: Head,
    /// A send's WQE, a received packet's GRH, or an event.
    wqe: [u8; Record::MAX_WQE],
    payload: Mad,
}

const _: () = assert!(size_of::<Record>() == Record::SIZE);

impl Default for Record {
    fn default() -> Self {
        Self::new_zeroed()
    }
}

/// Copies as much of `from` as fits.
#[inline]
fn copy_prefix(to: &mut [u8], from: &[u8]) -> usize {
    let len = to.len().min(from.len());
    if let (Some(to), Some(from)) = (to.get_mut(..len), from.get(..len)) {
        to.copy_from_slice(from);
    }
    len
}

impl Record {
    /// Bytes in a record.
    pub const SIZE: usize = 512;
    /// The version of the record's layout.
    pub const VERSION: u8 = head::VERSION;
    /// The longest WQE.
    pub const MAX_WQE: usize = crate::packet::MAX_WQE;
    /// The longest payload.
    pub const MAX_PAYLOAD: usize = MAD_SIZE;
    /// The longest result of [`Self::write_packet`].
    pub const MAX_PACKET: usize = UdHeader::MAX_LEN + Self::MAX_PAYLOAD + ib_wire::ICRC_LEN;

    #[inline]
    fn new(origin: &Origin, marks: u8, payload: &[u8]) -> Self {
        let mut record = Self::new_zeroed();
        record.head = Head::new(origin, marks);
        copy_prefix(record.payload_mut(payload.len()), payload);
        record
    }

    /// A posted packet. `wqe` is the whole WQE as the card will read it, owner word included.
    pub fn send(origin: &Origin, request: &WorkRequest, wqe: &[u8], payload: &[u8]) -> Self {
        let mut padded = [0; Self::MAX_WQE];
        let mut record = Self::posted(&Post {
            origin: *origin,
            request: *request,
            wqe_len: copy_prefix(&mut padded, wqe),
            wqe: &padded,
        });
        copy_prefix(record.payload_mut(payload.len()), payload);
        record
    }

    /// A posted packet, whose payload is left to [`Self::payload_mut`].
    #[inline]
    pub fn posted(post: &Post<'_>) -> Self {
        Self {
            head: Head::posted(post),
            wqe: *post.wqe,
            payload: Mad::ZERO,
        }
    }

    /// A received packet, with its GRH if the CQE says that it had one.
    #[inline]
    pub fn receive(
        origin: &Origin,
        arrival: &Arrival,
        grh: Option<&[u8; Grh::LEN]>,
        payload: &[u8],
    ) -> Self {
        let marks = mark::RECEIVE
            | arrival.pkey.map_or(0, |_| mark::PKEY)
            | arrival.immediate.map_or(0, |_| mark::IMMEDIATE)
            | grh.map_or(0, |_| mark::GRH);
        let mut record = Self::new(origin, marks, payload);
        record.head.source_lid = arrival.source_lid;
        record.head.source_qpn = arrival.source_qpn;
        record.head.service_level = arrival.service_level;
        record.head.path_bits = arrival.path_bits;
        record.head.pkey = arrival.pkey.unwrap_or(0);
        record.head.immediate = arrival.immediate.unwrap_or(0);
        if let Some(grh) = grh {
            copy_prefix(&mut record.wqe, grh);
        }
        record
    }

    /// A failed completion.
    pub fn failed(origin: &Origin, failure: &Failure) -> Self {
        let marks = match failure.direction {
            Direction::Send => mark::FAILED,
            Direction::Receive => mark::FAILED | mark::RECEIVE,
        };
        let mut record = Self::new(origin, marks, &[]);
        record.head.wr_id = failure.wr_id;
        record.head.wqe_counter = failure.wqe_counter;
        record.head.syndrome = failure.syndrome;
        record.head.vendor_syndrome = failure.vendor_syndrome;
        record
    }

    /// An event. Of `flags`, only `quiet` matters to it.
    pub fn event(flags: StatFlags, uptime_ns: u64, event: &Event) -> Self {
        let origin = Origin {
            flags,
            uptime_ns,
            port: event.port(),
            ..Origin::default()
        };
        Self {
            wqe: event.to_bytes(),
            ..Self::new(&origin, mark::EVENT, &[])
        }
    }

    /// Sets the payload's length and returns its bytes, to be filled in place.
    #[inline]
    pub fn payload_mut(&mut self, len: usize) -> &mut [u8] {
        let len = len.min(Self::MAX_PAYLOAD);
        self.head.payload_len = len as u16;
        self.payload.0.get_mut(..len).unwrap_or_default()
    }

    #[inline]
    pub(crate) fn has(&self, mark: u8) -> bool {
        self.head.has(mark)
    }

    /// Whether the record has a layout that this code reads.
    pub fn is_supported(&self) -> bool {
        (1..=Self::VERSION).contains(&self.head.version)
            && (!self.has(mark::EVENT) || self.as_event().is_some())
    }

    /// The record's number in its adapter's ring, from 1.
    pub fn sequence(&self) -> u64 {
        self.head.sequence
    }

    /// The adapter's slot.
    pub fn slot(&self) -> u8 {
        self.head.slot
    }

    /// Where and when the record was made.
    #[inline]
    pub fn origin(&self) -> Origin {
        Origin {
            flags: StatFlags::from_bits_retain(self.head.flags.into()),
            uptime_ns: self.head.uptime_ns,
            port: self.head.port,
            qp: self.head.qp,
            real_qpn: self.head.real_qpn,
            lid: self.head.lid,
        }
    }

    /// Nanoseconds since 1970, UTC.
    pub fn unix_time_ns(&self) -> u64 {
        self.head.boot_time_ns.saturating_add(self.head.uptime_ns)
    }

    /// Which way the packet went, or which queue failed.
    #[inline]
    pub fn direction(&self) -> Direction {
        if self.has(mark::RECEIVE) {
            Direction::Receive
        } else {
            Direction::Send
        }
    }

    /// Whether the filter left the record out, though it may pass others of its exchange.
    /// It is in the ring only for pairing: feed it to that, and do not show it.
    #[inline]
    pub fn is_hidden(&self) -> bool {
        self.has(mark::HIDDEN)
    }

    /// Whether a reply to this packet would have been recorded, if only as a hidden record.
    pub fn covers_reply(&self) -> bool {
        if self.head.version > 1 {
            return self.head.coverage & coverage::REPLIES != 0;
        }
        // A packet that its flags do not call for was recorded for a reader, which takes both ways.
        let (flags, direction) = (self.origin().flags, self.direction());
        flags.records(direction.reversed()) || !flags.records(direction)
    }

    /// Whether packets went unrecorded between the record before and this one.
    pub fn follows_gap(&self) -> bool {
        self.head.coverage & coverage::GAP_BEFORE != 0
    }

    /// Whether this was the newest record when it was read, and packets had gone unrecorded since.
    pub fn precedes_gap(&self) -> bool {
        self.head.coverage & coverage::GAP_AFTER != 0
    }

    /// Whether `ShowKeys` was set when the record was made.
    pub fn keys(&self) -> Keys {
        if self.has(mark::SHOW_KEYS) {
            Keys::Shown
        } else {
            Keys::Masked
        }
    }

    /// The event, if the record holds one.
    #[inline]
    pub fn as_event(&self) -> Option<Event> {
        let stored = self.has(mark::EVENT).then_some(&self.wqe)?;
        Event::from_bytes(self.head.port, stored)
    }

    /// What the record holds.
    pub fn kind(&self) -> Kind<'_> {
        let head = &self.head;
        if let Some(event) = self.as_event() {
            Kind::Event(event)
        } else if self.has(mark::FAILED) {
            Kind::Failed(Failure {
                direction: self.direction(),
                wr_id: head.wr_id,
                wqe_counter: head.wqe_counter,
                syndrome: head.syndrome,
                vendor_syndrome: head.vendor_syndrome,
            })
        } else if self.has(mark::RECEIVE) {
            let arrival = Arrival {
                source_lid: head.source_lid,
                source_qpn: head.source_qpn,
                service_level: head.service_level,
                path_bits: head.path_bits,
                pkey: self.has(mark::PKEY).then_some(head.pkey),
                immediate: self.has(mark::IMMEDIATE).then_some(head.immediate),
            };
            let grh = self.wqe.first_chunk().filter(|_| self.has(mark::GRH));
            Kind::Receive(arrival, grh.map(Grh::from_bytes))
        } else {
            let request = WorkRequest {
                wr_id: head.wr_id,
                wr_type: head.wr_type,
                send_opt: head.send_opt,
                immediate_data: head.immediate,
            };
            let wqe = self.wqe.get(..head.wqe_len.into()).unwrap_or(&self.wqe);
            Kind::Send(request, Wqe(wqe))
        }
    }

    /// The payload.
    pub fn payload(&self) -> &[u8] {
        let all = &self.payload.0;
        all.get(..self.head.payload_len.into()).unwrap_or(all)
    }

    /// The payload as a MAD, padded with zeros, if it has at least a MAD's common header.
    #[inline]
    pub fn mad(&self) -> Option<&Mad> {
        (usize::from(self.head.payload_len) >= MAD_HEADER_LEN).then_some(&self.payload)
    }

    /// Overwrites the management keys in the payload.
    pub fn mask_keys(&mut self) {
        self.payload.mask_keys();
    }

    /// The LID at the other end.
    pub fn peer_lid(&self) -> Option<u16> {
        match self.kind() {
            Kind::Send(_, wqe) => Some(wqe.rlid()),
            Kind::Receive(arrival, _) => Some(arrival.source_lid),
            Kind::Failed(_) | Kind::Event(_) => None,
        }
    }

    /// The source and the destination LID of [`Self::wire_header`].
    #[inline(never)]
    pub fn lids(&self) -> Option<(u16, u16)> {
        let lrh = self.wire_header()?.lrh;
        Some((lrh.source_lid, lrh.destination_lid))
    }

    /// The headers as on the wire. A sent packet's source LID includes the base
    /// LID, which the card adds. For a received packet, what the CQE lacks has
    /// its usual value: PSN 0, the QP's lane and Q_Key, the port's own LID.
    pub fn wire_header(&self) -> Option<UdHeader> {
        match self.kind() {
            Kind::Send(_, wqe) => {
                let mut header = wqe.header()?;
                if !wqe.keeps_source_lid() {
                    header.lrh.source_lid |= self.head.lid;
                }
                Some(header)
            }
            Kind::Receive(arrival, grh) => self.rebuild_header(&arrival, grh),
            Kind::Failed(_) | Kind::Event(_) => None,
        }
    }

    fn rebuild_header(&self, arrival: &Arrival, grh: Option<Grh>) -> Option<UdHeader> {
        let management = self.head.qp == 0;
        let address = UdAddress {
            virtual_lane: if management { MANAGEMENT_VL } else { 0 },
            service_level: arrival.service_level,
            destination_lid: match arrival.source_lid {
                PERMISSIVE_LID => PERMISSIVE_LID,
                _ => self.head.lid | u16::from(arrival.path_bits),
            },
            source_lid: arrival.source_lid,
            global: grh.map(|_| Default::default()),
            pkey: arrival.pkey.unwrap_or(DEFAULT_PKEY),
            destination_qpn: self.head.qp.into(),
            qkey: if management { 0 } else { GSI_QKEY },
            source_qpn: arrival.source_qpn,
            immediate: arrival.immediate,
            ..UdAddress::default()
        };
        let header = UdHeader::build(&address, self.payload().len()).ok()?;
        Some(UdHeader { grh, ..header })
    }

    /// Writes the whole packet, from [`Self::wire_header`] through a correct
    /// ICRC, and returns it. A failed completion or an event has none.
    pub fn write_packet<'a>(&self, buffer: &'a mut [u8; Self::MAX_PACKET]) -> Option<&'a [u8]> {
        let len = self.wire_header()?.pack_packet(self.payload(), buffer);
        buffer.get(..len.ok()?)
    }
}

pub(crate) const MAD_HEADER_LEN: usize = 24;
const DEFAULT_PKEY: u16 = 0xffff;
