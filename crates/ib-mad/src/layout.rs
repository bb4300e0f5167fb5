//! Finds where the fields of one MAD lie.

use core::ops::Range;

use crate::schema::{Attribute, FieldSpec, Group, Kind};
use crate::tables::{self, headers, notice};
use crate::{MAD_SIZE, Mad, Rmpp, attribute, class, method};

/// The SA header's bytes that RMPP counts as payload in every segment.
const SA_HEADER_PAYLOAD: usize = 20;
/// The groups of a layout: RMPP and the class's header, then three that make up the attribute.
const HEADER_GROUPS: usize = 2;

/// The part of a MAD that holds a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The class's header.
    Header,
    /// The attribute.
    Attribute,
    /// A record of an SA table, counted from the start of the transfer.
    Record(u64),
}

/// A field at its place in a MAD.
pub(crate) struct Placed {
    pub spec: &'static FieldSpec,
    pub part: Part,
    /// The bytes that hold it.
    pub bytes: Range<usize>,
    /// It continues in another segment.
    pub is_partial: bool,
}

/// Iterates over the fields of a MAD. It holds no borrow, so that keys can be overwritten.
pub(crate) struct Layout {
    groups: [Group; HEADER_GROUPS + 3],
    data: Range<usize>,
    /// Where the current record starts: before `data` if it began in an earlier segment.
    record_start: isize,
    /// The distance between the records of a table.
    stride: Option<isize>,
    part: Part,
    group: usize,
    field: usize,
}

impl Layout {
    /// Every place that can hold a field, whether or not it is in use.
    pub fn of(mad: &Mad) -> Self {
        let class = tables::class(mad.class());
        let data = usize::from(class.data.0)..usize::from(class.data.1);
        let rmpp = mad.rmpp().map_or(Group::EMPTY, headers::rmpp);
        let [own, inner, rest] = match class.attribute(mad.attribute()) {
            Some(known) if !known.fields.is_empty() => {
                [Group::at(0, known.fields), known.inner, Group::EMPTY]
            }
            Some(known) if known.id == attribute::NOTICE => notice::groups(mad),
            _ => [
                Group::at(0, headers::UNKNOWN_DATA),
                Group::EMPTY,
                Group::EMPTY,
            ],
        };
        let mut layout = Self {
            groups: [rmpp, Group::at(0, class.header), own, inner, rest],
            record_start: data.start as isize,
            data,
            stride: None,
            part: Part::Attribute,
            group: 0,
            field: 0,
        };
        let size = own.end().max(inner.end()).max(rest.end());
        if mad.class() == class::SUBN_ADM && size < MAD_SIZE {
            layout.find_records(mad, size);
        }
        layout
    }

    /// The fields of one record of `length` bytes, apart from its MAD.
    pub fn of_record(known: Option<&Attribute>, index: u64, length: usize) -> Self {
        let own = Group::at(0, known.map_or(headers::UNKNOWN_DATA, |known| known.fields));
        let inner = known.map_or(Group::EMPTY, |known| known.inner);
        Self {
            groups: [Group::EMPTY, Group::EMPTY, own, inner, Group::EMPTY],
            data: 0..length,
            record_start: 0,
            stride: known.map(|_| length as isize),
            part: Part::Record(index),
            group: 0,
            field: 0,
        }
    }

    /// Leaves out what carries no information: the empty attribute of a query, the body of an
    /// RMPP acknowledgement, and whatever follows the last record of a table.
    pub fn in_use(mad: &Mad) -> Self {
        let mut layout = Self::of(mad);
        let data = mad.0.get(layout.data.clone()).unwrap_or_default();
        let is_empty =
            || data.iter().all(|&byte| byte == 0) && mad.requested_components().is_none();
        let length = match (mad.rmpp(), layout.stride) {
            (Some(rmpp), _) if rmpp.kind > Rmpp::DATA => 0,
            (Some(rmpp), Some(_)) if rmpp.kind == Rmpp::DATA && rmpp.last => {
                (rmpp.length_or_window as usize).saturating_sub(SA_HEADER_PAYLOAD)
            }
            (Some(rmpp), _) if rmpp.kind == Rmpp::DATA => data.len(),
            // A table without RMPP states no length: it ends with its last record that is not zero.
            (_, Some(stride)) => (data.iter().rposition(|&byte| byte != 0))
                .map_or(0, |last| (last + 1).next_multiple_of(stride as usize)),
            _ if matches!(mad.method(), method::GET | method::GET_TABLE) && is_empty() => 0,
            _ => data.len(),
        };
        layout.data.end = layout.data.start + length.min(data.len());
        layout
    }

    /// An SA table is one stream of records, which RMPP cuts into segments at any point.
    fn find_records(&mut self, mad: &Mad, size: usize) {
        let segment = mad
            .rmpp()
            .filter(|rmpp| rmpp.kind == Rmpp::DATA)
            .map_or(1, |rmpp| rmpp.segment.max(1));
        if !mad.is_table() && segment == 1 {
            return;
        }
        let stride = mad.record_size().unwrap_or(size.next_multiple_of(8)).max(8) as u64;
        let position = u64::from(segment - 1) * self.data.len() as u64;
        self.part = Part::Record(position / stride);
        self.record_start -= (position % stride) as isize;
        self.stride = Some(stride as isize);
    }

    fn next_record(&mut self) -> Option<()> {
        self.record_start += self.stride?;
        if let Part::Record(index) = &mut self.part {
            *index += 1;
        }
        (self.record_start < self.data.end as isize).then(|| self.group = HEADER_GROUPS)
    }

    fn place(&self, group: Group, spec: &'static FieldSpec) -> Option<Placed> {
        let (part, base, window) = match self.group {
            ..HEADER_GROUPS => (Part::Header, 0, 0..MAD_SIZE),
            _ => (self.part, self.record_start, self.data.clone()),
        };
        let base = base + isize::from(group.offset);
        let start = base + (spec.offset / 8) as isize;
        let end = base + (spec.offset + spec.width).div_ceil(8) as isize;
        // An older peer's record is shorter. What it lacks is left out, but half a key is a key.
        let record_end = match (part, self.stride) {
            (Part::Record(_), Some(stride)) => self.record_start + stride,
            _ => end,
        };
        if end > record_end && !matches!(spec.kind, Kind::Key) {
            return None;
        }
        let inside = |at: isize| (at.max(0) as usize).max(window.start).min(window.end);
        let bytes = inside(start)..inside(end.min(record_end));
        // A table's last record is whole, so a field that its stated length cuts is not in use.
        let overruns_table =
            self.stride.is_some() && window.end < MAD_SIZE && end > window.end as isize;
        (!bytes.is_empty() && !overruns_table).then(|| Placed {
            spec,
            part,
            is_partial: self.stride.is_some() && bytes.len() as isize != end - start,
            bytes,
        })
    }
}

impl Iterator for Layout {
    type Item = Placed;

    fn next(&mut self) -> Option<Placed> {
        loop {
            let Some(&group) = self.groups.get(self.group) else {
                self.next_record()?;
                continue;
            };
            let Some(spec) = group.fields.get(self.field) else {
                (self.group, self.field) = (self.group + 1, 0);
                continue;
            };
            self.field += 1;
            if let Some(placed) = self.place(group, spec) {
                return Some(placed);
            }
        }
    }
}
