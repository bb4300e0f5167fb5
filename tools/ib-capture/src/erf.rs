//! The Extensible Record Format: a file format, and the header of each packet of link type 197.

pub(crate) const HEADER_SIZE: usize = 16;
const EXTENSION_SIZE: usize = 8;
const MORE_EXTENSIONS: u8 = 0x80;
const VARYING_LENGTH: u8 = 0x04;
const NANOSECONDS: u64 = 1_000_000_000;

pub(crate) const INFINIBAND: u8 = 21;
/// Flow control packets, which have no local route header.
pub(crate) const INFINIBAND_LINK: u8 = 25;
pub(crate) const METADATA: u8 = 27;
pub(crate) const PADDING: u8 = 48;

/// The fixed part of a record.
#[derive(Clone, Copy)]
pub(crate) struct Header(pub [u8; HEADER_SIZE]);

impl Header {
    /// The header of an InfiniBand record without padding.
    pub fn infiniband(time_ns: u64, port: u8, lost: u64, length: u16) -> Self {
        let fraction = ((time_ns % NANOSECONDS) << 32).div_ceil(NANOSECONDS);
        let time = (time_ns / NANOSECONDS) << 32 | fraction;
        let mut header = [0; HEADER_SIZE];
        header[..8].copy_from_slice(&time.to_le_bytes());
        header[8] = INFINIBAND;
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
