//! What `mlx4_bus` offers to programs ([`ioctl`]) and to child drivers ([`bus`]). Both reach the
//! MAD service with the types in [`mad`]. The C headers in `include/` are generated from here.

#![cfg_attr(not(feature = "std"), no_std)]
#![forbid(unsafe_code)]
// A panic in the driver is a bug check.
#![cfg_attr(
    not(test),
    deny(
        clippy::expect_used,
        clippy::indexing_slicing,
        clippy::panic,
        clippy::unreachable,
        clippy::unwrap_used
    )
)]

/// Declares `repr(C)` structures without padding, for which all zeroes is the default.
macro_rules! layouts {
    ($($(#[$attribute:meta])* pub struct $name:ident { $($fields:tt)* })*) => {$(
        $(#[$attribute])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[derive(zerocopy::FromBytes, zerocopy::IntoBytes, zerocopy::Immutable, zerocopy::KnownLayout)]
        #[repr(C)]
        pub struct $name { $($fields)* }

        impl Default for $name {
            fn default() -> Self {
                zerocopy::FromZeros::new_zeroed()
            }
        }
    )*};
}

pub mod bus;
mod convert;
pub mod counters;
pub mod ioctl;
pub mod mad;
