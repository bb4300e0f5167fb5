//! Tests of what `cargo xtask build` leaves in `target/package`, judged by other people's programs.
//! `cargo xtask test` builds it and fetches those programs first.

mod cargo_make;
mod docs;
mod headers;
mod image;
mod inf;
mod kit;
mod machine;
mod scripts;
mod signatures;
mod simulator;
mod speakeasy;
mod support;
mod tools;
mod umad;
mod wine;
