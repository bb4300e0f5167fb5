//! The reader ends on any bytes, and the first half of a file gives the first of its packets.

#![no_main]

use ib_capture::{Input, Reader};

fn packets(bytes: &[u8]) -> Vec<(u64, u64, Option<usize>)> {
    let mut packets = Vec::new();
    if let Ok(mut reader) = Input::new(bytes).and_then(Reader::new) {
        while let Ok(Some(packet)) = reader.next_packet() {
            let length = packet.management().map(|datagram| datagram.payload.len());
            packets.push((packet.frame, packet.time_ns, length));
        }
    }
    packets
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (all, half) = (packets(bytes), packets(&bytes[..bytes.len() / 2]));
    assert!(all.is_sorted_by(|a, b| a.0 < b.0));
    // The decompressor gives up a whole buffer when it meets damage.
    let magics = [&b"\x1f\x8b"[..], b"\x28\xb5\x2f\xfd", b"\x04\x22\x4d\x18"];
    assert!(all.starts_with(&half) || magics.iter().any(|magic| bytes.starts_with(magic)));
});
