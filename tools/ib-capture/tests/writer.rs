//! What the writer makes, as tshark reads it.

use std::process::Command;

use ib_capture::{Direction, Origin, Reader, Writer};
use ib_mad::{Keys, Mad, attribute, class};
use ib_wire::{UdAddress, UdHeader};
use tempfile::NamedTempFile;

const TSHARK: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../target/tools/bin/tshark");
const TIME_NS: u64 = 1_700_000_000_123_456_789;
const KEY: u64 = 0xdec0_ded5_ec2e_7ab1;
const FIRST: Origin = Origin {
    adapter: 0,
    port: 1,
};
const SECOND: Origin = Origin {
    adapter: 3,
    port: 2,
};

/// Three packets; 5 records are lost before the second and 2 after the last.
fn capture(keys: Keys) -> NamedTempFile {
    let mut mad = Mad::get(class::SUBN_LID_ROUTED, attribute::PORT_INFO, 1, 7);
    mad.set_m_key(KEY);
    let address = UdAddress {
        virtual_lane: 15,
        destination_lid: 5,
        source_lid: 3,
        pkey: 0xffff,
        ..UdAddress::default()
    };
    let header = UdHeader::build(&address, 256).unwrap();
    let mut writer = Writer::new(NamedTempFile::new().unwrap(), keys).unwrap();
    writer
        .write(FIRST, Direction::Sent, TIME_NS, &header, &mad.0)
        .unwrap();
    writer.note_lost(3, 4);
    writer.note_lost(3, 1);
    writer
        .write(SECOND, Direction::Received, TIME_NS + 1, &header, &mad.0)
        .unwrap();
    writer
        .write(FIRST, Direction::Received, TIME_NS + 2, &header, &mad.0)
        .unwrap();
    writer.note_lost(0, 2);
    writer.finish(TIME_NS + 3).unwrap()
}

fn tshark(file: &NamedTempFile, fields: &[&str]) -> Vec<String> {
    let mut command = Command::new(TSHARK);
    command
        .args(["-T", "fields", "-E", "separator=,", "-r"])
        .arg(file.path());
    command.args(fields.iter().flat_map(|field| ["-e", field]));
    let output = command
        .output()
        .expect("`cargo xtask test` has set up tshark");
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout)
        .unwrap()
        .lines()
        .map(String::from)
        .collect()
}

#[test]
fn tshark_reads_the_port_direction_time_and_drops() {
    let fields = [
        "frame.interface_name",
        "frame.packet_flags_direction",
        "frame.time_epoch",
        "frame.drop_count",
        "infiniband.mad.attributeid",
        "infiniband.smplid.mkey",
    ];
    assert_eq!(
        tshark(&capture(Keys::Masked), &fields),
        [
            "mlx4_bus[0] port 1,0x00000002,1700000000.123456789,0,0x0015,0x2a2a2a2a2a2a2a2a",
            "mlx4_bus[3] port 2,0x00000001,1700000000.123456790,5,0x0015,0x2a2a2a2a2a2a2a2a",
            "mlx4_bus[0] port 1,0x00000001,1700000000.123456791,0,0x0015,0x2a2a2a2a2a2a2a2a",
        ]
    );
}

#[test]
fn a_key_is_written_only_on_request() {
    for (keys, expected) in [(Keys::Masked, 0), (Keys::Shown, 3)] {
        let bytes = std::fs::read(capture(keys).path()).unwrap();
        let found = bytes
            .windows(8)
            .filter(|window| *window == KEY.to_be_bytes());
        assert_eq!(found.count(), expected);
    }
}

/// The ICRC is gzip's CRC of the packet, with ones for the VL and the BTH's reserved byte.
#[test]
fn the_icrc_covers_the_masked_packet() {
    let file = capture(Keys::Masked);
    let mut reader = Reader::open(file.path()).unwrap();
    let packet = reader.next_packet().unwrap().unwrap();
    let (covered, icrc) = packet.data.split_at(284);
    let mut covered = covered.to_vec();
    covered[0] |= 0xf0;
    covered[12] = 0xff;
    let mut crc = flate2::Crc::new();
    crc.update(&covered);
    assert_eq!(icrc, crc.sum().to_le_bytes());
}

#[test]
fn the_reader_recovers_what_was_written() {
    let file = capture(Keys::Masked);
    let mut reader = Reader::open(file.path()).unwrap();
    let mut seen = Vec::new();
    while let Some(packet) = reader.next_packet().unwrap() {
        seen.push((
            packet.origin,
            packet.direction,
            packet.time_ns - TIME_NS,
            packet.lost,
        ));
    }
    assert_eq!(
        seen,
        [
            (Some(FIRST), Some(Direction::Sent), 0, 0),
            (Some(SECOND), Some(Direction::Received), 1, 5),
            (Some(FIRST), Some(Direction::Received), 2, 0),
        ]
    );
    assert_eq!(reader.lost(), 7);
}
