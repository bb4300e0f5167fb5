//! Completions: sends are retired, and received MADs go to the agent or to the clients.

use connectx::entry::{ENTRY_BYTES, RECEIVE_WITH_IMMEDIATE, Syndrome, cqe, receive_cqe};
use connectx::wqe::GRH_BYTES;
use ib_mad::{MAD_SIZE, Mad, method, route};
use ib_wire::{GlobalRoute, Grh, Lid, PkeyIndex, QKey, Qpn, ServiceLevel};
use mlx4_stats::{MadCounter, QueueCounter};

use super::{Failure, Port};
use crate::{Adapter, Address, Platform, Qp, Received, SendStatus};

/// Completions of one port in one DPC, or in one turn of the service thread.
pub const BUDGET: u32 = 16;

/// What the agent is to do with a MAD.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Task {
    AskFirmware,
    /// The card's own trap, for the subnet manager.
    ForwardTrap,
}

pub struct AgentJob {
    pub task: Task,
    pub received: Received,
    pub grh: Option<[u8; GRH_BYTES]>,
}

impl<P: Platform> Port<P> {
    pub fn handle_completion_event(&mut self, adapter: &Adapter<P>) {
        if let Some(queues) = &mut self.queues {
            queues.completions.note_event();
        }
        self.poll(adapter);
    }

    /// Handles completions until the queue is empty and armed, or else leaves a backlog for the
    /// service thread; so a flood of MADs cannot hold a processor at `DISPATCH_LEVEL`. Returns
    /// whether it ran out of budget.
    pub fn poll(&mut self, adapter: &Adapter<P>) -> bool {
        let mut budget = BUDGET;
        while let Some(queues) = self.queues.as_mut().filter(|_| self.is_open) {
            let queue = &mut queues.completions;
            let address = queue.next_address();
            if budget != 0
                && let Some(entry) = queue.take_entry()
            {
                budget -= 1;
                self.complete(adapter, &entry, address);
                continue;
            }
            // The agent looks again after each reply, which spares the reply's interrupt.
            queue.has_backlog = budget == 0 || !self.agent_jobs.is_empty();
            // After arming, look once more: an entry may have come in between.
            if queue.has_backlog || !queue.arm(&adapter.platform) {
                self.wakeups.service |= queue.has_backlog;
                let totals = adapter.statistics.port(self.number);
                totals.add(QueueCounter::Completions, queue.progress());
                break;
            }
        }
        self.run_mad_service(adapter);
        budget == 0
    }

    pub fn poll_backlog(&mut self, adapter: &Adapter<P>) {
        if self
            .queues
            .as_ref()
            .is_some_and(|queues| queues.completions.has_backlog)
        {
            self.poll(adapter);
        }
    }

    fn complete(&mut self, adapter: &Adapter<P>, entry: &[u8; ENTRY_BYTES], address: u64) {
        let qpn = cqe::QPN.get32(entry);
        let Some(qp) = Qp::ALL
            .into_iter()
            .find(|qp| self.pair(*qp).is_some_and(|pair| pair.qpn == qpn))
        else {
            return;
        };
        let syndrome = Syndrome::of(entry);
        if let Some(syndrome) = syndrome {
            adapter
                .statistics
                .port(self.number)
                .add(QueueCounter::ErrorCompletions, 1);
            self.trace_failure(adapter, qp, entry, syndrome);
            self.note_failure(
                qp,
                Failure {
                    completion: *entry,
                    completion_address: address,
                },
            );
        }
        if cqe::IS_SEND.is_set(entry) {
            self.complete_sends(adapter, qp, entry, syndrome);
        } else if syndrome.is_none() {
            self.complete_receive(adapter, qp, entry);
        }
    }

    fn note_failure(&mut self, qp: Qp, failure: Failure) {
        // During a recovery sends are only being flushed, but a failed receive is news.
        let is_send = cqe::IS_SEND.is_set(&failure.completion);
        if let Some(pair) = self.pair(qp).filter(|pair| pair.is_ready || !is_send) {
            pair.is_ready = false;
            pair.failure.get_or_insert(failure);
            self.wakeups.service = true;
        }
    }

    fn complete_sends(
        &mut self,
        adapter: &Adapter<P>,
        qp: Qp,
        entry: &[u8],
        syndrome: Option<Syndrome>,
    ) {
        let Some(pair) = self.queues.as_mut().map(|queues| queues.pair(qp)) else {
            return;
        };
        // If the counter names no send, nothing is retired; the watchdog restarts a queue so stuck.
        let finished = pair
            .sends_finished_by(cqe::WQE_COUNTER.get16(entry))
            .unwrap_or(0);
        adapter
            .statistics
            .port(self.number)
            .add(QueueCounter::SendEntries, finished);
        for later in (0..finished).rev() {
            let status = syndrome
                .filter(|_| later == 0)
                .map_or(SendStatus::Sent, SendStatus::Failed);
            if let Some(send) = self.pair(qp).and_then(|pair| pair.retire_oldest()) {
                self.end_send(&send, qp, status);
            }
        }
    }

    fn complete_receive(&mut self, adapter: &Adapter<P>, qp: Qp, entry: &[u8]) {
        let totals = adapter.statistics.port(self.number);
        let Some(pair) = self.pair(qp) else { return };
        totals.add(
            QueueCounter::ReceiveEntries,
            pair.receives_finished_by(cqe::WQE_COUNTER.get16(entry)),
        );

        let length = (receive_cqe::BYTE_COUNT.get32(entry) as usize)
            .saturating_sub(GRH_BYTES)
            .min(MAD_SIZE);
        let (mut grh, mut mad) = ([0; GRH_BYTES], Mad::ZERO);
        pair.take_receive(&mut grh, mad.0.get_mut(..length).unwrap_or_default());
        let grh = receive_cqe::HAS_GRH.is_set(entry).then_some(grh);
        let immediate = (cqe::OPCODE.get8(entry) == RECEIVE_WITH_IMMEDIATE)
            .then(|| receive_cqe::IMMEDIATE.get32(entry));
        let has_pkey_index = qp == Qp::Gsi && immediate.is_none();
        let source = Address {
            lid: Lid(receive_cqe::SOURCE_LID.get16(entry)),
            qpn: Qpn::from_low_bits(receive_cqe::SOURCE_QPN.get32(entry)),
            qkey: QKey(qp.qkey()),
            service_level: ServiceLevel::from_low_bits(receive_cqe::SERVICE_LEVEL.get8(entry)),
            path_bits: receive_cqe::PATH_BITS.get8(entry),
            pkey_index: PkeyIndex(if has_pkey_index {
                receive_cqe::PKEY_INDEX.get16(entry)
            } else {
                0
            }),
            route: grh.as_ref().map(route_of),
        };
        let mut received = Received {
            qp,
            source,
            immediate,
            mad,
        };
        self.trace_receive(adapter, &received, grh.as_ref(), length);

        let class = received.mad.class();
        totals.count_mad(MadCounter::Received, class);
        let is_valid = length == MAD_SIZE
            && (qp == Qp::Smi) == (source.qpn == Qpn::SMI)
            && route::incoming(
                &mut received.mad,
                Qpn::from_low_bits(qp.number().into()),
                self.number,
            );
        if !(is_valid && self.dispatch(adapter, received, grh)) {
            totals.count_mad(MadCounter::Dropped, class);
        }
    }

    /// Returns whether somebody got the MAD.
    fn dispatch(
        &mut self,
        adapter: &Adapter<P>,
        received: Received,
        grh: Option<[u8; GRH_BYTES]>,
    ) -> bool {
        let mad = &received.mad;
        if mad.is_response() {
            self.open_requests.answered(mad.class(), mad.tid());
        }
        let task = if mad.method() == method::TRAP && received.source.lid == Lid(0) {
            Task::ForwardTrap
        } else if route::is_for_firmware(mad) {
            Task::AskFirmware
        } else {
            return self.deliver(adapter, mad, &received.source);
        };
        self.wakeups.service = true;
        let is_queued = self.agent_jobs.push(AgentJob {
            task,
            received,
            grh,
        });
        let totals = adapter.statistics.port(self.number);
        totals.add(QueueCounter::ReceiveQueueFull, (!is_queued).into());
        is_queued
    }
}

fn route_of(grh: &[u8; GRH_BYTES]) -> GlobalRoute {
    let Grh {
        traffic_class,
        flow_label,
        hop_limit,
        source_gid,
        destination_gid,
        ..
    } = Grh::from_bytes(grh);
    GlobalRoute {
        traffic_class,
        flow_label,
        hop_limit,
        source_gid,
        destination_gid,
    }
}
