//! The card's tables: their numbers, and the host memory that backs them as they fill.
//!
//! A chunk is mapped before the first command on an entry in it, and stays until the card stops.

use alloc::vec::Vec;
use core::ops::Range;

use connectx::PAGE;
use connectx::command::{MapPages, PageUse, UnmapIcm};
use connectx::icm::{self, Plan, SPECIAL_QPS, Span, Table};
use connectx::number::MttIndex;
use connectx::query::Capabilities;
use triomphe::Arc;

use crate::commands::Commands;
use crate::device_owned::DeviceOwned;
use crate::dma::Access;
use crate::fault::Fault;
use crate::numbers::Numbers;
use crate::platform::{DmaBuffer, Platform};

/// Protection domains are only numbers, so there can be as many as there are regions.
const PDS: u32 = 512;

/// What is allotted by number.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Pd,
    Mpt,
    Mtt,
    Cq,
    Qp,
}

/// How memory gets to the card.
pub struct Mapper<'a, P: Platform> {
    pub commands: &'a Commands<P>,
    pub device_owned: &'a DeviceOwned<P>,
}

/// The translation entries of one buffer.
#[derive(Clone)]
pub struct Pages {
    pub first: MttIndex,
    pub entries: Range<u32>,
}

struct Chunk<B> {
    span: Span,
    memory: Arc<B>,
}

pub struct Icm<P: Platform> {
    plan: Plan,
    chunks: Vec<Chunk<P::Buffer>>,
    pds: Numbers,
    mpts: Numbers,
    mtts: Numbers,
    cqs: Numbers,
    qps: Numbers,
}

impl<P: Platform> Icm<P> {
    /// Backs the entries that the firmware keeps for itself.
    #[inline(never)]
    pub fn new(mapper: &Mapper<'_, P>, card: &Capabilities, plan: &Plan) -> Result<Self, Fault> {
        let ([qpc, ..], [cqc, _]) = (&plan.qp, &plan.cq);
        let mut icm = Self {
            plan: *plan,
            chunks: Vec::new(),
            pds: Numbers::new("protection domains", card.first_pd..card.first_pd + PDS)?,
            mpts: Numbers::new("regions", card.first_mpt..plan.mpt.entries())?,
            mtts: Numbers::new("translation entries", card.first_mtt..plan.mtt.entries())?,
            cqs: Numbers::new("completion queues", card.first_cq..cqc.entries())?,
            qps: Numbers::new(
                "queue pairs",
                card.first_special_qp.get() + SPECIAL_QPS..qpc.entries(),
            )?,
        };
        plan.reserved_chunks()
            .try_for_each(|span| back(&mut icm.chunks, mapper, span))?;
        Ok(icm)
    }

    pub fn numbers(&mut self, kind: Kind) -> &mut Numbers {
        match kind {
            Kind::Pd => &mut self.pds,
            Kind::Mpt => &mut self.mpts,
            Kind::Mtt => &mut self.mtts,
            Kind::Cq => &mut self.cqs,
            Kind::Qp => &mut self.qps,
        }
    }

    /// Allots `count` numbers in a row, with their entries backed in every table.
    pub fn take(
        &mut self,
        mapper: &Mapper<'_, P>,
        kind: Kind,
        count: u32,
    ) -> Result<Range<u32>, Fault> {
        let numbers = self.numbers(kind).take(count)?;
        match self.back_entries(mapper, kind, numbers.clone()) {
            Ok(()) => Ok(numbers),
            Err(fault) => {
                self.numbers(kind).give_back(numbers);
                Err(fault)
            }
        }
    }

    pub fn back_entries(
        &mut self,
        mapper: &Mapper<'_, P>,
        kind: Kind,
        entries: Range<u32>,
    ) -> Result<(), Fault> {
        let tables: &[Table] = match kind {
            Kind::Pd => &[],
            Kind::Mpt => core::slice::from_ref(&self.plan.mpt),
            Kind::Mtt => core::slice::from_ref(&self.plan.mtt),
            Kind::Cq => &self.plan.cq,
            Kind::Qp => &self.plan.qp,
        };
        let mut spans = tables
            .iter()
            .flat_map(|table| table.chunks(entries.clone()));
        spans.try_for_each(|span| back(&mut self.chunks, mapper, span))
    }

    /// Lists the pages of the first `bytes` of a buffer in translation entries, which the host
    /// writes straight into ICM.
    pub fn translate(
        &mut self,
        mapper: &Mapper<'_, P>,
        buffer: &P::Buffer,
        bytes: usize,
    ) -> Result<Pages, Fault> {
        let entries = self.take(mapper, Kind::Mtt, bytes.div_ceil(PAGE) as u32)?;
        for (index, page) in entries.clone().zip((buffer.bus_address()..).step_by(PAGE)) {
            let (memory, offset) = self.locate_translation(index)?;
            memory.write(offset, &icm::mtt_entry(page))?;
        }
        let first = MttIndex::new(entries.start).ok_or(Fault::Exhausted("translation entries"))?;
        Ok(Pages { first, entries })
    }

    /// The buffer that holds a translation entry, and the entry's offset there.
    pub fn locate_translation(&self, index: u32) -> Result<(&P::Buffer, usize), Fault> {
        let address = self.plan.mtt.address_of(index);
        let found = self.chunks.iter().find_map(|Chunk { span, memory }| {
            let offset = usize::try_from(address.checked_sub(span.address)?).ok()?;
            (offset < memory.length()).then_some((&**memory, offset))
        });
        found.ok_or(Fault::Invalid(
            "the translation entry has no memory behind it",
        ))
    }

    pub fn unmap_all(&self, commands: &Commands<P>) -> Result<(), Fault> {
        self.chunks
            .iter()
            .rev()
            .try_for_each(|chunk| commands.run(&UnmapIcm { span: chunk.span }))
    }
}

fn back<P: Platform>(
    chunks: &mut Vec<Chunk<P::Buffer>>,
    mapper: &Mapper<'_, P>,
    span: Span,
) -> Result<(), Fault> {
    const WHAT: &str = "the ICM tables";
    if chunks.iter().any(|chunk| chunk.span == span) {
        return Ok(());
    }
    chunks.try_reserve(1).map_err(|_| Fault::NoMemory(WHAT))?;
    let memory = mapper.device_owned.allocate(span.pages * PAGE, WHAT)?;
    let blocks = icm::blocks(span.address, memory.bus_address(), span.pages);
    // If this is refused the memory stays with the card, since some of its blocks may have been taken.
    MapPages::lists(PageUse::Icm, blocks).try_for_each(|list| mapper.commands.run(&list))?;
    chunks.push(Chunk { span, memory });
    Ok(())
}
