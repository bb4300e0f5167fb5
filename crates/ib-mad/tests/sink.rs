//! Numbers come out as `core::fmt` writes them.

use ib_mad::Sink;

struct Bytes(Vec<u8>);

impl Sink for Bytes {
    fn ascii(&mut self, bytes: &[u8]) -> &mut Self {
        self.0.extend(bytes);
        self
    }
}

fn check(value: u64, width: usize) {
    let mut out = Bytes(Vec::new());
    out.decimal(value)
        .text("|")
        .padded_decimal(value, width, b' ')
        .text("|");
    out.padded_decimal(value, width, b'0')
        .text("|")
        .hex(value, width);
    let expected = format!("{value}|{value:width$}|{value:0width$}|{value:0width$x}");
    assert_eq!(String::from_utf8(out.0).unwrap(), expected);
}

#[test]
fn every_group_of_four_digits() {
    for group in 0..10_000 {
        check(group, 6);
        check(group * 10_001, 6);
    }
}

#[test]
fn every_length_at_every_width() {
    let powers = (0..20)
        .map(|n| 10_u64.pow(n))
        .chain((0..64).map(|n| 1 << n));
    for value in powers
        .flat_map(|power| [power - 1, power])
        .chain([0xfedc_ba98_7654_3210, u64::MAX])
    {
        (0..=16).for_each(|width| check(value, width));
    }
}
