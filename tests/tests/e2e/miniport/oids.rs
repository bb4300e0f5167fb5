//! OID requests, and the receive filter that they set.

use std::time::Duration;

use anyhow::Result;
use ib_wire::{GlobalRoute, UdAddress};
use mlx4_kernel::{Nic, Status};
use mlx4sim::ipoib_peer::{self, Peer};
use mlx4sim::{Machine, packet};

use super::{connected, ndis, statistic};

const MOMENT: Duration = Duration::from_millis(100);

fn started() -> Result<(Machine, Nic)> {
    let machine = Machine::builder().ipoib().start()?;
    let nic = machine.adapter(0).nic(1);
    Ok((machine, nic))
}

#[test]
fn each_query_has_its_answer_and_says_how_much_room_that_needs() -> Result<()> {
    let (machine, nic) = started()?;
    // The card's first port has the GUID 0x0002c90300a1b2c1.
    let mac = [0x02, 0x02, 0xc9, 0xa1, 0xb2, 0xc1];
    assert_eq!(
        nic.link().map(|link| (link.mac, link.mtu, link.connected)),
        Some((mac, 2044, false))
    );
    let frame = (2044u32 + 14).to_le_bytes();
    for (oid, answer) in [
        ("OID_GEN_MAXIMUM_TOTAL_SIZE", &frame[..]),
        ("OID_GEN_TRANSMIT_BLOCK_SIZE", &frame),
        ("OID_GEN_RECEIVE_BLOCK_SIZE", &frame),
        (
            "OID_GEN_TRANSMIT_BUFFER_SPACE",
            &(128u32 * 2058).to_le_bytes(),
        ),
        (
            "OID_GEN_RECEIVE_BUFFER_SPACE",
            &(252u32 * 2058).to_le_bytes(),
        ),
        ("OID_GEN_VENDOR_ID", &[0xff, 0xff, 0xff, 0]),
        (
            "OID_GEN_VENDOR_DESCRIPTION",
            b"ConnectX IPoIB adapter (mlx4_ipoib)\0",
        ),
        (
            "OID_GEN_INTERRUPT_MODERATION",
            &[0x80, 1, 12, 0, 0, 0, 0, 0, 1, 0, 0, 0],
        ),
        ("OID_GEN_XMIT_OK", &[0; 8]),
        ("OID_GEN_RCV_OK", &[0; 8]),
        ("OID_802_3_PERMANENT_ADDRESS", &mac),
        ("OID_802_3_CURRENT_ADDRESS", &mac),
        ("OID_802_3_MAXIMUM_LIST_SIZE", &[64, 0, 0, 0]),
    ] {
        let reply = nic.query(ndis(oid), 200)?;
        assert_eq!(
            (reply.status, &reply.data[..]),
            (Status::SUCCESS, answer),
            "{oid}"
        );
        for room in [0, 3] {
            let reply = nic.query(ndis(oid), room)?;
            let expected = (ndis("NDIS_STATUS_BUFFER_TOO_SHORT"), answer.len());
            assert_eq!((reply.status.0, reply.needed as usize), expected, "{oid}");
        }
    }
    let version = nic.query(ndis("OID_GEN_VENDOR_DRIVER_VERSION"), 4)?.data;
    assert!(env!("CARGO_PKG_VERSION").starts_with(&format!("{}.{}.", version[2], version[0])));
    assert_eq!(nic.query(ndis("OID_GEN_XMIT_OK"), 4)?.data, [0; 4]);
    assert_eq!(nic.query(0x00ff_0001, 64)?.status, Status::NOT_SUPPORTED);
    Ok(machine.finish()?)
}

#[test]
fn each_set_is_checked() -> Result<()> {
    let (machine, nic) = started()?;
    let groups = |count: u8| -> Vec<u8> {
        (0..count)
            .flat_map(|last| [1, 0, 0x5e, 0, 0, last])
            .collect()
    };
    let filter = |name| ndis(name).to_le_bytes().to_vec();
    for (oid, input, status) in [
        ("GEN_CURRENT_LOOKAHEAD", vec![128, 0, 0, 0], "SUCCESS"),
        ("GEN_CURRENT_LOOKAHEAD", vec![], "INVALID_LENGTH"),
        ("GEN_CURRENT_PACKET_FILTER", vec![1; 3], "INVALID_LENGTH"),
        (
            "GEN_CURRENT_PACKET_FILTER",
            filter("NDIS_PACKET_TYPE_PROMISCUOUS"),
            "NOT_SUPPORTED",
        ),
        (
            "GEN_CURRENT_PACKET_FILTER",
            filter("NDIS_PACKET_TYPE_ALL_MULTICAST"),
            "NOT_SUPPORTED",
        ),
        ("GEN_INTERRUPT_MODERATION", vec![0; 12], "INVALID_DATA"),
        ("GEN_LINK_PARAMETERS", vec![0; 31], "INVALID_LENGTH"),
        ("GEN_STATISTICS", vec![0; 152], "NOT_SUPPORTED"),
        ("802_3_MULTICAST_LIST", groups(64), "SUCCESS"),
        ("802_3_MULTICAST_LIST", groups(65), "MULTICAST_FULL"),
        ("802_3_MULTICAST_LIST", vec![1; 7], "INVALID_LENGTH"),
        ("802_3_MULTICAST_LIST", vec![2; 6], "INVALID_DATA"),
        ("802_3_MULTICAST_LIST", vec![], "SUCCESS"),
    ] {
        let reply = nic.set(ndis(&format!("OID_{oid}")), &input)?;
        assert_eq!(
            reply.status.0,
            ndis(&format!("NDIS_STATUS_{status}")),
            "{oid} {input:?}"
        );
        assert_eq!(
            reply.data.len(),
            if status == "SUCCESS" { input.len() } else { 0 }
        );
    }
    Ok(machine.finish()?)
}

/// Sends an IPv4 packet for `ip` to the broadcast group, which carries whatever a node puts on it.
fn broadcast(machine: &Machine, ip: [u8; 4]) {
    let mut datagram = Peer::datagram(b"to many");
    datagram[20..24].copy_from_slice(&ip);
    let address = UdAddress {
        source_lid: ipoib_peer::LID,
        destination_lid: 0xc000,
        pkey: 0xffff,
        source_qpn: 0x48,
        destination_qpn: 0xff_ffff,
        qkey: ipoib_peer::QKEY,
        global: Some(GlobalRoute {
            destination_gid: 0xff12_401b_ffff_0000_0000_0000_ffff_ffff_u128.to_be_bytes(),
            ..GlobalRoute::default()
        }),
        ..UdAddress::default()
    };
    machine
        .adapter(0)
        .receive(1, &packet::build(&address, &datagram));
}

#[test]
fn only_what_the_filter_and_the_list_ask_for_is_indicated_and_counted() -> Result<()> {
    let (machine, nic, mut peer) = connected(Machine::builder());
    let (own, listed, all) = (nic.link().unwrap().mac, [1, 0, 0x5e, 0, 0, 0xfb], [0xff; 6]);
    nic.set_multicast_list(&[listed])?;
    let counted = || {
        [
            "ifHCInUcastPkts",
            "ifHCInMulticastPkts",
            "ifHCInBroadcastPkts",
        ]
        .map(|field| statistic(&nic, field))
    };
    let [unicast, multicast, broadcasts] = counted();
    for (filter, expected) in [
        (0, &[][..]),
        (ndis("NDIS_PACKET_TYPE_DIRECTED"), &[own]),
        (ndis("NDIS_PACKET_TYPE_MULTICAST"), &[listed]),
        (ndis("NDIS_PACKET_TYPE_BROADCAST"), &[all]),
    ] {
        nic.set_packet_filter(filter)?;
        peer.deliver(&Peer::datagram(b"to one"));
        for ip in [[224, 0, 0, 251], [224, 0, 0, 252], [10, 0, 0, 255]] {
            broadcast(&machine, ip);
        }
        peer.run(MOMENT)?;
        let frames = peer.take_frames();
        assert_eq!(
            frames.iter().map(|frame| &frame[..6]).collect::<Vec<_>>(),
            expected,
            "{filter}"
        );
    }
    assert_eq!(counted(), [unicast + 1, multicast + 1, broadcasts + 1]);
    Ok(machine.finish()?)
}

#[test]
fn the_statistics_count_whole_frames() -> Result<()> {
    let (machine, nic, mut peer) = connected(Machine::builder());
    let fields = [
        "ifHCOutUcastPkts",
        "ifHCOutOctets",
        "ifHCOutUcastOctets",
        "ifHCInUcastPkts",
        "ifHCInOctets",
    ];
    let before = fields.map(|field| statistic(&nic, field));
    // Each has 42 bytes of headers, and comes back.
    nic.send_all(&[
        peer.frame(&[0; 58]).unwrap(),
        peer.frame(&[0; 958]).unwrap(),
    ])?;
    peer.run(MOMENT)?;
    let added = fields
        .iter()
        .zip(before)
        .map(|(field, before)| statistic(&nic, field) - before);
    assert_eq!(added.collect::<Vec<_>>(), [2, 1100, 1100, 2, 1100]);
    Ok(machine.finish()?)
}
