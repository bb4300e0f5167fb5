//! Text in fixed buffers, for paths that must not allocate.

use core::fmt::{self, Write};

use wdk_sys::{STATUS_NAME_TOO_LONG, UNICODE_STRING};

use super::error::{Error, Result};

/// Up to `N` UTF-16 units.
pub struct Wide<const N: usize> {
    units: [u16; N],
    length: usize,
}

impl<const N: usize> Wide<N> {
    const EMPTY: Self = Self {
        units: [0; N],
        length: 0,
    };

    /// As much of `text` as fits.
    pub fn truncated(text: impl fmt::Display) -> Self {
        let mut wide = Self::EMPTY;
        let _ = write!(wide, "{text}");
        wide
    }

    /// All of `text`.
    pub fn exact(text: impl fmt::Display) -> Result<Self> {
        let mut wide = Self::EMPTY;
        write!(wide, "{text}").map_err(|_| Error::new("encoding a name", STATUS_NAME_TOO_LONG))?;
        Ok(wide)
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
