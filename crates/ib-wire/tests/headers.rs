//! The headers against Linux's packets, the specification's layouts and zlib's CRC.

use ib_wire::{
    GSI_QKEY, GlobalRoute, MANAGEMENT_VL, PERMISSIVE_LID, UdAddress, UdHeader, UdPacket, WireError,
    icrc,
};
use proptest::prelude::*;

const LINUX_CAPTURE: &[u8] = include_bytes!("../../../tests/data/linux-mlx4-tx.pcap");

fn hex(text: &str) -> Vec<u8> {
    let digits = text.replace(' ', "");
    let byte = |at| u8::from_str_radix(&digits[at..at + 2], 16).unwrap();
    (0..digits.len()).step_by(2).map(byte).collect()
}

fn packed(address: &UdAddress, payload: &[u8]) -> Vec<u8> {
    let header = UdHeader::build(address, payload.len()).unwrap();
    let mut packet = vec![0xee; 4200];
    let len = header.pack_packet(payload, &mut packet).unwrap();
    packet.truncate(len);
    packet
}

fn directed(psn: u32) -> UdAddress {
    UdAddress {
        virtual_lane: MANAGEMENT_VL,
        destination_lid: PERMISSIVE_LID,
        source_lid: PERMISSIVE_LID,
        pkey: 0xffff,
        psn,
        ..UdAddress::default()
    }
}

fn general(destination_lid: u16, psn: u32) -> UdAddress {
    UdAddress {
        destination_lid,
        pkey: 0xffff,
        destination_qpn: 1,
        psn,
        qkey: GSI_QKEY,
        source_qpn: 1,
        ..UdAddress::default()
    }
}

fn routed() -> UdAddress {
    UdAddress {
        service_level: 4,
        global: Some(GlobalRoute {
            traffic_class: 0x43,
            flow_label: 0xf4ca1,
            hop_limit: 0x83,
            source_gid: 0xfe80_0000_0000_0000_0002_c903_0000_0101_u128.to_be_bytes(),
            destination_gid: 0xfe80_0000_0000_0000_0002_c903_0000_0201_u128.to_be_bytes(),
        }),
        ..general(5, 0x10)
    }
}

#[test]
fn the_builder_reproduces_the_headers_that_linux_sent() {
    // A pcap header, then records of a pcap header, an ERF header and a 290-byte packet.
    let packets = LINUX_CAPTURE[24..].chunks(16 + 16 + 290);
    let addresses: Vec<_> = ((0..72).map(directed))
        .chain((0..2).map(|psn| general(2, psn)))
        .collect();
    assert_eq!(packets.len(), addresses.len());
    for (record, address) in packets.zip(&addresses) {
        let linux = &record[32..];
        let header = UdHeader::build(address, 256).unwrap();
        let mut ours = [0; 28];
        assert_eq!(header.pack(&mut ours), Ok(28));
        assert_eq!(ours, linux[..28]);
        let payload = &linux[28..284];
        assert_eq!(UdPacket::parse(linux), Ok(UdPacket { header, payload }));
    }
}

#[test]
fn a_grh_and_an_immediate_count_in_both_lengths() {
    let address = UdAddress {
        immediate: Some(0xdead_beef),
        solicited_event: true,
        ..routed()
    };
    let expected = hex("00430005 00530000 643f4ca1 011c1b83 \
        fe800000 00000000 0002c903 00000101 fe800000 00000000 0002c903 00000201 \
        65b0ffff 00000001 00000010 80010000 00000001 deadbeef");
    assert_eq!(packed(&address, &[0; 253])[..72], expected);
}

/// The values are zlib's CRC-32 of each packet with its variant bits set by hand.
#[test]
fn the_icrc_equals_zlibs() {
    let payload = [1, 2, 3, 4];
    assert_eq!(packed(&directed(7), &payload)[32..], hex("e1666b3d"));
    assert_eq!(packed(&routed(), &payload)[72..], hex("770c1312"));
}

#[test]
fn the_icrc_ignores_exactly_the_variant_bits() {
    let local = hex("f0000000 00000000 00000000 ff");
    let global = format!("ffffffff ffffffff 0fffffff 000000ff {} ff", "00".repeat(36));
    for (address, variant) in [(directed(7), local), (routed(), hex(&global))] {
        let packet = packed(&address, &[9; 8]);
        let covered = &packet[..packet.len() - 4];
        // Bits 8 and 9 choose between the two rules.
        for bit in (0..covered.len() * 8).filter(|bit| !matches!(bit, 8 | 9)) {
            let (index, mask) = (bit / 8, 1 << (bit % 8));
            let mut changed = covered.to_vec();
            changed[index] ^= mask;
            let is_variant = variant.get(index).is_some_and(|byte| byte & mask != 0);
            assert_eq!(icrc(&changed) == icrc(covered), is_variant, "bit {bit}");
        }
    }
}

#[test]
fn each_error_names_its_cause() {
    let good = packed(&routed(), &[0; 256]);
    let changed = |index: usize, byte: u8| {
        let mut packet = good.clone();
        packet[index] = byte;
        UdPacket::parse(&packet).unwrap_err()
    };
    assert_eq!(changed(1, 0x41), WireError::RawPacket(1));
    assert_eq!(changed(14, 0x11), WireError::RawPacket(0x11));
    assert_eq!(changed(48, 0x04), WireError::NotDatagram(4));
    assert_eq!(changed(5, 17), WireError::LengthTooSmall(17));
    let cuts = [
        (7, "LRH"),
        (47, "GRH"),
        (59, "BTH"),
        (67, "DETH"),
        (323, "payload"),
    ];
    for (len, part) in cuts {
        assert_eq!(
            UdPacket::parse(&good[..len]),
            Err(WireError::Truncated(part))
        );
    }
    assert_eq!(
        UdHeader::build(&routed(), 4097),
        Err(WireError::PayloadTooLong(4097))
    );
    let header = UdHeader::build(&routed(), 0).unwrap();
    assert_eq!(
        header.pack(&mut [0; 67]),
        Err(WireError::BufferTooSmall(68))
    );
}

prop_compose! {
    fn any_address()(
        (virtual_lane, service_level, destination_lid, source_lid) in (0..16u8, 0..16u8, any::<u16>(), any::<u16>()),
        global in prop::option::of((any::<u8>(), 0..1u32 << 20, any::<u8>(), any::<[u8; 16]>(), any::<[u8; 16]>())),
        (solicited_event, pkey, psn, qkey, immediate) in any::<(bool, u16, u32, u32, Option<u32>)>(),
        (destination_qpn, source_qpn) in (0..1u32 << 24, 0..1u32 << 24),
    ) -> UdAddress {
        let global = global.map(|(traffic_class, flow_label, hop_limit, source_gid, destination_gid)| {
            GlobalRoute { traffic_class, flow_label, hop_limit, source_gid, destination_gid }
        });
        UdAddress {
            virtual_lane, service_level, destination_lid, source_lid, global, solicited_event,
            pkey, destination_qpn, psn, qkey, source_qpn, immediate,
        }
    }
}

proptest! {
    #[test]
    fn a_packed_packet_parses_to_what_went_in(
        address in any_address(),
        payload in prop::collection::vec(any::<u8>(), 0..300),
    ) {
        let packet = packed(&address, &payload);
        let parsed = UdPacket::parse(&packet).unwrap();
        prop_assert_eq!(parsed.header, UdHeader::build(&address, payload.len()).unwrap());
        prop_assert_eq!(parsed.payload, &payload[..]);
        prop_assert_eq!(usize::from(parsed.header.lrh.packet_length) * 4, packet.len());
        if let Some(grh) = parsed.header.grh {
            prop_assert_eq!(usize::from(grh.payload_length), packet.len() - 48);
        }
    }

    #[test]
    fn a_damaged_packet_gives_an_error_or_the_length_it_announces(
        address in any_address(), index in 0..28usize, byte: u8, len in 0..100usize,
    ) {
        let mut packet = packed(&address, &[0; 16]);
        packet[index] = byte;
        packet.truncate(len);
        if let Ok(parsed) = UdPacket::parse(&packet) {
            prop_assert_eq!(parsed.header.payload_len(), Ok(parsed.payload.len()));
        }
    }
}
