//! No RMPP packets corrupt a message, or leave a send without its end.

#![no_main]

#[path = "../../crates/ib-mad/tests/service/exercise.rs"]
mod exercise;

libfuzzer_sys::fuzz_target!(|script: &[u8]| {
    exercise::run(script);
});
