//! The reader on files that editcap cannot make, on cut-off files and on damaged ones.

use std::io::{self, Read, Write};

use flate2::Compression;
use flate2::write::GzEncoder;
use ib_capture::{Error, Input, Reader};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

const PACKETS: [&[u8]; 3] = [b"first packet", b"2nd", b"and the third"];
const SECONDS: u32 = 1_600_000_000;
const TIME_NS: u64 = SECONDS as u64 * 1_000_000_000 + 500_000_000;

/// A file, and where each of its packets ends.
#[derive(Clone, Debug, Default)]
struct File {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl File {
    fn of(header: Vec<u8>, record: impl Fn(&[u8]) -> Vec<u8>) -> Self {
        let mut file = Self {
            bytes: header,
            ends: Vec::new(),
        };
        for packet in PACKETS {
            file.bytes.extend(record(packet));
            file.ends.push(file.bytes.len());
        }
        file
    }
}

fn words(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_be_bytes()).collect()
}

/// An ERF record with two extension headers, padded to eight bytes with ones.
fn erf(packet: &[u8]) -> Vec<u8> {
    let length = (32 + packet.len()).next_multiple_of(8);
    let time = u64::from(SECONDS) << 32 | 1 << 31;
    let header = words(&[
        0x9504_0000 | length as u32,
        packet.len() as u32,
        0x9100_0000,
        0,
        0x1000_0000,
        0,
    ]);
    let mut record = [&time.to_le_bytes()[..], &header, packet].concat();
    record.resize(length, 0xff);
    record
}

fn big_endian_pcap(
    magic: u32,
    half_second: u32,
    link_type: u32,
    frame: fn(&[u8]) -> Vec<u8>,
) -> File {
    File::of(
        words(&[magic, 0x0002_0004, 0, 0, 65535, link_type]),
        |packet| {
            let frame = frame(packet);
            let length = frame.len() as u32;
            [words(&[SECONDS, half_second, length, length]), frame].concat()
        },
    )
}

fn block(kind: u32, fields: &[u32], data: &[u8]) -> Vec<u8> {
    let mut body = [&words(fields), data].concat();
    body.resize(body.len().next_multiple_of(4), 0);
    let length = body.len() as u32 + 12;
    [words(&[kind, length]), body, words(&[length])].concat()
}

/// Its clock ticks 1024 times a second and starts at `SECONDS`. An unknown block precedes each packet.
fn big_endian_pcapng(kind: u32) -> File {
    let section = block(0x0a0d_0d0a, &[0x1a2b_3c4d, 0x0001_0000, !0, !0], &[]);
    let interface = block(
        1,
        &[
            247 << 16,
            0,
            0x0009_0001,
            0x8a00_0000,
            0x000e_0008,
            0,
            SECONDS,
            0,
        ],
        &[],
    );
    File::of([section, interface].concat(), |packet| {
        let length = packet.len() as u32;
        [
            block(0x77, &[1, 2], &[]),
            block(kind, &[0, 0, 512, length, length], packet),
        ]
        .concat()
    })
}

fn forms() -> Vec<File> {
    vec![
        File::of(Vec::new(), erf),
        big_endian_pcap(0xa1b2_c3d4, 0, 197, erf),
        big_endian_pcap(0xa1b2_c3d4, 500_000, 247, <[u8]>::to_vec),
        big_endian_pcap(0xa1b2_3c4d, 500_000_000, 247, <[u8]>::to_vec),
        big_endian_pcapng(6),
        big_endian_pcapng(2),
    ]
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::none());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    ruzstd::encoding::compress_to_vec(bytes, ruzstd::encoding::CompressionLevel::Fastest)
}

fn lz4(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = lz4_flex::frame::FrameEncoder::new(Vec::new());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

/// Each packet with its time.
type Packets = Vec<(u64, Vec<u8>)>;

/// The packets, and how the reading ended.
fn read(source: impl Read) -> (Packets, Result<(), Error>) {
    let mut packets = Vec::new();
    let end = Input::new(source)
        .and_then(Reader::new)
        .and_then(|mut reader| {
            while let Some(packet) = reader.next_packet()? {
                packet.management();
                packets.push((packet.time_ns, packet.data.to_vec()));
            }
            Ok(())
        });
    (packets, end)
}

fn expected(count: usize) -> Packets {
    PACKETS[..count]
        .iter()
        .map(|packet| (TIME_NS, packet.to_vec()))
        .collect()
}

/// A pipe at its worst.
struct ByteByByte<'a>(&'a [u8]);

impl Read for ByteByByte<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.by_ref().take(1).read(buffer)
    }
}

#[test]
fn every_form_gives_the_same_packets() {
    for File { bytes, ends } in forms() {
        let (head, tail) = bytes.split_at(ends[0] + 3);
        let joined = [gzip, zstd, lz4].map(|compress| [compress(head), compress(tail)].concat());
        let piped = joined
            .iter()
            .chain([&bytes])
            .map(|file| read(ByteByByte(file)));
        for (packets, end) in piped.chain([read(&bytes[..])]) {
            assert_eq!((packets, end.ok()), (expected(3), Some(())));
        }
    }
}

#[test]
fn a_file_cut_anywhere_gives_its_whole_records() {
    for File { bytes, ends } in forms() {
        for length in ends[0]..bytes.len() {
            let (packets, end) = read(&bytes[..length]);
            assert_eq!(
                packets,
                expected(ends.partition_point(|&end| end <= length))
            );
            // A pcapng file may also end after the block that precedes a packet.
            let is_between = |end: &usize| length == *end || bytes[0] == 0x0a && length == end + 20;
            assert_eq!(
                matches!(end, Err(Error::CutOff { .. })),
                !ends.iter().any(is_between)
            );
        }
    }
}

#[test]
fn gzip_cut_between_two_records_is_noticed() {
    // The header of gzip and that of a stored block.
    const FRAMING: usize = 15;
    let File { bytes, ends } = &forms()[1];
    let (packets, end) = read(&gzip(bytes)[..FRAMING + ends[1]]);
    assert_eq!(packets, expected(2));
    assert!(matches!(end, Err(Error::CutOff { offset }) if offset == ends[1] as u64));
}

#[test]
fn a_compressed_file_cut_anywhere_is_never_taken_for_a_shorter_whole_one() {
    let File { bytes, ends } = &forms()[1];
    let (head, tail) = bytes.split_at(ends[0]);
    for compress in [gzip, zstd, lz4] {
        let (head, tail) = (compress(head), compress(tail));
        for length in 8..tail.len() {
            let (packets, end) = read(&[&head, &tail[..length]].concat()[..]);
            assert!(!packets.is_empty() && expected(3).starts_with(&packets));
            assert!(
                packets.len() == 3 || matches!(end, Err(Error::CutOff { .. })),
                "{length} of {tail:x?}: {end:?}"
            );
        }
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let mut huge = forms().swap_remove(2).bytes;
    huge[32] = 0x7f;
    let ethernet_erf = File::of(Vec::new(), |packet| {
        let mut record = erf(packet);
        record[8] = 0x82;
        record
    });
    let cases: [(&[u8], &str); 6] = [
        (b"", "the input is empty"),
        (
            b"A log of\nsomething else entirely\n",
            "not a pcap, pcapng or ERF capture",
        ),
        (b"\xfd7zXZ\0\0\0", "compressed with xz"),
        (
            &big_endian_pcap(0xa1b2_c3d4, 0, 242, erf).bytes,
            "link type 242 (IPoIB)",
        ),
        (&ethernet_erf.bytes, "ERF type 2 (Ethernet)"),
        (&huge, "damaged at byte 24"),
    ];
    for (bytes, words) in cases {
        let message = read(bytes).1.unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(0x70_63_61_70),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn damage_spares_the_records_before_it(
        file in prop::sample::select(forms()),
        changes in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..4),
    ) {
        let File { mut bytes, ends } = file;
        let length = bytes.len();
        for (at, byte) in &changes {
            bytes[at.index(length)] = *byte;
        }
        let first = changes.iter().map(|(at, _)| at.index(length)).min().unwrap();
        let intact = ends.partition_point(|&end| end <= first);
        prop_assert!(read(&bytes[..]).0.starts_with(&expected(intact)));
    }
}
