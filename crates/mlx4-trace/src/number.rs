//! Numbers as people type them, or copy them from a `.reg` file.

/// Why a text is not a number. It displays as what follows the text's name in a sentence.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum NumberError {
    /// There is only white space.
    #[error("is an empty string")]
    Empty,
    /// There is something other than digits.
    #[error("is not a number (decimal, or hex after 0x)")]
    NotANumber,
    /// There are too many digits.
    #[error("does not fit in 64 bits")]
    TooLarge,
    /// It has a leading zero, as hex in a `.reg` file does, and reads as decimal too.
    #[error(
        "is ambiguous: write 0x{decimal} if it is hex, as in a .reg file, or {decimal} if it is decimal"
    )]
    Ambiguous {
        /// The digits, read as decimal.
        decimal: u64,
    },
}

/// Decimal, or hex after `0x` or `dword:`, with any white space around it. With a leading zero it
/// must have one reading only: `0000007f` is hex, and `00000100` is refused.
pub(crate) fn parse(text: impl Iterator<Item = char> + Clone) -> Result<u64, NumberError> {
    let text = text.skip_while(|c| c.is_whitespace());
    let prefixed = after(text.clone(), "0x").or_else(|| after(text.clone(), "dword:"));
    match (prefixed, text.clone().next()) {
        (Some(rest), _) => digits(rest, 16),
        (None, None) => Err(NumberError::Empty),
        (None, Some('0')) => match digits(text.clone(), 10) {
            Ok(decimal @ 10..) => Err(NumberError::Ambiguous { decimal }),
            _ => digits(text, 16),
        },
        (None, Some(_)) => digits(text, 10),
    }
}

/// Whether `text` is `word`, which is in lower case, but for letter case and surrounding space.
pub(crate) fn is_word(text: impl Iterator<Item = char>, word: &str) -> bool {
    let rest = after(text.skip_while(|c| c.is_whitespace()), word);
    rest.is_some_and(|mut rest| rest.all(char::is_whitespace))
}

fn after<I: Iterator<Item = char>>(mut text: I, prefix: &str) -> Option<I> {
    let is_next = |wanted| {
        text.next()
            .is_some_and(|c| c.to_ascii_lowercase() == wanted)
    };
    prefix.chars().all(is_next).then_some(text)
}

fn digits(mut text: impl Iterator<Item = char>, radix: u32) -> Result<u64, NumberError> {
    let mut number = None;
    for c in text.by_ref().take_while(|c| !c.is_whitespace()) {
        let digit = c.to_digit(radix).ok_or(NumberError::NotANumber)?;
        let shifted = number.unwrap_or(0u64).checked_mul(radix.into());
        let sum = shifted.and_then(|shifted| shifted.checked_add(digit.into()));
        number = Some(sum.ok_or(NumberError::TooLarge)?);
    }
    number
        .filter(|_| text.all(char::is_whitespace))
        .ok_or(NumberError::NotANumber)
}
