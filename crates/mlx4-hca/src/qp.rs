//! Queue pairs: QP0 and QP1 of each port, and those for unreliable datagrams.

use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use connectx::command::{ModifyQp, QueriedQp, QueryQp, ResetQp};
use connectx::context::{QpContext, QpSetup, QueueMemory, Transition, Transport};
use connectx::mailbox::{Group, Member};
use connectx::number::{PortNumber, RingSize};
use connectx::wqe::{MlxControl, RECEIVE_STRIDE, UNIT};
use ib_wire::{Gid, QKey, Qpn};
use triomphe::Arc;

use crate::cq::Cq;
use crate::dma::Access;
use crate::fault::{Fault, passive};
use crate::hca::Mapped;
use crate::icm::Kind;
use crate::platform::{DmaBuffer, Platform};
use crate::region::Pd;
use crate::work_queue::{self, Offsets, ReceiveQueue, SendQueue};

/// What a new queue pair is to be.
pub struct QpSpec<'a, P: Platform> {
    /// The protection domain of its buffers.
    pub pd: &'a Arc<Pd<P>>,
    /// Its port.
    pub port: PortNumber,
    /// Its kind. A port has one QP0 and one QP1.
    pub transport: Transport,
    /// Where its sends complete.
    pub send_cq: &'a Arc<Cq<P>>,
    /// Where its receives complete.
    pub receive_cq: &'a Arc<Cq<P>>,
    /// It has room for at least this many sends.
    pub sends: u32,
    /// And for at least this many receives.
    pub receives: u32,
}

/// The host's ends of an open QP.
pub struct WorkQueues<P: Platform, S, R, const WORDS: usize> {
    /// The send ring.
    pub sends: SendQueue<P, S, WORDS>,
    /// The receive ring.
    pub receives: ReceiveQueue<P, R>,
}

/// A queue pair, as the card knows it.
pub struct Qp<P: Platform> {
    pd: Arc<Pd<P>>,
    /// Held so that neither is destroyed first.
    _cqs: [Arc<Cq<P>>; 2],
    setup: QpSetup,
    /// Its place in the tables: its number without the tag.
    index: u32,
    mapped: Mapped<P>,
    /// It has left the reset state, so the card may use its rings.
    is_open: bool,
    groups: Vec<Gid>,
}

impl<P: Platform> Qp<P> {
    /// A QP in the reset state. The card hears of it at [`Self::open`].
    pub fn create(spec: &QpSpec<'_, P>) -> Result<Self, Fault> {
        let (hca, stride) = (&spec.pd.hca, spec.transport.send_stride());
        let size = |entries| {
            RingSize::holding(entries).ok_or(Fault::Invalid("a ring has at most 32,768 entries"))
        };
        let send_size = size(spec.sends.saturating_add(work_queue::headroom(stride)))?;
        let receive_size = size(spec.receives)?;
        let record = Offsets::new(send_size, stride, receive_size).record;
        let mapped = hca.map(hca.allocate(record + 4, "a queue pair")?, record)?;
        let (index, qpn) = Self::take_number(spec, &mapped)?;
        let setup = QpSetup {
            qpn,
            port: spec.port,
            transport: spec.transport,
            pd: spec.pd.number(),
            send_cq: spec.send_cq.number(),
            receive_cq: spec.receive_cq.number(),
            send_size,
            receive_size,
            memory: QueueMemory {
                pages: mapped.pages.first,
                doorbell_record: mapped.memory.bus_address() + record as u64,
            },
        };
        let _cqs = [spec.send_cq.clone(), spec.receive_cq.clone()];
        Ok(Self {
            pd: spec.pd.clone(),
            _cqs,
            setup,
            index,
            mapped,
            is_open: false,
            groups: Vec::new(),
        })
    }

    fn take_number(spec: &QpSpec<'_, P>, mapped: &Mapped<P>) -> Result<(u32, Qpn), Fault> {
        /// Linux leaves bit 23 clear, which also keeps a tagged number from being the multicast QP's.
        const TAGGED_BITS: u32 = (1 << 23) - 1;
        let hca = &spec.pd.hca;
        let Transport::Mlx(qp) = spec.transport else {
            return hca.create(Kind::Qp, Some(mapped), |index, tagged| {
                Ok((index, Qpn::from_low_bits(tagged & TAGGED_BITS)))
            });
        };
        let qpn = qp.qpn(spec.port, hca.description().capabilities.first_special_qp);
        let qpn = qpn.ok_or(Fault::Exhausted("queue pairs"))?;
        hca.with_icm(|icm, mapper| icm.back_entries(mapper, Kind::Qp, qpn.get()..qpn.get() + 1))
            .inspect_err(|_| hca.unmap(mapped))?;
        Ok((qpn.get(), qpn))
    }

    /// Its number, port, sizes and so on.
    pub fn setup(&self) -> &QpSetup {
        &self.setup
    }

    /// Takes it from reset to ready-to-receive, with empty rings.
    pub fn open<S: Copy + Default, R: Copy + Default, const WORDS: usize>(
        &mut self,
    ) -> Result<WorkQueues<P, S, R, WORDS>, Fault> {
        if self.is_open {
            return Err(Fault::Invalid("the QP is open already"));
        }
        let (hca, memory) = (&self.pd.hca, &self.mapped.memory);
        let queues = WorkQueues {
            sends: SendQueue::new(&hca.function, memory, &self.setup)?,
            receives: ReceiveQueue::new(memory, &self.setup)?,
        };
        self.is_open = true;
        hca.objects.fetch_add(1, Relaxed);
        self.modify(Transition::ResetToInit)?;
        self.modify(Transition::InitToReceive)?;
        Ok(queues)
    }

    /// Takes an open QP to ready-to-send.
    pub fn start_sending(&self) -> Result<(), Fault> {
        self.modify(Transition::ReceiveToSend)
    }

    /// Takes it there again after a failed send, once the sends behind that have been flushed.
    pub fn resume_sending(&self) -> Result<(), Fault> {
        self.modify(Transition::SendErrorToSend)
    }

    /// Changes the key of a datagram QP that is ready to send.
    pub fn set_qkey(&mut self, qkey: QKey) -> Result<(), Fault> {
        let Transport::Datagram { pkey_index, .. } = self.setup.transport else {
            return Err(Fault::Invalid("the keys of QP0 and QP1 are fixed"));
        };
        let earlier = core::mem::replace(
            &mut self.setup.transport,
            Transport::Datagram { pkey_index, qkey },
        );
        self.modify(Transition::NewQKey)
            .inspect_err(|_| self.setup.transport = earlier)
    }

    /// Takes it from any state to reset. What was outstanding never completes.
    pub fn reset(&mut self) -> Result<(), Fault> {
        if self.is_open {
            self.pd.hca.commands.run(&ResetQp {
                qpn: self.setup.qpn,
            })?;
            self.pd.hca.objects.fetch_sub(1, Relaxed);
            self.is_open = false;
        }
        Ok(())
    }

    /// Has the card give it the group's packets, but for those that it sends itself.
    pub fn attach(&mut self, gid: Gid) -> Result<(), Fault> {
        if self.groups.contains(&gid) {
            return Ok(());
        }
        self.groups
            .try_reserve(1)
            .map_err(|_| Fault::NoMemory("a multicast group"))?;
        let (hca, member) = (&self.pd.hca, Member::new(self.setup.qpn, true));
        hca.multicast.with(&passive()?, |table| {
            table.attach(&hca.commands, group(gid), member)
        })?;
        self.groups.push(gid);
        Ok(())
    }

    /// Undoes [`Self::attach`].
    pub fn detach(&mut self, gid: Gid) -> Result<(), Fault> {
        let hca = &self.pd.hca;
        hca.multicast.with(&passive()?, |table| {
            table.detach(&hca.commands, group(gid), self.setup.qpn)
        })?;
        self.groups.retain(|attached| *attached != gid);
        Ok(())
    }

    /// The groups that it is attached to.
    pub fn groups(&self) -> &[Gid] {
        &self.groups
    }

    /// The card's copy of its context, and that context's ICM address.
    pub fn query(&self) -> Result<(QpContext, u64), Fault> {
        let hca = &self.pd.hca;
        let QueriedQp(context) = hca.commands.run(&QueryQp {
            qpn: self.setup.qpn,
        })?;
        let [contexts, ..] = &hca.description().plan.qp;
        Ok((context, contexts.address_of(self.index)))
    }

    /// Copies a send WQE, at the length that it gives itself, to the start of `out`. Returns its
    /// bus address and that length.
    pub fn read_send(&self, index: u32, out: &mut [u8]) -> Result<(u64, usize), Fault> {
        let stride = self.setup.transport.send_stride();
        let (offset, mut control) = (
            self.setup.send_size.index(index) * stride,
            MlxControl([0; _]),
        );
        self.mapped.memory.read(offset, &mut control.0)?;
        // An entry that was never used has size 0, and a damaged one any.
        let length = (control.get(MlxControl::SIZE).get() as usize * UNIT).clamp(UNIT, stride);
        self.read(offset, length, out)
    }

    /// The same for `count` receive WQEs.
    pub fn read_receives(
        &self,
        first: u32,
        count: u32,
        out: &mut [u8],
    ) -> Result<(u64, usize), Fault> {
        let offset = Offsets::of(&self.setup).receive_ring
            + self.setup.receive_size.index(first) * RECEIVE_STRIDE;
        self.read(offset, count as usize * RECEIVE_STRIDE, out)
    }

    /// Detaches it from its groups and takes it from the card. Its CQs may still hold completions
    /// with its number, which no later QP has.
    pub fn destroy(mut self) -> Result<(), Fault> {
        // A QP that the firmware keeps goes on using its CQs and regions, so no command may take
        // those away. Only a reset of the card ends it.
        self.detach_and_reset()
            .inspect_err(|fault| self.pd.hca.commands.fail(*fault))?;
        if let Transport::Datagram { .. } = self.setup.transport {
            self.pd.hca.give_back(Kind::Qp, self.index..self.index + 1);
        }
        self.pd.hca.unmap(&self.mapped);
        Ok(())
    }

    fn detach_and_reset(&mut self) -> Result<(), Fault> {
        while let Some(gid) = self.groups.last().copied() {
            self.detach(gid)?;
        }
        self.reset()
    }

    #[inline(never)]
    fn modify(&self, transition: Transition) -> Result<(), Fault> {
        let context = self.setup.context(transition);
        self.pd.hca.commands.run(&ModifyQp {
            qpn: self.setup.qpn,
            transition,
            context,
        })
    }

    fn read(&self, offset: usize, length: usize, out: &mut [u8]) -> Result<(u64, usize), Fault> {
        let out = out
            .get_mut(..length)
            .ok_or(Fault::Invalid("the buffer is too small for the dump"))?;
        self.mapped.memory.read(offset, out)?;
        Ok((self.mapped.memory.bus_address() + offset as u64, length))
    }
}

fn group(gid: Gid) -> Group {
    Group {
        gid,
        protocol: Group::INFINIBAND,
    }
}
