//! Damaged frames, datagrams and SA replies, between changes to the subnet, do no lasting harm.

#![no_main]
#![allow(
    dead_code,
    reason = "the crate's own tests use the rest of these modules"
)]

#[path = "../../crates/ipoib/tests/ipoib/exercise.rs"]
mod exercise;
#[path = "../../crates/ipoib/tests/ipoib/frames.rs"]
mod frames;
#[path = "../../crates/ipoib/tests/ipoib/rig.rs"]
mod rig;

libfuzzer_sys::fuzz_target!(|script: &[u8]| exercise::run(script));
