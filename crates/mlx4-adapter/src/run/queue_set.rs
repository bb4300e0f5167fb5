//! A port's CQ, QP0 and QP1 as the card has them: making them, and bringing them back from errors.

use connectx::context::Transport;
use connectx::dump::Kind;
use connectx::entry::Cqe;
use connectx::number::{Lkey, PerQp, SpecialQp};
use mlx4_abi::counters::QueueCounter;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Arc, Cq, Fault, Pd, Qp, QpSpec, Release};

use super::sma::Sma;
use crate::inspect::{self, Objects};
use crate::monitor::{RateLimit, Warning};
use crate::port::{CQ_SIZE, FirstError, MadQueue, Port, Queues, RECEIVES, SENDS, STAGING_BYTES};

pub struct QueueSet<P: Platform> {
    cq: Arc<Cq<P>>,
    qps: PerQp<Qp<P>>,
    staging: PerQp<Arc<P::Buffer>>,
    lkey: Lkey,
    error_dumps: RateLimit,
}

impl<P: Platform> QueueSet<P> {
    /// Makes the queues, with both QPs ready to receive, and gives the port their rings.
    #[inline(never)]
    pub fn create(sma: &Sma<P>, pd: &Arc<Pd<P>>, lkey: Lkey) -> Result<Self, Fault> {
        let (cq, completions) = Cq::create(&sma.hca, CQ_SIZE)?;
        let create_qp = |qp| {
            Qp::create(&QpSpec {
                pd,
                port: sma.number,
                transport: Transport::Mlx(qp),
                send_cq: &cq,
                receive_cq: &cq,
                sends: SENDS,
                receives: RECEIVES,
            })
        };
        let mut this = Self {
            qps: PerQp::try_from_fn(create_qp)?,
            staging: PerQp::try_from_fn(|_| sma.hca.allocate(STAGING_BYTES, "a port's queues"))?,
            cq,
            lkey,
            error_dumps: RateLimit::default(),
        };
        let qps = match PerQp::try_from_fn(|qp| this.open(qp)) {
            Ok(qps) => qps,
            Err(fault) => {
                // The adapter goes on without this port, so no QP may stay half open in the card.
                drop(completions);
                return this.destroy(sma).and(Err(fault));
            }
        };

        sma.port.with(|port| {
            port.link.status.cqn = completions.number().get();
            port.link.status.qpns = qps.0.each_ref().map(|queue| queue.rings.sends.qpn().get());
            port.queues = Some(Queues {
                completions,
                qps,
                has_backlog: false,
                has_failed: false,
            });
        });
        Ok(this)
    }

    /// Takes a QP to ready-to-send. Only then does it get receive buffers: an oversized packet
    /// would put it in the error state, and fail the transition.
    pub fn start(&self, sma: &Sma<P>, qp: SpecialQp) -> Result<(), Fault> {
        self.qps[qp].start_sending().and_then(|()| resume(sma, qp))
    }

    /// Takes a QP from any state to reset, and completes every send that it had.
    pub fn reset(&mut self, sma: &Sma<P>, qp: SpecialQp) -> Result<(), Fault> {
        with_queue(sma, qp, |queue| queue.is_ready = false);
        self.qps[qp].reset()?;
        // What the card did finish is reported as such, and must not be met in the new rings.
        drain(sma);
        sma.port.with(|port| {
            port.cancel_sends(qp);
            port.sends_released(qp, Release::Done);
        });
        Ok(())
    }

    /// Takes the queues from the port and from the card.
    #[inline(never)]
    pub fn destroy(mut self, sma: &Sma<P>) -> Result<(), Fault> {
        SpecialQp::ALL
            .into_iter()
            .try_for_each(|qp| self.reset(sma, qp))?;
        drop(sma.port.with(|port| port.queues.take()));
        self.qps.0.into_iter().try_for_each(Qp::destroy)?;
        self.staging
            .0
            .into_iter()
            .for_each(|memory| sma.hca.free(memory));
        Cq::destroy(self.cq)
    }

    /// Cancels a QP's sends and makes it anew.
    #[inline(never)]
    pub fn restart(&mut self, sma: &Sma<P>, qp: SpecialQp) -> Result<(), Fault> {
        sma.monitor
            .port_totals(sma.number)
            .add(QueueCounter::QueueRestarts, 1);
        self.reset(sma, qp)?;
        let fresh = self.open(qp)?;
        drop(with_queue(sma, qp, |queue| {
            core::mem::replace(queue, fresh)
        }));
        self.start(sma, qp)
    }

    /// Brings a QP back if an error completion or an event has said that it failed.
    pub fn recover(&mut self, sma: &Sma<P>, qp: SpecialQp) -> Result<(), Fault> {
        let take = |queue: &mut MadQueue<P>| {
            (
                queue.failure.take(),
                core::mem::take(&mut queue.is_in_error),
            )
        };
        let (failure, is_in_error) = match with_queue(sma, qp, take) {
            Some((Some(failure), is_in_error)) => (failure, is_in_error),
            Some((None, true)) => return self.restart(sma, qp),
            _ => return Ok(()),
        };
        sma.monitor
            .warn(Warning::ErrorCompletion(sma.number, qp, failure.syndrome));
        if self.error_dumps.allows(sma.monitor.now()) {
            self.dump_failure(sma, qp, &failure);
        }
        // A failed send leaves the receive side working, and flushes the sends behind it.
        drain(sma);
        let is_flushed = with_queue(sma, qp, |queue| queue.rings.sends.in_flight()) == Some(0);
        let can_resume = !is_in_error && is_flushed && failure.entry.get(Cqe::IS_SEND);
        if can_resume
            && sma
                .monitor
                .tolerate(self.qps[qp].resume_sending())?
                .is_some()
        {
            sma.monitor
                .port_totals(sma.number)
                .add(QueueCounter::QueueRestarts, 1);
            return resume(sma, qp);
        }
        self.restart(sma, qp)
    }

    pub fn objects(&self) -> Objects<'_, P> {
        Objects {
            cqs: core::slice::from_ref(&self.cq),
            qps: &self.qps.0,
            ..Objects::NONE
        }
    }

    fn open(&mut self, qp: SpecialQp) -> Result<MadQueue<P>, Fault> {
        Ok(MadQueue::new(
            self.qps[qp].open()?,
            self.staging[qp].clone(),
            self.lkey,
        ))
    }

    /// Prints the CQE, its WQE and the QP's context.
    #[inline(never)]
    fn dump_failure(&self, sma: &Sma<P>, qp: SpecialQp, failure: &FirstError) {
        let (monitor, qp, entry) = (&sma.monitor, &self.qps[qp], &failure.entry);
        if let Ok((_, address)) = self.cq.entry(failure.count) {
            monitor.print_dump(Kind::Cqe, address, &entry.0);
        }
        let (ring, size) = match entry.get(Cqe::IS_SEND) {
            true => (Kind::Wqe, qp.setup().send_size),
            false => (Kind::Rq, qp.setup().receive_size),
        };
        for kind in [ring, Kind::Qp] {
            let (index, mut bytes) = (
                size.index(entry.get(Cqe::WQE_COUNTER).into()) as u32,
                [0; 256],
            );
            match inspect::dump_qp(qp, kind, (index, 1), &mut bytes) {
                Ok(extent) => monitor.print_dump(
                    kind,
                    extent.address,
                    bytes.get(..extent.length).unwrap_or(&bytes),
                ),
                Err(error) => monitor.notice(format_args!("no {} dump: {error}", kind.name())),
            }
        }
    }
}

fn with_queue<P: Platform, R>(
    sma: &Sma<P>,
    qp: SpecialQp,
    action: impl FnOnce(&mut MadQueue<P>) -> R + Send,
) -> Option<R> {
    sma.port.with(|port| {
        port.queues
            .as_mut()
            .map(|queues| action(&mut queues.qps[qp]))
    })
}

fn resume<P: Platform>(sma: &Sma<P>, qp: SpecialQp) -> Result<(), Fault> {
    with_queue(sma, qp, MadQueue::start).transpose()?;
    sma.port.with(Port::poll);
    Ok(())
}

/// Handles at least every completion that is in the queue now.
fn drain<P: Platform>(sma: &Sma<P>) {
    let poll = |port: &mut Port<P>| {
        port.poll();
        port.queues
            .as_ref()
            .is_some_and(|queues| queues.completions.has_entry())
    };
    let _ = (0..Port::<P>::POLLS_TO_DRAIN).all(|_| sma.port.with(poll));
}
