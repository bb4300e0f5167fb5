//! Host memory that the driver lends to the firmware, and the tables that are laid out in it.

use std::{collections::BTreeMap, ops::Range};

use crate::{
    Host,
    be::{field, get16, get64},
    dma::{self, Buffer, PAGE, overlap, span},
    rule::Checked,
};

pub const FIRMWARE_PAGES: u64 = 1542;
pub const INIT_HCA_SIZE: usize = 512;

/// The sizes of the tables' entries, in bytes.
pub mod entry {
    pub const RDMARC: u64 = 32;
    pub const QPC: u64 = 256;
    pub const AUXC: u64 = 1;
    pub const ALTC: u64 = 64;
    pub const EQC: u64 = 128;
    pub const CQC: u64 = 128;
    pub const SRQC: u64 = 128;
    pub const CMPT: u64 = 64;
    pub const MTT: u64 = 8;
    pub const DMPT: u64 = 64;
}

/// Each of the four kinds of cMPT has room for 2^24 entries.
const CMPT_KIND_SPAN: u64 = entry::CMPT << 24;

/// The kinds of numbered object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Qp,
    Srq,
    Cq,
    Eq,
    Mpt,
}

#[derive(Clone, Copy, Default)]
pub struct Table {
    pub name: &'static str,
    pub base: u64,
    pub entry_size: u64,
    pub entries: u64,
}

impl Table {
    pub fn range(&self, indices: Range<u64>) -> Range<u64> {
        span(
            self.base.saturating_add(indices.start * self.entry_size),
            (indices.end - indices.start) * self.entry_size,
        )
    }

    pub fn whole(&self) -> Range<u64> {
        self.range(0..self.entries)
    }
}

/// The tables, as INIT_HCA placed them.
#[derive(Default)]
pub struct Layout {
    pub mailbox: Vec<u8>,
    /// For each [`Kind`], its main table and then the others in which an object has an entry.
    tables: [Vec<Table>; 5],
    pub multicast: Table,
    /// How many entries of it the hash covers.
    pub multicast_buckets: u32,
    pub mtt_base: u64,
    pub uar_pages: u32,
    pub system_eqs: Option<u16>,
    pub large_eqes: bool,
    pub large_cqes: bool,
}

impl Layout {
    pub fn parse(mailbox: &[u8]) -> Self {
        let count = |offset: usize| 1u64 << (mailbox[offset] & 0x1f);
        // A count shares the low bits of its base.
        let table = |name, offset, entry_size, entries| Table {
            name,
            base: get64(mailbox, offset) & !0x1f,
            entry_size,
            entries,
        };
        let with_cmpt = |kind: Kind, mut tables: Vec<Table>| {
            let base = get64(mailbox, 0x108).saturating_add(kind as u64 * CMPT_KIND_SPAN);
            tables.push(Table {
                name: "cMPT",
                base,
                entry_size: entry::CMPT,
                entries: tables[0].entries,
            });
            tables
        };
        let qps = count(0x37);
        let system_eqs = (mailbox[0x87] & 0x1f == 0x1f).then(|| get16(mailbox, 0x8a));
        let eqs = system_eqs.map_or(count(0x87), u64::from);
        let qp_tables = vec![
            table("QPC", 0x30, entry::QPC, qps),
            table("ALTC", 0x60, entry::ALTC, qps),
            table("AUXC", 0x70, entry::AUXC, qps),
            table("RDMARC", 0x90, entry::RDMARC << (mailbox[0x97] & 7), qps),
        ];
        Self {
            mailbox: mailbox.to_vec(),
            tables: [
                with_cmpt(Kind::Qp, qp_tables),
                with_cmpt(
                    Kind::Srq,
                    vec![table("SRQC", 0x48, entry::SRQC, count(0x4f))],
                ),
                with_cmpt(Kind::Cq, vec![table("CQC", 0x50, entry::CQC, count(0x57))]),
                with_cmpt(Kind::Eq, vec![table("EQC", 0x80, entry::EQC, eqs)]),
                vec![table("dMPT", 0xf0, entry::DMPT, count(0xfb))],
            ],
            multicast: table("multicast", 0xc0, count(0xd3), count(0xdb)),
            multicast_buckets: count(0xd7) as u32,
            large_eqes: field(mailbox, 0x58, 29, 29) != 0,
            large_cqes: field(mailbox, 0x58, 30, 30) != 0,
            mtt_base: get64(mailbox, 0x100),
            uar_pages: count(0x12a) as u32,
            system_eqs,
        }
    }

    pub fn tables(&self, kind: Kind) -> &[Table] {
        &self.tables[kind as usize]
    }

    pub fn entries(&self, kind: Kind) -> u64 {
        self.tables(kind).first().map_or(0, |table| table.entries)
    }

    fn sized_tables(&self) -> impl Iterator<Item = &Table> {
        self.tables.iter().flatten().chain([&self.multicast])
    }

    /// The card is not told the size of the MTT table, so only its reserved entries are checked.
    pub fn check(&self, icm_size: u64, reserved_mtts: u64) -> Checked {
        let mtt = Table {
            name: "MTT",
            base: self.mtt_base,
            entry_size: entry::MTT,
            entries: reserved_mtts,
        };
        let mut tables: Vec<_> = self.sized_tables().copied().chain([mtt]).collect();
        if self.system_eqs.is_some() {
            // Linux backs every system EQ, but leaves room in its layout for only a few of them.
            tables
                .iter_mut()
                .filter(|table| table.name == "EQC")
                .for_each(|table| table.entries = PAGE / entry::EQC);
        }
        for (position, table) in tables.iter().enumerate() {
            let (name, range) = (table.name, table.whole());
            let size = table.entry_size * table.entries;
            require!(
                range.start.is_multiple_of(size),
                IcmLayout,
                "the {name} table of {size:#x} bytes is at {:#x}",
                range.start
            );
            require!(
                range.end <= icm_size,
                IcmLayout,
                "the {name} table at {range:#x?} passes the end, {icm_size:#x}"
            );
            if let Some(other) = tables[..position]
                .iter()
                .find(|other| overlap(&other.whole(), &range))
            {
                return Err(violation!(
                    IcmLayout,
                    "the {name} and {} tables overlap",
                    other.name
                ));
            }
        }
        Ok(())
    }
}

/// What a page list is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Area {
    Firmware,
    Auxiliary,
    Tables,
}

impl Area {
    pub fn name(self) -> &'static str {
        match self {
            Self::Firmware => "the firmware area",
            Self::Auxiliary => "the auxiliary ICM area",
            Self::Tables => "the ICM",
        }
    }
}

#[derive(Default)]
pub struct Icm {
    /// Every lent page, by bus address.
    lent: BTreeMap<u64, Area>,
    /// The bus address of each mapped virtual page.
    mapped: BTreeMap<u64, u64>,
    /// What SET_ICM_SIZE was told.
    pub size: Option<u64>,
    pub layout: Layout,
}

impl Icm {
    pub fn pages(&self, area: Area) -> u64 {
        self.lent.values().filter(|&&lent| lent == area).count() as u64
    }

    pub fn area_in(&self, range: &Range<u64>) -> Option<Area> {
        self.lent
            .range(range.start & !(PAGE - 1)..range.end)
            .next()
            .map(|(_, &area)| area)
    }

    pub fn map(&mut self, host: &mut dyn Host, area: Area, list: &[u8]) -> Checked {
        let mut area_offset = self.pages(area) * PAGE;
        for block in list.chunks_exact(16) {
            let (virtual_address, address) = (get64(block, 0), get64(block, 8) & !(PAGE - 1));
            let log_pages = field(block, 12, 11, 0);
            require!(log_pages < 20, PageList, "a block of 2^{log_pages} pages");
            let size = PAGE << log_pages;
            require!(
                address.is_multiple_of(size),
                PageList,
                "a block of {size:#x} bytes at {address:#x}"
            );
            require!(
                self.area_in(&span(address, size)).is_none(),
                PageList,
                "the block at {address:#x} is already the card's"
            );
            require!(
                area == Area::Tables || area_offset.is_multiple_of(size),
                AreaAlignment,
                "a block of {size:#x} bytes at offset {area_offset:#x} of {}",
                area.name()
            );
            area_offset += size;
            dma::read_word(host, area.name(), address)?;
            dma::read_word(host, area.name(), address + (size - 4))?;
            if area == Area::Tables {
                let range = span(virtual_address, size);
                let free = virtual_address.is_multiple_of(PAGE)
                    && self.mapped.range(range.clone()).next().is_none();
                require!(
                    free,
                    PageList,
                    "ICM address {virtual_address:#x} is unaligned or already mapped"
                );
                self.mapped
                    .extend(pages_of(range).zip(pages_of(span(address, size))));
            }
            self.lent
                .extend(pages_of(span(address, size)).map(|page| (page, area)));
        }
        Ok(())
    }

    pub fn unmap_area(&mut self, area: Area) {
        self.lent.retain(|_, lent| *lent != area);
    }

    /// The range may run on past what is mapped: Linux unmaps 256 KiB even of a smaller table.
    pub fn unmap(&mut self, range: Range<u64>) {
        for page in pages_of(range) {
            if let Some(address) = self.mapped.remove(&page) {
                self.lent.remove(&address);
            }
        }
    }

    pub fn require_backed(&self, what: &str, range: Range<u64>) -> Checked {
        match pages_of(range).find(|page| !self.mapped.contains_key(page)) {
            Some(page) => Err(violation!(
                IcmBacking,
                "{what} needs ICM page {page:#x}, which is not mapped"
            )),
            None => Ok(()),
        }
    }

    /// Checks every entry that these objects have, in whichever table.
    pub fn require_entries(&self, kind: Kind, indices: Range<u64>) -> Checked {
        self.layout.tables(kind).iter().try_for_each(|table| {
            self.require_backed(
                &format!("{} of {kind:?} {indices:?}", table.name),
                table.range(indices.clone()),
            )
        })
    }

    /// The bus address of the MTT entry at a byte offset from the table's base.
    pub fn mtt_address(&self, offset: u64) -> Checked<u64> {
        let place = self.layout.mtt_base.saturating_add(offset);
        require!(
            offset.is_multiple_of(entry::MTT),
            MttEntry,
            "MTT offset {offset:#x} is not a multiple of 8"
        );
        if let Some(table) = self
            .layout
            .sized_tables()
            .find(|table| table.whole().contains(&place))
        {
            return Err(violation!(
                IcmLayout,
                "MTT offset {offset:#x} lies in the {} table",
                table.name
            ));
        }
        self.require_backed("an MTT entry", span(place, entry::MTT))?;
        Ok(self.mapped[&(place & !(PAGE - 1))] + place % PAGE)
    }

    /// The page that an MTT entry names.
    pub fn translate(&self, host: &mut dyn Host, offset: u64, page_size: u64) -> Checked<u64> {
        let mut bytes = [0; 8];
        dma::read(host, "an MTT entry", self.mtt_address(offset)?, &mut bytes)?;
        let value = u64::from_be_bytes(bytes);
        require!(
            value % page_size == 1,
            MttEntry,
            "the entry at MTT offset {offset:#x} is {value:#018x}"
        );
        Ok(value - 1)
    }

    /// Looks up the pages of `length` bytes that begin `first_offset` into the first of them.
    pub fn buffer(
        &self,
        host: &mut dyn Host,
        mtt_offset: u64,
        page_size: u64,
        first_offset: u64,
        length: u64,
    ) -> Checked<Buffer> {
        let pages = (0..first_offset.saturating_add(length).div_ceil(page_size))
            .map(|index| {
                self.translate(
                    host,
                    mtt_offset.saturating_add(index * entry::MTT),
                    page_size,
                )
            })
            .collect::<Checked<_>>()?;
        let buffer = Buffer {
            pages,
            page_size,
            first_offset,
            length,
            mtt_offset,
        };
        for span in buffer.spans() {
            dma::read_word(host, "a page that an MTT entry names", span.start)?;
        }
        Ok(buffer)
    }

    pub fn require_translations(&self, buffer: &Buffer) -> Checked {
        let first = self.layout.mtt_base + buffer.mtt_offset;
        self.require_backed(
            "the MTT entries of a live object",
            span(first, buffer.pages.len() as u64 * entry::MTT),
        )
    }
}

/// The start of each page that a range touches.
fn pages_of(range: Range<u64>) -> impl Iterator<Item = u64> {
    (range.start & !(PAGE - 1)..range.end).step_by(PAGE as usize)
}
