//! The reader beside tshark, on RoCE, compressed files and merged ones.

mod support;

use std::fs;
use std::net::Ipv6Addr;
use std::path::Path;

use etherparse::{PacketBuilder, VlanId};
use ib_capture::{Link, Reader};
use ib_mad::Mad;
use support::{convert, tshark};
use tempfile::NamedTempFile;

const DATA: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/data");
const FIELDS: [&str; 4] = [
    "frame.number",
    "frame.time_epoch",
    "infiniband.mad.transactionid",
    "infiniband.mad.attributeid",
];

/// Each MAD, as tshark prints [`FIELDS`].
fn mads(file: impl AsRef<Path>) -> Vec<String> {
    let (mut reader, mut mads) = (Reader::open(file).unwrap(), Vec::new());
    while let Some(packet) = reader.next_packet().unwrap() {
        if let Some(datagram) = packet.management() {
            let mad = Mad::from_payload(datagram.payload).unwrap();
            let (seconds, rest) = (
                packet.time_ns / 1_000_000_000,
                packet.time_ns % 1_000_000_000,
            );
            let (frame, tid, attribute) = (packet.frame, mad.tid(), mad.attribute());
            mads.push(format!(
                "{frame},{seconds}.{rest:09},{tid:#018x},{attribute:#06x}"
            ));
        }
    }
    mads
}

fn pcap(link_type: u32, frames: &[Vec<u8>]) -> NamedTempFile {
    let words = |words: &[u32]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let mut bytes = words(&[0xa1b2_c3d4, 0x0004_0002, 0, 0, 65535, link_type]);
    for (second, frame) in (1_700_000_000..).zip(frames) {
        bytes.extend(words(&[second, 7, frame.len() as u32, frame.len() as u32]));
        bytes.extend(frame);
    }
    let file = NamedTempFile::new().unwrap();
    fs::write(&file, bytes).unwrap();
    file
}

/// A BTH and a DETH for QP1, a ReadyToUse, and room for an ICRC.
fn transport(tid: u64) -> Vec<u8> {
    let headers = b"\x64\0\xff\xff\0\0\0\x01\0\0\0\0\x80\x01\0\0\0\0\0\x01";
    [&headers[..], &Mad::get(7, 0x14, 0, tid).0, &[0; 4]].concat()
}

fn address(last: u16) -> [u8; 16] {
    Ipv6Addr::new(0x2001, 0xdb8, 0, 0, 0, 0, 0, last).octets()
}

fn version_2(vlans: usize, is_ipv6: bool, port: u16, tid: u64) -> Vec<u8> {
    let ethernet = PacketBuilder::ethernet2([2; 6], [4; 6]);
    let vlan = VlanId::try_new(5).unwrap();
    macro_rules! with_ip {
        ($builder:expr) => {
            match is_ipv6 {
                true => $builder.ipv6(address(1), address(2), 64),
                false => $builder.ipv4([192, 0, 2, 1], [192, 0, 2, 2], 64),
            }
        };
    }
    let ip = match vlans {
        0 => with_ip!(ethernet),
        1 => with_ip!(ethernet.single_vlan(vlan)),
        _ => with_ip!(ethernet.double_vlan(vlan, vlan)),
    };
    let mut frame = Vec::new();
    ip.udp(49152, port)
        .write(&mut frame, &transport(tid))
        .unwrap();
    frame
}

fn version_1(tags: &[u8], tid: u64) -> Vec<u8> {
    let grh = b"\x89\x15\x60\0\0\0\x01\x18\x1b\x01";
    [
        &[2; 12],
        tags,
        grh,
        &address(1),
        &address(2),
        &transport(tid),
    ]
    .concat()
}

#[test]
fn saved_files_give_the_mads_that_tshark_lists() {
    for (name, count) in [
        ("roce2-cm.pcap", 3),
        ("mixed.pcapng", 5),
        ("sweep.pcapng.zst", 109),
        ("sweep.pcapng.lz4", 109),
    ] {
        let file = format!("{DATA}/faults/{name}");
        let expected = tshark(&file, "infiniband.mad", &FIELDS);
        assert_eq!((mads(&file), expected.len()), (expected, count), "{name}");
    }
}

#[test]
fn roce_is_found_behind_any_tags_and_the_rest_is_counted() {
    let mut frames = vec![
        version_1(&[], 1),
        version_1(b"\x81\0\0\x05", 2),
        version_2(0, false, 53, 3),
        vec![0; 5],
    ];
    for vlans in 0..3 {
        frames.extend([false, true].map(|is_ipv6| version_2(vlans, is_ipv6, 4791, vlans as u64)));
    }
    let file = pcap(1, &frames);
    let expected = tshark(&file, "infiniband.mad", &FIELDS);
    assert_eq!((mads(&file), expected.len()), (expected, 8));

    let (mut reader, mut routes) = (Reader::open(&file).unwrap(), Vec::new());
    while let Some(packet) = reader.next_packet().unwrap() {
        let grh = packet.management().unwrap().header.grh.unwrap();
        let [from, to] = [grh.source_gid, grh.destination_gid].map(Ipv6Addr::from);
        routes.push((packet.link, format!("{from} {to}")));
    }
    assert_eq!(
        routes[1..4],
        [
            (Link::RoceV1, "2001:db8::1 2001:db8::2".into()),
            (Link::RoceV2, "::ffff:192.0.2.1 ::ffff:192.0.2.2".into()),
            (Link::RoceV2, "2001:db8::1 2001:db8::2".into()),
        ]
    );
    let passed_over = reader
        .passed_over()
        .map(|(kind, count)| format!("{count} of {kind}"));
    assert_eq!(Vec::from_iter(passed_over), ["2 of link type 1 (Ethernet)"]);
}

#[test]
fn roce_is_found_in_raw_ip_and_in_what_tcpdump_writes_for_any_interface() {
    let ethernet = version_2(0, false, 4791, 9);
    let (ether_type, ip) = ethernet[12..].split_at(2);
    let cooked = [
        b"\0\0\0\x01\0\x06\x02\x02\x02\x02\x02\x02\0\0",
        ether_type,
        ip,
    ]
    .concat();
    let cooked_2 = [
        ether_type,
        b"\0\0\0\0\0\x02\0\x01\0\x06\x02\x02\x02\x02\x02\x02\0\0",
        ip,
    ]
    .concat();
    for (link_type, frame) in [(101, ip.to_vec()), (113, cooked), (276, cooked_2)] {
        let file = pcap(link_type, &[frame]);
        let expected = tshark(&file, "infiniband.mad", &FIELDS);
        assert_eq!((mads(&file), expected.len()), (expected, 1), "{link_type}");
    }
}

#[test]
fn erf_captures_that_are_merged_into_pcapng_keep_their_times() {
    let sweep = format!("{DATA}/opensm-sweep.pcap");
    let times = tshark(&sweep, "", &FIELDS[1..2]);
    let bare = NamedTempFile::new().unwrap();
    let pcap = fs::read(&sweep).unwrap();
    let records = pcap[24..].chunks(16 + 16 + 290).map(|record| &record[16..]);
    fs::write(&bare, Vec::from_iter(records).concat()).unwrap();
    for input in [Path::new(&sweep), bare.path()] {
        let merged = mads(convert(r#"mergecap -a -F pcapng -w - "$1" "$1""#, input));
        let ours = merged.iter().map(|mad| mad.split(',').nth(1).unwrap());
        assert_eq!(
            Vec::from_iter(ours),
            [&times[..], &times].concat(),
            "{input:?}"
        );
    }
}
