//! Completions: sends are retired, and received MADs go to the agent or to the MAD service.

use connectx::entry::{Cqe, ErrorCqe, Outcome, ReceiveCqe};
use connectx::number::{Cqn, SpecialQp};
use connectx::wqe::GRH_BYTES;
use ib_mad::service::Address;
use ib_mad::{MAD_SIZE, Mad, method, route};
use ib_wire::{GlobalRoute, Grh, Lid, PkeyIndex, Qpn};
use mlx4_abi::counters::{MadCounter, QueueCounter};
use mlx4_hca::platform::Platform;

use super::clients::SendEnd;
use super::queues::{CQ_SIZE, FirstError};
use super::state::{AGENT_DEPTH, AgentJob, Port, Task};
use super::trace::{QpTracer, Received};
use crate::monitor::Work;

/// Completions in one poll, so that a flood of MADs cannot hold a processor at `DISPATCH_LEVEL`.
const BUDGET: u32 = 16;

impl<P: Platform> Port<P> {
    /// How many polls empty a full queue.
    pub const POLLS_TO_DRAIN: u32 = CQ_SIZE.entries() / BUDGET;

    /// Takes in a completion event, and returns whether it was for this port's queue.
    pub fn note_completion(&mut self, cqn: Cqn) -> bool {
        let queues = self
            .queues
            .as_mut()
            .filter(|queues| queues.completions.number() == cqn);
        queues
            .map(|queues| queues.completions.note_event())
            .map(|()| self.poll())
            .is_some()
    }

    /// Takes in a CQ's error event, if it is about this port's queue.
    pub fn note_cq_error(&mut self, cqn: Cqn) {
        if let Some(queues) = self
            .queues
            .as_mut()
            .filter(|queues| queues.completions.number() == cqn)
        {
            queues.has_failed = true;
            queues
                .qps
                .0
                .iter_mut()
                .for_each(|queue| queue.is_ready = false);
        }
    }

    /// Takes in a QP's error event, if it is about one of this port's.
    pub fn note_qp_error(&mut self, qpn: Qpn) {
        for queue in self.queues.iter_mut().flat_map(|queues| &mut queues.qps.0) {
            queue.is_in_error |= queue.rings.sends.qpn() == qpn;
        }
    }

    /// Handles completions until the queue is empty and armed, or else leaves a backlog for the
    /// agent's thread.
    pub fn poll(&mut self) {
        self.track_sends();
        let (mut taken, mut served) = (0, 0);
        while let Some(queues) = self.queues.as_mut().filter(|queues| !queues.has_failed) {
            let (count, ring) = (queues.completions.consumed(), &mut queues.completions);
            if taken < BUDGET
                && let Some(entry) = ring.take()
            {
                taken += 1;
                self.complete(&entry, count);
                continue;
            }
            // The service's replies go out before the queue is armed, which can save their interrupt.
            if served != taken {
                served = taken;
                self.run_service();
                self.track_sends();
                continue;
            }
            // The queue stays unarmed while the agent has jobs. The agent polls it after each
            // reply, which saves the interrupt for that reply's completion.
            queues.has_backlog = taken == BUDGET || !self.agent_jobs.is_empty();
            if queues.has_backlog {
                self.monitor.schedule(Work::Agent);
                break;
            }
            // After arming, look once more: an entry may have come in between.
            if ring.is_armed() || ring.arm().is_err() {
                break;
            }
        }
        self.monitor
            .port_totals(self.number)
            .add(QueueCounter::Completions, taken.into());
        self.run_service();
    }

    pub fn poll_backlog(&mut self) {
        if self
            .queues
            .as_ref()
            .is_some_and(|queues| queues.has_backlog)
        {
            self.poll();
        }
    }

    fn complete(&mut self, entry: &Cqe, count: u32) {
        let Some(queues) = &mut self.queues else {
            return;
        };
        let is_named = |qp: &SpecialQp| queues.qps[*qp].rings.sends.qpn() == entry.get(Cqe::QPN);
        let Some(qp) = SpecialQp::ALL.into_iter().find(is_named) else {
            return;
        };
        let (queue, is_send) = (&mut queues.qps[qp], entry.get(Cqe::IS_SEND));
        // If the counter names no send, nothing is retired; the watchdog restarts a queue so stuck.
        let named = queue
            .rings
            .sends
            .named_by(entry.get(Cqe::WQE_COUNTER))
            .filter(|_| is_send);
        let outcome = entry.outcome();
        *match outcome {
            Outcome::Sent => &mut queue.traffic.sent,
            Outcome::Received(_) => &mut queue.traffic.received,
            Outcome::Failed(_) => &mut queue.traffic.errors,
        } += 1;
        let end = match outcome {
            Outcome::Received(received) => return self.complete_receive(qp, &received),
            Outcome::Sent => SendEnd::Sent,
            Outcome::Failed(error) => {
                let syndrome = error.get(ErrorCqe::SYNDROME);
                self.monitor
                    .port_totals(self.number)
                    .add(QueueCounter::ErrorCompletions, 1);
                let tracer = QpTracer {
                    monitor: &self.monitor,
                    link: &self.link,
                    port: self.number,
                    qp,
                };
                tracer.failed(entry, &error, named.map_or(0, |(_, send)| send.id));
                // During a recovery sends are only being flushed, but a failed receive is a new error.
                if core::mem::take(&mut queue.is_ready) || !is_send {
                    queue.failure.get_or_insert(FirstError {
                        entry: *entry,
                        syndrome,
                        count,
                    });
                    self.monitor.schedule(Work::Health);
                }
                SendEnd::Failed(syndrome)
            }
        };
        if let Some((older, _)) = named {
            self.retire_sends(qp, older, end);
        }
    }

    /// Retires `older` sends as sent, and the one after them with `end`.
    fn retire_sends(&mut self, qp: SpecialQp, older: u32, end: SendEnd) {
        self.monitor
            .port_totals(self.number)
            .add(QueueCounter::SendEntries, u64::from(older) + 1);
        self.counts[qp].finished = self.counts[qp].finished.wrapping_add(older + 1);
        for later in (0..=older).rev() {
            if let Some(send) =
                (self.queues.as_mut()).and_then(|queues| queues.qps[qp].rings.sends.retire())
            {
                self.end_send(&send, qp, if later == 0 { end } else { SendEnd::Sent });
            }
        }
    }

    #[inline(never)]
    fn complete_receive(&mut self, qp: SpecialQp, entry: &ReceiveCqe) {
        let length = (entry.get(ReceiveCqe::BYTE_COUNT) as usize)
            .saturating_sub(GRH_BYTES)
            .min(MAD_SIZE);
        let (mut grh, mut mad) = ([0; GRH_BYTES], Mad::ZERO);
        let Some((queues, payload)) = self.queues.as_mut().zip(mad.0.get_mut(..length)) else {
            return;
        };
        if queues.qps[qp].take_receive(&mut grh, payload).is_err() {
            return;
        }
        let grh = entry.get(ReceiveCqe::HAS_GRH).then_some(grh);
        let source = source_of(qp, entry, grh.as_ref());
        let mut received = Received {
            qp,
            source,
            immediate: entry.immediate(),
            grh,
            mad,
        };
        QpTracer {
            monitor: &self.monitor,
            link: &self.link,
            port: self.number,
            qp,
        }
        .received(&received, length);

        let (totals, class) = (self.monitor.port_totals(self.number), received.mad.class());
        totals.add(QueueCounter::ReceiveEntries, 1);
        totals.count_mad(MadCounter::Received, class);
        // Nothing is known of the source QP that the firmware gives its own traps.
        let is_own_trap = received.mad.method() == method::TRAP && source.lid == Lid(0);
        let is_valid = length == MAD_SIZE
            && (is_own_trap || (qp == SpecialQp::Smi) == (source.qpn == Qpn::SMI))
            && route::incoming(
                &mut received.mad,
                Qpn::from_low_bits(qp.get().into()),
                self.number.get(),
            );
        if is_valid {
            self.unanswered.received(&received.mad, source.lid, totals);
        }
        let is_taken = is_valid
            && match (is_own_trap, route::is_for_firmware(&received.mad)) {
                (true, _) => self.queue_for_agent(Task::ForwardTrap, received),
                (false, true) => self.queue_for_agent(Task::AskFirmware, received),
                (false, false) => self.deliver(&received.mad, &source),
            };
        if !is_taken {
            self.monitor
                .port_totals(self.number)
                .count_mad(MadCounter::Dropped, class);
        }
    }

    /// Returns whether there was room.
    fn queue_for_agent(&mut self, task: Task, received: Received) -> bool {
        let has_room = self.agent_jobs.len() < AGENT_DEPTH;
        if has_room {
            self.agent_jobs.push_back(AgentJob { task, received });
        } else {
            self.monitor
                .port_totals(self.number)
                .add(QueueCounter::ReceiveQueueFull, 1);
        }
        has_room
    }
}

fn source_of(qp: SpecialQp, entry: &ReceiveCqe, grh: Option<&[u8; GRH_BYTES]>) -> Address {
    let has_pkey_index = qp == SpecialQp::Gsi && entry.immediate().is_none();
    Address {
        lid: entry.get(ReceiveCqe::SOURCE_LID),
        qpn: entry.get(ReceiveCqe::SOURCE_QPN),
        qkey: qp.qkey(),
        service_level: entry.get(ReceiveCqe::SERVICE_LEVEL),
        path_bits: entry.get(ReceiveCqe::PATH_BITS).byte(),
        pkey_index: PkeyIndex(if has_pkey_index {
            entry.get(ReceiveCqe::PKEY_INDEX).byte().into()
        } else {
            0
        }),
        route: grh.map(|grh| {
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
        }),
    }
}
