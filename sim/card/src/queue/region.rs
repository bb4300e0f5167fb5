//! Memory regions, and the checks on every data segment.

use super::{Context, context_of};
use crate::{
    Card, Host,
    be::{field, get32, get64},
    icm::{Kind, entry},
    rule::Checked,
};

const IS_REGION: u32 = 1 << 8;
const PHYSICAL: u32 = 1 << 9;
const LOCAL_READ: u32 = 1 << 10;
const LOCAL_WRITE: u32 = 1 << 11;

pub struct Region(Context);

impl Region {
    /// The status reads as 0: the card's own.
    pub fn query(&self) -> Context {
        let mut entry = self.0;
        entry[0] &= 0x0f;
        entry
    }

    fn has(&self, flag: u32) -> bool {
        get32(&self.0, 0) & flag != 0
    }

    fn key(&self) -> u32 {
        get32(&self.0, 0x08)
    }

    fn pd(&self) -> u32 {
        field(&self.0, 0x0c, 23, 0)
    }

    fn start(&self) -> u64 {
        get64(&self.0, 0x10)
    }

    fn length(&self) -> u128 {
        u128::from(field(&self.0, 0x28, 22, 22)) << 64 | u128::from(get64(&self.0, 0x18))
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
    pub(crate) fn create_region(&mut self, index: u32, mailbox: &[u8]) -> Checked {
        self.require_new(
            Kind::Mpt,
            index,
            self.chip.queues.regions.contains_key(&index),
        )?;
        let region = Region(context_of(mailbox));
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
        let log_page = get32(mailbox, 0x38);
        require!(
            region.has(PHYSICAL) || (12..32).contains(&log_page),
            CommandParameter,
            "a page size of 2^{log_page}"
        );
        self.require_pd(region.pd())?;
        self.chip.queues.regions.insert(index, region);
        Ok(())
    }

    fn region_index(&self, stored_key: u32) -> u32 {
        stored_key & (self.chip.icm.layout.entries(Kind::Mpt) - 1) as u32
    }

    /// Checks a segment, then gives `transfer` the bus address and the place within the segment of
    /// each contiguous piece of it.
    pub(super) fn access(
        &self,
        host: &mut dyn Host,
        pd: u32,
        segment: Segment,
        access: Access,
        mut transfer: impl FnMut(&mut dyn Host, u64, std::ops::Range<usize>) -> Checked,
    ) -> Checked {
        let Segment {
            length,
            key,
            address,
        } = segment;
        let stored = key.rotate_right(8);
        let region = self
            .chip
            .queues
            .regions
            .get(&self.region_index(stored))
            .filter(|region| region.key() == stored);
        let region = region.ok_or_else(|| violation!(LKey, "no region has L_Key {key:#010x}"))?;
        require!(
            region.pd() == pd,
            Protection,
            "L_Key {key:#010x} is of PD {}, and the QP of PD {pd}",
            region.pd()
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
        if region.has(PHYSICAL) {
            return transfer(host, address, 0..length as usize);
        }
        let (page_size, first_entry) = (1 << get32(&region.0, 0x38), get64(&region.0, 0x2c));
        let start = address - region.start() / page_size * page_size;
        let mut done = 0;
        while done < u64::from(length) {
            let place = start.wrapping_add(done);
            let page = self.chip.icm.translate(
                host,
                first_entry.saturating_add(place / page_size * entry::MTT),
                page_size,
            )?;
            let end = (done + page_size - place % page_size).min(length.into());
            transfer(host, page + place % page_size, done as usize..end as usize)?;
            done = end;
        }
        Ok(())
    }
}
