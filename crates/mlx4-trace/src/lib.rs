//! Settings, trace records, the ring and the trace text of mlx4_bus.
//!
//! The adapter copies each packet into a [`Record`] and pushes it to its
//! [`Tracer`]. The [`Printer`] and any other reader follow with a [`Cursor`],
//! later and at their own speed.

#![no_std]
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

extern crate alloc;

mod event;
mod exchanges;
mod filter;
mod flags;
mod head;
mod number;
mod packet;
mod printer;
mod record;
mod ring;
mod saved;
mod settings;
mod slots;
mod stat;
pub mod text;
mod tracer;
mod wqe;

// The loom tests compile `ring` and `slots` with their own atomics under this name.
use core::sync::atomic;

pub use debug_lines::MAX_CALL_LEN;
pub use event::{Cause, Changed, Event, PortChange};
pub use exchanges::{Answer, Exchanges, Heading, Observed, Request};
pub use filter::Filter;
pub use flags::{ParseFlagsError, StatFlags};
pub use ib_mad::Direction;
pub use number::NumberError;
pub use packet::{Arrival, Failure, Origin, Post, WorkRequest};
pub use printer::{Debugger, PrintQueue, Printer, Step};
pub use record::{Kind, Record};
pub use ring::Cursor;
pub use saved::{SavedRing, SavedRingError};
pub use settings::{PortType, Setting, SettingError, Settings};
pub use slots::{SLOTS, Slot, SlotOwner, SlotTable};
pub use stat::{DriverStat, Stat};
pub use tracer::{Attachment, Pushed, TooManyReaders, Tracer};
pub use wqe::Wqe;
