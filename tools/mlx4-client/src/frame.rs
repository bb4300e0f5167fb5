//! IOCTLs over a byte stream, for a host that is not Windows.
//!
//! A connection is one handle. Each [`Call`] has a tag, which its [`Answer`] repeats, so several
//! can be pending at once. Disconnecting cancels them and closes the handle.

use std::io::{self, ErrorKind, Read, Write};

use mlx4_abi::ioctl::Error;
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

/// The environment variable that names the Unix socket.
pub const PATH_VARIABLE: &str = "MLX4SIM_SOCKET";

/// Starts every frame; the last byte is the version of the framing.
pub const MAGIC: [u8; 4] = *b"m4i2";

/// The longest input or output.
pub const MAX_BUFFER: usize = 64 << 20;

/// What a client asks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Call {
    /// Makes the connection's later calls those of another node of the simulated fabric.
    Attach {
        /// The node's name.
        node: String,
    },
    /// Lists the adapters whose device interface is enabled: one byte each, its number.
    Enumerate,
    /// Opens an adapter's device interface.
    Open {
        /// A number from [`Call::Enumerate`].
        adapter: u32,
    },
    /// `DeviceIoControl` on the open handle.
    Ioctl {
        /// The IOCTL code.
        code: u32,
        /// The input buffer.
        input: Vec<u8>,
        /// The size of the output buffer.
        output_len: usize,
    },
    /// Cancels the IOCTL with the same tag, if it is still pending. Has no answer of its own.
    Cancel,
    /// Stores a DWORD under the service's `Parameters` key, as a program on Windows does itself.
    SetParameter {
        /// The value's name.
        name: String,
        /// Its data.
        value: u32,
    },
}

/// The bytes returned, or the status of the failure.
pub type Answer = Result<Vec<u8>, Error>;

/// What precedes the payload of a frame.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Frame {
    magic: [u8; 4],
    kind: u32,
    tag: u32,
    /// The adapter, the IOCTL code, the DWORD or the status.
    argument: u32,
    output_len: u32,
    payload_len: u32,
}

const ENUMERATE: u32 = 1;
const OPEN: u32 = 2;
const IOCTL: u32 = 3;
const CANCEL: u32 = 4;
const SET_PARAMETER: u32 = 5;
const ANSWER: u32 = 6;
const ATTACH: u32 = 7;

/// Sends a call.
pub fn write_call(stream: impl Write, tag: u32, call: &Call) -> io::Result<()> {
    match call {
        Call::Attach { node } => write_frame(stream, tag, ATTACH, 0, 0, node.as_bytes()),
        Call::Enumerate => write_frame(stream, tag, ENUMERATE, 0, 0, &[]),
        Call::Open { adapter } => write_frame(stream, tag, OPEN, *adapter, 0, &[]),
        Call::Ioctl {
            code,
            input,
            output_len,
        } => write_frame(stream, tag, IOCTL, *code, *output_len, input),
        Call::Cancel => write_frame(stream, tag, CANCEL, 0, 0, &[]),
        Call::SetParameter { name, value } => {
            write_frame(stream, tag, SET_PARAMETER, *value, 0, name.as_bytes())
        }
    }
}

/// Waits for a call. A client that has left gives [`ErrorKind::UnexpectedEof`].
pub fn read_call(stream: impl Read) -> io::Result<(u32, Call)> {
    let (frame, input) = read_frame(stream)?;
    let text =
        |bytes| String::from_utf8(bytes).map_err(|_| malformed("a name is not UTF-8".into()));
    let call = match frame.kind {
        ATTACH => Ok(Call::Attach { node: text(input)? }),
        ENUMERATE => Ok(Call::Enumerate),
        OPEN => Ok(Call::Open {
            adapter: frame.argument,
        }),
        IOCTL => Ok(Call::Ioctl {
            code: frame.argument,
            input,
            output_len: frame.output_len as usize,
        }),
        CANCEL => Ok(Call::Cancel),
        SET_PARAMETER => Ok(Call::SetParameter {
            name: text(input)?,
            value: frame.argument,
        }),
        kind => Err(malformed(format!("frame kind {kind} is not a call"))),
    };
    Ok((frame.tag, call?))
}

/// Sends an answer.
pub fn write_answer(stream: impl Write, tag: u32, answer: &Answer) -> io::Result<()> {
    match answer {
        Ok(output) => write_frame(stream, tag, ANSWER, 0, 0, output),
        Err(error) => write_frame(stream, tag, ANSWER, error.0, 0, &[]),
    }
}

/// Waits for an answer.
pub fn read_answer(stream: impl Read) -> io::Result<(u32, Answer)> {
    let (frame, output) = read_frame(stream)?;
    match (frame.kind, frame.argument) {
        (ANSWER, 0) => Ok((frame.tag, Ok(output))),
        (ANSWER, status) => Ok((frame.tag, Err(Error(status)))),
        (kind, _) => Err(malformed(format!("frame kind {kind} is not an answer"))),
    }
}

fn write_frame(
    mut stream: impl Write,
    tag: u32,
    kind: u32,
    argument: u32,
    output_len: usize,
    payload: &[u8],
) -> io::Result<()> {
    let frame = Frame {
        magic: MAGIC,
        kind,
        tag,
        argument,
        output_len: checked_length(output_len)?,
        payload_len: checked_length(payload.len())?,
    };
    stream.write_all(&[frame.as_bytes(), payload].concat())
}

fn read_frame(mut stream: impl Read) -> io::Result<(Frame, Vec<u8>)> {
    let mut frame = Frame::new_zeroed();
    stream.read_exact(frame.as_mut_bytes())?;
    if frame.magic != MAGIC {
        return Err(malformed(
            "the peer speaks another protocol or version".into(),
        ));
    }
    checked_length(frame.output_len as usize)?;
    let mut payload = vec![0; checked_length(frame.payload_len as usize)? as usize];
    stream.read_exact(&mut payload)?;
    Ok((frame, payload))
}

fn checked_length(length: usize) -> io::Result<u32> {
    if length > MAX_BUFFER {
        return Err(malformed(format!(
            "a buffer of {length} bytes is over the limit of {MAX_BUFFER}"
        )));
    }
    Ok(length as u32)
}

fn malformed(cause: String) -> io::Error {
    io::Error::new(ErrorKind::InvalidData, cause)
}
