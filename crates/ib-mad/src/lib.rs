//! InfiniBand management datagrams (MADs): names, fields and key masking.
//!
//! Tables describe each class and attribute. The same rows drive the text and the masking, so a
//! field marked as a key is hidden in both. Nothing here panics, and only [`service`] and
//! [`exchange`] allocate.
//!
//! ```
//! use ib_mad::{Keys, Mad, attribute, class};
//!
//! let mut mad = Mad::get(class::SUBN_DIRECTED, attribute::PORT_INFO, 1, 0x2a);
//! assert!(mad.set_route(&[1, 3]));
//! mad.set_m_key(0x1234);
//! assert_eq!(
//!     mad.summary().to_string(),
//!     "SubnDR Get PortInfo mod 0x1 tid 0x000000000000002a route 0,1,3"
//! );
//! let mut lines = mad.fields(Keys::Masked).map(|field| field.to_string());
//! assert!(lines.any(|line| line == "header.M_Key (masked)"));
//! ```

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

mod bits;
pub mod codes;
pub mod counters;
mod direction;
pub mod exchange;
mod field;
mod layout;
mod line;
mod mad;
pub mod names;
mod node_info;
mod port_info;
mod rmpp;
mod role;
pub mod route;
pub mod sa;
mod schema;
pub mod service;
mod summary;
mod tables;
mod value;

pub use codes::{attribute, class, method, status};
pub use direction::Direction;
pub use field::{Field, Keys, MASK_BYTE, MAX_FIELD_LINE};
pub use layout::Part;
pub use line::LineWriter;
pub use mad::{
    DirectedRoute, MAD_HEADER_SIZE, MAD_SIZE, MAX_HOPS, Mad, PERMISSIVE_LID, SMP_DATA_SIZE,
};
pub use node_info::NodeInfo;
pub use port_info::{PhysicalState, PortInfo, PortState, capability};
pub use rmpp::{Rmpp, Segmentation};
pub use role::Role;
pub use summary::{Path, Summary};
pub use value::{Inert, List, ListStyle, Value};
