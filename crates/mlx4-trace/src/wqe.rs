//! Reads back a recorded send WQE, so that the trace shows what the card was given.

use ib_wire::UdHeader;

const CONTROL_LEN: usize = 16;
const SEGMENT_LEN: usize = 16;
/// In a segment's first word: its bytes follow in the WQE itself.
const INLINE: u32 = 1 << 31;
/// In the flags word: the card sends the header's source LID unchanged.
const KEEP_SOURCE_LID: u32 = 1 << 16;

/// A data segment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Segment {
    /// The bus address.
    pub address: u64,
    /// Bytes.
    pub length: u32,
    /// The local key.
    pub lkey: u32,
}

/// A send WQE of the MLX transport. Any bytes are safe to read as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Wqe<'a>(pub &'a [u8]);

impl Wqe<'_> {
    fn word(&self, offset: usize) -> Option<u32> {
        let bytes = self.0.get(offset..)?.first_chunk()?;
        Some(u32::from_be_bytes(*bytes))
    }

    fn byte(&self, offset: usize) -> u8 {
        self.0.get(offset).copied().unwrap_or(0)
    }

    /// The byte with the owner bit.
    pub fn owner(&self) -> u8 {
        self.byte(0)
    }

    /// The card's opcode.
    pub fn opcode(&self) -> u8 {
        self.byte(3)
    }

    /// The byte with the length in units of 16 bytes.
    pub fn size(&self) -> u8 {
        self.byte(7)
    }

    /// The flags word.
    pub fn flags(&self) -> u32 {
        self.word(8).unwrap_or(0)
    }

    /// The destination LID.
    pub fn rlid(&self) -> u16 {
        u16::from_be_bytes([self.byte(12), self.byte(13)])
    }

    pub(crate) fn keeps_source_lid(&self) -> bool {
        self.flags() & KEEP_SOURCE_LID != 0
    }

    /// The bytes of the inline segment at `offset`, and where the next segment starts.
    fn inline_at(&self, offset: usize) -> Option<(&[u8], usize)> {
        let len = self.word(offset)?.checked_sub(INLINE)? as usize;
        let bytes = self.0.get(offset + 4..)?.get(..len)?;
        Some((bytes, (offset + 4 + len).next_multiple_of(SEGMENT_LEN)))
    }

    /// The packet's headers, which a 64-byte boundary may split into two inline
    /// segments, and the offset of what follows them.
    fn header_and_end(&self) -> Option<(UdHeader, usize)> {
        let (first, end) = self.inline_at(CONTROL_LEN)?;
        if let Ok((header, _)) = UdHeader::parse(first) {
            return Some((header, end));
        }
        let (second, end) = self.inline_at(end)?;
        let mut joined = [0; UdHeader::MAX_LEN];
        let joined = joined.get_mut(..first.len() + second.len())?;
        for (to, from) in joined.iter_mut().zip(first.iter().chain(second)) {
            *to = *from;
        }
        Some((UdHeader::parse(joined).ok()?.0, end))
    }

    /// The packet's headers.
    pub fn header(&self) -> Option<UdHeader> {
        Some(self.header_and_end()?.0)
    }

    /// The data segments, in order.
    pub fn segments(&self) -> impl Iterator<Item = Segment> {
        let start = self.header_and_end().map_or(self.0.len(), |(_, end)| end);
        (start..).step_by(SEGMENT_LEN).map_while(|offset| {
            Some(Segment {
                length: self.word(offset).filter(|word| word & INLINE == 0)?,
                lkey: self.word(offset + 4)?,
                address: (u64::from(self.word(offset + 8)?) << 32)
                    | u64::from(self.word(offset + 12)?),
            })
        })
    }
}
