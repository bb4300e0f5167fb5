//! Decoded fields, and the masking of keys.

use core::{fmt, iter};

use crate::layout::{Layout, Placed};
use crate::schema::{Kind, name_in};
use crate::{DirectedRoute, List, Mad, Part, Value, bits, sa};

/// No line of [`Mad::fields`] is longer.
pub const MAX_FIELD_LINE: usize = 320;

/// [`Mad::mask_keys`] fills a key with this byte, an asterisk.
pub const MASK_BYTE: u8 = b'*';

/// Whether management keys appear in an output.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Keys {
    /// Keys are hidden. Zero, which means that no key is in use, is still shown.
    #[default]
    Masked,
    /// Keys are shown, because the user asked.
    Shown,
}

/// A decoded field. It displays as `name value` in printable ASCII, without a line end.
#[derive(Clone, Copy, Debug)]
pub struct Field<'a> {
    /// The part of the MAD that holds it. Names are unique within a part.
    pub part: Part,
    /// The name in the InfiniBand specification.
    pub name: &'static str,
    /// The value.
    pub value: Value<'a>,
    /// The rest of the field is in another segment of an SA table.
    pub is_partial: bool,
    /// The offset in the MAD of the byte after the field.
    pub end: usize,
    /// The index of the first entry or byte, if this is one row of a longer value.
    row_start: Option<usize>,
}

impl fmt::Display for Field<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.part {
            Part::Header => f.write_str("header.")?,
            Part::Attribute => {}
            Part::Record(index) => write!(f, "record[{index}].")?,
        }
        f.write_str(self.name)?;
        if let Some(start) = self.row_start {
            write!(f, "[{start}]")?;
        }
        f.write_str(if self.is_partial { " (part) " } else { " " })?;
        self.value.fmt(f)
    }
}

impl Mad {
    /// The fields of the class's header and of the attribute, which is one field of bytes if its
    /// layout is unknown. A query whose attribute is all zeros has only the former, and an SA
    /// request has only the fields in its component mask.
    pub fn whole_fields(&self, keys: Keys) -> impl Iterator<Item = Field<'_>> {
        let (attribute, requested) = (self.attribute(), self.requested_components());
        let is_given = move |placed: &Placed| match (placed.part, requested) {
            (Part::Attribute, Some(mask)) => {
                sa::component_names(attribute, mask).any(|name| name == placed.spec.name)
            }
            _ => true,
        };
        Layout::in_use(self)
            .filter(is_given)
            .map(move |placed| Field::new(&self.0, &placed, keys))
    }

    /// [`Self::whole_fields`] as [lines](Field::lines).
    pub fn fields(&self, keys: Keys) -> impl Iterator<Item = Field<'_>> {
        self.whole_fields(keys).flat_map(Field::lines)
    }

    /// Overwrites every management key that is not zero with [`MASK_BYTE`].
    /// Call it before the bytes are shown or saved.
    pub fn mask_keys(&mut self) {
        for placed in Layout::of(self).filter(|placed| matches!(placed.spec.kind, Kind::Key)) {
            let key = self.0.get_mut(placed.bytes).unwrap_or_default();
            if is_secret(key) {
                key.fill(MASK_BYTE);
            }
        }
    }
}

impl<'a> Field<'a> {
    /// The field at `placed` in a MAD or a record.
    pub(crate) fn new(all: &'a [u8], placed: &Placed, keys: Keys) -> Self {
        Self {
            part: placed.part,
            name: placed.spec.name,
            value: Self::value_of(all, placed, keys),
            is_partial: placed.is_partial,
            end: placed.bytes.end,
            row_start: None,
        }
    }

    /// The field as lines: a table or a run of bytes is split into rows, and rows of zeros at the
    /// end of a run of bytes are left out.
    pub fn lines(self) -> impl Iterator<Item = Self> {
        let mut rest = Some(self);
        iter::from_fn(move || {
            let mut field = rest.take()?;
            if let Some((row, length, value)) = field.value.split_row() {
                let start = field.row_start.unwrap_or(0);
                rest = Some(Field {
                    value,
                    row_start: Some(start + length),
                    ..field
                });
                (field.value, field.row_start) = (row, Some(start));
            }
            Some(field)
        })
    }

    fn value_of(all: &'a [u8], placed: &Placed, keys: Keys) -> Value<'a> {
        let bytes = all.get(placed.bytes.clone()).unwrap_or_default();
        let (offset, width) = (usize::from(placed.spec.offset), placed.spec.width);
        let number = || bits::read(bytes, offset % 8, width.into());
        match placed.spec.kind {
            Kind::Key if keys == Keys::Masked && is_secret(bytes) => Value::Masked,
            Kind::Text => Value::Text(bytes.split(|&byte| byte == 0).next().unwrap_or_default()),
            _ if placed.is_partial => Value::Bytes(bytes),
            Kind::Decimal => Value::Decimal(number(), width),
            Kind::Hex => Value::Hex(number(), width),
            Kind::Key if width <= 64 => Value::Hex(number(), width),
            Kind::Key | Kind::Bytes => Value::Bytes(bytes),
            Kind::Named(names) => Value::Named(number(), name_in(names, number())),
            Kind::Flags(names) => Value::Flags(number(), names),
            Kind::Components => Value::Components {
                mask: number(),
                attribute: Mad::from_payload(all).map_or(0, Mad::attribute),
            },
            Kind::Gid => Value::Gid(bytes.first_chunk().unwrap_or(&[0; 16])),
            Kind::Path { hop_count } => {
                let at = (placed.bytes.start * 8 + usize::from(hop_count)).saturating_sub(offset);
                Value::Route(DirectedRoute::new(bytes, bits::read(all, at, 6) as u8))
            }
            Kind::List { width, style } => Value::List(List::new(bytes, width, style)),
        }
    }
}

fn is_secret(key: &[u8]) -> bool {
    key.iter().any(|&byte| byte != 0)
}
