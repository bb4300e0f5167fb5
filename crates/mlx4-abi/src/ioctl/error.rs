//! Why a request failed.

use core::fmt;

/// The `NTSTATUS` of a failed request.
///
/// Those that the driver uses each reach user mode as a Win32 error of their own, so no cause is
/// lost on the way.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Error(pub u32);

macro_rules! errors {
    ($($name:ident = $windows_name:ident $status:literal, $win32:literal, $text:literal;)*) => {
        impl Error {
            $(
                #[doc = concat!("`", stringify!($windows_name), "`: ", $text, ".")]
                pub const $name: Self = Self($status);
            )*

            /// The status that `GetLastError` stands for, if it is one of ours.
            pub fn from_win32(code: u32) -> Option<Self> {
                match code {
                    $($win32 => Some(Self::$name),)*
                    _ => None,
                }
            }

            fn text(self) -> Option<&'static str> {
                match self {
                    $(Self::$name => Some($text),)*
                    _ => None,
                }
            }
        }
    };
}

errors! {
    UNKNOWN_CODE = STATUS_INVALID_DEVICE_REQUEST 0xc000_0010, 1, "the driver does not know this request";
    BAD_VERSION = STATUS_REVISION_MISMATCH 0xc000_0059, 1306, "the program and the driver speak different versions of the interface";
    BAD_LENGTH = STATUS_INVALID_BUFFER_SIZE 0xc000_0206, 1784, "the message's length does not fit its type";
    OUTPUT_TOO_SMALL = STATUS_BUFFER_TOO_SMALL 0xc000_0023, 122, "the output buffer is too small";
    BAD_PARAMETER = STATUS_INVALID_PARAMETER 0xc000_000d, 87, "a field of the request is out of range";
    NOT_SUPPORTED = STATUS_NOT_SUPPORTED 0xc000_00bb, 50, "the driver or the port does not support this";
    WRONG_STATE = STATUS_INVALID_DEVICE_STATE 0xc000_0184, 22, "the handle is not set up for this request";
    NOT_READY = STATUS_DEVICE_NOT_READY 0xc000_00a3, 21, "the adapter is not running";
    BUSY = STATUS_DEVICE_BUSY 0x8000_0011, 170, "too many sends are outstanding";
    NO_MEMORY = STATUS_INSUFFICIENT_RESOURCES 0xc000_009a, 1450, "the driver is out of memory";
    TOO_MANY = STATUS_TOO_MANY_SESSIONS 0xc000_00ce, 69, "a limit on readers, clients, agents or a message's size is reached";
    IN_USE = STATUS_SHARING_VIOLATION 0xc000_0043, 32, "another program or driver has it";
    NO_PORT = STATUS_NOT_FOUND 0xc000_0225, 1168, "the adapter has no such port";
    TIMED_OUT = STATUS_IO_TIMEOUT 0xc000_00b5, 121, "the card did not answer in time";
    FIRMWARE = STATUS_IO_DEVICE_ERROR 0xc000_0185, 1117, "the card failed or refused the command";
    CANCELLED = STATUS_CANCELLED 0xc000_0120, 995, "the request was cancelled";
    REMOVED = STATUS_DEVICE_REMOVED 0xc000_02b6, 1617, "the adapter has been removed";
    NO_DEVICE = STATUS_NO_SUCH_DEVICE 0xc000_000e, 433, "there is no such adapter";
    ACCESS_DENIED = STATUS_ACCESS_DENIED 0xc000_0022, 5, "access is denied";
}

impl Error {
    /// The value to complete a request with.
    pub const fn ntstatus(self) -> i32 {
        self.0.cast_signed()
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.text() {
            Some(text) => f.write_str(text),
            None => write!(f, "the request failed with status {:#010x}", self.0),
        }
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#010x} ({self})", self.0)
    }
}

impl core::error::Error for Error {}
