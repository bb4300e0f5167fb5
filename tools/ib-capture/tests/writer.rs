//! What the writer makes, as tshark reads it.

mod support;

use std::fs;

use ib_capture::{Direction, Item, Note, Origin, PcapWriter, Reader, Writer};
use ib_mad::{Keys, Mad, attribute, class};
use ib_wire::{UdAddress, UdHeader};
use support::{convert, tshark};
use tempfile::NamedTempFile;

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

fn keyed_smp() -> (UdHeader, Mad) {
    let mut mad = Mad::get(class::SUBN_LID_ROUTED, attribute::PORT_INFO, 1, 7);
    mad.set_m_key(KEY);
    let address = UdAddress {
        virtual_lane: 15,
        destination_lid: 5,
        source_lid: 3,
        pkey: 0xffff,
        ..UdAddress::default()
    };
    (UdHeader::build(&address, 256).unwrap(), mad)
}

/// Three packets; 5 records are lost before the second and 2 after the last.
fn capture(keys: Keys) -> NamedTempFile {
    let ((header, mad), file) = (keyed_smp(), NamedTempFile::new().unwrap());
    let mut writer = Writer::new(&file, keys).unwrap();
    writer
        .write(FIRST, Direction::Sent, TIME_NS, &header, &mad.0)
        .unwrap();
    writer.add_lost(3, 4);
    writer.add_lost(3, 1);
    writer
        .write(SECOND, Direction::Received, TIME_NS + 1, &header, &mad.0)
        .unwrap();
    writer
        .write(FIRST, Direction::Received, TIME_NS + 2, &header, &mad.0)
        .unwrap();
    writer.add_lost(0, 2);
    writer.finish(TIME_NS + 3).unwrap();
    file
}

/// One packet, as a card would hand it over.
fn wire(keys: Keys) -> NamedTempFile {
    let ((header, mad), file) = (keyed_smp(), NamedTempFile::new().unwrap());
    let mut packet = [0; 288];
    header.pack_packet(&mad.0, &mut packet).unwrap();
    let mut writer = PcapWriter::new(&file, keys).unwrap();
    writer.write(TIME_NS, 2, &packet).unwrap();
    file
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
        tshark(capture(Keys::Masked), "", &fields),
        [
            "mlx4_bus[0] port 1,0x00000002,1700000000.123456789,0,0x0015,0x2a2a2a2a2a2a2a2a",
            "mlx4_bus[3] port 2,0x00000001,1700000000.123456790,5,0x0015,0x2a2a2a2a2a2a2a2a",
            "mlx4_bus[0] port 1,0x00000001,1700000000.123456791,0,0x0015,0x2a2a2a2a2a2a2a2a",
        ]
    );
}

#[test]
fn a_key_is_written_only_on_request() {
    let keys_in = |file: NamedTempFile| {
        let bytes = fs::read(file).unwrap();
        (bytes
            .windows(8)
            .filter(|window| *window == KEY.to_be_bytes()))
        .count()
    };
    assert_eq!(
        [Keys::Masked, Keys::Shown].map(capture).map(keys_in),
        [0, 3]
    );
    assert_eq!([Keys::Masked, Keys::Shown].map(wire).map(keys_in), [0, 1]);
}

/// The ICRC is gzip's CRC of the packet, with ones for the VL and the BTH's reserved byte.
#[test]
fn the_icrc_covers_the_masked_packet() {
    for file in [capture(Keys::Masked), wire(Keys::Masked)] {
        let mut reader = Reader::open(file.path()).unwrap();
        let packet = reader.next_packet().unwrap().unwrap();
        let (covered, icrc) = packet.data.split_at(284);
        let mut covered = covered.to_vec();
        covered[0] |= 0xf0;
        covered[12] = 0xff;
        let mut crc = flate2::Crc::new();
        crc.update(&covered);
        assert_eq!(icrc[..4], crc.sum().to_le_bytes());
    }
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
    assert_eq!(
        (reader.lost(), reader.end_time_ns()),
        (7, Some(TIME_NS + 3))
    );
}

#[test]
fn wireshark_shows_notes_and_its_tools_keep_them() {
    let note = |origin, text: &str| Note {
        origin,
        text: text.into(),
        data: vec![0, 10, 255],
    };
    let (at_start, event) = (note(FIRST, "Only sends"), note(SECOND, "Port\u{a0}Down"));
    let file = NamedTempFile::new().unwrap();
    let mut writer = Writer::new(&file, Keys::Masked).unwrap();
    writer.add_port(FIRST, Some(&at_start)).unwrap();
    writer.write_note(TIME_NS, &event).unwrap();
    writer.finish(TIME_NS).unwrap();
    assert_eq!(
        tshark(
            &file,
            "!_ws.malformed",
            &["frame.interface_name", "frame.comment"]
        ),
        ["mlx4_bus[3] port 2,Port\u{a0}Down"]
    );

    let notes = |file: &NamedTempFile| {
        let (mut reader, mut notes) = (Reader::open(file).unwrap(), Vec::new());
        while let Some(item) = reader.next_item().unwrap() {
            notes.push(match item {
                Item::InterfaceNote { note, .. } => (0, *note),
                Item::Note { time_ns, note, .. } => (time_ns, *note),
                Item::Packet(packet) => panic!("{packet:?}"),
            });
        }
        notes
    };
    let both = [(0, at_start), (TIME_NS, event)];
    assert_eq!(notes(&file), both);
    assert_eq!(notes(&convert(r#"editcap "$1" -"#, &file)), both);
    assert_eq!(
        notes(&convert(r#"editcap -F nsecpcap "$1" -"#, &file)),
        both[1..]
    );
}
