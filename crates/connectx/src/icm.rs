//! ICM, the sparse space of host memory in which the card keeps its tables, and the page lists
//! that back it.

use crate::PAGE;
use crate::command::Opcode;
use crate::field::{byte, half, quad, word};
use crate::query::{BadAnswer, Capabilities, MAX_AREA_PAGES};

const PAGE_BYTES: u64 = PAGE as u64;
/// Numbers set aside for the special QPs, used or not.
const SPECIAL_QPS: u32 = 8;
/// Each of the four cMPT tables has room for this many entries, however few are backed.
const CMPT_ENTRIES: u64 = 1 << 24;
const LOG_RDMARC_PER_QP: u32 = 4;
const LOG_MULTICAST_ENTRY: u32 = 6;
const LOG_MULTICAST_ENTRIES: u32 = 7;

/// One table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Table {
    /// Its ICM address.
    pub base: u64,
    log_entries: u32,
    entry_bytes: u32,
}

impl Table {
    fn holding(entries: u32, entry_bytes: u32) -> Self {
        Self {
            base: 0,
            log_entries: entries.next_power_of_two().trailing_zeros(),
            entry_bytes,
        }
    }

    fn bytes(&self) -> u64 {
        (u64::from(self.entry_bytes) << self.log_entries)
            .next_power_of_two()
            .max(PAGE_BYTES)
    }

    /// The ICM address of an entry.
    pub fn address_of(&self, index: u32) -> u64 {
        self.base + u64::from(index) * u64::from(self.entry_bytes)
    }
}

/// A stretch of ICM that is backed by host pages.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Span {
    /// Its ICM address.
    pub address: u64,
    /// Its length.
    pub pages: usize,
}

/// The smallest tables that hold the firmware's objects and the driver's, all fully backed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Layout {
    /// QP contexts.
    pub qp: Table,
    /// CQ contexts.
    pub cq: Table,
    /// EQ contexts.
    pub eq: Table,
    /// Protection entries.
    pub mpt: Table,
    /// Translation entries.
    pub mtt: Table,
    srq: Table,
    altc: Table,
    auxc: Table,
    rdmarc: Table,
    multicast: Table,
    /// The tables above in one span, then the cMPT entries of QPs, SRQs, CQs and EQs.
    pub spans: [Span; 5],
    /// The end of the last table.
    pub bytes: u64,
}

impl Layout {
    /// Plans for `cqs` completion queues and `mtts` translation entries beyond the reserved ones.
    pub fn new(card: &Capabilities, cqs: u32, mtts: u32) -> Result<Self, BadAnswer> {
        let qps = card.first_special_qp + SPECIAL_QPS;
        let eqs = if card.system_eqs == 0 {
            card.first_eq + 1
        } else {
            card.system_eqs
        };
        let mut layout = Self {
            qp: Table::holding(qps, card.entry.qpc),
            altc: Table::holding(qps, card.entry.altc),
            auxc: Table::holding(qps, card.entry.auxc),
            rdmarc: Table::holding(qps, card.entry.rdmarc << LOG_RDMARC_PER_QP),
            srq: Table::holding(card.first_srq, card.entry.srqc),
            cq: Table::holding(card.first_cq + cqs, card.entry.cqc),
            eq: Table::holding(eqs, card.entry.eqc),
            mpt: Table::holding(card.first_mpt + 1, card.entry.dmpt),
            mtt: Table::holding(card.first_mtt + mtts, card.entry.mtt),
            multicast: Table::holding(1 << LOG_MULTICAST_ENTRIES, 1 << LOG_MULTICAST_ENTRY),
            ..Self::default()
        };
        let cmpt_stride = CMPT_ENTRIES * u64::from(card.entry.cmpt);
        let start = 4 * cmpt_stride;
        layout.bytes = layout.pack(start);

        let span = |address, bytes: u64| Span {
            address,
            pages: (bytes / PAGE_BYTES) as usize,
        };
        let cmpt = |kind: u64, table: Table| {
            span(
                kind * cmpt_stride,
                Table {
                    entry_bytes: card.entry.cmpt,
                    ..table
                }
                .bytes(),
            )
        };
        layout.spans = [
            span(start, layout.bytes - start),
            cmpt(0, layout.qp),
            cmpt(1, layout.srq),
            cmpt(2, layout.cq),
            cmpt(3, layout.eq),
        ];
        let check =
            |what, value, limit| BadAnswer::check(Opcode::QUERY_DEV_CAP, what, value, 0..=limit);
        check(
            "the tables' page count",
            layout.pages() as u64,
            MAX_AREA_PAGES,
        )?;
        check(
            "the ICM needed, above its limit,",
            layout.bytes,
            card.max_icm_bytes,
        )?;
        Ok(layout)
    }

    /// Largest first, which aligns each table to its size as ConnectX-2 demands. Returns the end.
    fn pack(&mut self, start: u64) -> u64 {
        let mut tables = self.tables();
        let mut next = start;
        for bytes in (0..u64::BITS).rev().map(|log| 1 << log) {
            for table in tables.iter_mut().filter(|table| table.bytes() == bytes) {
                table.base = next;
                next += bytes;
            }
        }
        next
    }

    fn tables(&mut self) -> [&mut Table; 10] {
        [
            &mut self.qp,
            &mut self.rdmarc,
            &mut self.altc,
            &mut self.auxc,
            &mut self.srq,
            &mut self.cq,
            &mut self.eq,
            &mut self.mpt,
            &mut self.mtt,
            &mut self.multicast,
        ]
    }

    /// Host pages behind all the spans.
    pub fn pages(&self) -> usize {
        self.spans.iter().map(|span| span.pages).sum()
    }

    /// Where translation entry `index` lies, in bytes, if the spans are backed in their order.
    pub fn mtt_position(&self, index: u32) -> usize {
        let [tables, ..] = self.spans;
        (self.mtt.address_of(index) - tables.address) as usize
    }

    /// Fills the zeroed mailbox of INIT_HCA.
    pub fn write_init_hca(&self, card: &Capabilities, mailbox: &mut [u8]) {
        const VERSION: u8 = 2;
        const CACHE_LINE_OF_64_BYTES: u8 = 0x50;
        const COUNT_IS_SYSTEM_EQS: u32 = 0x1f;
        byte(0x00, 7, 0).set(mailbox, VERSION);
        byte(0x0e, 7, 0).set(mailbox, CACHE_LINE_OF_64_BYTES);
        let check_port_of_ud_sends = word(0x14, 0, 0);
        check_port_of_ud_sends.set(mailbox, true);

        let log_eqs = if card.system_eqs == 0 {
            self.eq.log_entries
        } else {
            COUNT_IS_SYSTEM_EQS
        };
        // These counts live in the low bits of their table's base.
        for (offset, value) in [
            (0x30, self.qp.base | u64::from(self.qp.log_entries)),
            (0x48, self.srq.base | u64::from(self.srq.log_entries)),
            (0x50, self.cq.base | u64::from(self.cq.log_entries)),
            (0x60, self.altc.base),
            (0x70, self.auxc.base),
            (0x80, self.eq.base | u64::from(log_eqs)),
            (0x90, self.rdmarc.base | u64::from(LOG_RDMARC_PER_QP)),
            (0xc0, self.multicast.base),
            (0xf0, self.mpt.base),
            (0x100, self.mtt.base),
        ] {
            quad(offset, 63, 0).set(mailbox, value);
        }
        half(0x8a).set(mailbox, card.system_eqs);
        byte(0xd3, 7, 0).set(mailbox, LOG_MULTICAST_ENTRY);
        byte(0xd7, 7, 0).set(mailbox, LOG_MULTICAST_ENTRIES - 1);
        byte(0xdb, 7, 0).set(mailbox, LOG_MULTICAST_ENTRIES);
        byte(0xfb, 7, 0).set(mailbox, self.mpt.log_entries);
        byte(0x12a, 7, 0).set(mailbox, card.log_uar_pages);
    }
}

/// Entries in one page list.
pub const BLOCKS_PER_LIST: usize = 256;

/// One entry of a page list: a power of two of pages, aligned to its size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    icm_address: u64,
    bus_address: u64,
    log_pages: u32,
}

impl Block {
    /// The entry as the card reads it.
    pub fn to_bytes(self) -> [u8; 16] {
        let low = self.bus_address | u64::from(self.log_pages);
        (u128::from(self.icm_address) << 64 | u128::from(low)).to_be_bytes()
    }
}

/// Cuts contiguous pages into the fewest blocks. The firmware's own areas have no ICM address.
pub fn blocks(
    mut icm_address: Option<u64>,
    mut bus_address: u64,
    mut pages: usize,
) -> impl Iterator<Item = Block> {
    core::iter::from_fn(move || {
        let address = icm_address.unwrap_or(0);
        let alignment = ((address | bus_address) / PAGE_BYTES).trailing_zeros();
        let log_pages = pages.checked_ilog2()?.min(alignment);
        let block = Block {
            icm_address: address,
            bus_address,
            log_pages,
        };
        pages -= 1 << log_pages;
        bus_address = bus_address.wrapping_add(PAGE_BYTES << log_pages);
        icm_address = icm_address.map(|address| address + (PAGE_BYTES << log_pages));
        Some(block)
    })
}

/// Bytes in a translation entry. Contexts name one by its byte offset in the table.
pub const MTT_BYTES: u64 = 8;

/// The translation entry for the page at `bus_address`.
pub fn mtt_entry(bus_address: u64) -> [u8; 8] {
    const PRESENT: u64 = 1;
    (bus_address | PRESENT).to_be_bytes()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    /// QUERY_DEV_CAP with the figures that a ConnectX-3 with firmware 2.11.500 logs.
    fn connectx3() -> [u8; 256] {
        let mut mailbox = [0; 256];
        for (offset, value) in [
            (0x11, 14),
            (0x12, 6),
            (0x14, 0x60),
            (0x19, 22),
            (0x1a, 7),
            (0x1e, 2),
            (0x1f, 5),
            (0x20, 0x50),
            (0x22, 8),
            (0x37, 2),
            (0x48, 0x70),
            (0x49, 3),
            (0x4b, 12),
            (0x64, 0x40),
        ] {
            byte(offset, 7, 0).set(&mut mailbox, value as u8);
        }
        half(0x52).set(&mut mailbox, 1008_u16);
        for (index, size) in [32_u16, 256, 1, 64, 128, 128, 128, 64, 8, 64]
            .into_iter()
            .enumerate()
        {
            half(0x80 + 2 * index).set(&mut mailbox, size);
        }
        quad(0xa0, 63, 0).set(&mut mailbox, 1_u64 << 40);
        mailbox
    }

    #[test]
    fn cmpt_tables_start_at_each_gibibyte_and_the_rest_above_them() {
        let card = Capabilities::parse(&connectx3()).unwrap();
        assert_eq!(
            (card.first_eq, card.first_special_qp, card.first_mpt),
            (28, 64, 256)
        );
        let layout = Layout::new(&card, 2, 64).unwrap();
        assert_eq!(layout.spans.map(|span| span.address >> 30), [4, 0, 1, 2, 3]);
    }

    #[test]
    fn a_card_without_a_free_event_queue_is_refused_by_name() {
        let mut mailbox = connectx3();
        mailbox[0x48] = 0x80;
        let error = Capabilities::parse(&mailbox).unwrap_err();
        assert_eq!((error.what, error.value), ("the first free EQ", 32));
    }

    proptest! {
        #[test]
        fn any_answer_is_refused_or_gives_aligned_tables(changes in prop::collection::vec((0..0xa8_usize, any::<u8>()), 0..12)) {
            let mut mailbox = connectx3();
            for (offset, value) in changes {
                mailbox[offset] = value;
            }
            if let Ok(mut layout) = Capabilities::parse(&mailbox).and_then(|card| Layout::new(&card, 2, 64)) {
                let end = layout.bytes;
                let mut tables = layout.tables().map(|table| (table.base, table.bytes()));
                tables.sort_unstable();
                prop_assert!(tables.iter().all(|(base, bytes)| base % bytes == 0 && base + bytes <= end));
                prop_assert!(tables.windows(2).all(|pair| pair[0].0 + pair[0].1 <= pair[1].0));
            }
        }

        #[test]
        fn blocks_are_aligned_and_cover_every_page_once(icm in 0..1_u64 << 24, bus in 0..1_u64 << 40, pages in 0..200_usize) {
            let mut done = 0;
            for block in blocks(Some(icm << 12), bus << 12, pages) {
                prop_assert_eq!((block.icm_address, block.bus_address), ((icm + done) << 12, (bus + done) << 12));
                prop_assert_eq!((block.icm_address | block.bus_address) % (4096 << block.log_pages), 0);
                done += 1 << block.log_pages;
            }
            prop_assert_eq!(done, pages as u64);
        }
    }
}
