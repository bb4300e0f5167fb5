//! The value of a field, and its text.

use core::fmt::{self, Write};
use core::net::Ipv6Addr;

use crate::{DirectedRoute, bits, sa};

const BYTES_IN_ROW: usize = 32;
const MAX_ENTRIES_IN_ROW: usize = 16;
const MAX_NAMES_IN_LINE: usize = 260;

/// The value of a [`crate::Field`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value<'a> {
    /// A count or an index, and its width in bits.
    Decimal(u64, u16),
    /// An identifier or a mask, and its width in bits.
    Hex(u64, u16),
    /// A code, with its name if it has one.
    Named(u64, Option<&'static str>),
    /// A mask, with the name of each bit from the lowest.
    Flags(u64, &'static [&'static str]),
    /// SA's component mask, whose bits [`sa::component_names`] names.
    Components {
        /// The bits.
        mask: u64,
        /// The record.
        attribute: u16,
    },
    /// A global identifier.
    Gid(&'a [u8; 16]),
    /// Bytes from the wire that are meant as text. They may hold anything but NUL.
    Text(&'a [u8]),
    /// Bytes without a known meaning.
    Bytes(&'a [u8]),
    /// A directed route.
    Route(DirectedRoute<'a>),
    /// A table of numbers.
    List(List<'a>),
    /// A key that is not zero and was not asked for.
    Masked,
}

impl Value<'_> {
    /// The value, if it is a single number.
    pub fn number(self) -> Option<u64> {
        match self {
            Self::Decimal(value, _)
            | Self::Hex(value, _)
            | Self::Named(value, _)
            | Self::Components { mask: value, .. }
            | Self::Flags(value, _) => Some(value),
            _ => None,
        }
    }

    /// The first row, its number of entries, and the rest, if the value needs several lines.
    pub(crate) fn split_row(self) -> Option<(Self, usize, Self)> {
        match self {
            Self::Bytes(bytes) => {
                let (row, rest) = bytes.split_at_checked(BYTES_IN_ROW)?;
                let is_last = rest.iter().all(|&byte| byte == 0);
                (!is_last).then_some((Self::Bytes(row), row.len(), Self::Bytes(rest)))
            }
            Self::List(list) => {
                let width = usize::from(list.width);
                let count = MAX_ENTRIES_IN_ROW.min(BYTES_IN_ROW * 8 / width.max(1));
                let (row, rest) = list.bytes.split_at_checked(count * width / 8)?;
                let part = |bytes| Self::List(List { bytes, ..list });
                (!rest.is_empty()).then(|| (part(row), count, part(rest)))
            }
            _ => None,
        }
    }
}

impl fmt::Display for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Decimal(value, _) | Self::Named(value, None) => write!(f, "{value}"),
            Self::Hex(value, width) => write_hex(f, value, width),
            Self::Named(value, Some(name)) => write!(f, "{value} ({name})"),
            Self::Flags(value, names) => write_flags(f, value, names),
            Self::Components { mask, attribute } => write_components(f, mask, attribute),
            Self::Gid(gid) => write!(f, "{}", Ipv6Addr::from(*gid)),
            Self::Text(text) => write!(f, "\"{}\"", Inert(text)),
            Self::Bytes(bytes) => write_bytes(f, bytes),
            Self::Route(route) => route.fmt(f),
            Self::List(list) => list.fmt(f),
            Self::Masked => f.write_str("(masked)"),
        }
    }
}

fn write_hex(f: &mut fmt::Formatter<'_>, value: u64, width: u16) -> fmt::Result {
    write!(f, "0x{value:00$x}", usize::from(width.div_ceil(4)))
}

fn write_flags(f: &mut fmt::Formatter<'_>, value: u64, names: &[&str]) -> fmt::Result {
    write!(f, "{value:#x}")?;
    let mut any = false;
    for (name, bit) in names.iter().zip(0..u64::BITS) {
        if value >> bit & 1 != 0 && !name.is_empty() {
            write!(f, "{}{name}", if any { " " } else { " (" })?;
            any = true;
        }
    }
    f.write_str(if any { ")" } else { "" })
}

fn write_components(f: &mut fmt::Formatter<'_>, mask: u64, attribute: u16) -> fmt::Result {
    write_hex(f, mask, 64)?;
    let mut length = 0;
    for name in sa::component_names(attribute, mask) {
        f.write_str(if length == 0 { " (" } else { " " })?;
        length += name.len() + 1;
        if length > MAX_NAMES_IN_LINE {
            return f.write_str("...)");
        }
        f.write_str(name)?;
    }
    f.write_str(if length == 0 { "" } else { ")" })
}

/// Words of four bytes, up to the last row that is not all zeros.
fn write_bytes(f: &mut fmt::Formatter<'_>, bytes: &[u8]) -> fmt::Result {
    let used = bytes
        .iter()
        .rposition(|&byte| byte != 0)
        .map_or(0, |last| last + 1);
    let shown = used.max(1).next_multiple_of(BYTES_IN_ROW);
    for (index, byte) in bytes.iter().take(shown).enumerate() {
        let space = if index > 0 && index % 4 == 0 { " " } else { "" };
        write!(f, "{space}{byte:02x}")?;
    }
    f.write_str(if shown < bytes.len() {
        " (then zeros)"
    } else {
        ""
    })
}

/// How the entries of a [`List`] are written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListStyle {
    /// In decimal.
    Decimal,
    /// In hex.
    Hex,
    /// A virtual lane in the low half of the first byte and a weight in the second, as `VL:weight`.
    VlWeight,
}

/// A table of numbers of one width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct List<'a> {
    bytes: &'a [u8],
    /// The bits in an entry.
    pub width: u8,
    /// How an entry is written.
    pub style: ListStyle,
}

impl<'a> List<'a> {
    pub(crate) fn new(bytes: &'a [u8], width: u8, style: ListStyle) -> Self {
        Self {
            bytes,
            width,
            style,
        }
    }

    /// The entries.
    pub fn entries(self) -> impl Iterator<Item = u64> {
        let width = usize::from(self.width);
        let count = (self.bytes.len() * 8).checked_div(width).unwrap_or(0);
        (0..count).map(move |index| bits::read(self.bytes, index * width, width))
    }

    /// The lane and the weight in an entry of style [`ListStyle::VlWeight`].
    pub fn vl_weight(entry: u64) -> (u8, u8) {
        ((entry >> 8) as u8 & 0xf, entry as u8)
    }
}

impl fmt::Display for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, entry) in self.entries().enumerate() {
            f.write_str(if index == 0 { "" } else { " " })?;
            match self.style {
                ListStyle::Decimal => write!(f, "{entry}")?,
                ListStyle::Hex => write_hex(f, entry, self.width.into())?,
                ListStyle::VlWeight => {
                    let (lane, weight) = Self::vl_weight(entry);
                    write!(f, "{lane}:{weight}")?;
                }
            }
        }
        Ok(())
    }
}

/// Displays untrusted bytes so that no terminal, `printf` or debugger acts on them: all but
/// printable ASCII, and `"`, `\`, `%`, `<`, `>` and `&`, is written as `\xNN`.
#[derive(Clone, Copy, Debug)]
pub struct Inert<'a>(pub &'a [u8]);

impl fmt::Display for Inert<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&byte| match byte {
            b' '..=b'~' if !b"\"\\%<>&".contains(&byte) => f.write_char(byte.into()),
            _ => write!(f, "\\x{byte:02x}"),
        })
    }
}
