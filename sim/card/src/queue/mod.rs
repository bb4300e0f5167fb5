//! The objects that a driver creates: memory regions, EQs, CQs, SRQs, QPs and multicast groups.

mod cq;
mod datagram;
mod eq;
mod multicast;
mod qp;
mod receive;
mod region;
mod ring;
mod send;
mod srq;
mod transition;
mod wqe;

use std::{collections::BTreeMap, ops::Range, time::Duration};

pub(crate) use eq::{Storm, event};
pub(crate) use multicast::ETHERNET;

use crate::{
    Card, Host, Opcode,
    be::{field, get32},
    command::{Outcome, Output},
    dma::{Buffer, PAGE, overlap, span},
    icm::{Kind, entry},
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
    srqs: BTreeMap<u32, srq::Srq>,
    /// By their whole numbers, tags included.
    pub qps: BTreeMap<u32, qp::Qp>,
    multicast: BTreeMap<u32, multicast::Entry>,
    any_qp_failed: bool,
    record_poll: Option<transition::RecordPoll>,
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
            .chain(self.record_poll.map(|poll| poll.due))
            .min()
    }

    pub fn is_mapped(&self, event_type: u8) -> bool {
        self.routes.contains_key(&event_type)
    }

    pub fn objects(&self) -> impl Iterator<Item = (Kind, u32)> {
        let regions = self.regions.keys().map(|&index| (Kind::Mpt, index));
        let cqs = self.cqs.keys().map(|&number| (Kind::Cq, number));
        regions
            .chain(cqs)
            .chain(self.srqs.keys().map(|&number| (Kind::Srq, number)))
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
            .chain(self.srqs.values().map(|srq| &srq.buffer))
            .chain(self.qps.values().map(|qp| &qp.buffer))
    }

    pub fn region_buffers(&self) -> impl Iterator<Item = &Buffer> {
        self.regions
            .values()
            .filter_map(|region| region.buffer.as_ref())
    }

    pub fn holds(&self, range: &Range<u64>) -> Option<&'static str> {
        if self.buffers().any(|buffer| buffer.overlaps(range)) {
            return Some("the ring of a live EQ, CQ or QP");
        }
        if self.region_buffers().any(|buffer| buffer.overlaps(range)) {
            return Some("a registered region");
        }
        let mut records = self
            .cqs
            .values()
            .map(|cq| cq.record)
            .chain(self.srqs.values().map(|srq| srq.record))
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

    fn require_usable_mtt(&self, offset: u64) -> Checked {
        let reserved = self.reserved_mtts();
        require!(
            offset >= reserved * entry::MTT,
            IndexRange,
            "MTT offset {offset:#x} is among the {reserved} reserved entries"
        );
        Ok(())
    }

    /// Looks up a ring. `placement` is the two context words with its page size and MTT offset.
    fn ring_buffer(
        &self,
        host: &mut dyn Host,
        placement: &[u8],
        first_offset: u64,
        length: u64,
    ) -> Checked<Buffer> {
        let log_pages = field(placement, 0, 29, 24);
        require!(
            log_pages < 20,
            CommandParameter,
            "a page size of 2^{}",
            log_pages + 12
        );
        let mtt_offset = u64::from(placement[3]) << 32 | u64::from(get32(placement, 4));
        self.require_usable_mtt(mtt_offset)?;
        self.chip
            .icm
            .buffer(host, mtt_offset, PAGE << log_pages, first_offset, length)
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
            Opcode::QUERY_MPT => find(&mut queues.regions, Kind::Mpt, number)?.entry.to_vec(),
            Opcode::QUERY_SRQ => find(&mut queues.srqs, Kind::Srq, number)?.context.to_vec(),
            Opcode::QUERY_EQ => find(&mut queues.eqs, Kind::Eq, number)?.query().to_vec(),
            Opcode::QUERY_CQ => find(&mut queues.cqs, Kind::Cq, number)?.query().to_vec(),
            _ => {
                self.require_qp_entries(number)?;
                self.require_own_tag(number)?;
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
                .map(|region| region.entry)
                .ok_or_else(|| missing(Kind::Mpt, number)),
            Opcode::HW2SW_SRQ => queues
                .srqs
                .remove(&number)
                .map(|srq| srq.context)
                .ok_or_else(|| missing(Kind::Srq, number)),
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
