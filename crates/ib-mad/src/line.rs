//! Where a line of text goes.

use core::fmt;

/// Takes a line piece by piece. `Display` gives the same text; this lets a program that writes
/// lines by the million format the numbers in its own way.
pub trait LineWriter {
    /// Appends ASCII text.
    fn text(&mut self, text: &str) -> &mut Self;
    /// Appends a number in decimal.
    fn decimal(&mut self, value: u64) -> &mut Self;
    /// Appends a number in hex, without a prefix, with at least `width` (at most 16) digits.
    fn hex(&mut self, value: u64, width: usize) -> &mut Self;
    /// Appends anything else.
    fn display(&mut self, value: impl fmt::Display) -> &mut Self;
}

/// A formatter that keeps its first error.
pub(crate) struct Formatter<'a, 'b> {
    inner: &'a mut fmt::Formatter<'b>,
    result: fmt::Result,
}

impl LineWriter for Formatter<'_, '_> {
    fn text(&mut self, text: &str) -> &mut Self {
        self.result = self.result.and_then(|()| self.inner.write_str(text));
        self
    }

    fn decimal(&mut self, value: u64) -> &mut Self {
        self.display(value)
    }

    fn hex(&mut self, value: u64, width: usize) -> &mut Self {
        self.display(format_args!("{value:0width$x}"))
    }

    fn display(&mut self, value: impl fmt::Display) -> &mut Self {
        self.result = self.result.and_then(|()| write!(self.inner, "{value}"));
        self
    }
}

/// Implements `Display` with a function that takes a [`LineWriter`].
pub(crate) fn display(
    inner: &mut fmt::Formatter<'_>,
    write: impl FnOnce(&mut Formatter<'_, '_>),
) -> fmt::Result {
    let mut writer = Formatter {
        inner,
        result: Ok(()),
    };
    write(&mut writer);
    writer.result
}
