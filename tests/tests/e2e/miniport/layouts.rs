//! The miniport's own declarations of NDIS, against the numbers measured from Microsoft's header.

use mlx4_kernel::ndis_number;

macro_rules! structures {
    ($($(#[$attribute:meta])* $name:ident { $($field:ident: $kind:ty,)* })*) => {
        $($(#[$attribute])* #[repr(C)] pub struct $name { $(pub $field: $kind,)* })*

        pub const SIZES: &[(&str, usize)] = &[$((stringify!($name), size_of::<$name>()),)*];
        pub const OFFSETS: &[(&str, &str, usize)] = &[
            $($((stringify!($name), stringify!($field), std::mem::offset_of!($name, $field)),)*)*
        ];
    };
}

macro_rules! constants {
    ($($kind:ty { $($name:ident = $value:expr,)* })*) => {
        $($(pub const $name: $kind = $value;)*)*

        #[allow(clippy::unnecessary_cast)]
        pub const CONSTANTS: &[(&str, u64)] = &[$($((stringify!($name), $name as u64),)*)*];
    };
}

#[allow(dead_code, clippy::upper_case_acronyms)]
#[path = "../../../../mlx4_ipoib/src/ndis/sys.rs"]
mod sys;

#[test]
fn every_size_offset_and_constant_is_microsofts() {
    for &(name, size) in sys::SIZES {
        assert_eq!(size as u64, ndis_number(name), "{name}");
    }
    for &(name, field, offset) in sys::OFFSETS.iter().filter(|row| !row.1.starts_with('_')) {
        let paths: &[&str] = match (name, offset, field) {
            ("NDIS_OID_REQUEST", _, "BytesWritten") => &[
                "DATA.QUERY_INFORMATION.BytesWritten",
                "DATA.SET_INFORMATION.BytesRead",
            ],
            ("NDIS_OID_REQUEST", 32..60, _) => &[
                &format!("DATA.QUERY_INFORMATION.{field}"),
                &format!("DATA.SET_INFORMATION.{field}"),
            ],
            _ => &[field],
        };
        for path in paths {
            assert_eq!(
                offset as u64,
                ndis_number(&format!("{name}::{path}")),
                "{name}::{path}"
            );
        }
    }
    for &(name, value) in sys::CONSTANTS {
        assert_eq!(value, ndis_number(name), "{name}");
    }
}
