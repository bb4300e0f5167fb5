//! The send path: check, build headers and WQE, record, hand over. It never allocates or waits.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use connectx::registers::{SEND_DOORBELL, send_doorbell};
use connectx::wqe::{Routing, SendWqe};
use ib_mad::{MAD_SIZE, Mad};
use ib_wire::{GlobalRoute, MANAGEMENT_VL, PERMISSIVE_LID, PkeyIndex, Qpn, UdAddress, UdHeader};
use mlx4_stats::{MadCounter, QueueCounter};

use super::buffers::Found;
use super::queue_pair::{PendingSend, Sender};
use super::{Port, SEND_ENTRIES};
use crate::hardware::{Registers, Shared};
use crate::{
    Adapter, Address, Bar, ClientId, Error, MAX_PAYLOAD, Platform, Qp, Segment, SendOptions,
    SendRequest,
};

/// Where a send's payload is, for those who want to look at it.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    InBuffersOf(ClientId),
    Copied(&'a Mad),
}

/// A request whose segments have been checked.
pub struct Checked<'a> {
    pub qp: Qp,
    pub request: &'a SendRequest,
    pub segments: &'a [Segment],
    pub length: usize,
    pub payload: Payload<'a>,
    pending: PendingSend,
}

fn require(condition: bool, otherwise: &'static str) -> Result<(), Error> {
    if condition {
        Ok(())
    } else {
        Err(Error::Invalid(otherwise))
    }
}

impl<P: Platform> Port<P> {
    /// Posts one raw request. The caller rings the doorbell.
    #[inline]
    pub fn post_request(
        &mut self,
        adapter: &Adapter<P>,
        client: ClientId,
        qp: Qp,
        request: &SendRequest,
    ) -> Result<(), Error> {
        self.check_room(adapter, qp)?;
        require(request.kind == 0, "only sends can be posted on QP0 and QP1")?;
        require(
            SendOptions::all().contains(request.options),
            "a send option is not supported",
        )?;
        let segments = request.segments.get(..request.segment_count as usize);
        let segments = segments.ok_or(Error::Invalid("a send has at most 4 segments"))?;
        let (mut length, mut buffers) = (0, 0);
        for segment in segments {
            require(segment.length != 0, "a segment is empty")?;
            require(
                segment.lkey == self.lkey,
                "a segment's L_Key is not its buffer's",
            )?;
            let found = self.buffers.find(client, segment);
            buffers |= found
                .ok_or(Error::Invalid("a segment is outside the client's buffers"))?
                .mask;
            length += segment.length as usize;
        }
        require(length <= MAX_PAYLOAD, "a send carries at most 256 bytes")?;
        let signaled = request.options.contains(SendOptions::SIGNALED);
        let pending = PendingSend {
            id: request.id,
            sender: Sender::Client(client),
            signaled,
            buffers,
        };
        self.post(
            adapter,
            &Checked {
                qp,
                request,
                segments,
                length,
                payload: Payload::InBuffersOf(client),
                pending,
            },
        )
    }

    /// Posts a copy of `mad`. The caller rings the doorbell.
    pub fn post_mad(
        &mut self,
        adapter: &Adapter<P>,
        sender: Sender,
        to: &Address,
        mad: &Mad,
    ) -> Result<(), Error> {
        let qp = Qp::for_class(mad.class());
        self.check_room(adapter, qp)?;
        let address = self.pair(qp).ok_or(Error::NotRunning)?.stage(mad);
        let segments = [Segment {
            address,
            length: MAD_SIZE as u32,
            lkey: self.lkey,
        }];
        let request = SendRequest {
            id: mad.tid(),
            options: SendOptions::SIGNALED,
            address: *to,
            ..SendRequest::default()
        };
        let pending = PendingSend {
            id: mad.tid(),
            sender,
            signaled: false,
            buffers: 0,
        };
        let send = Checked {
            qp,
            request: &request,
            segments: &segments,
            length: MAD_SIZE,
            payload: Payload::Copied(mad),
            pending,
        };
        self.post(adapter, &send)
    }

    #[inline]
    pub fn ring_doorbell(&mut self, platform: &P, qp: Qp) {
        if let Some(pair) = self.pair(qp) {
            platform.write(Bar::Doorbells, SEND_DOORBELL, send_doorbell(pair.qpn));
        }
    }

    #[inline]
    fn check_room(&mut self, adapter: &Adapter<P>, qp: Qp) -> Result<(), Error> {
        let is_open = self.is_open && adapter.state() == crate::State::Running;
        let pair = self.pair(qp).filter(|_| is_open).ok_or(Error::NotRunning)?;
        if pair.is_ready && pair.has_room() {
            Ok(())
        } else {
            Err(self.queue_full(adapter))
        }
    }

    #[cold]
    fn queue_full(&self, adapter: &Adapter<P>) -> Error {
        adapter
            .statistics
            .port(self.number)
            .add(QueueCounter::SendQueueFull, 1);
        Error::QueueFull
    }

    fn post(&mut self, adapter: &Adapter<P>, send: &Checked<'_>) -> Result<(), Error> {
        let pair = self.pair(send.qp).ok_or(Error::NotRunning)?;
        let (count, psn) = (pair.posted, pair.psn);
        let mut wqe = SendWqe::EMPTY;
        self.build_wqe(&mut wqe, send, count, psn)?;
        if let Sender::Client(client) = send.pending.sender
            && !self.clients.get(client)?.reserve_completion()
        {
            return Err(self.queue_full(adapter));
        }
        self.count(adapter, send);
        self.trace_send(adapter, send, &wqe);
        if let Some(pair) = self.pair(send.qp) {
            pair.stamp_ahead();
            pair.publish(&wqe, send.pending);
        }
        Ok(())
    }

    #[inline]
    fn build_wqe(
        &self,
        wqe: &mut SendWqe,
        send: &Checked<'_>,
        count: u32,
        psn: u32,
    ) -> Result<(), Error> {
        const USE_OWN_QKEY: u32 = 1 << 31;
        let SendRequest {
            address: to,
            options,
            immediate,
            ..
        } = send.request;
        let (virtual_lane, pkey) = self.lane_and_pkey(send.qp, to)?;
        let address = UdAddress {
            virtual_lane,
            service_level: to.service_level.get(),
            destination_lid: to.lid.0,
            // Otherwise the card adds the port's LID to the path bits.
            source_lid: if to.lid.0 == PERMISSIVE_LID {
                PERMISSIVE_LID
            } else {
                to.path_bits.into()
            },
            global: None,
            solicited_event: options.contains(SendOptions::SOLICITED),
            pkey,
            destination_qpn: to.qpn.get(),
            psn,
            qkey: if to.qkey.0 & USE_OWN_QKEY != 0 {
                send.qp.qkey()
            } else {
                to.qkey.0
            },
            source_qpn: send.qp.number().into(),
            immediate: options
                .contains(SendOptions::IMMEDIATE)
                .then_some(*immediate),
        };
        // Two copies of the code, so that the usual packet pays nothing for a GRH.
        match to.route {
            None => fill_wqe(wqe, send, &address, count),
            Some(route) => {
                let global = Some(self.with_source_gid(route));
                fill_wqe(wqe, send, &UdAddress { global, ..address }, count)
            }
        }
    }

    /// Checks that `qp` can send to `to`.
    #[inline(always)]
    pub fn lane_and_pkey(&self, qp: Qp, to: &Address) -> Result<(u8, u16), Error> {
        require(to.path_bits <= 0x7f, "the path bits are above 0x7f")?;
        require(
            to.route.is_none_or(|route| route.flow_label <= 0xf_ffff),
            "the flow label has more than 20 bits",
        )?;
        require(
            (qp == Qp::Smi) == (to.qpn == Qpn::SMI),
            "QP0 exchanges packets with QP0, and no other QP does",
        )?;
        let (lane, pkey_index) = match qp {
            Qp::Smi => (MANAGEMENT_VL, PkeyIndex(0)),
            Qp::Gsi => (self.link.lane(to.service_level.get()), to.pkey_index),
        };
        require(
            qp == Qp::Smi || lane != MANAGEMENT_VL,
            "the port maps this service level to VL15",
        )?;
        Ok((lane, self.link.pkey(pkey_index)?))
    }

    fn with_source_gid(&self, route: GlobalRoute) -> GlobalRoute {
        match route.source_gid {
            gid if gid == [0; 16] => GlobalRoute {
                source_gid: self.link.gid(),
                ..route
            },
            _ => route,
        }
    }

    /// A raw send's payload where it lies, if it is a whole MAD in one aligned segment, as nearly
    /// all are.
    #[inline(always)]
    pub(super) fn whole_mad(&self, send: &Checked<'_>) -> Option<&[AtomicU32; MAD_SIZE / 4]> {
        let (Payload::InBuffersOf(client), [segment]) = (send.payload, send.segments) else {
            return None;
        };
        let Found { memory, offset, .. } = self.buffers.find(client, segment)?;
        let is_whole = send.length == MAD_SIZE && offset.is_multiple_of(4);
        memory.words_from(offset).first_chunk().filter(|_| is_whole)
    }

    /// Copies the start of a send's payload, as much as `out` holds.
    pub(super) fn read_payload(&self, send: &Checked<'_>, out: &mut [u8]) {
        match send.payload {
            Payload::InBuffersOf(client) => self.buffers.gather(client, send.segments, out),
            Payload::Copied(mad) => out
                .iter_mut()
                .zip(&mad.0)
                .for_each(|(to, from)| *to = *from),
        }
    }

    #[inline]
    fn count(&mut self, adapter: &Adapter<P>, send: &Checked<'_>) {
        const THROUGH_THE_TID: usize = 16;
        let mut start = [[0; 4]; THROUGH_THE_TID / 4];
        if let Some(words) = self.whole_mad(send) {
            for (to, word) in start.iter_mut().zip(words) {
                *to = word.load(Relaxed).to_ne_bytes();
            }
        } else if send.length == MAD_SIZE {
            self.read_payload(send, start.as_flattened_mut());
        }
        let mad = Mad::padded(start.as_flattened());
        adapter
            .statistics
            .port(self.number)
            .count_mad(MadCounter::Sent, mad.class());
        if mad.base_version() == 1 && mad.expects_response() {
            self.open_requests.sent(mad.class(), mad.tid());
        }
    }
}

#[inline(always)]
fn fill_wqe(
    wqe: &mut SendWqe,
    send: &Checked<'_>,
    address: &UdAddress,
    count: u32,
) -> Result<(), Error> {
    let header = UdHeader::build(address, send.length)
        .map_err(|_| Error::Invalid("the payload is too long"))?;
    wqe.push_headers(&header.to_words(), header.packed_len());
    for segment in send.segments {
        wqe.push_data(segment.address, segment.length, segment.lkey);
    }
    let routing = Routing {
        vl15: send.qp == Qp::Smi,
        service_level: header.lrh.service_level,
        destination_lid: header.lrh.destination_lid,
        keep_source_lid: header.lrh.destination_lid == PERMISSIVE_LID,
        fence: send.request.options.contains(SendOptions::FENCE),
        loopback: send.request.options.contains(SendOptions::LOOPBACK),
    };
    wqe.finish(routing, header.bth.pad_count, count, SEND_ENTRIES);
    Ok(())
}
