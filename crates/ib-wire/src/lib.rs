//! InfiniBand unreliable-datagram headers.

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

mod headers;
mod icrc;
mod numbers;
mod ud;

pub use headers::{Bth, Deth, Gid, Grh, Lrh};
pub use icrc::{ICRC_LEN, icrc};
pub use numbers::{Lid, PKey, PkeyIndex, QKey, Qpn, ServiceLevel};
pub use ud::{GlobalRoute, UdAddress, UdHeader, UdPacket, WireError};

/// The LID that every port accepts, used by directed-route packets.
pub const PERMISSIVE_LID: u16 = 0xffff;
/// The virtual lane of subnet management packets.
pub const MANAGEMENT_VL: u8 = 15;
/// The well-known Q_Key of QP1.
pub const GSI_QKEY: u32 = 0x8001_0000;
/// QP numbers and packet sequence numbers have 24 bits.
pub const MASK_24_BITS: u32 = 0x00ff_ffff;
