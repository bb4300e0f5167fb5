//! Big-endian fields at byte offsets, as in every mailbox, context and queue entry.
//!
//! Each function panics if the field lies outside the slice.

/// Bits `high` down to `low` of a word.
pub fn bits(word: u32, high: u32, low: u32) -> u32 {
    (word >> low) & (u32::MAX >> (31 - high + low))
}

macro_rules! accessors {
    ($($get:ident $put:ident $type:ty;)*) => {$(
        #[doc = concat!("Reads a `", stringify!($type), "`.")]
        pub fn $get(bytes: &[u8], offset: usize) -> $type {
            let mut field = [0; size_of::<$type>()];
            field.copy_from_slice(&bytes[offset..offset + size_of::<$type>()]);
            <$type>::from_be_bytes(field)
        }

        #[doc = concat!("Writes a `", stringify!($type), "`.")]
        pub fn $put(bytes: &mut [u8], offset: usize, value: $type) {
            bytes[offset..offset + size_of::<$type>()].copy_from_slice(&value.to_be_bytes());
        }
    )*};
}

accessors! {
    get16 put16 u16;
    get32 put32 u32;
    get64 put64 u64;
}

/// Bits `high` down to `low` of the word at `offset`.
pub fn field(bytes: &[u8], offset: usize, high: u32, low: u32) -> u32 {
    bits(get32(bytes, offset), high, low)
}
