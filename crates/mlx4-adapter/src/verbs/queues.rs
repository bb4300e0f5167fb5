//! The host's ends of one owner's CQs and QPs: the data path, which never allocates or waits.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::mem::MaybeUninit;
use core::time::Duration;

use connectx::entry::{Cqe, ErrorCqe, Outcome, ReceiveCqe, Syndrome};
use connectx::number::{Cqn, Lkey};
use connectx::wqe::{DataSegment, DatagramSource};

use kmdf::sync::SpinLock;
use mlx4_abi::bus::{
    DatagramReceive, DatagramSend, Handle, Segment, WORK_HAS_GRH, WORK_RECEIVE, WorkCompletion,
};
use mlx4_abi::ioctl::objects::Object;
use mlx4_hca::platform::Platform;
use mlx4_hca::{Arc, CompletionRing, DATAGRAM_WORDS, WorkQueues};

use crate::error::{Error, PostError};
use crate::port::Traffic;
use crate::stall::Stall;

const BAD_LENGTH: Error = Error::Invalid("a segment holds from 1 byte to 2 GiB");

/// Tells an owner that a completion queue has an entry. It runs at `DISPATCH_LEVEL`.
pub type CqCallback = Box<dyn Fn() + Send + Sync>;

/// The lock is held during a call, so that calls never overlap and none follows a withdrawal.
pub type SharedCallback = Arc<SpinLock<Option<CqCallback>>>;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum QpState {
    Ready,
    /// A send has failed. The QP can send again once those behind it have been flushed.
    Flushing,
    /// Only its owner can replace it.
    Failed,
}

pub struct CqEnd<P: Platform> {
    pub handle: Handle,
    pub ring: CompletionRing<P>,
    pub callback: SharedCallback,
    /// Its callback has been left to the agent's thread.
    pub is_postponed: bool,
    pub has_failed: bool,
}

pub struct QpEnd<P: Platform> {
    pub handle: Handle,
    /// Each request keeps its identifier.
    pub rings: WorkQueues<P, u64, u64, DATAGRAM_WORDS>,
    pub state: QpState,
    pub source: DatagramSource,
    /// Of its sends and its receives.
    pub cqns: [Cqn; 2],
    pub stall: Stall,
    pub traffic: Traffic,
}

pub struct Queues<P: Platform> {
    pub cqs: Vec<CqEnd<P>>,
    pub qps: Vec<QpEnd<P>>,
    /// A queue has failed since the owner was last told.
    pub has_new_failure: bool,
}

impl<P: Platform> Queues<P> {
    pub fn new() -> Self {
        Self {
            cqs: Vec::new(),
            qps: Vec::new(),
            has_new_failure: false,
        }
    }

    #[inline(always)]
    pub fn qp(&mut self, handle: Handle) -> Result<&mut QpEnd<P>, Error> {
        self.qps
            .iter_mut()
            .find(|qp| qp.handle == handle)
            .ok_or(Error::BadHandle)
    }

    pub fn cq_numbered(&mut self, cqn: Cqn) -> Option<&mut CqEnd<P>> {
        self.cqs.iter_mut().find(|cq| cq.ring.number() == cqn)
    }

    pub fn arm(&mut self, handle: Handle) -> Result<(), Error> {
        let ring = working_ring(&mut self.cqs, handle)?;
        Ok(if ring.is_armed() { Ok(()) } else { ring.arm() }?)
    }

    /// Fills the start of `out`, and returns how many completions that was and what they stand for.
    pub fn poll(
        &mut self,
        handle: Handle,
        out: &mut [MaybeUninit<WorkCompletion>],
    ) -> Result<(usize, Traffic), Error> {
        let (ring, mut traffic) = (working_ring(&mut self.cqs, handle)?, Traffic::default());
        // A completion of a QP that has been destroyed is passed over.
        let completions = core::iter::from_fn(|| ring.take()).filter_map(|entry| {
            let qp = self
                .qps
                .iter_mut()
                .find(|qp| qp.rings.sends.qpn() == entry.get(Cqe::QPN))?;
            let (before, completion) = (qp.state, qp.complete(&entry)?);
            self.has_new_failure |= qp.state == QpState::Failed && before != QpState::Failed;
            count(&mut traffic, &completion);
            count(&mut qp.traffic, &completion);
            Some(completion)
        });
        let filled = out
            .iter_mut()
            .zip(completions)
            .map(|(place, completion)| _ = place.write(completion))
            .count();
        Ok((filled, traffic))
    }

    /// Marks the QPs that `is_meant` picks as failed.
    pub fn fail_qps(&mut self, is_meant: impl Fn(&QpEnd<P>) -> bool) {
        for qp in self
            .qps
            .iter_mut()
            .filter(|qp| qp.state != QpState::Failed && is_meant(qp))
        {
            (qp.state, self.has_new_failure) = (QpState::Failed, true);
        }
    }

    pub fn fail_cq(&mut self, cqn: Cqn) {
        if let Some(cq) = self.cq_numbered(cqn) {
            (cq.has_failed, self.has_new_failure) = (true, true);
            self.fail_qps(|qp| qp.cqns.contains(&cqn));
        }
    }

    /// Fails each QP whose sends have made no progress for too long.
    pub fn check_progress(&mut self, now: Duration) {
        for qp in self.qps.iter_mut().filter(|qp| qp.state != QpState::Failed) {
            // While completions wait to be fetched, it is the owner that is slow.
            let is_unfetched = self
                .cqs
                .iter()
                .any(|cq| cq.ring.number() == qp.cqns[0] && cq.ring.has_entry());
            if qp.stall.has_expired(
                Stall::progress(&qp.rings.sends).filter(|_| !is_unfetched),
                now,
            ) {
                (qp.state, self.has_new_failure) = (QpState::Failed, true);
            }
        }
    }

    /// Adds what the host's end knows of a CQ or a QP.
    pub fn describe(&mut self, object: &mut Object) {
        let (kind, number) = (object.kind, object.number);
        if let Some(cq) = self
            .cqs
            .iter()
            .find(|cq| kind == Object::CQ && cq.ring.number().get() == number)
        {
            object.failed = cq.has_failed.into();
        }
        if let Some(qp) = self
            .qps
            .iter()
            .find(|qp| kind == Object::QP && qp.rings.sends.qpn().get() == number)
        {
            object.failed = (qp.state == QpState::Failed).into();
            object.outstanding = [qp.rings.sends.in_flight(), qp.rings.receives.in_flight()];
            Traffic {
                sent: object.sent,
                received: object.received,
                errors: object.errors,
            } = qp.traffic;
        }
    }
}

impl<P: Platform> QpEnd<P> {
    #[inline(always)]
    pub fn post_sends(&mut self, sends: &[DatagramSend]) -> Result<(), PostError> {
        let mut position = 0;
        let result = match self.state {
            QpState::Ready => sends
                .iter()
                .try_for_each(|send| self.post_send(send).map(|()| position += 1)),
            QpState::Flushing => Err(Error::QueueFull),
            QpState::Failed => Err(Error::ObjectFailed),
        };
        if position != 0 {
            self.rings.sends.ring_doorbell();
        }
        result.map_err(|error| PostError { position, error })
    }

    pub fn post_receives(&mut self, receives: &[DatagramReceive]) -> Result<(), PostError> {
        receives
            .iter()
            .enumerate()
            .try_for_each(|(position, receive)| {
                let ring = &mut self.rings.receives;
                let posted = match self.state {
                    QpState::Failed => Err(Error::ObjectFailed),
                    _ if !ring.has_room() => Err(Error::QueueFull),
                    _ => data_segment(&receive.buffer)
                        .ok_or(BAD_LENGTH)
                        .and_then(|buffer| Ok(ring.post(&buffer, receive.id)?)),
                };
                posted.map_err(|error| PostError { position, error })
            })
    }

    /// Whether it waits only for the command that lets it send again.
    pub fn can_resume(&self) -> bool {
        self.state == QpState::Flushing && self.rings.sends.in_flight() == 0
    }

    #[inline(always)]
    fn post_send(&mut self, send: &DatagramSend) -> Result<(), Error> {
        let Some(payload) = data_segment(&send.payload) else {
            return Err(BAD_LENGTH);
        };
        let posted = self
            .rings
            .sends
            .post_datagram(self.source, &send.to.words, &payload, send.id);
        posted.map_err(|_| Error::QueueFull)
    }

    /// Every request is signalled, so each completion is that of the oldest.
    fn complete(&mut self, entry: &Cqe) -> Option<WorkCompletion> {
        let is_send = entry.get(Cqe::IS_SEND);
        let common = WorkCompletion {
            id: if is_send {
                self.rings.sends.retire()
            } else {
                self.rings.receives.retire()
            }?,
            qpn: entry.get(Cqe::QPN).get(),
            flags: if is_send { 0 } else { WORK_RECEIVE },
            ..WorkCompletion::default()
        };
        Some(match entry.outcome() {
            Outcome::Sent => common,
            Outcome::Received(packet) => WorkCompletion {
                length: packet.get(ReceiveCqe::BYTE_COUNT),
                source_qpn: packet.get(ReceiveCqe::SOURCE_QPN).get(),
                source_lid: packet.get(ReceiveCqe::SOURCE_LID).0,
                service_level: packet.get(ReceiveCqe::SERVICE_LEVEL).get(),
                path_bits: packet.get(ReceiveCqe::PATH_BITS).byte(),
                flags: WORK_RECEIVE
                    | if packet.get(ReceiveCqe::HAS_GRH) {
                        WORK_HAS_GRH
                    } else {
                        0
                    },
                ..common
            },
            Outcome::Failed(error) => {
                let syndrome = error.get(ErrorCqe::SYNDROME);
                self.state = match (self.state, is_send, syndrome) {
                    (QpState::Flushing, true, _) => QpState::Flushing,
                    // A flush without an error before it means that the whole QP has failed.
                    (QpState::Ready, true, cause) if cause != Syndrome::FLUSHED => {
                        QpState::Flushing
                    }
                    _ => QpState::Failed,
                };
                // To the owner, 0 would mean success.
                WorkCompletion {
                    syndrome: if syndrome.0 == 0 { u8::MAX } else { syndrome.0 },
                    ..common
                }
            }
        })
    }
}

fn count(traffic: &mut Traffic, completion: &WorkCompletion) {
    *match (completion.syndrome, completion.flags & WORK_RECEIVE) {
        (0, 0) => &mut traffic.sent,
        (0, _) => &mut traffic.received,
        _ => &mut traffic.errors,
    } += 1;
}

fn working_ring<P: Platform>(
    cqs: &mut [CqEnd<P>],
    handle: Handle,
) -> Result<&mut CompletionRing<P>, Error> {
    let cq = cqs
        .iter_mut()
        .find(|cq| cq.handle == handle)
        .ok_or(Error::BadHandle)?;
    if cq.has_failed {
        Err(Error::ObjectFailed)
    } else {
        Ok(&mut cq.ring)
    }
}

/// The card checks the key and the range, and fails only that request's QP if they are wrong.
#[inline(always)]
fn data_segment(segment: &Segment) -> Option<DataSegment> {
    DataSegment::new(segment.bus_address, segment.length, Lkey(segment.lkey))
}
