//! Wrappers of the part of NDIS that a miniport without hardware needs.

#![allow(unsafe_code, reason = "this is the boundary with NDIS")]

/// Declares structures, for which all zeros are valid.
macro_rules! structures {
    ($($(#[$attribute:meta])* $name:ident { $($field:ident: $kind:ty,)* })*) => {$(
        $(#[$attribute])*
        #[repr(C)]
        pub struct $name { $(pub $field: $kind,)* }

        impl Default for $name {
            fn default() -> Self {
                // SAFETY: the fields are numbers and raw pointers.
                unsafe { core::mem::zeroed() }
            }
        }
    )*};
}

macro_rules! constants {
    ($($kind:ty { $($name:ident = $value:expr,)* })*) => {$($(pub const $name: $kind = $value;)*)*};
}

mod handle;
mod imports;
mod miniport;
mod receive;
mod request;
mod send;
pub mod sys;

pub use handle::{Description, Handle};
pub use miniport::{Miniport, Pause, register};
pub use receive::{Indication, ReceivePool, Returned};
pub use request::{Answer, Refusal};
pub use send::{SendQueue, Sends};

const POOL_TAG: [u8; 4] = *b"IPoI";
