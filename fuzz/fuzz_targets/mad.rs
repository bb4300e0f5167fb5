//! Any 256 bytes decode to short, inert lines that do not depend on the keys.

#![no_main]

use ib_mad::{Keys, MAX_FIELD_LINE, Mad};

fn lines(mad: &Mad, keys: Keys) -> Vec<String> {
    mad.fields(keys).map(|field| field.to_string()).collect()
}

fn is_inert(line: &str) -> bool {
    line.bytes()
        .all(|byte| matches!(byte, b' '..=b'~') && !b"%<>&".contains(&byte))
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mad = Mad::padded(bytes);
    assert!(is_inert(&mad.summary().within(bytes.len()).to_string()));
    for line in lines(&mad, Keys::Shown) {
        assert!(line.len() <= MAX_FIELD_LINE && is_inert(&line), "{line}");
    }
    let mut masked = mad.clone();
    masked.mask_keys();
    assert_eq!(lines(&mad, Keys::Masked), lines(&masked, Keys::Masked));
});
