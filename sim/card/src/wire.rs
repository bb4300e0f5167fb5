//! The headers of an unreliable datagram, and its invariant CRC.

use crate::be::{field, get16, get32};

pub const LRH: usize = 8;
pub const GRH: usize = 40;
pub const ICRC: usize = 4;
pub const MAD: usize = 256;
pub const PERMISSIVE_LID: u16 = 0xffff;
const BTH_AND_DETH: usize = 20;
const SEND: u8 = 0x64;
const SEND_WITH_IMMEDIATE: u8 = 0x65;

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
