//! The objects that a driver creates: memory regions, EQs, CQs and QPs.

mod cq;
mod eq;
mod qp;
mod receive;
mod region;
mod ring;
mod send;
mod wqe;

use std::{collections::BTreeMap, ops::Range, time::Duration};

pub(crate) use eq::Storm;

use crate::{
    Card, Opcode,
    command::{Outcome, Output},
    dma::{Buffer, overlap, span},
    icm::Kind,
    rule::Checked,
};

/// The UAR pages below this one hold the doorbells of EQs.
pub const FIRST_QUEUE_UAR: u32 = 128;

/// The size of the mailbox form of an MPT entry, an EQ context and a CQ context.
type Context = [u8; 64];

#[derive(Default)]
pub struct Queues {
    pub regions: BTreeMap<u32, region::Region>,
    pub eqs: BTreeMap<u32, eq::Eq>,
    pub cqs: BTreeMap<u32, cq::Cq>,
    pub qps: BTreeMap<u32, qp::Qp>,
    /// The EQ of each mapped type of event.
    routes: BTreeMap<u8, u32>,
    pub special_base: Option<u32>,
    pub storm: Option<Storm>,
    /// Room for the packet being sent.
    packet: Vec<u8>,
}

impl Queues {
    pub fn deadline(&self) -> Option<Duration> {
        let late_entries = self.eqs.values().filter_map(eq::Eq::deadline);
        late_entries
            .chain(self.storm.as_ref().map(Storm::deadline))
            .min()
    }

    pub fn objects(&self) -> impl Iterator<Item = (Kind, u32)> {
        let regions = self.regions.keys().map(|&index| (Kind::Mpt, index));
        let cqs = self.cqs.keys().map(|&number| (Kind::Cq, number));
        regions
            .chain(cqs)
            .chain(self.qps.keys().map(|&number| (Kind::Qp, number)))
    }

    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> {
        let rings = self
            .eqs
            .values()
            .map(|eq| &eq.ring)
            .chain(self.cqs.values().map(|cq| &cq.ring));
        rings
            .map(|ring| &ring.buffer)
            .chain(self.qps.values().map(|qp| &qp.buffer))
    }

    pub fn holds(&self, range: &Range<u64>) -> Option<&'static str> {
        if self.buffers().any(|buffer| buffer.overlaps(range)) {
            return Some("the ring of a live EQ, CQ or QP");
        }
        let mut records = self
            .cqs
            .values()
            .map(|cq| cq.record)
            .chain(self.qps.values().map(|qp| qp.record));
        records
            .any(|record| overlap(&span(record, 4), range))
            .then_some("the doorbell record of a live CQ or QP")
    }
}

fn missing(kind: Kind, number: u32) -> crate::Violation {
    violation!(ObjectLifetime, "{kind:?} {number:#x} does not exist")
}

fn find<T>(objects: &mut BTreeMap<u32, T>, kind: Kind, number: u32) -> Checked<&mut T> {
    objects
        .get_mut(&number)
        .ok_or_else(|| missing(kind, number))
}

fn context_of(mailbox: &[u8]) -> Context {
    std::array::from_fn(|index| mailbox[index])
}

impl Card {
    fn require_usable(&self, kind: Kind, number: u32) -> Checked {
        let usable = self.reserved(kind)..self.chip.icm.layout.entries(kind);
        require!(
            usable.contains(&number.into()),
            IndexRange,
            "{kind:?} {number} is outside {usable:?}"
        );
        Ok(())
    }

    /// Checks the number of an object that is about to be created.
    fn require_new(&self, kind: Kind, number: u32, exists: bool) -> Checked {
        self.require_usable(kind, number)?;
        require!(
            !exists,
            ObjectLifetime,
            "{kind:?} {number:#x} exists already"
        );
        self.chip.icm.require_entries(kind, span(number.into(), 1))
    }

    fn require_queue_uar(&self, page: u32) -> Checked {
        // With system EQs, Linux starts right after the pages that QUERY_FUNC reserves.
        let first = if self.config.system_eqs {
            self.config.profile.traits().reserved_uars.into()
        } else {
            FIRST_QUEUE_UAR
        };
        let usable = first..self.chip.icm.layout.uar_pages;
        require!(
            usable.contains(&page),
            UarPage,
            "UAR page {page} is outside {usable:?}"
        );
        Ok(())
    }

    fn require_pd(&self, pd: u32) -> Checked {
        let usable = crate::command::limits::RESERVED_PDS.into()
            ..1 << self.config.profile.traits().log_max_pds;
        require!(
            usable.contains(&pd),
            IndexRange,
            "PD {pd} is outside {usable:?}"
        );
        Ok(())
    }

    pub(crate) fn query_object(&mut self, opcode: Opcode, number: u32) -> Outcome {
        let queues = &mut self.chip.queues;
        Ok(Output::Mailbox(match opcode {
            Opcode::QUERY_MPT => find(&mut queues.regions, Kind::Mpt, number)?
                .query()
                .to_vec(),
            Opcode::QUERY_EQ => find(&mut queues.eqs, Kind::Eq, number)?.query().to_vec(),
            Opcode::QUERY_CQ => find(&mut queues.cqs, Kind::Cq, number)?.query().to_vec(),
            _ => {
                self.require_usable(Kind::Qp, number)?;
                // A QP in the reset state reads as zeros.
                let mut out = vec![0; 8 + qp::CONTEXT_SIZE];
                if let Some(qp) = self.chip.queues.qps.get(&number) {
                    out[8..].copy_from_slice(&qp.query());
                }
                out
            }
        }))
    }

    pub(crate) fn destroy_object(&mut self, opcode: Opcode, number: u32) -> Checked<Context> {
        let queues = &mut self.chip.queues;
        match opcode {
            Opcode::HW2SW_MPT => queues
                .regions
                .remove(&number)
                .map(|region| region.query())
                .ok_or_else(|| missing(Kind::Mpt, number)),
            Opcode::HW2SW_EQ => {
                require!(
                    queues.cqs.values().all(|cq| cq.eqn != number),
                    ObjectLifetime,
                    "a CQ still uses EQ {number:#x}"
                );
                queues.routes.retain(|_, eqn| *eqn != number);
                queues
                    .eqs
                    .remove(&number)
                    .map(|eq| eq.query())
                    .ok_or_else(|| missing(Kind::Eq, number))
            }
            _ => {
                let used = queues
                    .qps
                    .values()
                    .any(|qp| qp.send.cqn == number || qp.receive.cqn == number);
                require!(!used, ObjectLifetime, "a QP still uses CQ {number:#x}");
                queues
                    .cqs
                    .remove(&number)
                    .map(|cq| cq.query())
                    .ok_or_else(|| missing(Kind::Cq, number))
            }
        }
    }
}
