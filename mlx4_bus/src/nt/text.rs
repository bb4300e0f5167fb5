//! Text in fixed buffers, for paths that must not allocate.

use core::fmt::{self, Write};

use wdk_sys::UNICODE_STRING;

/// Up to `N` UTF-16 units. What does not fit is cut off.
pub struct Wide<const N: usize> {
    units: [u16; N],
    length: usize,
}

impl<const N: usize> Wide<N> {
    pub fn new(text: impl fmt::Display) -> Self {
        let mut wide = Self {
            units: [0; N],
            length: 0,
        };
        let _ = write!(wide, "{text}");
        wide
    }

    pub fn units(&self) -> &[u16] {
        self.units.get(..self.length).unwrap_or_default()
    }

    /// A counted string for a routine that only reads it. It borrows from `self`.
    pub fn as_unicode(&self) -> UNICODE_STRING {
        const { assert!(N * 2 <= u16::MAX as usize) };
        UNICODE_STRING {
            Length: (self.length * 2) as u16,
            MaximumLength: (N * 2) as u16,
            Buffer: self.units.as_ptr().cast_mut(),
        }
    }
}

impl<const N: usize> Write for Wide<N> {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for unit in text.encode_utf16() {
            *self.units.get_mut(self.length).ok_or(fmt::Error)? = unit;
            self.length += 1;
        }
        Ok(())
    }
}
