//! The send path of QP0 and QP1: check, build the headers and the WQE, record, hand over.
//! It never allocates or waits.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use connectx::field::Layout;
use connectx::number::{PortNumber, SpecialQp};
use connectx::wqe::{DataSegment, MAX_SEGMENTS, MlxOptions, SendWqe};
use ib_mad::service::Address;
use ib_mad::{MAD_SIZE, Mad};
use ib_wire::{GlobalRoute, Lid, MANAGEMENT_VL, PkeyIndex, Qpn, UdAddress, UdHeader};
use mlx4_abi::bus::{
    SEND_FENCE, SEND_IMMEDIATE, SEND_LOOPBACK, SEND_SIGNALED, SEND_SOLICITED, Segment,
};
use mlx4_abi::counters::{MadCounter, QueueCounter};
use mlx4_abi::mad;
use mlx4_hca::dma::Access;
use mlx4_hca::platform::Platform;
use mlx4_hca::{MLX_WORDS, SendQueue};
use mlx4_trace::WorkRequest;

use super::buffers::{Buffers, SendCounts};
use super::clients::ClientId;
use super::link::Link;
use super::queues::{MadQueue, PendingSend, Queues, Sender};
use super::state::Port;
use super::trace::{Payload, QpTracer};
use super::unanswered::Unanswered;
use crate::error::{Error, require};
use crate::monitor::Monitor;

const KNOWN_OPTIONS: u32 =
    SEND_IMMEDIATE | SEND_FENCE | SEND_SIGNALED | SEND_SOLICITED | SEND_LOOPBACK;
const TOO_MANY_SEGMENTS: Error = Error::Invalid("a send has at most 4 segments");

/// One raw send, with the fields of the bus interface's. The adapter checks every one.
#[derive(Clone, Copy, Debug)]
pub struct RawSend<'a> {
    /// Its identifier, kind, options and immediate data.
    pub request: WorkRequest,
    /// The destination.
    pub to: &'a mad::Address,
    /// The payload, in the owner's buffers.
    pub segments: &'a [Segment],
}

/// The parts of a port that one send changes.
struct Transmitter<'a, P: Platform> {
    tracer: QpTracer<'a, P>,
    ring: &'a mut SendQueue<P, PendingSend, MLX_WORDS>,
    counts: &'a mut SendCounts,
    unanswered: &'a mut Unanswered,
}

impl<P: Platform> Port<P> {
    /// Posts one raw send. The caller rings the doorbell.
    #[inline(always)]
    pub fn post_raw(
        &mut self,
        id: ClientId,
        qp: SpecialQp,
        send: &RawSend<'_>,
    ) -> Result<(), Error> {
        let (request, is_local) = (send.request, send.to.has_route == 0);
        match *send.segments {
            // Nearly every send is like this. In a copy of the code for it alone, the WQE has a fixed
            // shape and needs no loop.
            [segment]
                if segment.length == MAD_SIZE as u32
                    && is_local
                    && request.send_opt & SEND_IMMEDIATE == 0 =>
            {
                let to = &mad::Address {
                    has_route: 0,
                    ..*send.to
                };
                let segments = &[Segment {
                    length: MAD_SIZE as u32,
                    ..segment
                }];
                self.check_and_post(
                    id,
                    qp,
                    &RawSend {
                        request,
                        to,
                        segments,
                    },
                )
            }
            _ => self.post_unusual(id, qp, *send),
        }
    }

    #[inline(never)]
    fn post_unusual(
        &mut self,
        id: ClientId,
        qp: SpecialQp,
        send: RawSend<'_>,
    ) -> Result<(), Error> {
        self.check_and_post(id, qp, &send)
    }

    #[inline(always)]
    fn check_and_post(
        &mut self,
        id: ClientId,
        qp: SpecialQp,
        send: &RawSend<'_>,
    ) -> Result<(), Error> {
        let (request, client) = (&send.request, self.clients.get(id)?);
        let tracer = QpTracer {
            monitor: &self.monitor,
            link: &self.link,
            port: self.number,
            qp,
        };
        let queue = started_queue(&mut self.queues, self.is_started, qp)?;
        if !(queue.is_ready && queue.rings.sends.has_room() && client.has_room()) {
            return Err(queue_full(tracer.monitor, tracer.port));
        }
        require(
            request.wr_type == 0,
            "only sends can be posted on QP0 and QP1",
        )?;
        require(
            request.send_opt & !KNOWN_OPTIONS == 0,
            "a send option is not supported",
        )?;
        let to = Address::try_from(send.to)?;

        let (mut segments, mut length, mut in_place) = ([DataSegment::ZERO; MAX_SEGMENTS], 0, None);
        let segments = segments
            .get_mut(..send.segments.len())
            .ok_or(TOO_MANY_SEGMENTS)?;
        for (checked, segment) in segments.iter_mut().zip(send.segments) {
            require(
                segment.lkey == queue.lkey.0,
                "a segment's L_Key is not its buffer's",
            )?;
            let (memory, offset) = self.buffers.find(id, segment)?;
            *checked = DataSegment::new(segment.bus_address, segment.length, queue.lkey)
                .ok_or(Error::Invalid("a segment is empty"))?;
            length += segment.length as usize;
            in_place = memory
                .span(offset, segment.length as usize)
                .ok()
                .and_then(<[_]>::first_chunk)
                .map(|words| (words, Some(segment.bus_address)));
        }
        require(length <= MAD_SIZE, "a send carries at most 256 bytes")?;
        // A whole MAD in one aligned segment is read where it lies.
        let gathered;
        let (words, bus_address) = match in_place {
            Some(found) => found,
            None => {
                gathered = gather(&self.buffers, id, send.segments)?;
                (&gathered, None)
            }
        };

        let sender = Sender::Client {
            id,
            signaled: request.send_opt & SEND_SIGNALED != 0,
        };
        let transmitter = Transmitter {
            tracer,
            ring: &mut queue.rings.sends,
            counts: &mut self.counts[qp],
            unanswered: &mut self.unanswered,
        };
        transmitter.post(
            request,
            &to,
            segments,
            Payload {
                words,
                length,
                bus_address,
            },
            sender,
        )?;
        client.count_send();
        Ok(())
    }

    /// Posts a copy of `mad`. The caller rings the doorbell.
    #[inline(never)]
    pub(super) fn post_mad(
        &mut self,
        qp: SpecialQp,
        sender: Sender,
        to: &Address,
        mad: &Mad,
    ) -> Result<(), Error> {
        let tracer = QpTracer {
            monitor: &self.monitor,
            link: &self.link,
            port: self.number,
            qp,
        };
        let queue = started_queue(&mut self.queues, self.is_started, qp)?;
        if !(queue.is_ready && queue.rings.sends.has_room()) {
            return Err(queue_full(tracer.monitor, tracer.port));
        }
        let offset = queue.stage(mad)?;
        let segments = [queue.segment(offset, MAD_SIZE)?];
        let words = queue
            .staging
            .span(offset, MAD_SIZE)?
            .first_chunk()
            .ok_or(Error::NoMemory)?;
        let request = WorkRequest {
            wr_id: mad.tid(),
            wr_type: 0,
            send_opt: SEND_SIGNALED,
            immediate_data: 0,
        };
        let transmitter = Transmitter {
            tracer,
            ring: &mut queue.rings.sends,
            counts: &mut self.counts[qp],
            unanswered: &mut self.unanswered,
        };
        transmitter.post(
            &request,
            to,
            &segments,
            Payload {
                words,
                length: MAD_SIZE,
                bus_address: Some(segments[0].get(DataSegment::ADDRESS)),
            },
            sender,
        )
    }

    /// Sends the firmware's reply or trap.
    pub fn send_for_agent(&mut self, qp: SpecialQp, to: &Address, mad: &Mad) -> Result<(), Error> {
        self.post_mad(qp, Sender::Driver, to, mad)
            .map(|()| self.ring_doorbell(qp))
    }

    #[inline(always)]
    pub fn ring_doorbell(&self, qp: SpecialQp) {
        if let Some(queues) = &self.queues {
            queues.qps[qp].rings.sends.ring_doorbell();
        }
    }

    /// Checks that `qp` can send to `to`.
    pub(super) fn check_address(&self, qp: SpecialQp, to: &Address) -> Result<(), Error> {
        lane_and_pkey(&self.link, qp, to).map(drop)
    }
}

impl<P: Platform> Transmitter<'_, P> {
    #[inline(always)]
    fn post(
        self,
        request: &WorkRequest,
        to: &Address,
        segments: &[DataSegment],
        payload: Payload<'_>,
        sender: Sender,
    ) -> Result<(), Error> {
        const USE_OWN_QKEY: u32 = 1 << 31;
        let (
            QpTracer {
                monitor,
                link,
                port,
                qp,
            },
            has,
        ) = (self.tracer, |option| request.send_opt & option != 0);
        let (virtual_lane, pkey) = lane_and_pkey(link, qp, to)?;
        let address = UdAddress {
            virtual_lane,
            service_level: to.service_level.get(),
            destination_lid: to.lid.0,
            // Unless the LID is permissive, the card adds the port's own to the path bits.
            source_lid: if to.lid == Lid::PERMISSIVE {
                to.lid.0
            } else {
                to.path_bits.into()
            },
            global: to.route.map(|route| match route.source_gid {
                gid if gid == [0; 16] => GlobalRoute {
                    source_gid: link.gid(),
                    ..route
                },
                _ => route,
            }),
            solicited_event: has(SEND_SOLICITED),
            pkey,
            destination_qpn: to.qpn.get(),
            psn: self.counts.posted,
            qkey: if to.qkey.0 & USE_OWN_QKEY != 0 {
                qp.qkey().0
            } else {
                to.qkey.0
            },
            source_qpn: qp.get().into(),
            immediate: has(SEND_IMMEDIATE).then_some(request.immediate_data),
        };
        let options = MlxOptions {
            vl15: qp == SpecialQp::Smi,
            fence: has(SEND_FENCE),
            loopback: has(SEND_LOOPBACK),
        };
        let (mut wqe, owner) = (SendWqe::EMPTY, self.ring.next_owner());
        let header = UdHeader::build(&address, payload.length)
            .map_err(|_| Error::Invalid("the payload is too long"))?;
        wqe.build_mlx(&header, segments, options, owner)
            .map_err(|_| TOO_MANY_SEGMENTS)?;

        let totals = monitor.port_totals(port);
        let [version, class, ..] = match payload.length {
            MAD_SIZE => payload.words[0].load(Relaxed).to_ne_bytes(),
            _ => [0; 4],
        };
        totals.count_mad(MadCounter::Sent, class);
        let mad = payload
            .bus_address
            .filter(|_| version == 1)
            .map(|address| (address, to.lid));
        if version == 1 && mad.is_none() {
            self.unanswered.sent(payload.words, to.lid, totals);
        }
        // Before the card owns the WQE, so that `sync` shows a send that goes on to hang the machine.
        if monitor.is_tracing() {
            self.tracer.sent(request, &wqe, payload);
        }
        self.ring.post(
            &wqe,
            PendingSend {
                id: request.wr_id,
                sender,
                mad,
            },
        )?;
        self.counts.posted = self.counts.posted.wrapping_add(1);
        Ok(())
    }
}

#[inline(always)]
fn started_queue<P: Platform>(
    queues: &mut Option<Queues<P>>,
    is_started: bool,
    qp: SpecialQp,
) -> Result<&mut MadQueue<P>, Error> {
    match queues {
        Some(queues) if is_started => Ok(&mut queues.qps[qp]),
        // The port's queues are being made anew.
        None if is_started => Err(Error::QueueFull),
        _ => Err(Error::NotRunning),
    }
}

#[cold]
fn queue_full<P: Platform>(monitor: &Monitor<P>, port: PortNumber) -> Error {
    monitor
        .port_totals(port)
        .add(QueueCounter::SendQueueFull, 1);
    Error::QueueFull
}

#[inline(always)]
fn lane_and_pkey(link: &Link, qp: SpecialQp, to: &Address) -> Result<(u8, u16), Error> {
    require(to.path_bits <= 0x7f, "the path bits are above 0x7f")?;
    require(
        to.route.is_none_or(|route| route.flow_label <= 0xf_ffff),
        "the flow label has more than 20 bits",
    )?;
    require(
        (qp == SpecialQp::Smi) == (to.qpn == Qpn::SMI),
        "QP0 exchanges packets with QP0, and no other QP does",
    )?;
    let (lane, pkey_index) = match qp {
        SpecialQp::Smi => (MANAGEMENT_VL, PkeyIndex(0)),
        SpecialQp::Gsi => (link.lane(to.service_level), to.pkey_index),
    };
    require(
        qp == SpecialQp::Smi || lane != MANAGEMENT_VL,
        "the port maps this service level to VL15",
    )?;
    Ok((lane, link.pkey(pkey_index)?))
}

/// A copy of a payload that is short, misaligned or in pieces.
#[cold]
fn gather<P: Platform>(
    buffers: &Buffers<P>,
    client: ClientId,
    segments: &[Segment],
) -> Result<[AtomicU32; MAD_SIZE / 4], Error> {
    let mut bytes = [0_u8; MAD_SIZE];
    let mut rest = &mut bytes[..];
    for segment in segments {
        let (memory, offset) = buffers.find(client, segment)?;
        memory.read(
            offset,
            rest.split_off_mut(..segment.length as usize)
                .ok_or(TOO_MANY_SEGMENTS)?,
        )?;
    }
    Ok(zerocopy::transmute!(bytes))
}
