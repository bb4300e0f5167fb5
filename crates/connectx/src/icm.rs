//! ICM, the sparse space of host memory in which the card keeps its tables, and the page lists
//! that back it.

use core::ops::Range;

use crate::PAGE;
use crate::command::{Opcode, PageUse};
use crate::field::{Layout, Uint, byte, half, quad, word};
use crate::mailbox::MulticastEntry;
use crate::query::{BadAnswer, Capabilities};

const PAGE_BYTES: u64 = PAGE as u64;
/// Numbers set aside for the special QPs, used or not.
pub const SPECIAL_QPS: u32 = 8;
/// Tables are backed in chunks of at most this size.
const CHUNK_BYTES: u64 = 32 * 1024;
/// Room for at least this many QPs, CQs and regions of the driver's own, each.
const OBJECTS: u32 = 512;
/// Room for at least this many translation entries: 64 MiB of pages.
const TRANSLATIONS: u32 = 16_384;
const LOG_RDMARC_PER_QP: u8 = 4;
/// The hash picks from the lower half; the upper half takes collisions.
const LOG_MULTICAST_ENTRIES: u8 = 9;

/// One table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Table {
    base: u64,
    log_entries: u8,
    entry_bytes: u32,
    /// The first entries, which must be backed before INIT_HCA.
    reserved: u32,
}

impl Table {
    fn new(reserved: u32, more: u32, entry_bytes: u32) -> Self {
        let log_entries = (reserved + more).next_power_of_two().ilog2() as u8;
        Self {
            base: 0,
            log_entries,
            entry_bytes,
            reserved,
        }
    }

    /// How many entries it has, the firmware's included.
    pub fn entries(&self) -> u32 {
        1 << self.log_entries
    }

    /// The ICM address of an entry.
    pub fn address_of(&self, index: u32) -> u64 {
        self.base + u64::from(index) * u64::from(self.entry_bytes)
    }

    /// The chunks that hold `entries`.
    pub fn chunks(&self, entries: Range<u32>) -> impl Iterator<Item = Span> + use<> {
        let bytes = self.bytes().min(CHUNK_BYTES);
        let first = self.address_of(entries.start) / bytes * bytes;
        let addresses = (first..self.address_of(entries.end)).step_by(bytes as usize);
        addresses.map(move |address| Span {
            address,
            pages: bytes as usize / PAGE,
        })
    }

    fn bytes(&self) -> u64 {
        (u64::from(self.entry_bytes) << self.log_entries)
            .next_power_of_two()
            .max(PAGE_BYTES)
    }
}

/// A stretch of ICM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    /// Its ICM address.
    pub address: u64,
    /// Its length.
    pub pages: usize,
}

/// Where each table lies. INIT_HCA fixes this; only the backing grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    /// A QP has an entry in each: QPC, ALTC, AUXC, RDMARC and cMPT.
    pub qp: [Table; 5],
    /// A CQ has an entry in each: CQC and cMPT.
    pub cq: [Table; 2],
    /// An EQ has an entry in each: EQC and cMPT.
    pub eq: [Table; 2],
    /// Protection entries.
    pub mpt: Table,
    /// Translation entries.
    pub mtt: Table,
    /// Multicast entries.
    pub multicast: Table,
    /// The end of the last table.
    pub bytes: u64,
    srq: [Table; 2],
}

impl Plan {
    /// Small tables, with room for the firmware's objects and the driver's.
    pub fn new(card: &Capabilities) -> Result<Self, BadAnswer> {
        let sizes = &card.entry;
        // Each of the four cMPT tables has room for 2^24 entries, and they come first.
        let cmpt_stride = u64::from(sizes.cmpt) << 24;
        let with_cmpt = |kind: u64, table: Table| {
            [
                table,
                Table {
                    base: kind * cmpt_stride,
                    entry_bytes: sizes.cmpt,
                    ..table
                },
            ]
        };
        let per_qp = |entry_bytes| {
            Table::new(
                card.first_special_qp.get(),
                SPECIAL_QPS + OBJECTS,
                entry_bytes,
            )
        };
        let [qpc, qp_cmpt] = with_cmpt(0, per_qp(sizes.qpc));
        let eqs = card.system_eqs.map_or(card.first_eq.get() + 1, Uint::get);
        let mut plan = Self {
            qp: [
                qpc,
                per_qp(sizes.altc),
                per_qp(sizes.auxc),
                per_qp(sizes.rdmarc << LOG_RDMARC_PER_QP),
                qp_cmpt,
            ],
            srq: with_cmpt(1, Table::new(card.first_srq, 0, sizes.srqc)),
            cq: with_cmpt(2, Table::new(card.first_cq, OBJECTS, sizes.cqc)),
            eq: with_cmpt(3, Table::new(eqs.next_power_of_two(), 0, sizes.eqc)),
            mpt: Table::new(card.first_mpt, OBJECTS, sizes.dmpt),
            mtt: Table::new(card.first_mtt, TRANSLATIONS, sizes.mtt),
            multicast: Table::new(
                1 << LOG_MULTICAST_ENTRIES,
                0,
                size_of::<MulticastEntry>() as u32,
            ),
            bytes: 0,
        };
        plan.bytes = plan.pack(4 * cmpt_stride);

        let check =
            |what, value, limit| BadAnswer::check(Opcode::QUERY_DEV_CAP, what, value, 0..=limit);
        let pages = plan.reserved_chunks().map(|chunk| chunk.pages as u64).sum();
        check(
            "the tables' page count",
            pages,
            crate::query::MAX_AREA_PAGES,
        )?;
        check(
            "the ICM needed, above its limit,",
            plan.bytes,
            card.max_icm_bytes,
        )?;
        Ok(plan)
    }

    /// What must be backed before INIT_HCA.
    pub fn reserved_chunks(&self) -> impl Iterator<Item = Span> {
        let tables = [&self.qp[..], &self.srq, &self.cq, &self.eq]
            .into_iter()
            .flatten();
        tables
            .chain([&self.mpt, &self.mtt, &self.multicast])
            .flat_map(|table| table.chunks(0..table.reserved))
    }

    /// Largest first, which aligns each table to its size as ConnectX-2 demands. Returns the end.
    fn pack(&mut self, start: u64) -> u64 {
        let mut tables = self.packed_tables();
        let mut next = start;
        for bytes in (0..u64::BITS).rev().map(|log| 1 << log) {
            for table in tables.iter_mut().filter(|table| table.bytes() == bytes) {
                table.base = next;
                next += bytes;
            }
        }
        next
    }

    /// All but the cMPT tables.
    fn packed_tables(&mut self) -> [&mut Table; 10] {
        let ([qpc, altc, auxc, rdmarc, _], [srqc, _]) = (&mut self.qp, &mut self.srq);
        let ([cqc, _], [eqc, _]) = (&mut self.cq, &mut self.eq);
        [
            qpc,
            rdmarc,
            altc,
            auxc,
            srqc,
            cqc,
            eqc,
            &mut self.mpt,
            &mut self.mtt,
            &mut self.multicast,
        ]
    }

    /// The input of INIT_HCA.
    pub fn init_hca(&self, card: &Capabilities) -> InitHcaInput {
        const COUNT_IS_SYSTEM_EQS: u8 = 0x1f;
        const CACHE_LINE_OF_64_BYTES: u8 = 0x50;
        let ([qpc, altc, auxc, rdmarc, _], [srqc, _], [cqc, _], [eqc, _]) =
            (self.qp, self.srq, self.cq, self.eq);
        let log_eqs = card
            .system_eqs
            .map_or(eqc.log_entries, |_| COUNT_IS_SYSTEM_EQS);
        // A table starts a page, which leaves the low bits of its base free for a count.
        let with_count = |table: Table, log: u8| table.base | u64::from(log);

        let mut input = InitHcaInput::ZERO;
        *input
            .set(InitHcaInput::VERSION, 2)
            .set(InitHcaInput::CACHE_LINE, CACHE_LINE_OF_64_BYTES)
            .set(InitHcaInput::CHECKS_PORT_OF_UD_SENDS, true)
            .set(InitHcaInput::QPC, with_count(qpc, qpc.log_entries))
            .set(InitHcaInput::SRQC, with_count(srqc, srqc.log_entries))
            .set(InitHcaInput::CQC, with_count(cqc, cqc.log_entries))
            .set(InitHcaInput::ALTC, altc.base)
            .set(InitHcaInput::AUXC, auxc.base)
            .set(InitHcaInput::EQC, with_count(eqc, log_eqs))
            .set(
                InitHcaInput::SYSTEM_EQS,
                card.system_eqs.map_or(0, |count| count.get() as u16),
            )
            .set(InitHcaInput::RDMARC, with_count(rdmarc, LOG_RDMARC_PER_QP))
            .set(InitHcaInput::MULTICAST, self.multicast.base)
            .set(
                InitHcaInput::LOG_MULTICAST_ENTRY_BYTES,
                self.multicast.entry_bytes.ilog2() as u8,
            )
            .set(
                InitHcaInput::LOG_MULTICAST_HASH_ENTRIES,
                LOG_MULTICAST_ENTRIES - 1,
            )
            .set(InitHcaInput::B0_STEERING, card.b0_steering)
            .set(InitHcaInput::LOG_MULTICAST_ENTRIES, LOG_MULTICAST_ENTRIES)
            .set(InitHcaInput::MPT, self.mpt.base)
            .set(InitHcaInput::LOG_MPTS, self.mpt.log_entries)
            .set(InitHcaInput::MTT, self.mtt.base)
            .set(InitHcaInput::LOG_UAR_PAGES, card.log_uar_pages)
    }
}

layout! {
    /// The input of INIT_HCA.
    InitHcaInput[0x12c] {
        VERSION: u8 = byte(0x00, 7, 0),
        CACHE_LINE: u8 = byte(0x0e, 7, 0),
        CHECKS_PORT_OF_UD_SENDS: bool = word(0x14, 0, 0),
        QPC: u64 = quad(0x30, 63, 0),
        SRQC: u64 = quad(0x48, 63, 0),
        CQC: u64 = quad(0x50, 63, 0),
        ALTC: u64 = quad(0x60, 63, 0),
        AUXC: u64 = quad(0x70, 63, 0),
        EQC: u64 = quad(0x80, 63, 0),
        SYSTEM_EQS: u16 = half(0x8a),
        RDMARC: u64 = quad(0x90, 63, 0),
        MULTICAST: u64 = quad(0xc0, 63, 0),
        LOG_MULTICAST_ENTRY_BYTES: u8 = byte(0xd3, 7, 0),
        LOG_MULTICAST_HASH_ENTRIES: u8 = byte(0xd7, 7, 0),
        B0_STEERING: bool = byte(0xd8, 3, 3),
        LOG_MULTICAST_ENTRIES: u8 = byte(0xdb, 7, 0),
        MPT: u64 = quad(0xf0, 63, 0),
        LOG_MPTS: u8 = byte(0xfb, 7, 0),
        MTT: u64 = quad(0x100, 63, 0),
        LOG_UAR_PAGES: u8 = byte(0x12a, 7, 0),
    }
}

/// One entry of a page list: a power of two of pages, aligned to its size on the bus and where
/// the card will see it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    place: u64,
    bus_address: u64,
    log_pages: u32,
}

impl Block {
    /// Only ICM is mapped by address. The blocks of the other areas follow one another.
    pub(crate) fn to_bytes(self, purpose: PageUse) -> [u8; 16] {
        let address = if purpose == PageUse::Icm {
            self.place
        } else {
            0
        };
        (u128::from(address) << 64 | u128::from(self.bus_address | u64::from(self.log_pages)))
            .to_be_bytes()
    }
}

/// Cuts contiguous pages into the fewest blocks. `place` is their ICM address, or their offset in
/// the firmware or auxiliary area.
pub fn blocks(
    mut place: u64,
    mut bus_address: u64,
    mut pages: usize,
) -> impl Iterator<Item = Block> + Clone {
    core::iter::from_fn(move || {
        let alignment = ((place | bus_address) / PAGE_BYTES).trailing_zeros();
        let log_pages = pages.checked_ilog2()?.min(alignment);
        let block = Block {
            place,
            bus_address,
            log_pages,
        };
        pages -= 1 << log_pages;
        bus_address = bus_address.wrapping_add(PAGE_BYTES << log_pages);
        place += PAGE_BYTES << log_pages;
        Some(block)
    })
}

/// The translation entry for the page at `bus_address`.
pub fn mtt_entry(bus_address: u64) -> [u8; 8] {
    const PRESENT: u64 = 1;
    (bus_address | PRESENT).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::query::DeviceAnswer;
    use proptest::prelude::*;

    /// QUERY_DEV_CAP as a ConnectX-3 Pro with firmware 2.42.5000 answered it.
    fn real_answer() -> DeviceAnswer {
        #[rustfmt::skip]
        let words: [u32; 45] = [
            0, 0, 0, 0, 0x0e0e0618, 0x60180508, 0x08160718, 0x16180309,
            0x60400823, 0x00000400, 0x00070007, 0x0011381f, 0x00010000, 0x802f0102, 0x1e00007f, 0x00008000,
            0xeeff1f9d, 0xf677fbef, 0x20020009, 0x80090310, 0x003e03f0, 0x00200200, 0, 0x0c030000,
            0x00094017, 0x40114010, 0x00000100, 0x00000080, 0xb5fd0000, 0xfd00e0f4, 0x3000ff01, 0,
            0x00200100, 0x00010040, 0x00800080, 0x00800040, 0x00080040, 0x3d5b8ec2, 0x00008000, 0x5e5ffff7,
            0x00100000, 0, 0x00000040, 0x000000fe, 0x00000001,
        ];
        let mut answer = DeviceAnswer::ZERO;
        answer.0[..180].copy_from_slice(words.map(u32::to_be_bytes).as_flattened());
        answer
    }

    #[test]
    fn a_real_card_s_answer_gives_the_first_numbers_that_a_driver_used_on_it() {
        let card = Capabilities::parse(&real_answer()).unwrap();
        let firsts = [
            card.first_special_qp.get(),
            card.first_cq,
            card.first_mpt,
            card.first_pd,
            card.first_mtt,
        ];
        assert_eq!(firsts, [64, 128, 256, 4, 64]);
        assert!(card.mad_demux && card.senses_ports && card.b0_steering);
    }

    #[test]
    fn cmpt_tables_start_at_each_gibibyte_and_the_rest_above_them() {
        let plan = Plan::new(&Capabilities::parse(&real_answer()).unwrap()).unwrap();
        let tables = [plan.qp[4], plan.srq[1], plan.cq[1], plan.eq[1], plan.mtt];
        assert_eq!(tables.map(|table| table.base >> 30), [0, 1, 2, 3, 4]);
    }

    #[test]
    fn a_card_without_a_free_event_queue_is_refused_by_name() {
        let mut answer = real_answer();
        answer.0[0x24..0x28].fill(0);
        (answer.0[0x1f], answer.0[0x48]) = (5, 0x80);
        let error = Capabilities::parse(&answer).unwrap_err();
        assert_eq!((error.what, error.value), ("the first free EQ", 32));
    }

    proptest! {
        #[test]
        fn any_answer_is_refused_or_gives_aligned_tables(changes in prop::collection::vec((0..0xa8_usize, any::<u8>()), 0..12)) {
            let mut answer = real_answer();
            for (offset, value) in changes {
                answer.0[offset] = value;
            }
            if let Ok(mut plan) = Capabilities::parse(&answer).and_then(|card| Plan::new(&card)) {
                let end = plan.bytes;
                let mut tables = plan.packed_tables().map(|table| (table.base, table.bytes()));
                tables.sort_unstable();
                prop_assert!(tables.iter().all(|(base, bytes)| base % bytes == 0 && base + bytes <= end));
                prop_assert!(tables.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
            }
        }

        #[test]
        fn blocks_are_aligned_and_cover_every_page_once(place in 0..1_u64 << 24, bus in 0..1_u64 << 40, pages in 0..200_usize) {
            let mut done = 0;
            for block in blocks(place << 12, bus << 12, pages) {
                prop_assert_eq!((block.place, block.bus_address), ((place + done) << 12, (bus + done) << 12));
                prop_assert_eq!((block.place | block.bus_address) % (4096 << block.log_pages), 0);
                done += 1 << block.log_pages;
            }
            prop_assert_eq!(done, pages as u64);
        }
    }
}
