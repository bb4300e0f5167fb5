//! What the interface sends, as tshark reads it.

use std::io::Write;
use std::process::Command;

use ib_wire::{GSI_QKEY, UdAddress, UdHeader};

use crate::exercise::samples;
use crate::rig::{Rig, port};

const TSHARK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tools/bin/tshark");

fn erf_record(qpn: u32, payload: &[u8]) -> Vec<u8> {
    let address = UdAddress {
        destination_qpn: qpn,
        source_qpn: qpn,
        qkey: GSI_QKEY,
        ..UdAddress::default()
    };
    let mut packet = [0; 512];
    let header = UdHeader::build(&address, payload.len()).unwrap();
    let with_vcrc = header.pack_packet(payload, &mut packet).unwrap() + 2;
    let lengths = [16 + with_vcrc as u16, 0, with_vcrc as u16].map(u16::to_be_bytes);
    [
        b"\0\0\0\0\0\0\0\x60\x15\x04",
        lengths.as_flattened(),
        &packet[..with_vcrc],
    ]
    .concat()
}

/// The given fields of each packet that passes `filter`, after every sample frame has been sent.
fn read(filter: &str, fields: &str) -> Vec<String> {
    let mut rig = Rig::up();
    rig.introduce(&port(2));
    for frame in &samples().0[..5] {
        rig.transmit(frame).unwrap();
    }
    rig.advance(31);
    let queries = rig.queries.iter().map(|query| erf_record(1, &query.0));
    let datagrams = rig
        .sent
        .iter()
        .map(|(to, bytes)| erf_record(to.qpn.get(), bytes));
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(&Vec::from_iter(queries.chain(datagrams)).concat())
        .unwrap();

    let mut tshark = Command::new(TSHARK);
    tshark.args(["-n", "-Tfields", "-Eseparator= ", "-Y", filter]);
    tshark
        .args([
            "-oip.check_checksum:TRUE",
            "-oudp.check_checksum:TRUE",
            "-r",
        ])
        .arg(file.path());
    tshark.args(fields.split_whitespace().map(|field| format!("-e{field}")));
    let output = tshark.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        // Since 4.2 tshark spells a flag out.
        .map(|row| row.replace("True", "1"))
        .collect()
}

/// The masks are those of Linux's driver.
#[test]
fn joins_leaves_and_path_queries() {
    let fields =
        "mgid portgid p_key joinstate q_key mtuselector mtu rateselector rate sl tclass flowlabel";
    let fields = Vec::from_iter(
        fields
            .split(' ')
            .map(|name| format!("infiniband.mcmemberrecord.{name}")),
    );
    let fields = format!(
        "infiniband.mad.method infiniband.sa.componentmask {}",
        fields.join(" ")
    );
    let (own, unset) = (
        "fe80::2:c903:a1:b2c1 0xffff 0x01",
        "0x00000000 0x00 0x00 0x00 0x00 0x00 0x00 0x000000",
    );
    assert_eq!(
        read("infiniband.mad.attributeid == 0x38", &fields),
        [
            format!("0x02 0x0000000000010083 ff12:401b:ffff::ffff:ffff {own} {unset}"),
            format!(
                "0x02 0x00000000000173f7 ff12:601b:ffff::1:ff00:2 {own} 0x00000b1b 0x02 0x04 0x02 0x03 0x01 0x28 0x012345"
            ),
            format!("0x15 0x0000000000010003 ff12:601b:ffff::1:ff00:2 {own} {unset}"),
        ]
    );
    let fields = "infiniband.sa.componentmask infiniband.pathrecord.dgid infiniband.pathrecord.sgid
        infiniband.pathrecord.numbpath infiniband.pathrecord.p_key infiniband.pathrecord.tclass";
    assert_eq!(
        read("infiniband.mad.attributeid == 0x35", fields),
        ["0x000000000000340c fe80::2:c903:a1:b2d1 fe80::2:c903:a1:b2c1 0x01 0xffff 0x28"]
    );
}

#[test]
fn arp_discovery_and_dhcp() {
    let own = "00000048fe800000000000000002c90300a1b2c1";
    let fields =
        "arp.hw.type arp.src.hw icmpv6.checksum.status icmpv6.opt.length icmpv6.opt.linkaddr
        dhcp.hw.type dhcp.hw.len dhcp.flags.bc ip.checksum.status udp.checksum.status";
    let rows = read("arp.opcode == 1 or icmpv6 or dhcp", fields);
    assert_eq!(
        Vec::from_iter(rows.iter().map(|row| row.trim())),
        [
            &format!("32 {own}"),
            &format!("1 3 0000{own}"),
            "0x20 0 1 1 1"
        ]
    );
}
