//! Safe wrappers for KMDF. Callbacks are trait methods on an object's context.
//!
//! The framework owns a device's child objects and deletes them with it. The wrappers hold plain
//! handles, which rests on one rule: they are used only from that device's callbacks, or behind a
//! door that the device closes before it is deleted.

#![allow(unsafe_code)]

/// Calls a framework function.
macro_rules! wdf {
    ($($call:tt)*) => { wdk_sys::call_unsafe_wdf_function_binding!($($call)*) };
}

/// Calls a framework function that returns a status, and names it if it fails.
macro_rules! try_wdf {
    ($function:ident, $($arguments:tt)*) => {
        $crate::nt::status::check(stringify!($function), wdf!($function, $($arguments)*))
    };
}

/// A framework structure with its `Size` and the given fields set, and the others zero.
macro_rules! sized {
    ($structure:ident { $($field:ident: $value:expr),* $(,)? }) => {{
        #[allow(clippy::needless_update, reason = "some callers set every field")]
        let structure = wdk_sys::$structure {
            Size: size_of::<wdk_sys::$structure>() as _,
            $($field: $value,)*
            ..Default::default()
        };
        structure
    }};
}

pub mod child;
pub mod device;
pub mod dma;
pub mod driver;
pub mod file;
pub mod interrupt;
pub mod object;
pub mod pci;
pub mod queue;
pub mod registry;
pub mod resources;
pub mod timer;
pub mod wait_lock;
pub mod work_item;
