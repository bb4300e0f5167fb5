//! Unreliable-datagram packets as they are on a cable (InfiniBand Architecture, 5.2).

use crate::{
    Datagram,
    mad::{MAD_SIZE, field, put, word},
};

const LRH: usize = 8;
const GRH: usize = 40;
const BTH: usize = 12;
const DETH: usize = 8;
const IMMEDIATE: usize = 4;
const ICRC: usize = 4;
const LOCAL_PACKET: usize = LRH + BTH + DETH + MAD_SIZE + ICRC;

const NEXT_IS_BTH: u8 = 2;
const NEXT_IS_GRH: u8 = 3;
const UD_SEND: u8 = 0x64;
const UD_SEND_WITH_IMMEDIATE: u8 = 0x65;
const MANAGEMENT_VL: u8 = 15;
const GSI_QKEY: u32 = 0x8001_0000;

/// What a packet carries and ibsim does not.
#[derive(Clone, Copy)]
pub struct Service {
    level: u8,
    pkey: u16,
}

impl Default for Service {
    fn default() -> Self {
        Self {
            level: 0,
            pkey: 0xffff,
        }
    }
}

/// Takes the MAD out of a packet, unless a real destination would drop it.
pub fn unpack(packet: &[u8]) -> Option<(Datagram, Service)> {
    let bth = match packet.get(1)? & 3 {
        NEXT_IS_BTH => LRH,
        NEXT_IS_GRH => LRH + GRH,
        _ => return None,
    };
    let deth = bth + BTH;
    let payload = match *packet.get(bth)? {
        UD_SEND => deth + DETH,
        UD_SEND_WITH_IMMEDIATE => deth + DETH + IMMEDIATE,
        _ => return None,
    };
    let mad = *packet.get(payload..)?.first_chunk()?;
    let long = |offset| u32::from_be_bytes(field(packet, offset));
    let dest_qp = long(bth + 4) & 0xff_ffff;
    let on_management_lane = packet[0] >> 4 == MANAGEMENT_VL;
    if on_management_lane != (dest_qp == 0) || (dest_qp == 1 && long(deth) != GSI_QKEY) {
        return None;
    }
    let datagram = Datagram {
        dlid: word(packet, 2),
        slid: word(packet, 6),
        dest_qp,
        source_qp: long(deth + 4) & 0xff_ffff,
        timed_out: false,
        mad,
    };
    let service = Service {
        level: packet[1] >> 4,
        pkey: word(packet, bth + 2),
    };
    Some((datagram, service))
}

/// Builds the packet, from the LRH to an ICRC of zero.
pub fn pack(datagram: &Datagram, service: Service) -> [u8; LOCAL_PACKET] {
    let (lane, qkey) = match datagram.dest_qp {
        0 => (MANAGEMENT_VL, 0),
        _ => (0, GSI_QKEY),
    };
    let mut packet = [0; LOCAL_PACKET];
    packet[0] = lane << 4;
    packet[1] = service.level << 4 | NEXT_IS_BTH;
    put(&mut packet, 2, &datagram.dlid.to_be_bytes());
    put(&mut packet, 4, &(LOCAL_PACKET as u16 / 4).to_be_bytes());
    put(&mut packet, 6, &datagram.slid.to_be_bytes());
    packet[LRH] = UD_SEND;
    put(&mut packet, LRH + 2, &service.pkey.to_be_bytes());
    put(&mut packet, LRH + 4, &datagram.dest_qp.to_be_bytes());
    put(&mut packet, LRH + BTH, &qkey.to_be_bytes());
    put(
        &mut packet,
        LRH + BTH + 4,
        &datagram.source_qp.to_be_bytes(),
    );
    put(&mut packet, LRH + BTH + DETH, &datagram.mad);
    packet
}
