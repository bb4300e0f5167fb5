//! Any saved ring, and any record in one, can be read, paired and printed.

#![no_main]

use ib_mad::Keys;
use mlx4_trace::{Pairing, Record, SavedRing, Sighting, StatFlags, text};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(ring) = SavedRing::parse(bytes) else {
        return;
    };
    let mut pairing = Pairing::new(2).unwrap();
    let mut text = String::new();
    // A header may claim far more records than the input holds.
    for record in ring.records(bytes).take(16).flatten() {
        text::write_record(&mut text, &record, StatFlags::all(), Keys::Masked, None).unwrap();
        record.write_packet(&mut [0; Record::MAX_PACKET]);
        if let Some(mad) = record.mad() {
            pairing.observe(&Sighting::of(&record), mad);
        }
    }
    while let Some(request) = pairing.pop_unanswered(u64::MAX) {
        text::write_unanswered(&mut text, &request).unwrap();
    }
    let is_inert = |byte| matches!(byte, b'\t' | b'\n' | b' '..=b'~') && byte != b'%';
    assert!(text.bytes().all(is_inert), "{text}");
});
