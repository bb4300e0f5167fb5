//! What a capture says besides its packets: what was recorded, and what happened to a port.
//!
//! A note is stored as a comment of two lines, since every Wireshark tool keeps and shows comments:
//!
//! ```text
//! TEXT
//! mlx4_bus note VERSION ADAPTER PORT DATA-IN-HEX
//! ```

use crate::Origin;

const MARK: &str = "\nmlx4_bus note 1 ";

/// A statement by the capturing program. This crate carries it and does not interpret it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Note {
    /// What it is about.
    pub origin: Origin,
    /// For people.
    pub text: String,
    /// For programs.
    pub data: Vec<u8>,
}

impl Note {
    pub(crate) fn to_comment(&self) -> String {
        let Origin { adapter, port } = self.origin;
        let data = hex::encode(&self.data);
        format!("{}{MARK}{adapter} {port} {data}", self.text)
    }

    /// `None` for any other comment.
    pub(crate) fn from_comment(comment: &[u8]) -> Option<Self> {
        let (text, fields) = str::from_utf8(comment).ok()?.rsplit_once(MARK)?;
        let mut fields = fields.trim_end_matches('\0').split(' ');
        Some(Self {
            origin: Origin {
                adapter: fields.next()?.parse().ok()?,
                port: fields.next()?.parse().ok()?,
            },
            text: text.into(),
            data: hex::decode(fields.next()?).ok()?,
        })
    }
}
