//! The records of SA tables, and their components: the fields that a query's ComponentMask selects.

use core::net::Ipv6Addr;

use crate::bits::{self, accessors};
use crate::layout::Layout;
use crate::schema::{Attribute, FieldSpec, Group, Kind};
use crate::{Field, Keys, Mad, Role, Segmentation, attribute, class, method, tables};

pub use crate::tables::headers::MAX_RECORD;

/// Where the attribute of an SA MAD starts.
pub const DATA: usize = 56;

impl Mad {
    accessors! {
        /// SA: the key that makes a request a trusted one.
        sm_key, set_sm_key: u64 = 288, 64;
        /// SA: the distance between the records of a table, in units of eight bytes.
        attribute_offset, set_attribute_offset: u16 = 352, 16;
        /// SA: the [`Component::bit`]s of the fields that the request gives.
        component_mask, set_component_mask: u64 = 384, 64;
    }

    /// Whether this is an SA reply whose data is a table of records.
    #[inline]
    pub fn is_table(&self) -> bool {
        self.class() == class::SUBN_ADM
            && matches!(
                self.method(),
                method::GET_TABLE_RESP | method::GET_MULTI_RESP
            )
    }

    /// SA: the bytes in a record of the table: as announced, or else as the specification has it.
    pub fn record_size(&self) -> Option<usize> {
        match self.attribute_offset() {
            0 => known_record(self.attribute()).map(|known| known.size().next_multiple_of(8)),
            units => Some(8 * usize::from(units)),
        }
    }

    /// The bytes of the message that this RMPP segment carries.
    pub fn segment_data(&self) -> Option<&[u8]> {
        let segmentation = Segmentation::of(self.class())?;
        self.0
            .get(segmentation.header()..)?
            .get(..segmentation.data_in(self.rmpp()?))
    }

    /// The component mask, if this is an SA request that selects fields of a known record with it.
    #[inline]
    pub fn requested_components(&self) -> Option<u64> {
        let is_query = self.class() == class::SUBN_ADM
            && self.role() == Role::Request
            && self.attribute() >= attribute::NODE_RECORD
            && known_record(self.attribute()).is_some();
        Some(self.component_mask()).filter(|&mask| is_query && mask != 0)
    }
}

fn known_record(record: u16) -> Option<&'static Attribute> {
    let known = tables::class(class::SUBN_ADM).attribute(record);
    known.filter(|known| !known.fields.is_empty())
}

/// The fields of one whole record, number `index` of its table. One that is shorter than the
/// specification's lacks the last fields, and one of an unknown kind is one field of bytes.
pub fn record_fields(
    record: u16,
    index: u64,
    bytes: &[u8],
    keys: Keys,
) -> impl Iterator<Item = Field<'_>> {
    let layout = Layout::of_record(known_record(record), index, bytes.len());
    layout.map(move |placed| Field::new(bytes, &placed, keys))
}

/// The names of the components that `mask` selects.
pub fn component_names(record: u16, mask: u64) -> impl Iterator<Item = &'static str> {
    let is_selected = move |component: &Component| match component.spec.kind {
        Kind::Bytes | Kind::List { .. } if record == attribute::SERVICE_RECORD => {
            mask >> component.bit != 0
        }
        _ if record == attribute::PATH_RECORD && component.offset == 0 => mask & 0b11 != 0,
        _ => mask >> component.bit & 1 != 0,
    };
    components(record)
        .filter(is_selected)
        .map(|component| component.name)
}

/// A field of a record.
#[derive(Clone, Copy)]
pub struct Component {
    /// Its name in the InfiniBand specification.
    pub name: &'static str,
    /// Its bit in the mask, from the lowest. A list or a run of bytes also has those that follow.
    pub bit: u32,
    /// In bits, from the start of the record.
    offset: usize,
    spec: &'static FieldSpec,
}

/// Why a component cannot take a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadValue {
    /// It is no number, and no name of one.
    #[error("expected a decimal number, hex after 0x, or a name that the output shows")]
    Number,
    /// The field is too narrow.
    #[error("the largest is {0:#x}")]
    TooLarge(u64),
    /// It is no GID.
    #[error("expected a GID such as fe80::2:c903:a1:b2c1")]
    Gid,
    /// The text is longer than the field.
    #[error("the text is longer than {0} bytes")]
    TooLong(usize),
    /// The field is a table, or bytes.
    #[error("a query cannot select by this field")]
    Unsupported,
}

/// The components of a record, in the order of their bits. A reserved field has a bit too.
pub fn components(record: u16) -> impl Iterator<Item = Component> {
    let known = tables::class(class::SUBN_ADM).attribute(record);
    let groups = known.map_or([Group::EMPTY; 2], |known| {
        [Group::at(0, known.fields), known.inner]
    });
    let [mut own, mut inner] = groups.map(|group| {
        let start = 8 * usize::from(group.offset);
        (group.fields.iter())
            .map(move |spec| (start + usize::from(spec.offset), spec))
            .peekable()
    });
    // Each group is in order, and a record's own fields may come before and after the inner ones.
    let mut placed = core::iter::from_fn(move || {
        let next_inner = inner.peek().map_or(usize::MAX, |&(offset, _)| offset);
        own.next_if(|&(offset, _)| offset <= next_inner)
            .or_else(|| inner.next())
    });
    let (mut end, mut next_bit) = (0, 0);
    core::iter::from_fn(move || {
        let (offset, spec) = placed.find(|&(offset, _)| offset >= end)?;
        let bit = next_bit + u32::from(offset > end);
        // PathRecord's ServiceID took the place of two reserved fields.
        let bits = 1 + u32::from(record == attribute::PATH_RECORD && offset == 0);
        (end, next_bit) = (offset + usize::from(spec.width), bit + bits);
        let name = spec.name;
        (bit < u64::BITS).then_some(Component {
            name,
            bit,
            offset,
            spec,
        })
    })
}

impl Component {
    /// Writes the value that `text` stands for into a query, and selects the component.
    pub fn set(&self, query: &mut Mad, text: &str) -> Result<(), BadValue> {
        let (start, width) = (8 * DATA + self.offset, usize::from(self.spec.width));
        let bytes = query
            .0
            .get_mut(start / 8..(start + width) / 8)
            .unwrap_or_default();
        match self.spec.kind {
            Kind::Gid => {
                let gid: Ipv6Addr = text.parse().map_err(|_| BadValue::Gid)?;
                bytes
                    .iter_mut()
                    .zip(gid.octets())
                    .for_each(|(to, from)| *to = from);
            }
            Kind::Text => {
                let room = bytes
                    .get_mut(..text.len())
                    .ok_or(BadValue::TooLong(width / 8))?;
                room.copy_from_slice(text.as_bytes());
            }
            Kind::Bytes | Kind::List { .. } | Kind::Path { .. } => {
                return Err(BadValue::Unsupported);
            }
            _ if width > 64 => return Err(BadValue::Unsupported),
            _ => {
                let (value, largest) = (self.number(text)?, u64::MAX >> (64 - width));
                if value > largest {
                    return Err(BadValue::TooLarge(largest));
                }
                bits::write(&mut query.0, start, width, value);
            }
        }
        let is_service_id = query.attribute() == attribute::PATH_RECORD && self.offset == 0;
        let selected: u64 = if is_service_id { 0b11 } else { 1 };
        query.set_component_mask(query.component_mask() | selected << self.bit);
        Ok(())
    }

    fn number(&self, text: &str) -> Result<u64, BadValue> {
        let named = match self.spec.kind {
            Kind::Named(names) => (names.iter())
                .find_map(|&(code, name)| name.eq_ignore_ascii_case(text).then_some(code.into())),
            Kind::Flags(names) => (names.iter())
                .position(|name| !name.is_empty() && name.eq_ignore_ascii_case(text))
                .map(|bit| 1 << bit),
            _ => None,
        };
        let parsed = match text.strip_prefix("0x").or(text.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        named.or(parsed.ok()).ok_or(BadValue::Number)
    }
}
