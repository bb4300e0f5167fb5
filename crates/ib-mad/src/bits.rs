//! Big-endian bit fields, numbered as the specification does: bit 0 is the top bit of byte 0.

/// Reads `width` bits (at most 64, within eight bytes). A field outside `bytes` reads as zero.
#[inline]
pub(crate) fn read(bytes: &[u8], offset: usize, width: usize) -> u64 {
    let end = offset + width;
    let span = bytes.get(offset / 8..end.div_ceil(8)).unwrap_or_default();
    (join(span) >> padding(end)) & mask(width)
}

/// Writes the low `width` bits of `value`. A field outside `bytes` is not written.
#[inline]
pub(crate) fn write(bytes: &mut [u8], offset: usize, width: usize, value: u64) {
    let end = offset + width;
    let Some(span) = bytes.get_mut(offset / 8..end.div_ceil(8)) else {
        return;
    };
    let field = mask(width) << padding(end);
    let mut word = (join(span) & !field) | ((value << padding(end)) & field);
    for byte in span.iter_mut().rev() {
        *byte = word as u8;
        word >>= 8;
    }
}

#[inline]
fn join(span: &[u8]) -> u64 {
    span.iter()
        .fold(0, |word, &byte| word << 8 | u64::from(byte))
}

/// The bits between the end of a field and the end of its last byte.
#[inline]
const fn padding(end: usize) -> usize {
    end.next_multiple_of(8) - end
}

#[inline]
const fn mask(width: usize) -> u64 {
    if width >= 64 {
        u64::MAX
    } else {
        (1 << width) - 1
    }
}

/// Defines a getter and a setter for each field of a newtype over bytes.
macro_rules! accessors {
    ($($(#[$doc:meta])* $get:ident, $set:ident: $ty:ty = $offset:expr, $width:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        pub fn $get(&self) -> $ty {
            const { assert!($offset + $width <= 8 * size_of::<Self>()) };
            $crate::bits::read(&self.0, $offset, $width) as $ty
        }

        #[doc = concat!("Sets [`Self::", stringify!($get), "`].")]
        #[inline]
        pub fn $set(&mut self, value: $ty) {
            $crate::bits::write(&mut self.0, $offset, $width, value.into());
        }
    )*};
}
pub(crate) use accessors;
