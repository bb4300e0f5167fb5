//! KMDF. Callbacks are trait methods on an object's context, or closures.
//!
//! The framework deletes a device's objects with it, while Rust values can be kept for any time. So
//! each stored handle is used only under rundown protection, which these wrappers close before the
//! framework deletes its object. See [`device`].

/// Calls a framework function.
macro_rules! wdf {
    ($($call:tt)*) => { wdk_sys::call_unsafe_wdf_function_binding!($($call)*) };
}

/// Calls a framework function that returns a status, and names it if it fails.
macro_rules! try_wdf {
    ($function:ident, $($arguments:tt)*) => {
        $crate::check(stringify!($function), wdf!($function, $($arguments)*))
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
pub mod control;
pub mod device;
pub mod dma;
mod dma_block;
pub mod driver;
pub mod file;
pub mod init;
mod interrupt;
pub mod miniport;
pub mod mmio;
mod object;
pub mod pci;
pub mod pnp;
pub mod queue;
pub mod registry;
pub mod request;
pub mod resources;
pub mod timer;
pub mod work_item;
