//! Set-up, cross build, package, tests and benchmark.

fn main() {}
