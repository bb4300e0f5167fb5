//! The invariant CRC: CRC-32 of a packet, with ones in place of the fields
//! that switches and routers may change.

use crc::{CRC_32_ISO_HDLC, Crc};

use crate::{Grh, Lrh};

/// Bytes of the invariant CRC.
pub const ICRC_LEN: usize = 4;

static CRC32: Crc<u32> = Crc::<u32>::new(&CRC_32_ISO_HDLC);

/// The virtual lane, and the BTH's reserved byte.
const LOCAL_VARIANT_BITS: [u8; Lrh::LEN + 5] = [0xf0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff];

const GLOBAL_VARIANT_BITS: [u8; Lrh::LEN + Grh::LEN + 5] = [
    0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, // the whole LRH
    0x0f, 0xff, 0xff, 0xff, 0, 0, 0, 0xff, // traffic class, flow label, hop limit
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, // source GID
    0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, // destination GID
    0, 0, 0, 0, 0xff, // the BTH's reserved byte
];

/// The ICRC, in wire order, of a packet given from its LRH through its padding.
pub fn icrc(packet: &[u8]) -> [u8; ICRC_LEN] {
    let next_header = packet
        .first_chunk()
        .map(|lrh| Lrh::from_bytes(lrh).link_next_header);
    let variant_bits: &[u8] = match next_header {
        Some(Lrh::NEXT_GRH) => &GLOBAL_VARIANT_BITS,
        _ => &LOCAL_VARIANT_BITS,
    };
    let mut digest = CRC32.digest();
    for (byte, ones) in packet.iter().zip(variant_bits) {
        digest.update(&[byte | ones]);
    }
    digest.update(packet.get(variant_bits.len()..).unwrap_or_default());
    digest.finalize().to_le_bytes()
}
