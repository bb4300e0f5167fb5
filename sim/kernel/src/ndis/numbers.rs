//! Sizes, offsets and constants, as clang reads them from Microsoft's `ndis.h` for NDIS 6.30 on x64.

use crate::error::{Step, ensure};
use crate::memory;
use crate::wdf::Structure;

/// Rows of kind, name and value, measured from the headers of SDK 10.0.16299.
const TABLE: &str = include_str!("ndis-6.30-x64.tsv");

/// The size of a structure, the offset of a `STRUCTURE::Field`, or the value of a constant.
///
/// # Panics
/// If the name is not in the table.
pub fn ndis_number(name: &str) -> u64 {
    let rows = TABLE
        .lines()
        .filter_map(|row| row.split_once('\t')?.1.split_once('\t'));
    let value = rows
        .filter(|row| row.0 == name)
        .find_map(|row| row.1.parse().ok());
    value.unwrap_or_else(|| panic!("the NDIS table lacks {name}"))
}

/// [`ndis_number`], looked up once: `ndis!(NET_BUFFER::DataLength)`.
macro_rules! ndis {
    ($name:ident $(:: $field:ident)?) => {{
        static NUMBER: std::sync::LazyLock<u64> = std::sync::LazyLock::new(|| {
            $crate::ndis_number(concat!(stringify!($name) $(, "::", stringify!($field))?))
        });
        *NUMBER
    }};
}
pub(crate) use ndis;

/// An `NDIS_OBJECT_HEADER`.
pub fn header(kind: u64, revision: u8, size: u64) -> [u8; 4] {
    let [low, high] = (size as u16).to_le_bytes();
    [kind as u8, revision, low, high]
}

/// Copies a structure that must have this type and revision, and at least that revision's size.
pub fn read_object(address: u64, name: &str, expected: [u8; 4]) -> Step<Structure> {
    let given = memory::read_array::<4>(address)?;
    let size = |header: [u8; 4]| usize::from(u16::from_le_bytes([header[2], header[3]]));
    ensure!(
        given[..2] == expected[..2] && size(given) >= size(expected),
        Parameter,
        "the header of the {name} is {given:02x?}, and NDIS 6.30 has {expected:02x?}"
    );
    memory::read_vec(address, size(expected)).map(Structure)
}
