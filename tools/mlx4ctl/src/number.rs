//! Numbers as users type and read them.

/// Decimal, or hex after `0x`.
pub fn parse<T: TryFrom<u64>>(text: &str) -> Result<T, String> {
    let (digits, radix) = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
        Some(digits) => (digits, 16),
        None => (text, 10),
    };
    let number = u64::from_str_radix(digits, radix)
        .map_err(|_| "expected a decimal number, or hex after 0x")?;
    T::try_from(number).map_err(|_| {
        format!(
            "the largest is {:#x}",
            u64::MAX >> (64 - 8 * size_of::<T>())
        )
    })
}

/// A name that `lookup` knows, or a number.
pub fn parse_named<T: TryFrom<u64>>(
    text: &str,
    lookup: impl Fn(&str) -> Option<T>,
    examples: &str,
) -> Result<T, String> {
    match lookup(text) {
        Some(value) => Ok(value),
        None if text.starts_with(|letter: char| letter.is_ascii_digit()) => parse(text),
        None => Err(format!("expected a number, or a name such as {examples}")),
    }
}

/// A rate with a decimal prefix: `1.25 GB/s`.
pub fn rate(per_second: f64, unit: &str) -> String {
    let steps = [("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)];
    match steps.into_iter().find(|&(_, step)| per_second >= step) {
        Some((prefix, step)) => format!("{:.2} {prefix}{unit}/s", per_second / step),
        None => format!("{per_second:.0} {unit}/s"),
    }
}

/// A time in the largest unit of which it has at least two: `90 s`, `3 min`, `5 h`.
pub fn duration(time: std::time::Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_are_decimal_or_hex_and_must_fit() {
        assert_eq!(parse("010"), Ok(10u8));
        assert_eq!(parse("0XfF"), Ok(255u8));
        assert_eq!(parse::<u8>("256"), Err("the largest is 0xff".into()));
        assert!(parse::<u8>("ff").is_err() && parse::<u8>("").is_err());
    }

    #[test]
    fn rates_use_powers_of_ten() {
        assert_eq!(rate(999.0, "B"), "999 B/s");
        assert_eq!(rate(1024.0, "B"), "1.02 kB/s");
        assert_eq!(rate(6.8e9, "B"), "6.80 GB/s");
    }
}
