//! Completion queues.

use core::sync::atomic::Ordering::Relaxed;

use connectx::command::{Hw2SwCq, QueryCq, Sw2HwCq};
use connectx::context::{CqContext, QueueMemory};
use connectx::entry::{Cqe, ENTRY_BYTES};
use connectx::number::{Cqn, RingSize};
use connectx::registers::{COUNT_MASK, CQ_DOORBELL, CqArm};
use triomphe::Arc;

use crate::dma::Access;
use crate::entry_ring::{self, EntryRing};
use crate::fault::Fault;
use crate::function::Function;
use crate::hca::{Hca, Mapped};
use crate::icm::Kind;
use crate::platform::{DmaBuffer, Platform};

/// The doorbell record follows the ring: the consumer count, then the last request for an event.
const RECORD_BYTES: usize = 8;

/// A completion queue, as the card knows it.
pub struct Cq<P: Platform> {
    hca: Arc<Hca<P>>,
    number: Cqn,
    size: RingSize,
    mapped: Mapped<P>,
}

impl<P: Platform> Cq<P> {
    /// A queue that is not armed. One entry too many fails it, and every QP on it.
    pub fn create(
        hca: &Arc<Hca<P>>,
        size: RingSize,
    ) -> Result<(Arc<Self>, CompletionRing<P>), Fault> {
        const WHAT: &str = "a completion queue";
        let bytes = entry_ring::bytes(size);
        let mapped = hca.map(hca.allocate(bytes + RECORD_BYTES, WHAT)?, bytes)?;
        let ring = EntryRing::new(mapped.memory.clone(), size);
        let memory = QueueMemory {
            pages: mapped.pages.first,
            doorbell_record: mapped.memory.bus_address() + bytes as u64,
        };

        let cq = hca.create(Kind::Cq, Some(&mapped), |index, _| {
            let number = Cqn::new(index).ok_or(Fault::Exhausted("completion queues"))?;
            let cq = Self {
                hca: hca.clone(),
                number,
                size,
                mapped: mapped.clone(),
            };
            let cq = Arc::try_new(cq).map_err(|_| Fault::NoMemory(WHAT))?;
            let context = CqContext::new(size, hca.events().number(), memory);
            hca.commands
                .run(&Sw2HwCq {
                    cqn: number,
                    context,
                })
                .map(|()| cq)
        })?;
        hca.objects.fetch_add(1, Relaxed);
        let number = cq.number;
        let function = hca.function.clone();
        Ok((
            cq,
            CompletionRing {
                function,
                number,
                ring,
                consumed: 0,
                sequence: 1,
                is_armed: false,
            },
        ))
    }

    /// Its number.
    pub fn number(&self) -> Cqn {
        self.number
    }

    /// Its size.
    pub fn size(&self) -> RingSize {
        self.size
    }

    /// The card's copy of its context, and that context's ICM address.
    pub fn query(&self) -> Result<(CqContext, u64), Fault> {
        let [contexts, _] = &self.hca.description().plan.cq;
        Ok((
            self.hca.commands.run(&QueryCq { cqn: self.number })?,
            contexts.address_of(self.number.get()),
        ))
    }

    /// An entry of the ring, written or not, and its bus address.
    pub fn entry(&self, index: u32) -> Result<(Cqe, u64), Fault> {
        let (offset, mut entry) = (self.size.index(index) * ENTRY_BYTES, Cqe([0; _]));
        self.mapped.memory.read(offset, &mut entry.0)?;
        Ok((entry, self.mapped.memory.bus_address() + offset as u64))
    }

    /// Takes the queue from the card. No QP may refer to it any more. An event for its number
    /// can still be on its way.
    pub fn destroy(this: Arc<Self>) -> Result<(), Fault> {
        let Self {
            hca,
            number,
            mapped,
            ..
        } = Arc::try_unwrap(this)
            .map_err(|_| Fault::Invalid("a QP still uses the completion queue"))?;
        hca.commands.run(&Hw2SwCq { cqn: number })?;
        hca.objects.fetch_sub(1, Relaxed);
        hca.give_back(Kind::Cq, number.get()..number.get() + 1);
        hca.unmap(&mapped);
        Ok(())
    }
}

/// The host's end of a completion queue. Up to `DISPATCH_LEVEL`.
pub struct CompletionRing<P: Platform> {
    function: Arc<Function<P>>,
    number: Cqn,
    ring: EntryRing<P::Buffer>,
    consumed: u32,
    /// Goes up with every event, so that the card can tell a new request from a repeated one.
    sequence: u32,
    is_armed: bool,
}

impl<P: Platform> CompletionRing<P> {
    /// The queue's number.
    #[inline]
    pub fn number(&self) -> Cqn {
        self.number
    }

    /// How many entries have been taken. It wraps.
    #[inline]
    pub fn consumed(&self) -> u32 {
        self.consumed
    }

    /// Whether [`Self::take`] would give an entry.
    pub fn has_entry(&self) -> bool {
        self.ring.get(self.consumed).is_some()
    }

    /// The oldest entry. The card learns at once that its place is free, before the work that it
    /// stands for can be posted again.
    #[inline]
    pub fn take(&mut self) -> Option<Cqe> {
        let entry = self.ring.get(self.consumed)?;
        let consumed = self.consumed.wrapping_add(1);
        self.ring
            .memory
            .publish(self.record(), consumed & COUNT_MASK)
            .ok()?;
        self.consumed = consumed;
        Some(Cqe(entry))
    }

    /// Notes a completion event, which has used up the last request for one.
    pub fn note_event(&mut self) {
        self.is_armed = false;
        self.sequence = self.sequence.wrapping_add(1);
    }

    /// Whether an event has been asked for and has not come.
    pub fn is_armed(&self) -> bool {
        self.is_armed
    }

    /// Asks for an event at the next entry. One may have come just before, so look again afterwards.
    pub fn arm(&mut self) -> Result<(), Fault> {
        let arm = CqArm::new(self.number, self.sequence, self.consumed);
        self.ring.memory.publish(self.record() + 4, arm.record)?;
        self.function.write64(CQ_DOORBELL, arm.doorbell);
        self.is_armed = true;
        Ok(())
    }

    #[inline]
    fn record(&self) -> usize {
        entry_ring::bytes(self.ring.size)
    }
}
