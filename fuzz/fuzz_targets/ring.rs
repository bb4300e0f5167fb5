//! Any saved ring, and any record in one, can be read, paired and printed.

#![no_main]

use ib_mad::Keys;
use mlx4_trace::{Exchanges, Record, SavedRing, StatFlags, text};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(ring) = SavedRing::parse(bytes) else {
        return;
    };
    let mut exchanges = Exchanges::new(2).unwrap();
    let mut text = String::new();
    // A header may claim far more records than the input holds.
    for record in ring.records(bytes).take(16).flatten() {
        text::write_record(&mut text, &record, StatFlags::all(), Keys::Masked, None).unwrap();
        record.write_packet(&mut [0; Record::MAX_PACKET]);
        exchanges.advance_to(&record);
        exchanges.observe(&record, &mut |_, _| {});
    }
    while let Some((outcome, exchange)) = exchanges.pop_at_end() {
        text::write_verdict(&mut text, outcome, exchange).unwrap();
    }
    let is_inert = |byte| matches!(byte, b'\t' | b'\n' | b' '..=b'~') && byte != b'%';
    assert!(text.bytes().all(is_inert), "{text}");
});
