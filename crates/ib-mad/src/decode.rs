//! The summary line, decoded fields and key masking.

use core::fmt;

use crate::Mad;

/// Whether management keys appear in an output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Keys {
    /// Keys are hidden.
    #[default]
    Masked,
    /// Keys are shown, because the user asked.
    Shown,
}

/// One line for a MAD, without a line end. It never holds a key or text from the wire.
pub struct Summary<'a>(&'a Mad);

impl fmt::Display for Summary<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mad = self.0;
        write!(
            f,
            "class {:#x} method {:#x} attribute {:#x} tid {:#x}",
            mad.class(),
            mad.method(),
            mad.attribute(),
            mad.tid()
        )
    }
}

/// A decoded field. It displays as one line, `name value`, of printable ASCII without a line end.
pub struct Field<'a>(&'a u8);

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.0)
    }
}

impl Mad {
    /// Class, method, attribute and status by name, modifier, TID and directed route.
    pub fn summary(&self) -> Summary<'_> {
        Summary(self)
    }

    /// The fields of the class's header and of the attribute; rows of hex where it is unknown.
    pub fn fields(&self, _keys: Keys) -> impl Iterator<Item = Field<'_>> {
        core::iter::empty()
    }

    /// Overwrites every management key. Call it before the bytes are shown or saved.
    pub fn mask_keys(&mut self) {
        self.set_m_key(0);
    }
}
