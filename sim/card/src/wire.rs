//! The headers of an unreliable datagram, and its invariant CRC.

use crate::be::{field, get16, get32, put16};

pub const LRH: usize = 8;
pub const GRH: usize = 40;
pub const ICRC: usize = 4;
pub const MAD: usize = 256;
pub const PERMISSIVE_LID: u16 = 0xffff;
pub const MULTICAST_QP: u32 = 0xff_ffff;
const BTH_AND_DETH: usize = 20;
const SEND: u8 = 0x64;
const SEND_WITH_IMMEDIATE: u8 = 0x65;

pub fn is_multicast(lid: u16) -> bool {
    (0xc000..PERMISSIVE_LID).contains(&lid)
}

fn has_grh(packet: &[u8]) -> bool {
    packet[1] & 3 == 3
}

fn bth_offset(packet: &[u8]) -> usize {
    if has_grh(packet) { LRH + GRH } else { LRH }
}

/// The CRC of everything before the last four bytes, with the bits that switches and routers may
/// change set to ones.
fn icrc(packet: &[u8]) -> Option<[u8; ICRC]> {
    let covered = packet
        .get(..packet.len().checked_sub(ICRC)?)
        .filter(|bytes| bytes.len() >= LRH)?;
    let bth = bth_offset(covered);
    let mut masked = [0; LRH + GRH + 5];
    let masked = &mut masked[..bth + 5];
    masked.copy_from_slice(covered.get(..bth + 5)?);
    masked[0] |= 0xf0;
    if has_grh(covered) {
        masked[..LRH].fill(0xff);
        masked[LRH] |= 0x0f;
        masked[LRH + 1..LRH + 4].fill(0xff);
        masked[LRH + 7] = 0xff;
    }
    masked[bth + 4] = 0xff;
    let mut crc = crc32fast::Hasher::new();
    crc.update(masked);
    crc.update(&covered[bth + 5..]);
    Some(crc.finalize().to_le_bytes())
}

/// Writes a packet's ICRC into its last four bytes. A packet too short to have headers is left as
/// it is.
pub fn seal(packet: &mut [u8]) {
    if let (Some(crc), Some(slot)) = (icrc(packet), packet.last_chunk_mut()) {
        *slot = crc;
    }
}

pub fn is_sealed(packet: &[u8]) -> bool {
    icrc(packet).is_some_and(|crc| packet.ends_with(&crc))
}

/// A well-formed datagram.
#[derive(Clone, Copy, Default)]
pub struct Datagram<'a> {
    pub vl: u8,
    pub sl: u8,
    pub dlid: u16,
    pub slid: u16,
    pub grh: Option<&'a [u8]>,
    pub solicited: bool,
    pub pkey: u16,
    pub dest_qp: u32,
    pub qkey: u32,
    pub source_qp: u32,
    pub immediate: Option<u32>,
    pub payload: &'a [u8],
}

impl<'a> Datagram<'a> {
    /// The destination GID, if there is a GRH.
    pub fn dgid(&self) -> Option<&'a [u8; 16]> {
        self.grh?.last_chunk()
    }

    /// Builds the packet, with its lengths, its pad and its ICRC.
    pub fn write(&self, psn: u32, packet: &mut Vec<u8>) {
        let pad = self.payload.len().wrapping_neg() % 4;
        let next_header = 2 + u8::from(self.grh.is_some());
        let opcode = self.immediate.map_or(SEND, |_| SEND_WITH_IMMEDIATE);
        // Real adapters set the migration bit on data packets, and not on those of QP0 and QP1.
        let flags = u8::from(self.solicited) << 7 | u8::from(self.source_qp > 1) << 6;
        packet.clear();
        packet.extend([self.vl << 4, self.sl << 4 | next_header]);
        packet.extend(
            [self.dlid, 0, self.slid]
                .map(u16::to_be_bytes)
                .as_flattened(),
        );
        packet.extend(self.grh.unwrap_or_default());
        packet.extend([opcode, flags | (pad as u8) << 4]);
        packet.extend(self.pkey.to_be_bytes());
        let words = [self.dest_qp, psn, self.qkey, self.source_qp];
        packet.extend(
            words
                .into_iter()
                .chain(self.immediate)
                .flat_map(u32::to_be_bytes),
        );
        packet.extend(self.payload);
        let length = packet.len() + pad + ICRC;
        packet.resize(length, 0);
        put16(packet, 4, (length / 4) as u16);
        if self.grh.is_some() {
            put16(packet, LRH + 4, (length - LRH - GRH) as u16);
        }
        seal(packet);
    }

    /// Reads a packet from its LRH through its ICRC, or says what is wrong with it.
    pub fn parse(packet: &'a [u8]) -> Result<Self, String> {
        let length = packet.len();
        if length < LRH || length < bth_offset(packet) + BTH_AND_DETH + ICRC {
            return Err(format!("{length} bytes are too few for the headers"));
        }
        if packet[0] & 0xf != 0 || packet[1] & 2 == 0 {
            return Err(format!(
                "the LRH starts {:04x}: bad version or next header",
                get16(packet, 0)
            ));
        }
        let words = field(packet, 4, 26, 16) as usize;
        if words * 4 != length {
            return Err(format!("the LRH gives {words} words for {length} bytes"));
        }
        let grh = has_grh(packet).then(|| &packet[LRH..LRH + GRH]);
        if let Some(grh) = grh
            && (grh[0] >> 4 != 6
                || grh[6] != 0x1b
                || usize::from(get16(grh, 4)) != length - LRH - GRH)
        {
            return Err(format!(
                "the GRH starts {:02x?}: bad version, length or next header",
                &grh[..8]
            ));
        }
        let transport = &packet[bth_offset(packet)..length - ICRC];
        let headers = match transport[0] {
            SEND => BTH_AND_DETH,
            SEND_WITH_IMMEDIATE => BTH_AND_DETH + 4,
            opcode => return Err(format!("BTH opcode {opcode:#x} is no datagram")),
        };
        let pad = field(transport, 0, 21, 20) as usize;
        let payload = transport
            .get(headers..transport.len() - pad)
            .ok_or_else(|| format!("{length} bytes are too few for the immediate and the pad"))?;
        Ok(Self {
            vl: packet[0] >> 4,
            sl: packet[1] >> 4,
            dlid: get16(packet, 2),
            slid: get16(packet, 6),
            grh,
            solicited: transport[1] & 0x80 != 0,
            pkey: get16(transport, 2),
            dest_qp: field(transport, 4, 23, 0),
            qkey: get32(transport, 12),
            source_qp: field(transport, 16, 23, 0),
            immediate: (headers > BTH_AND_DETH).then(|| get32(transport, BTH_AND_DETH)),
            payload,
        })
    }
}
