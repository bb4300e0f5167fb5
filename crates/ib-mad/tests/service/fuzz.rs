//! Seeded random scripts. `fuzz/` runs the same ones with coverage as a guide.

use std::cell::Cell;

use proptest::prelude::*;
use proptest::test_runner::{RngSeed, TestRunner};

#[test]
fn no_packets_corrupt_a_message_or_leave_a_send_without_its_end() {
    let mut runner = TestRunner::new(ProptestConfig {
        cases: 300,
        rng_seed: RngSeed::Fixed(136),
        failure_persistence: None,
        ..ProptestConfig::default()
    });
    let reassembled = Cell::new(0);
    let scripts = prop::collection::vec(any::<u8>(), 0..1200);
    let outcome = runner.run(&scripts, |script| {
        reassembled.set(reassembled.get() + crate::exercise::run(&script));
        Ok(())
    });
    outcome.unwrap();
    assert!(
        reassembled.get() > 300,
        "the scripts reach too little: {reassembled:?}"
    );
}
