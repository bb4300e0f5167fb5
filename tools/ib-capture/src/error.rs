//! Why a capture could not be read.

use std::io;

use crate::FrameKind;

/// Why reading stopped before the end of a capture. Offsets count bytes after decompression.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The operating system or the decompressor failed.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// There is no byte to read.
    #[error("the input is empty")]
    Empty,
    /// The first bytes match no format that is read.
    #[error("not a pcap, pcapng or ERF capture")]
    UnknownFormat,
    /// A compression that Wireshark does not read either.
    #[error("compressed with {0}; unpack it first (gzip, zstd and lz4 are read directly)")]
    Compressed(&'static str),
    /// The capture holds another kind of traffic.
    #[error("the capture holds {0}, not InfiniBand or RoCE")]
    NotInfiniBand(FrameKind),
    /// The input ends within a record. Every packet before it was whole.
    #[error("the capture is cut off in the record at byte {offset}")]
    CutOff {
        /// Where the incomplete record starts.
        offset: u64,
    },
    /// A record contradicts its format, so the next one cannot be found.
    #[error("the capture is damaged at byte {offset}: {cause}")]
    Damaged {
        /// Where the record starts.
        offset: u64,
        /// What is wrong with it.
        cause: String,
    },
}
