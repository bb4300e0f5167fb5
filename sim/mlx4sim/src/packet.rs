//! Packets to put on a card's receive side.

use ib_mad::{Mad, PERMISSIVE_LID};
pub use ib_wire::GSI_QKEY;
use ib_wire::{ICRC_LEN, MANAGEMENT_VL, UdAddress, UdHeader};

const DEFAULT_PKEY: u16 = 0xffff;

/// The usual header fields for a MAD of this class. A directed route ignores both LIDs.
pub fn address(mad: &Mad, source_lid: u16, destination_lid: u16) -> UdAddress {
    let lid = |lid| {
        if mad.is_directed() {
            PERMISSIVE_LID
        } else {
            lid
        }
    };
    let (virtual_lane, qp, qkey) = if mad.is_smp() {
        (MANAGEMENT_VL, 0, 0)
    } else {
        (0, 1, GSI_QKEY)
    };
    UdAddress {
        virtual_lane,
        source_lid: lid(source_lid),
        destination_lid: lid(destination_lid),
        pkey: DEFAULT_PKEY,
        source_qpn: qp,
        destination_qpn: qp,
        qkey,
        ..UdAddress::default()
    }
}

/// The whole packet, with its ICRC. Panics if a field or the payload is too large for the headers.
pub fn build(address: &UdAddress, payload: &[u8]) -> Vec<u8> {
    let mut packet = vec![0; UdHeader::MAX_LEN + payload.len().next_multiple_of(4) + ICRC_LEN];
    let length = UdHeader::build(address, payload.len())
        .and_then(|header| header.pack_packet(payload, &mut packet))
        .expect("the packet does not fit its headers");
    packet.truncate(length);
    packet
}
