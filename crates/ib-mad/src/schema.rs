//! The vocabulary in which `tables` describes classes and attributes.

use crate::ListStyle;

/// Names for the values of a field.
pub(crate) type Names = &'static [(u16, &'static str)];
pub(crate) type Fields = &'static [FieldSpec];

#[inline]
pub(crate) fn name_in(names: Names, value: u64) -> Option<&'static str> {
    names
        .iter()
        .find_map(|&(code, name)| (u64::from(code) == value).then_some(name))
}

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    Decimal,
    Hex,
    Named(Names),
    /// The name of each bit, from the lowest; "" for a reserved one.
    Flags(&'static [&'static str]),
    /// SA's component mask.
    Components,
    Gid,
    Text,
    Bytes,
    /// A management key, or bytes that may hold one. It starts and ends on a byte boundary.
    Key,
    /// A directed route's path, whose hop count is a 6-bit field at this bit offset.
    Path {
        hop_count: u16,
    },
    List {
        width: u8,
        style: ListStyle,
    },
}

/// A field. Offset and width count bits, from the top bit of its group's first byte.
pub(crate) struct FieldSpec {
    pub name: &'static str,
    pub offset: u16,
    pub width: u16,
    pub kind: Kind,
}

const fn field(name: &'static str, offset: u16, width: u16, kind: Kind) -> FieldSpec {
    FieldSpec {
        name,
        offset,
        width,
        kind,
    }
}

pub(crate) const fn dec(name: &'static str, offset: u16, width: u16) -> FieldSpec {
    field(name, offset, width, Kind::Decimal)
}

pub(crate) const fn hex(name: &'static str, offset: u16, width: u16) -> FieldSpec {
    field(name, offset, width, Kind::Hex)
}

pub(crate) const fn named(name: &'static str, offset: u16, width: u16, names: Names) -> FieldSpec {
    field(name, offset, width, Kind::Named(names))
}

pub(crate) const fn flags(
    name: &'static str,
    offset: u16,
    width: u16,
    names: &'static [&'static str],
) -> FieldSpec {
    field(name, offset, width, Kind::Flags(names))
}

pub(crate) const fn components(name: &'static str, offset: u16) -> FieldSpec {
    field(name, offset, 64, Kind::Components)
}

pub(crate) const fn gid(name: &'static str, offset: u16) -> FieldSpec {
    field(name, offset, 128, Kind::Gid)
}

/// A name of 64 bytes.
pub(crate) const fn text(name: &'static str, offset: u16) -> FieldSpec {
    field(name, offset, 512, Kind::Text)
}

pub(crate) const fn bytes(name: &'static str, offset: u16, width: u16) -> FieldSpec {
    field(name, offset, width, Kind::Bytes)
}

pub(crate) const fn key(name: &'static str, offset: u16, width: u16) -> FieldSpec {
    field(name, offset, width, Kind::Key)
}

pub(crate) const fn path(name: &'static str, offset: u16, width: u16, hop_count: u16) -> FieldSpec {
    field(name, offset, width, Kind::Path { hop_count })
}

/// `count` entries of `width` bits.
pub(crate) const fn list(
    name: &'static str,
    offset: u16,
    count: u16,
    width: u8,
    style: ListStyle,
) -> FieldSpec {
    field(
        name,
        offset,
        count * width as u16,
        Kind::List { width, style },
    )
}

/// Fields that start at a byte offset.
#[derive(Clone, Copy)]
pub(crate) struct Group {
    pub offset: u8,
    pub fields: Fields,
}

impl Group {
    pub const EMPTY: Self = Self::at(0, &[]);

    pub const fn at(offset: u8, fields: Fields) -> Self {
        Self { offset, fields }
    }

    /// The byte after its last field.
    pub fn end(self) -> usize {
        let bits = self
            .fields
            .last()
            .map_or(0, |last| last.offset + last.width);
        usize::from(self.offset) + usize::from(bits.div_ceil(8))
    }
}

pub(crate) struct Attribute {
    pub id: u16,
    pub name: &'static str,
    /// Empty if only the name is known.
    pub fields: Fields,
    /// The SMP attribute that an SA record wraps.
    pub inner: Group,
}

impl Attribute {
    /// The byte after its last field.
    pub fn size(&self) -> usize {
        Group::at(0, self.fields).end().max(self.inner.end())
    }
}

pub(crate) const fn attribute(id: u16, name: &'static str, fields: Fields) -> Attribute {
    record(id, name, fields, 0, &[])
}

/// An attribute whose own `fields` are followed, at byte `offset`, by those of another.
pub(crate) const fn record(
    id: u16,
    name: &'static str,
    fields: Fields,
    offset: u8,
    inner: Fields,
) -> Attribute {
    Attribute {
        id,
        name,
        fields,
        inner: Group::at(offset, inner),
    }
}

pub(crate) struct Class {
    pub name: Option<&'static str>,
    /// What follows the common header, at offsets from the start of the MAD.
    pub header: Fields,
    /// The first byte of the attribute, and the byte after its last.
    pub data: (u8, u16),
    pub attributes: &'static [Attribute],
    /// Names for the upper byte of the status.
    pub statuses: Names,
}

impl Class {
    #[inline]
    pub fn attribute(&self, id: u16) -> Option<&'static Attribute> {
        self.attributes.iter().find(|attribute| attribute.id == id)
    }
}
