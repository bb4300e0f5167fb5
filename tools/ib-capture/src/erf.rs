//! The Extensible Record Format: a file format, and the header of each packet of link type 197.

use std::io::{self, ErrorKind};

pub(crate) const HEADER_SIZE: usize = 16;
const EXTENSION_SIZE: usize = 8;
const MORE_EXTENSIONS: u8 = 0x80;
const VARYING_LENGTH: u8 = 0x04;
pub(crate) const NANOSECONDS: u64 = 1_000_000_000;

/// The types that hold an Ethernet frame, after two bytes of padding.
pub(crate) const ETHERNET: [u8; 4] = [2, 11, 16, 20];
pub(crate) const INFINIBAND: u8 = 21;
pub(crate) const IPV4: u8 = 22;
pub(crate) const IPV6: u8 = 23;
/// Flow control packets, which have no local route header.
pub(crate) const INFINIBAND_LINK: u8 = 25;
pub(crate) const METADATA: u8 = 27;
pub(crate) const PADDING: u8 = 48;

/// The tags of a metadata record that start an informational section, and that hold a comment.
const INFO_SECTION: u16 = 0xff06;
const COMMENT: u16 = 1;

/// A whole record. The interface number in its header is the port's, less one.
pub(crate) fn record(
    kind: u8,
    time_ns: u64,
    port: u8,
    lost: u64,
    body: &[u8],
) -> io::Result<Vec<u8>> {
    let length = u16::try_from(body.len())
        .ok()
        .filter(|&length| length <= u16::MAX - HEADER_SIZE as u16)
        .ok_or_else(|| io::Error::new(ErrorKind::InvalidInput, "too long for an ERF record"))?;
    Ok([&Header::new(kind, time_ns, port, lost, length).0, body].concat())
}

/// The body of a metadata record that holds one comment.
pub(crate) fn metadata(comment: &str) -> Vec<u8> {
    // A comment too long for these fields is too long for `record` too, which refuses it.
    let padded = comment.len().next_multiple_of(4);
    let section_id = 0;
    let words = [
        [INFO_SECTION, 4],
        [section_id, (padded + 12) as u16],
        [COMMENT, comment.len() as u16],
    ];
    let tags = words.as_flattened().iter();
    let mut body: Vec<u8> = tags.flat_map(|word| word.to_be_bytes()).collect();
    body.extend(comment.as_bytes());
    body.resize(body.len().next_multiple_of(8), 0);
    body
}

/// The first comment in the body of a metadata record.
pub(crate) fn comment(mut body: &[u8]) -> Option<&[u8]> {
    loop {
        let (&[a, b, c, d], rest) = body.split_first_chunk()?;
        let length = usize::from(u16::from_be_bytes([c, d]));
        if u16::from_be_bytes([a, b]) == COMMENT {
            return rest.get(..length);
        }
        body = rest.get(length.next_multiple_of(4)..)?;
    }
}

/// The fixed part of a record.
#[derive(Clone, Copy)]
pub(crate) struct Header(pub [u8; HEADER_SIZE]);

impl Header {
    /// The header of a record with `length` bytes and no padding.
    fn new(kind: u8, time_ns: u64, port: u8, lost: u64, length: u16) -> Self {
        let fraction = ((time_ns % NANOSECONDS) << 32).div_ceil(NANOSECONDS);
        let time = (time_ns / NANOSECONDS) << 32 | fraction;
        let mut header = [0; HEADER_SIZE];
        header[..8].copy_from_slice(&time.to_le_bytes());
        header[8] = kind;
        header[9] = VARYING_LENGTH | (port.saturating_sub(1) & 3);
        header[10..12].copy_from_slice(&(length + HEADER_SIZE as u16).to_be_bytes());
        header[12..14].copy_from_slice(&u16::try_from(lost).unwrap_or(u16::MAX).to_be_bytes());
        header[14..].copy_from_slice(&length.to_be_bytes());
        Self(header)
    }

    /// The time is little-endian 32.32 fixed point.
    #[inline]
    pub fn time_ns(self) -> u64 {
        let time = u128::from_le_bytes(self.0) as u64;
        (time >> 32) * NANOSECONDS + (((time & 0xffff_ffff) * NANOSECONDS + (1 << 31)) >> 32)
    }

    #[inline]
    pub fn kind(self) -> u8 {
        self.0[8] & !MORE_EXTENSIONS
    }

    /// With the header and any padding.
    #[inline]
    pub fn record_length(self) -> usize {
        self.word(10).into()
    }

    /// Records lost before this one.
    #[inline]
    pub fn lost(self) -> u64 {
        self.word(12).into()
    }

    #[inline]
    pub fn wire_length(self) -> usize {
        self.word(14).into()
    }

    /// The format has no magic number, so a file is recognised by a first header that makes sense.
    pub fn is_plausible(self) -> bool {
        // A tab or a line end passes for a type, but text makes lengths beyond any frame's.
        const LONGEST: usize = 0x1fff;
        matches!(self.kind(), 1..=29 | PADDING)
            && (HEADER_SIZE..=LONGEST).contains(&self.record_length())
            && (self.kind() == PADDING || (1..=LONGEST).contains(&self.wire_length()))
    }

    /// Where the packet starts in `record`, after this header and its extensions.
    #[inline]
    pub fn data_offset(self, record: &[u8]) -> usize {
        let mut offset = HEADER_SIZE;
        let mut more = self.0[8] & MORE_EXTENSIONS != 0;
        while more && offset < record.len() {
            more = record[offset] & MORE_EXTENSIONS != 0;
            offset += EXTENSION_SIZE;
        }
        offset.min(record.len())
    }

    #[inline]
    fn word(self, offset: usize) -> u16 {
        u16::from_be_bytes([self.0[offset], self.0[offset + 1]])
    }
}
