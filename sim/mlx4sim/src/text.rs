//! Text files as Windows programs and editors save them.

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark, and makes every line end `\n`.
///
/// Anything else is taken to be a Windows code page, and read as Latin-1.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes.as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units)
    };
    let text = match bytes {
        [0xff, 0xfe, ..] | [1..=0xff, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0xff, ..] => utf16(u16::from_be_bytes),
        _ => str::from_utf8(bytes).map_or_else(
            |_| bytes.iter().copied().map(char::from).collect(),
            str::to_owned,
        ),
    };
    // DOS editors end a file with Ctrl-Z.
    let text = text
        .trim_start_matches('\u{feff}')
        .trim_end_matches(['\0', '\x1a']);
    text.replace("\r\r\n", "\n")
        .replace("\r\n", "\n")
        .replace('\r', "\n")
}
