//! Locks, events and rundown protection. None is a framework object, so each may outlive any.

/// A `const fn`. The loom test replaces this macro, since its atomics have no constant constructor.
macro_rules! const_fn {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        $(#[$attribute])* $visibility const fn $($rest)*
    };
}

mod cell;
mod event;
mod register;
mod revocable;
mod rundown;
mod spin_lock;
mod static_ref;
mod wait_lock;
mod wake_count;

pub use event::Event;
pub use register::{ordered_read, ordered_write};
pub use revocable::Revocable;
pub use rundown::{Protection, Rundown};
pub use spin_lock::SpinLock;
pub use static_ref::StaticRef;
pub use wait_lock::WaitLock;
pub use wake_count::{Seen, WakeCount};
