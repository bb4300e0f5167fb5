//! Memory regions, and the checks on every data segment.

use super::{Context, context_of, qp::Qp};
use crate::{
    Card, Host,
    be::{field, get32, get64, put32},
    command::limits,
    dma::Buffer,
    icm::{Kind, entry},
    rule::Checked,
};

const IS_REGION: u32 = 1 << 8;
const PHYSICAL: u32 = 1 << 9;
const LOCAL_READ: u32 = 1 << 10;
const LOCAL_WRITE: u32 = 1 << 11;
const REMOTE_WRITE_OR_ATOMIC: u32 = 3 << 13;

pub struct Region {
    /// As a query gives it.
    pub entry: Context,
    /// `None` if the region is physical.
    pub buffer: Option<Buffer>,
    pd: u32,
}

impl Region {
    fn has(&self, flag: u32) -> bool {
        get32(&self.entry, 0) & flag != 0
    }

    fn key(&self) -> u32 {
        get32(&self.entry, 0x08)
    }

    fn start(&self) -> u64 {
        get64(&self.entry, 0x10)
    }

    fn length(&self) -> u128 {
        u128::from(field(&self.entry, 0x28, 22, 22)) << 64 | u128::from(get64(&self.entry, 0x18))
    }
}

/// A data segment of a WQE.
#[derive(Clone, Copy)]
pub struct Segment {
    pub length: u32,
    pub key: u32,
    pub address: u64,
}

impl Segment {
    pub fn parse(bytes: &[u8]) -> Self {
        Self {
            length: get32(bytes, 0),
            key: get32(bytes, 4),
            address: get64(bytes, 8),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

impl Card {
    pub(crate) fn create_region(
        &mut self,
        host: &mut dyn Host,
        index: u32,
        mailbox: &[u8],
    ) -> Checked {
        self.require_new(
            Kind::Mpt,
            index,
            self.chip.queues.regions.contains_key(&index),
        )?;
        let mut region = Region {
            entry: context_of(mailbox),
            buffer: None,
            pd: field(mailbox, 0x0c, 23, 0),
        };
        require!(region.has(IS_REGION), NotModelled, "a memory window");
        require!(
            region.has(LOCAL_READ),
            CommandParameter,
            "a region without local read access"
        );
        require!(
            self.region_index(region.key()) == index,
            LKey,
            "MPT {index:#x} stores key {:#010x}",
            region.key()
        );
        require!(
            region.has(LOCAL_WRITE) || !region.has(REMOTE_WRITE_OR_ATOMIC),
            CommandParameter,
            "a region that others may write, and its owner not"
        );
        self.require_pd(region.pd)?;
        if !region.has(PHYSICAL) {
            region.buffer = Some(self.region_buffer(host, &region)?);
        }
        // The status reads as 0, the card's own. Firmware 2.42.5000 adds bits of its own.
        region.entry[0] &= 0x0f;
        if self.is_pro() {
            for (offset, bits) in [(0, 0x0084_0080), (0x0c, 0x0302_0000)] {
                let word = get32(&region.entry, offset) | bits;
                put32(&mut region.entry, offset, word);
            }
        }
        self.chip.queues.regions.insert(index, region);
        Ok(())
    }

    fn region_buffer(&self, host: &mut dyn Host, region: &Region) -> Checked<Buffer> {
        let (log_page, mtt_offset) = (get32(&region.entry, 0x38), get64(&region.entry, 0x2c));
        require!(
            (self.config.profile.traits().log_min_page.into()..32).contains(&log_page),
            CommandParameter,
            "a page size of 2^{log_page}"
        );
        self.require_usable_mtt(mtt_offset)?;
        let (page_size, length) = (
            1 << log_page,
            u64::try_from(region.length()).unwrap_or(u64::MAX),
        );
        self.chip.icm.buffer(
            host,
            mtt_offset,
            page_size,
            region.start() % page_size,
            length,
        )
    }

    fn region_index(&self, stored_key: u32) -> u32 {
        stored_key & (self.chip.icm.layout.entries(Kind::Mpt) - 1) as u32
    }

    /// Checks a segment, then gives `transfer` the bus address and the place within the segment of
    /// each contiguous piece of it.
    pub(super) fn access(
        &self,
        host: &mut dyn Host,
        qp: &Qp,
        segment: Segment,
        access: Access,
        mut transfer: impl FnMut(&mut dyn Host, u64, std::ops::Range<usize>) -> Checked,
    ) -> Checked {
        let Segment {
            length,
            key,
            address,
        } = segment;
        if key == limits::RESERVED_LKEY && self.is_pro() && qp.allows_reserved_lkey() {
            return transfer(host, address, 0..length as usize);
        }
        let pd = qp.pd();
        let stored = key.rotate_right(8);
        let region = self
            .chip
            .queues
            .regions
            .get(&self.region_index(stored))
            .filter(|region| region.key() == stored);
        let region = region.ok_or_else(|| violation!(LKey, "no region has L_Key {key:#010x}"))?;
        require!(
            region.pd == pd,
            Protection,
            "L_Key {key:#010x} is of PD {}, and the QP of PD {pd}",
            region.pd
        );
        require!(
            access == Access::Read || region.has(LOCAL_WRITE),
            Protection,
            "L_Key {key:#010x} does not allow writing"
        );
        let inside = address
            .checked_sub(region.start())
            .is_some_and(|offset| u128::from(offset) + u128::from(length) <= region.length());
        require!(
            inside,
            Protection,
            "{length} bytes at {address:#x} are outside the region of L_Key {key:#010x}"
        );
        let Some(buffer) = &region.buffer else {
            return transfer(host, address, 0..length as usize);
        };
        let (page_size, start) = (
            buffer.page_size,
            address - region.start() + buffer.first_offset,
        );
        let mut done = 0;
        while done < u64::from(length) {
            let (place, index) = (start + done, (start + done) / page_size);
            let offset = buffer.mtt_offset + index * entry::MTT;
            let page = self.chip.icm.translate(host, offset, page_size)?;
            // A real card may use either: it caches translations.
            require!(
                page == buffer.pages[index as usize],
                MttEntry,
                "the entry at MTT offset {offset:#x} has changed under L_Key {key:#010x}"
            );
            let end = (done + page_size - place % page_size).min(length.into());
            transfer(host, page + place % page_size, done as usize..end as usize)?;
            done = end;
        }
        Ok(())
    }
}
