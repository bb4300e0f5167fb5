//! The user-mode interface of `mlx4_bus`: its device interface, IOCTL codes and buffer layouts.
//!
//! Each IOCTL is a type that implements [`Request`]. Its input and its output are both a
//! [`message`]: a header, a body and, in some replies, a list of items. Numbers are in the
//! processor's byte order; MADs and GIDs are as on the wire.
//!
//! ```
//! use mlx4_abi::ioctl::{Request, mad::Bind, message};
//!
//! let input = message::encode(&Bind { port: 1, ..Bind::default() });
//! // DeviceIoControl(handle, Bind::CODE, input, ...)
//! assert_eq!(Bind::CODE, 0x8c4d_e040);
//! assert_eq!(message::request::<Bind>(&input).unwrap().0.port, 1);
//! ```

pub mod counters;
pub mod dump;
mod error;
pub mod mad;
pub mod message;
pub mod objects;
pub mod status;
pub mod trace;

pub use error::Error;
use message::Plain;

/// A GUID, laid out as Windows does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
#[expect(missing_docs, reason = "the fields are Windows' own")]
pub struct Guid {
    pub data1: u32,
    pub data2: u16,
    pub data3: u16,
    pub data4: [u8; 8],
}

/// The device interface of each adapter: `{5c1e7a52-93d4-4b6f-a8c1-2f0d6e4b9a37}`.
pub const DEVICE_INTERFACE: Guid = Guid {
    data1: 0x5c1e_7a52,
    data2: 0x93d4,
    data3: 0x4b6f,
    data4: [0xa8, 0xc1, 0x2f, 0x0d, 0x6e, 0x4b, 0x9a, 0x37],
};

/// The device type in every code, from the range that Windows leaves to vendors.
pub const DEVICE_TYPE: u32 = 0x8c4d;

/// An IOCTL. The implementing type is the body of its input.
pub trait Request: Plain {
    /// The code for `DeviceIoControl`.
    const CODE: u32;
    /// The version in the header of its input and output. It changes only when old programs could
    /// no longer use this request.
    const VERSION: u32 = 1;
    /// Whether the input lists bytes after its body.
    const TAKES_BYTES: bool = false;
    /// The body of the output.
    type Reply: Plain;
    /// What the output lists after its body; `()` if nothing.
    type Item: Plain;

    /// Whether no reserved field or bit is set, so that each can be given a meaning later.
    fn reserved_is_zero(&self) -> bool {
        true
    }
}

/// `CTL_CODE` with `METHOD_BUFFERED`, for a handle with read and write access.
const fn code(function: u32) -> u32 {
    const FIRST_VENDOR_FUNCTION: u32 = 0x800;
    const READ_AND_WRITE_ACCESS: u32 = 3;
    DEVICE_TYPE << 16 | READ_AND_WRITE_ACCESS << 14 | (FIRST_VENDOR_FUNCTION + function) << 2
}
