//! All the headers of one unreliable datagram: built, packed and parsed.

use crate::{Bth, Deth, Gid, Grh, ICRC_LEN, Lrh, icrc};

const IMMEDIATE_LEN: usize = 4;

/// Why headers could not be built, packed or parsed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum WireError {
    /// The payload exceeds [`UdHeader::MAX_PAYLOAD`].
    #[error("a payload of {0} bytes exceeds the largest MTU")]
    PayloadTooLong(usize),
    /// The caller's buffer is too small.
    #[error("the buffer must hold {0} bytes")]
    BufferTooSmall(usize),
    /// The bytes end inside the named part.
    #[error("the packet ends inside its {0}")]
    Truncated(&'static str),
    /// The LRH or GRH announces something other than an InfiniBand transport.
    #[error("next header {0:#x} is not an InfiniBand transport")]
    RawPacket(u8),
    /// The BTH holds another transport's opcode.
    #[error("opcode {0:#x} is not an unreliable datagram")]
    NotDatagram(u8),
    /// The LRH's packet length is less than the headers need.
    #[error("a packet length of {0} words is less than the headers need")]
    LengthTooSmall(u16),
}

/// The fields of a GRH that the sender chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct GlobalRoute {
    /// Traffic class.
    pub traffic_class: u8,
    /// Flow label, 20 bits.
    pub flow_label: u32,
    /// Hop limit.
    pub hop_limit: u8,
    /// Source GID.
    pub source_gid: Gid,
    /// Destination GID.
    pub destination_gid: Gid,
}

/// What the sender of a datagram chooses. [`UdHeader::build`] derives the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UdAddress {
    /// Virtual lane.
    pub virtual_lane: u8,
    /// Service level.
    pub service_level: u8,
    /// Destination LID.
    pub destination_lid: u16,
    /// Source LID, as the header is to hold it.
    pub source_lid: u16,
    /// Present if the packet is to have a GRH.
    pub global: Option<GlobalRoute>,
    /// The receiver is asked to raise an event.
    pub solicited_event: bool,
    /// The partition key's value.
    pub pkey: u16,
    /// Destination QP.
    pub destination_qpn: u32,
    /// Packet sequence number; its low 24 bits are sent.
    pub psn: u32,
    /// Queue key.
    pub qkey: u32,
    /// Source QP.
    pub source_qpn: u32,
    /// Immediate data, in host order.
    pub immediate: Option<u32>,
}

/// The headers of an unreliable datagram.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct UdHeader {
    /// Local route header.
    pub lrh: Lrh,
    /// Global route header.
    pub grh: Option<Grh>,
    /// Base transport header.
    pub bth: Bth,
    /// Datagram header.
    pub deth: Deth,
    /// Immediate data, in host order.
    pub immediate: Option<u32>,
}

impl UdHeader {
    /// Bytes of the longest headers: with a GRH and immediate data.
    pub const MAX_LEN: usize = Lrh::LEN + Grh::LEN + Bth::LEN + Deth::LEN + IMMEDIATE_LEN;
    /// The largest MTU.
    pub const MAX_PAYLOAD: usize = 4096;

    /// Builds the headers for a payload of `payload_len` bytes, deriving both
    /// lengths, the next-header fields, the opcode and the pad count.
    #[inline(always)]
    pub fn build(address: &UdAddress, payload_len: usize) -> Result<Self, WireError> {
        if payload_len > Self::MAX_PAYLOAD {
            return Err(WireError::PayloadTooLong(payload_len));
        }
        let (opcode, immediate_len) = match address.immediate {
            Some(_) => (Bth::UD_SEND_IMMEDIATE, IMMEDIATE_LEN),
            None => (Bth::UD_SEND, 0),
        };
        let (link_next_header, grh_len) = match address.global {
            Some(_) => (Lrh::NEXT_GRH, Grh::LEN),
            None => (Lrh::NEXT_BTH, 0),
        };
        let padded_len = payload_len.next_multiple_of(4);
        let transport_len = Bth::LEN + Deth::LEN + immediate_len + padded_len + ICRC_LEN;
        Ok(Self {
            lrh: Lrh {
                virtual_lane: address.virtual_lane,
                link_version: 0,
                service_level: address.service_level,
                link_next_header,
                destination_lid: address.destination_lid,
                packet_length: ((Lrh::LEN + grh_len + transport_len) / 4) as u16,
                source_lid: address.source_lid,
            },
            grh: address.global.map(|route| Grh {
                ip_version: Grh::IP_VERSION,
                traffic_class: route.traffic_class,
                flow_label: route.flow_label,
                payload_length: transport_len as u16,
                next_header: Grh::NEXT_BTH,
                hop_limit: route.hop_limit,
                source_gid: route.source_gid,
                destination_gid: route.destination_gid,
            }),
            bth: Bth {
                opcode,
                solicited_event: address.solicited_event,
                pad_count: (padded_len - payload_len) as u8,
                pkey: address.pkey,
                destination_qpn: address.destination_qpn,
                psn: address.psn & crate::MASK_24_BITS,
                ..Bth::default()
            },
            deth: Deth {
                qkey: address.qkey,
                source_qpn: address.source_qpn,
            },
            immediate: address.immediate,
        })
    }

    /// Bytes that the headers take on the wire: 28, 32, 68 or 72.
    #[inline(always)]
    pub fn packed_len(&self) -> usize {
        let grh_len = self.grh.map_or(0, |_| Grh::LEN);
        let immediate_len = self.immediate.map_or(0, |_| IMMEDIATE_LEN);
        Lrh::LEN + grh_len + Bth::LEN + Deth::LEN + immediate_len
    }

    /// The headers as host-order words, of which `packed_len() / 4` count.
    #[inline(always)]
    pub fn to_words(&self) -> [u32; Self::MAX_LEN / 4] {
        let [l0, l1] = self.lrh.to_words();
        let [b0, b1, b2] = self.bth.to_words();
        let [d0, d1] = self.deth.to_words();
        let imm = self.immediate.unwrap_or(0);
        match self.grh.as_ref().map(Grh::to_words) {
            Some([g0, g1, g2, g3, g4, g5, g6, g7, g8, g9]) => [
                l0, l1, g0, g1, g2, g3, g4, g5, g6, g7, g8, g9, b0, b1, b2, d0, d1, imm,
            ],
            None => [
                l0, l1, b0, b1, b2, d0, d1, imm, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0,
            ],
        }
    }

    /// Writes the headers to the start of `buffer` and returns their length.
    #[inline]
    pub fn pack(&self, buffer: &mut [u8]) -> Result<usize, WireError> {
        let len = self.packed_len();
        let place = buffer
            .get_mut(..len)
            .ok_or(WireError::BufferTooSmall(len))?;
        for (bytes, word) in place.as_chunks_mut().0.iter_mut().zip(self.to_words()) {
            *bytes = word.to_be_bytes();
        }
        Ok(len)
    }

    /// Writes a whole packet (headers, payload, padding and ICRC) to the start
    /// of `buffer` and returns its length.
    pub fn pack_packet(&self, payload: &[u8], buffer: &mut [u8]) -> Result<usize, WireError> {
        let len = self.packed_len() + payload.len().next_multiple_of(4) + ICRC_LEN;
        let (covered, checksum) = buffer
            .get_mut(..len)
            .and_then(<[u8]>::split_last_chunk_mut)
            .ok_or(WireError::BufferTooSmall(len))?;
        let header_len = self.pack(covered)?;
        let padded = payload.iter().copied().chain(core::iter::repeat(0));
        for (place, byte) in covered.iter_mut().skip(header_len).zip(padded) {
            *place = byte;
        }
        *checksum = icrc(covered);
        Ok(len)
    }

    /// Reads the headers at the start of `bytes` and returns all that follows them.
    #[inline]
    pub fn parse(bytes: &[u8]) -> Result<(Self, &[u8]), WireError> {
        let mut rest = bytes;
        let lrh = Lrh::from_bytes(take(&mut rest, "LRH")?);
        let grh = match lrh.link_next_header {
            Lrh::NEXT_BTH => None,
            Lrh::NEXT_GRH => Some(Grh::from_bytes(take(&mut rest, "GRH")?)),
            other => return Err(WireError::RawPacket(other)),
        };
        if let Some(grh) = grh.filter(|grh| grh.next_header != Grh::NEXT_BTH) {
            return Err(WireError::RawPacket(grh.next_header));
        }
        Self::parse_transport(lrh, grh, rest)
    }

    /// Like [`Self::parse`], for bytes that start at the BTH. RoCE has no LRH of its own.
    #[inline(always)]
    pub fn parse_transport(
        lrh: Lrh,
        grh: Option<Grh>,
        mut rest: &[u8],
    ) -> Result<(Self, &[u8]), WireError> {
        let bth = Bth::from_bytes(take(&mut rest, "BTH")?);
        if !matches!(bth.opcode, Bth::UD_SEND | Bth::UD_SEND_IMMEDIATE) {
            return Err(WireError::NotDatagram(bth.opcode));
        }
        let deth = Deth::from_bytes(take(&mut rest, "DETH")?);
        let immediate = match bth.opcode {
            Bth::UD_SEND => None,
            _ => Some(u32::from_be_bytes(*take(&mut rest, "immediate data")?)),
        };
        let header = Self {
            lrh,
            grh,
            bth,
            deth,
            immediate,
        };
        Ok((header, rest))
    }

    /// Bytes of payload that the LRH's length and the BTH's pad count announce.
    #[inline]
    pub fn payload_len(&self) -> Result<usize, WireError> {
        let overhead = self.packed_len() + usize::from(self.bth.pad_count) + ICRC_LEN;
        (usize::from(self.lrh.packet_length) * 4)
            .checked_sub(overhead)
            .ok_or(WireError::LengthTooSmall(self.lrh.packet_length))
    }
}

fn take<'a, const N: usize>(
    bytes: &mut &'a [u8],
    part: &'static str,
) -> Result<&'a [u8; N], WireError> {
    let (taken, rest) = bytes
        .split_first_chunk()
        .ok_or(WireError::Truncated(part))?;
    *bytes = rest;
    Ok(taken)
}

/// A datagram, split into headers and payload.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct UdPacket<'a> {
    /// The headers.
    pub header: UdHeader,
    /// The payload, without padding or checksums.
    pub payload: &'a [u8],
}

impl<'a> UdPacket<'a> {
    /// Splits a packet. Whatever follows the payload (padding, ICRC, VCRC) is
    /// ignored and may be absent.
    #[inline]
    pub fn parse(bytes: &'a [u8]) -> Result<Self, WireError> {
        let (header, rest) = UdHeader::parse(bytes)?;
        let payload = rest
            .get(..header.payload_len()?)
            .ok_or(WireError::Truncated("payload"))?;
        Ok(Self { header, payload })
    }
}
