//! Work queue entries of the MLX transport, on which software writes the packet's headers.

/// The card fetches a send WQE in pieces of this size.
pub const PIECE_BYTES: usize = 64;
/// Bytes from one send WQE to the next.
pub const SEND_STRIDE: usize = 256;
/// Bytes from one receive WQE to the next: one data segment.
pub const RECEIVE_STRIDE: usize = 16;
/// Data segments in one send.
pub const MAX_SEGMENTS: usize = 4;
/// LRH, GRH, BTH, DETH and immediate data.
pub const MAX_HEADER_BYTES: usize = 72;
/// The longest send WQE: every header, every segment and the ICRC's slot.
pub const MAX_SEND_BYTES: usize = 0x60 + (MAX_SEGMENTS + 1) * UNIT;
/// Send entries that stay unused, because the card reads up to 2 KiB ahead.
pub const HEADROOM: u32 = (2048 / SEND_STRIDE + 1) as u32;
/// In the first word of a piece, tells the card that what it has read ahead is stale.
pub const STAMP: u32 = u32::MAX;
/// The first word of a send WQE that the card must leave alone on the first lap.
pub const UNOWNED: u32 = 1 << 31;
/// Every receive buffer starts with room for a GRH, whether one comes or not.
pub const GRH_BYTES: usize = 40;
/// A WQE and each of its segments are a multiple of this many bytes.
pub const UNIT: usize = 16;

const INLINE: u32 = 1 << 31;
const SEND_OPCODE: u32 = 0x0a;

layout! {
    /// The segment that starts a send WQE.
    control {
        OWNER = word(0x00, 31, 31),
        OPCODE = word(0x00, 4, 0),
        FENCE = word(0x04, 6, 6),
        SIZE = word(0x04, 5, 0),
        VL15 = word(0x08, 17, 17),
        KEEP_SOURCE_LID = word(0x08, 16, 16),
        STATIC_RATE = word(0x08, 15, 12),
        SERVICE_LEVEL = word(0x08, 11, 8),
        COMPLETION = word(0x08, 3, 2),
        LOOPBACK = word(0x08, 0, 0),
        DESTINATION_LID = half(0x0c),
    }
}

layout! {
    /// A segment that points at memory.
    data {
        BYTE_COUNT = word(0x00, 30, 0),
        LKEY = word(0x04, 31, 0),
        ADDRESS = quad(0x08, 63, 0),
    }
}

/// A data segment. The card takes a length of 0 for 2 GiB.
#[inline]
pub fn data_segment(address: u64, length: u32, lkey: u32) -> [u8; UNIT] {
    (u128::from(length & !INLINE) << 96 | u128::from(lkey) << 64 | u128::from(address))
        .to_be_bytes()
}

/// What the card must know of a packet besides its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Routing {
    /// It is sent on QP0.
    pub vl15: bool,
    /// As in the LRH.
    pub service_level: u8,
    /// As in the LRH.
    pub destination_lid: u16,
    /// Send the LRH's source LID as it is; otherwise the card adds the port's LID.
    pub keep_source_lid: bool,
    /// Wait for earlier work.
    pub fence: bool,
    /// Deliver it to this port.
    pub loopback: bool,
}

/// A send WQE, put together away from the ring, where the card cannot see it half done.
#[derive(Clone, Debug)]
pub struct SendWqe {
    bytes: [u8; MAX_SEND_BYTES],
    length: usize,
}

impl SendWqe {
    /// A WQE to build on. It is built in place, because moving it would cost as much as building.
    pub const EMPTY: Self = Self {
        bytes: [0; MAX_SEND_BYTES],
        length: UNIT,
    };

    /// Starts with the packet's headers, which fill the first `bytes` of the host-order words in
    /// `headers`. The other words must be zero.
    #[inline(always)]
    pub fn push_headers(&mut self, headers: &[u32; MAX_HEADER_BYTES / 4], bytes: usize) {
        // An inline segment may not cross into the next piece.
        const ROOM: usize = PIECE_BYTES - UNIT - 4;
        let (first, rest) = headers.split_at(ROOM / 4);
        self.push_inline(first, bytes.min(ROOM));
        if bytes > ROOM {
            self.push_inline(rest, bytes - ROOM);
        }
    }

    /// Adds one of at most [`MAX_SEGMENTS`] pieces of payload.
    #[inline]
    pub fn push_data(&mut self, address: u64, length: u32, lkey: u32) {
        self.put(self.length, &data_segment(address, length, lkey));
        self.length += UNIT;
    }

    /// Ends the WQE that will be number `count` of a ring of `entries`. Every send asks for a
    /// completion, so that the ring's progress is always known.
    #[inline]
    pub fn finish(&mut self, routing: Routing, pad_bytes: u8, count: u32, entries: u32) {
        // Zeros for the padding, and for the ICRC that the card fills in.
        self.push_inline(&[], 4 + usize::from(pad_bytes & 3));
        self.length = self.length.min(MAX_SEND_BYTES);

        let mut segment = [0; UNIT];
        control::OWNER.set(&mut segment, count & entries != 0);
        control::OPCODE.set(&mut segment, SEND_OPCODE);
        control::FENCE.set(&mut segment, routing.fence);
        control::SIZE.set(&mut segment, (self.length / UNIT) as u8);
        control::VL15.set(&mut segment, routing.vl15);
        control::KEEP_SOURCE_LID.set(&mut segment, routing.keep_source_lid);
        control::SERVICE_LEVEL.set(&mut segment, routing.service_level);
        control::COMPLETION.set(&mut segment, 3_u8);
        control::LOOPBACK.set(&mut segment, routing.loopback);
        control::DESTINATION_LID.set(&mut segment, routing.destination_lid);
        self.put(0, &segment);
    }

    /// The WQE at its own length.
    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or(&self.bytes)
    }

    /// The WQE, then zeros up to [`MAX_SEND_BYTES`].
    #[inline]
    pub fn as_padded(&self) -> &[u8; MAX_SEND_BYTES] {
        &self.bytes
    }

    #[inline(always)]
    fn push_inline(&mut self, words: &[u32], bytes: usize) {
        self.put(self.length, &(INLINE | bytes as u32).to_be_bytes());
        for (offset, word) in (self.length + 4..).step_by(4).zip(words) {
            self.put(offset, &word.to_be_bytes());
        }
        self.length += (4 + bytes).next_multiple_of(UNIT);
    }

    /// Only copies of a constant size are fast.
    #[inline(always)]
    fn put<const N: usize>(&mut self, offset: usize, bytes: &[u8; N]) {
        let room = self.bytes.get_mut(offset..);
        if let Some(room) = room.and_then(<[u8]>::first_chunk_mut) {
            *room = *bytes;
        }
    }
}

/// The length that a send WQE gives itself, kept within its entry.
pub fn send_length(wqe: &[u8]) -> usize {
    (usize::from(control::SIZE.get8(wqe)) * UNIT).clamp(UNIT, SEND_STRIDE)
}

/// A segment of a send WQE, as found in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment<'a> {
    /// This many bytes follow in the WQE.
    Inline(u32),
    /// The 16 bytes of a [`data`] segment.
    Data(&'a [u8]),
}

/// The segments after the control segment, up to the end or to a stamp.
pub fn segments(wqe: &[u8]) -> impl Iterator<Item = Segment<'_>> {
    let mut rest = wqe.get(UNIT..).unwrap_or_default();
    core::iter::from_fn(move || {
        let first = u32::from_be_bytes(*rest.first_chunk()?);
        let (segment, length) = match first {
            STAMP => return None,
            INLINE.. => (
                Segment::Inline(first - INLINE),
                4 + (first - INLINE) as usize,
            ),
            _ => (Segment::Data(rest.get(..UNIT)?), UNIT),
        };
        rest = rest
            .get(length.next_multiple_of(UNIT)..)
            .unwrap_or_default();
        Some(segment)
    })
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec::Vec;

    use super::*;

    fn words(wqe: &SendWqe) -> Vec<u32> {
        wqe.as_bytes()
            .as_chunks()
            .0
            .iter()
            .map(|word| u32::from_be_bytes(*word))
            .collect()
    }

    fn built(header_bytes: usize, segments: usize, count: u32) -> SendWqe {
        let headers = core::array::from_fn(|word| u32::from(word < header_bytes / 4) * 0x1111_1111);
        let mut wqe = SendWqe::EMPTY;
        wqe.push_headers(&headers, header_bytes);
        (0..segments).for_each(|_| wqe.push_data(0x1000, 64, 0x1_0000));
        wqe.finish(Routing::default(), 0, count, 128);
        wqe
    }

    #[test]
    fn a_directed_route_smp_is_the_wqe_that_linux_builds() {
        let mut headers = [0; _];
        headers[..3].copy_from_slice(&[0xf002_ffff, 0x0048_ffff, 0x6400_ffff]);
        let mut wqe = SendWqe::EMPTY;
        wqe.push_headers(&headers, 28);
        wqe.push_data(0x1_2345_6000, 256, 0x1_0000);
        let routing = Routing {
            vl15: true,
            destination_lid: 0xffff,
            keep_source_lid: true,
            ..Routing::default()
        };
        wqe.finish(routing, 0, 0, 128);
        #[rustfmt::skip]
        assert_eq!(words(&wqe), [
            0x0000_000a, 0x0000_0005, 0x0003_000c, 0xffff_0000,
            0x8000_001c, 0xf002_ffff, 0x0048_ffff, 0x6400_ffff,
            0x0000_0000, 0x0000_0000, 0x0000_0000, 0x0000_0000,
            0x0000_0100, 0x0001_0000, 0x0000_0001, 0x2345_6000,
            0x8000_0004, 0x0000_0000, 0x0000_0000, 0x0000_0000,
        ]);
    }

    #[test]
    fn long_headers_are_split_at_the_end_of_the_first_piece() {
        for (header_bytes, size, second_inline) in
            [(32, 6, None), (68, 8, Some(24)), (72, 8, Some(28))]
        {
            let words = words(&built(header_bytes, 1, 0));
            assert_eq!(words[1], size);
            assert_eq!(words[4], 0x8000_0000 | header_bytes.min(44) as u32);
            assert_eq!(
                words[16],
                second_inline.map_or(64, |length| 0x8000_0000 | length)
            );
        }
    }

    #[test]
    fn the_longest_wqe_keeps_every_segment() {
        let wqe = built(MAX_HEADER_BYTES, MAX_SEGMENTS, 0);
        let found: Vec<_> = segments(wqe.as_bytes()).collect();
        assert_eq!((found.len(), found.last()), (7, Some(&Segment::Inline(4))));
        assert_eq!(send_length(wqe.as_bytes()), 176);
    }

    #[test]
    fn the_owner_bit_is_set_on_odd_laps() {
        let owners =
            [127, 128, 256, 65536, u32::MAX].map(|count| words(&built(28, 1, count))[0] >> 31);
        assert_eq!(owners, [0, 1, 0, 0, 1]);
    }
}
