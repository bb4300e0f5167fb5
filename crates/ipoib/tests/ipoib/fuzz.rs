//! Seeded random scripts. `fuzz/` runs the same ones with coverage as a guide.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(4391),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn nothing_from_either_side_does_lasting_harm(script in prop::collection::vec(any::<u8>(), 0..2000)) {
        crate::exercise::run(&script);
    }
}
