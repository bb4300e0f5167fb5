//! Turns a send WQE of the MLX transport into a packet.

use super::{
    qp::Qp,
    region::{Access, Segment},
};
use crate::{
    Card, Host,
    be::{field, get16, get32, put16},
    command::limits,
    dma,
    rule::Checked,
    wire::{self, Datagram, ICRC, LRH},
};

/// The card reads a ring in pieces of this many bytes.
pub const PIECE: u32 = 64;
const OPCODE_SEND: u32 = 0x0a;
const INLINE: u32 = 1 << 31;
const VL15: u32 = 1 << 17;
const OWN_SOURCE_LID: u32 = 1 << 16;
const OWN_ICRC: u32 = 1 << 4;
const SIGNALLED: u32 = 3 << 2;
const FORCE_LOOPBACK: u32 = 1;
/// The longest headers and the largest MTU.
const LONGEST_PACKET: usize = 72 + 4096 + ICRC;

pub struct Wqe {
    bytes: [u8; limits::SEND_WQE_BYTES as usize],
    length: usize,
}

impl Wqe {
    pub fn read(host: &mut dyn Host, qp: &Qp, count: u32) -> Checked<Self> {
        let address = qp.address(&qp.send, count);
        let length = 16 * (dma::read_word(host, "a send ring", address + 4)? & 0x3f);
        require!(
            (32..=qp.send.stride).contains(&length),
            WqeFormat,
            "{length} bytes, with a stride of {}",
            qp.send.stride
        );
        let mut wqe = Self {
            bytes: [0; _],
            length: length as usize,
        };
        dma::read(host, "a send ring", address, &mut wqe.bytes[..wqe.length])?;
        Ok(wqe)
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[..self.length]
    }

    fn has(&self, flag: u32) -> bool {
        get32(&self.bytes, 0x08) & flag != 0
    }

    pub fn is_signalled(&self) -> bool {
        self.has(SIGNALLED)
    }

    pub fn forces_loopback(&self) -> bool {
        self.has(FORCE_LOOPBACK)
    }

    fn check_against(&self, special: u8, datagram: &Datagram<'_>) -> Checked {
        let Datagram {
            vl,
            sl,
            dlid,
            source_qp,
            dest_qp,
            ..
        } = *datagram;
        let (is_qp0, flag) = (special == 0, self.has(VL15));
        require!(
            flag == is_qp0,
            MlxSegment,
            "the VL15 bit is {} on QP{special}",
            u8::from(flag)
        );
        let (segment_sl, segment_dlid) =
            (field(&self.bytes, 0x08, 11, 8), get16(&self.bytes, 0x0c));
        require!(
            segment_sl == sl.into(),
            MlxSegment,
            "SL {segment_sl}, with {sl} in the LRH"
        );
        require!(
            segment_dlid == dlid,
            MlxSegment,
            "LID {segment_dlid:#x}, with {dlid:#x} in the LRH"
        );
        require!((vl == 15) == is_qp0, PacketHeader, "VL {vl} on QP{special}");
        require!(
            source_qp == special.into(),
            PacketHeader,
            "source QP {source_qp:#x} on QP{special}"
        );
        require!(
            !is_qp0 || dest_qp == 0,
            PacketHeader,
            "QP0 sends to QP {dest_qp:#x}"
        );
        Ok(())
    }
}

impl Card {
    pub(super) fn build_packet(
        &self,
        host: &mut dyn Host,
        qp: &Qp,
        special: u8,
        wqe: &Wqe,
        packet: &mut Vec<u8>,
    ) -> Checked {
        let opcode = field(wqe.bytes(), 0, 4, 0);
        require!(opcode == OPCODE_SEND, WqeFormat, "opcode {opcode:#x}");
        packet.clear();
        self.gather(host, qp, wqe.bytes(), 16, LONGEST_PACKET, packet)?;
        require!(
            packet.len() >= LRH + ICRC,
            PacketHeader,
            "a packet of {} bytes",
            packet.len()
        );
        // No driver supplies the pad that the BTH counts, so the card must.
        let end = packet.len() - ICRC;
        packet.splice(end..end, std::iter::repeat_n(0, end.wrapping_neg() % 4));
        if !wqe.has(OWN_SOURCE_LID) {
            let source = self.ports[qp.port].source_lid(get16(packet, 6));
            put16(packet, 6, source);
        }
        if !wqe.has(OWN_ICRC) {
            wire::seal(packet);
        }
        let datagram =
            Datagram::parse(packet).map_err(|fault| violation!(PacketHeader, "{fault}"))?;
        wqe.check_against(special, &datagram)
    }

    /// Appends the bytes of the segments from `offset` on, which may come to `longest`.
    pub(super) fn gather(
        &self,
        host: &mut dyn Host,
        qp: &Qp,
        wqe: &[u8],
        mut offset: usize,
        longest: usize,
        packet: &mut Vec<u8>,
    ) -> Checked {
        while offset < wqe.len() {
            let word = get32(wqe, offset);
            require!(
                word != u32::MAX,
                WqeFormat,
                "the segment at {offset:#x} is still stamped"
            );
            let length = (word & !INLINE) as usize;
            require!(
                packet.len() + length <= longest,
                MessageLength,
                "a segment of {length} bytes at {offset:#x} passes the limit of {longest}"
            );
            if word & INLINE != 0 {
                let end = offset + 4 + length;
                let limit = (offset + 1).next_multiple_of(PIECE as usize).min(wqe.len());
                require!(
                    end <= limit,
                    WqeFormat,
                    "the inline segment at {offset:#x} ends at {end:#x}, beyond {limit:#x}"
                );
                packet.extend_from_slice(&wqe[offset + 4..end]);
                offset = end.next_multiple_of(16);
            } else {
                // To the card, a byte count of 0 means 2 GiB.
                require!(
                    length != 0,
                    WqeFormat,
                    "the data segment at {offset:#x} has a byte count of 0"
                );
                let start = packet.len();
                packet.resize(start + length, 0);
                self.access(
                    host,
                    qp,
                    Segment::parse(&wqe[offset..]),
                    Access::Read,
                    |host, address, piece| {
                        dma::read(host, "a send buffer", address, &mut packet[start..][piece])
                    },
                )?;
                offset += 16;
            }
        }
        Ok(())
    }
}
