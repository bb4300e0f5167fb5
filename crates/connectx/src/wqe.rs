//! Work queue entries of the MLX and UD transports.

use ib_wire::{Gid, Lid, PERMISSIVE_LID, QKey, Qpn, ServiceLevel, UdHeader};
use zerocopy::IntoBytes;

use crate::field::{Layout, Uint, byte, half, quad, word};
use crate::number::{Lkey, Pdn, PortNumber};

/// A WQE and each of its segments are a multiple of this many bytes.
pub const UNIT: usize = 16;
/// The card fetches a send WQE in pieces of this size.
pub const PIECE_BYTES: usize = 64;
/// How far the card reads ahead in a send ring.
pub const READ_AHEAD_BYTES: usize = 2048;
/// Bytes from one receive WQE to the next: one data segment.
pub const RECEIVE_STRIDE: usize = UNIT;
/// Data segments in one send.
pub const MAX_SEGMENTS: usize = 4;
/// The longest send WQE: control, five units of headers, every segment and the ICRC's slot.
pub const MAX_SEND_BYTES: usize = (1 + 5 + MAX_SEGMENTS + 1) * UNIT;
/// In the first word of a piece, tells the card that what it has read ahead is stale.
pub const STAMP: u32 = u32::MAX;
/// The first word of a send WQE that the card must leave alone on the first lap.
pub const UNOWNED: u32 = 1 << 31;
/// Every receive buffer starts with room for a GRH, whether one comes or not.
pub const GRH_BYTES: usize = 40;

const INLINE: u32 = 1 << 31;
const SEND: Uint<5> = Uint::of::<0x0a>();
/// Every send asks for a completion, so that the ring's progress is always known.
const WITH_COMPLETION: Uint<2> = Uint::of::<3>();

layout! {
    /// The segment that starts a send WQE of the MLX transport.
    MlxControl[UNIT] {
        OWNER: bool = word(0x00, 31, 31),
        OPCODE: Uint<5> = word(0x00, 4, 0),
        FENCE: bool = word(0x04, 6, 6),
        SIZE: Uint<6> = word(0x04, 5, 0),
        VL15: bool = word(0x08, 17, 17),
        KEEP_SOURCE_LID: bool = word(0x08, 16, 16),
        STATIC_RATE: Uint<4> = word(0x08, 15, 12),
        SERVICE_LEVEL: ServiceLevel = word(0x08, 11, 8),
        COMPLETION: Uint<2> = word(0x08, 3, 2),
        LOOPBACK: bool = word(0x08, 0, 0),
        DESTINATION_LID: Lid = half(0x0c),
    }
}

impl MlxControl {
    /// The whole bytes that hold the owner bit, the opcode and the size, as the trace prints them.
    pub fn owner_opcode_and_size(&self) -> [u8; 3] {
        [self.0[0], self.0[3], self.0[7]]
    }

    /// The whole word that holds the flags.
    pub fn flags(&self) -> u32 {
        let [_, _, flags, _]: [[u8; 4]; 4] = zerocopy::transmute!(self.0);
        u32::from_be_bytes(flags)
    }
}

layout! {
    /// The segment that starts a send WQE of the UD transport.
    DatagramControl[UNIT] {
        OWNER: bool = word(0x00, 31, 31),
        OPCODE: Uint<5> = word(0x00, 4, 0),
        SIZE: Uint<6> = word(0x04, 5, 0),
        COMPLETION: Uint<2> = word(0x08, 3, 2),
    }
}

layout! {
    /// The way to a datagram's destination port.
    AddressVector[2 * UNIT] {
        PORT: u8 = word(0x00, 31, 24),
        PD: Pdn = word(0x00, 23, 0),
        HAS_GRH: bool = word(0x04, 23, 23),
        PATH_BITS: Uint<7> = word(0x04, 22, 16),
        DESTINATION_LID: Lid = word(0x04, 15, 0),
        SOURCE_GID_INDEX: u8 = byte(0x09, 7, 0),
        STATIC_RATE: u8 = byte(0x0a, 7, 0),
        HOP_LIMIT: u8 = byte(0x0b, 7, 0),
        SERVICE_LEVEL: ServiceLevel = word(0x0c, 31, 28),
        TRAFFIC_CLASS: u8 = word(0x0c, 27, 20),
        FLOW_LABEL: Uint<20> = word(0x0c, 19, 0),
        GID_PREFIX: u64 = quad(0x10, 63, 0),
        GID_SUFFIX: u64 = quad(0x18, 63, 0),
    }
}

impl AddressVector {
    /// The way to `lid`, without a GRH and at the link's own rate. The sender adds its port and PD.
    #[inline(always)]
    pub fn new(lid: Lid, level: ServiceLevel, path_bits: Uint<7>) -> Self {
        let mut vector = Self::ZERO;
        *vector
            .set(Self::DESTINATION_LID, lid)
            .set(Self::SERVICE_LEVEL, level)
            .set(Self::PATH_BITS, path_bits)
    }

    /// Limits the rate to a path record's code, or to the next lower one among the card's `rates`.
    pub fn set_rate(&mut self, rate: u8, rates: u16) {
        const OFFSET: u8 = 5;
        const LOWEST: u8 = 7;
        let works = |code: &u8| {
            rates
                .checked_shr((*code).into())
                .is_some_and(|rates| rates & 1 != 0)
        };
        let code = (LOWEST..=rate.saturating_add(OFFSET)).rev().find(works);
        self.set(Self::STATIC_RATE, code.unwrap_or(LOWEST));
    }

    /// Adds a GRH, from the port's first GID.
    #[inline(always)]
    pub fn set_grh(&mut self, gid: Gid, traffic_class: u8, flow_label: Uint<20>, hop_limit: u8) {
        let gid = u128::from_be_bytes(gid);
        self.set(Self::HAS_GRH, true)
            .set(Self::TRAFFIC_CLASS, traffic_class)
            .set(Self::FLOW_LABEL, flow_label)
            .set(Self::HOP_LIMIT, hop_limit)
            .set(Self::GID_PREFIX, (gid >> 64) as u64)
            .set(Self::GID_SUFFIX, gid as u64);
    }
}

layout! {
    /// Follows a datagram's address vector.
    DatagramTarget[UNIT] {
        DESTINATION_QPN: Qpn = word(0x00, 23, 0),
        QKEY: QKey = word(0x04, 31, 0),
    }
}

layout! {
    /// A segment that points at memory.
    DataSegment[UNIT] {
        BYTE_COUNT: Uint<31> = word(0x00, 30, 0),
        LKEY: Lkey = word(0x04, 31, 0),
        ADDRESS: u64 = quad(0x08, 63, 0),
    }
}

impl DataSegment {
    /// `None` for 2 GiB or more, and for a length of 0, which the card would take for 2 GiB.
    #[inline(always)]
    pub fn new(address: u64, length: u32, lkey: Lkey) -> Option<Self> {
        let words = [length, lkey.0, (address >> 32) as u32, address as u32];
        (1..INLINE)
            .contains(&length)
            .then(|| Self(zerocopy::transmute!(words.map(u32::to_be))))
    }
}

/// Where a datagram goes, as words that are already big-endian: its address vector, then the
/// start of its [`DatagramTarget`].
pub type DatagramRoute = [u32; 10];

impl AddressVector {
    /// The route to `qpn` at this address. A Q_Key with bit 31 set stands for the sender's own.
    pub fn route(&self, qpn: Qpn, qkey: QKey) -> DatagramRoute {
        let [a, b, c, d, e, f, g, h]: [u32; 8] = zerocopy::transmute!(self.0);
        [a, b, c, d, e, f, g, h, qpn.get().to_be(), qkey.0.to_be()]
    }
}

/// A QP's port and protection domain, as the first word of an address vector has them.
#[derive(Clone, Copy, Debug)]
pub struct DatagramSource(u32);

impl DatagramSource {
    /// Bytes in the WQE of one of its sends.
    pub const WQE_BYTES: usize = 5 * UNIT;

    /// For a QP on `port` in `pd`.
    pub fn new(port: PortNumber, pd: Pdn) -> Self {
        let mut vector = AddressVector::ZERO;
        vector
            .set(AddressVector::PORT, port.get())
            .set(AddressVector::PD, pd);
        let [first, ..]: [u32; 8] = zerocopy::transmute!(vector.0);
        Self(first)
    }

    /// Gives `store` each big-endian word of a send with its index, last first. The route cannot
    /// name another port or domain.
    #[inline(always)]
    pub fn write_wqe(
        self,
        route: &DatagramRoute,
        payload: &DataSegment,
        owner: bool,
        mut store: impl FnMut(usize, u32),
    ) {
        let mut control = DatagramControl::ZERO;
        control
            .set(DatagramControl::OWNER, owner)
            .set(DatagramControl::OPCODE, SEND)
            .set(
                DatagramControl::SIZE,
                Uint::of::<{ (Self::WQE_BYTES / UNIT) as u64 }>(),
            )
            .set(DatagramControl::COMPLETION, WITH_COMPLETION);
        let (control, payload): (Unit, Unit) = (
            zerocopy::transmute!(control.0),
            zerocopy::transmute!(payload.0),
        );
        let [_, route @ ..] = route;
        for (first, words) in [
            (16, &payload[..]),
            (14, &[0; 2]),
            (5, route),
            (4, &[self.0]),
            (0, &control),
        ] {
            for (index, word) in words.iter().enumerate().rev() {
                store(first + index, *word);
            }
        }
    }
}

/// What the card must know of an MLX packet besides its bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct MlxOptions {
    /// It is sent on QP0.
    pub vl15: bool,
    /// Wait for earlier work.
    pub fence: bool,
    /// Deliver it to this port.
    pub loopback: bool,
}

/// A send has more than [`MAX_SEGMENTS`] segments.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TooManySegments;

/// Sixteen bytes of a WQE, as words that are already big-endian.
pub type Unit = [u32; UNIT / 4];

/// An MLX send WQE, put together away from the ring, where the card cannot see it half done.
#[derive(Clone, Debug)]
pub struct SendWqe {
    units: [Unit; MAX_SEND_BYTES / UNIT],
    count: usize,
}

impl SendWqe {
    /// A WQE to build on. It is built in place, because moving it would cost as much as building.
    pub const EMPTY: Self = Self {
        units: [[0; _]; _],
        count: 0,
    };

    /// Builds an MLX send. `owner` is the owner bit of its lap.
    #[inline(always)]
    pub fn build_mlx(
        &mut self,
        header: &UdHeader,
        payload: &[DataSegment],
        options: MlxOptions,
        owner: bool,
    ) -> Result<(), TooManySegments> {
        // An inline segment may not cross into the next piece.
        const ROOM: u32 = (PIECE_BYTES - UNIT - 4) as u32;
        let length = header.packed_len() as u32;
        let [
            w0,
            w1,
            w2,
            w3,
            w4,
            w5,
            w6,
            w7,
            w8,
            w9,
            w10,
            w11,
            w12,
            w13,
            w14,
            w15,
            w16,
            w17,
        ] = header.to_words();
        let unit = |words: Unit| words.map(u32::to_be);

        let [_, first, second, third, fourth, fifth, ..] = &mut self.units;
        *first = unit([INLINE | length.min(ROOM), w0, w1, w2]);
        *second = unit([w3, w4, w5, w6]);
        let header_units = if header.grh.is_some() {
            *third = unit([w7, w8, w9, w10]);
            *fourth = unit([INLINE | (length - ROOM), w11, w12, w13]);
            *fifth = unit([w14, w15, w16, w17]);
            5
        } else if header.immediate.is_some() {
            *third = unit([w7, 0, 0, 0]);
            3
        } else {
            2
        };

        let end = self.put_payload(1 + header_units, payload)?;
        // Zeros for the padding, and for the ICRC that the card fills in.
        let trailer = self.units.get_mut(end).ok_or(TooManySegments)?;
        *trailer = unit([INLINE | (4 + u32::from(header.bth.pad_count)), 0, 0, 0]);

        let (lid, mut control) = (header.lrh.destination_lid, MlxControl::ZERO);
        control
            .set(MlxControl::OWNER, owner)
            .set(MlxControl::OPCODE, SEND)
            .set(MlxControl::FENCE, options.fence)
            .set(MlxControl::SIZE, self.end_at(end + 1)?)
            .set(MlxControl::VL15, options.vl15)
            // Otherwise the card adds the port's LID to the header's source LID.
            .set(MlxControl::KEEP_SOURCE_LID, lid == PERMISSIVE_LID)
            .set(
                MlxControl::SERVICE_LEVEL,
                ServiceLevel::from_low_bits(header.lrh.service_level),
            )
            .set(MlxControl::COMPLETION, WITH_COMPLETION)
            .set(MlxControl::LOOPBACK, options.loopback)
            .set(MlxControl::DESTINATION_LID, Lid(lid));
        self.units[0] = zerocopy::transmute!(control.0);
        Ok(())
    }

    /// The WQE at its own length.
    #[inline(always)]
    pub fn units(&self) -> &[Unit] {
        self.units.get(..self.count).unwrap_or(&self.units)
    }

    /// The WQE's own length in bytes.
    #[inline(always)]
    pub fn length(&self) -> usize {
        self.count * UNIT
    }

    /// The WQE, then zeros.
    #[inline(always)]
    pub fn padded(&self) -> &[u8; MAX_SEND_BYTES] {
        zerocopy::transmute_ref!(&self.units)
    }

    /// The WQE as the card will read it.
    pub fn as_bytes(&self) -> &[u8] {
        self.units().as_bytes()
    }

    /// Returns the unit after the last segment.
    #[inline(always)]
    fn put_payload(
        &mut self,
        start: usize,
        payload: &[DataSegment],
    ) -> Result<usize, TooManySegments> {
        let end = start + payload.len();
        let places = self
            .units
            .get_mut(start..end)
            .filter(|_| payload.len() <= MAX_SEGMENTS);
        for (place, segment) in places.ok_or(TooManySegments)?.iter_mut().zip(payload) {
            *place = zerocopy::transmute!(segment.0);
        }
        Ok(end)
    }

    #[inline(always)]
    fn end_at(&mut self, count: usize) -> Result<Uint<6>, TooManySegments> {
        self.count = count;
        Uint::new(count as u64).ok_or(TooManySegments)
    }
}

/// A segment of a send WQE, as found in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment<'a> {
    /// Bytes that the WQE holds itself.
    Inline(&'a [u8]),
    /// A pointer to memory.
    Data(DataSegment),
}

/// The segments that `bytes` start with, up to a stamp or to one that is cut off.
pub fn segments(mut bytes: &[u8]) -> impl Iterator<Item = Segment<'_>> + Clone {
    core::iter::from_fn(move || {
        let (first, inline) = bytes.split_first_chunk()?;
        let (segment, length) = match u32::from_be_bytes(*first).checked_sub(INLINE) {
            Some(length) => (
                Segment::Inline(inline.get(..length as usize)?),
                4 + length as usize,
            ),
            None => (Segment::Data(DataSegment(*bytes.first_chunk()?)), UNIT),
        };
        bytes = bytes
            .get(length.next_multiple_of(UNIT)..)
            .unwrap_or_default();
        Some(segment)
    })
}

#[cfg(test)]
mod tests {
    extern crate std;
    use std::vec::Vec;

    use ib_wire::{GlobalRoute, UdAddress};

    use super::*;

    fn words(wqe: &SendWqe) -> Vec<u32> {
        wqe.units()
            .as_flattened()
            .iter()
            .copied()
            .map(u32::from_be)
            .collect()
    }

    fn built(address: &UdAddress, segments: usize) -> Result<SendWqe, TooManySegments> {
        let header = UdHeader::build(address, 256).unwrap();
        let payload = [DataSegment::new(0x1_2345_6000, 256, Lkey(0x1_0000)).unwrap(); 5];
        let options = MlxOptions {
            vl15: address.virtual_lane == 15,
            ..MlxOptions::default()
        };
        let mut wqe = SendWqe::EMPTY;
        wqe.build_mlx(&header, &payload[..segments], options, false)
            .map(|()| wqe)
    }

    fn address(grh: bool, immediate: bool) -> UdAddress {
        UdAddress {
            global: grh.then(GlobalRoute::default),
            immediate: immediate.then_some(7),
            ..UdAddress::default()
        }
    }

    #[test]
    fn a_directed_route_smp_is_the_wqe_that_linux_builds() {
        let address = UdAddress {
            virtual_lane: 15,
            destination_lid: 0xffff,
            source_lid: 0xffff,
            pkey: 0xffff,
            ..UdAddress::default()
        };
        #[rustfmt::skip]
        assert_eq!(words(&built(&address, 1).unwrap()), [
            0x0000_000a, 0x0000_0005, 0x0003_000c, 0xffff_0000,
            0x8000_001c, 0xf002_ffff, 0x0048_ffff, 0x6400_ffff,
            0x0000_0000, 0x0000_0000, 0x0000_0000, 0x0000_0000,
            0x0000_0100, 0x0001_0000, 0x0000_0001, 0x2345_6000,
            0x8000_0004, 0x0000_0000, 0x0000_0000, 0x0000_0000,
        ]);
    }

    #[test]
    fn long_headers_are_split_at_the_end_of_the_first_piece() {
        for (grh, immediate, size, first, at_64) in [
            (false, true, 6, 0x8000_0020, 256),
            (true, false, 8, 0x8000_002c, 0x8000_0018),
            (true, true, 8, 0x8000_002c, 0x8000_001c),
        ] {
            let words = words(&built(&address(grh, immediate), 1).unwrap());
            assert_eq!([words[1], words[4], words[16]], [size, first, at_64]);
        }
    }

    #[test]
    fn the_longest_wqe_keeps_every_segment_and_one_more_is_refused() {
        let wqe = built(&address(true, true), MAX_SEGMENTS).unwrap();
        let found: Vec<_> = segments(&wqe.as_bytes()[UNIT..]).collect();
        assert_eq!(
            (found.len(), found.last()),
            (7, Some(&Segment::Inline(&[0; 4])))
        );
        assert_eq!(wqe.length(), 176);
        assert!(built(&address(false, false), MAX_SEGMENTS + 1).is_err());
    }

    #[test]
    fn a_broadcast_has_the_words_of_linux_s_datagram_segment() {
        let (pd, level) = (Pdn::new(4).unwrap(), ServiceLevel::from_low_bits(0));
        let mut vector = AddressVector::new(Lid(0xc000), level, Uint::of::<0>());

        vector.set_grh(
            0xff12_401b_ffff_0000_0000_0000_ffff_ffff_u128.to_be_bytes(),
            0,
            Uint::of::<0>(),
            0,
        );
        vector.set_rate(6, 1 << 8);
        let payload = DataSegment::new(0x1_0000_2000, 60, Lkey(0x1_0100)).unwrap();
        let (route, mut words) = (
            vector.route(Qpn::new(0xff_ffff).unwrap(), QKey(0xb1b)),
            [u32::MAX; 20],
        );
        DatagramSource::new(PortNumber::One, pd).write_wqe(
            &route,
            &payload,
            false,
            |index, word| words[index] = u32::from_be(word),
        );
        #[rustfmt::skip]
        assert_eq!(words, [
            0x0000_000a, 0x0000_0005, 0x0000_000c, 0x0000_0000,
            0x0100_0004, 0x0080_c000, 0x0000_0800, 0x0000_0000,
            0xff12_401b, 0xffff_0000, 0x0000_0000, 0xffff_ffff,
            0x00ff_ffff, 0x0000_0b1b, 0x0000_0000, 0x0000_0000,
            0x0000_003c, 0x0001_0100, 0x0000_0001, 0x0000_2000,
        ]);
    }

    #[test]
    fn an_empty_segment_is_refused() {
        assert_eq!(
            [0, 1 << 31].map(|length| DataSegment::new(0, length, Lkey(0))),
            [None; 2]
        );
    }
}
