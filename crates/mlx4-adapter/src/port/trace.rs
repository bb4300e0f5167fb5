//! Where packets enter the trace.

use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use connectx::entry::{Cqe, ErrorCqe};
use connectx::number::{PerQp, PortNumber, SpecialQp};
use connectx::wqe::{GRH_BYTES, SendWqe};
use ib_mad::service::Address;
use ib_mad::{Direction, MAD_SIZE, Mad};
use mlx4_hca::platform::Platform;
use mlx4_trace::{Arrival, Failure, Origin, Post, Pushed, Record, WorkRequest, text};

use super::link::Link;
use crate::monitor::Monitor;

/// The payload of a send.
#[derive(Clone, Copy)]
pub struct Payload<'a> {
    pub words: &'a [AtomicU32; MAD_SIZE / 4],
    pub length: usize,
    /// Where the card finds `words`, unless they are a copy.
    pub bus_address: Option<u64>,
}

/// A packet that arrived.
pub struct Received {
    pub qp: SpecialQp,
    pub source: Address,
    pub immediate: Option<u32>,
    pub grh: Option<[u8; GRH_BYTES]>,
    pub mad: Mad,
}

/// The trace, as one QP records to it.
pub struct QpTracer<'a, P> {
    pub monitor: &'a Monitor<P>,
    pub link: &'a Link,
    pub port: PortNumber,
    pub qp: SpecialQp,
}

impl<P> Clone for QpTracer<'_, P> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<P> Copy for QpTracer<'_, P> {}

impl<P: Platform> QpTracer<'_, P> {
    #[inline(never)]
    pub fn sent(self, request: &WorkRequest, wqe: &SendWqe, payload: Payload<'_>) {
        let Some(origin) = self.origin(Direction::Send) else {
            return;
        };
        let post = Post {
            origin,
            request: *request,
            wqe: wqe.padded(),
            wqe_len: wqe.length(),
        };
        let pushed = match payload.length {
            MAD_SIZE => self.monitor.tracer.push_post(&post, payload.words),
            _ => Pushed::Declined,
        };
        match pushed {
            Pushed::ForReaders => self.monitor.wake_readers(),
            Pushed::Quietly => {}
            Pushed::Declined => self.record_any_send(&post, payload),
        }
        // The ring is too large to stay in the cache, and a post would wait for its next cell.
        if let Some(cell) = self.monitor.tracer.next_cell() {
            kmdf::prefetch(cell);
        }
    }

    #[inline(never)]
    pub fn received(self, received: &Received, length: usize) {
        let Some(origin) = self.origin(Direction::Receive) else {
            return;
        };
        let Received {
            qp,
            source,
            immediate,
            grh,
            mad,
        } = received;
        let arrival = Arrival {
            source_lid: source.lid.0,
            source_qpn: source.qpn.get(),
            service_level: source.service_level.get(),
            path_bits: source.path_bits,
            // The card gives no P_Key index on QP0, or beside immediate data.
            pkey: (self.link.pkey(source.pkey_index).ok())
                .filter(|_| *qp == SpecialQp::Gsi && immediate.is_none()),
            immediate: *immediate,
        };
        let payload = mad.0.get(..length).unwrap_or(&mad.0);
        self.push(&mut Record::receive(
            &origin,
            &arrival,
            grh.as_ref(),
            payload,
        ));
    }

    #[inline(never)]
    pub fn failed(self, entry: &Cqe, error: &ErrorCqe, wr_id: u64) {
        let Some(origin) = self.origin(Direction::Send) else {
            return;
        };
        let failure = Failure {
            direction: if entry.get(Cqe::IS_SEND) {
                Direction::Send
            } else {
                Direction::Receive
            },
            wr_id,
            wqe_counter: entry.get(Cqe::WQE_COUNTER),
            syndrome: error.get(ErrorCqe::SYNDROME).0,
            vendor_syndrome: error.get(ErrorCqe::VENDOR_SYNDROME),
        };
        self.push(&mut Record::failed(&origin, &failure));
    }

    #[inline(never)]
    fn record_any_send(self, post: &Post<'_>, payload: Payload<'_>) {
        let mut record = Record::posted(post);
        let bytes = payload
            .words
            .iter()
            .flat_map(|word| word.load(Relaxed).to_ne_bytes());
        record
            .payload_mut(payload.length)
            .iter_mut()
            .zip(bytes)
            .for_each(|(to, from)| *to = from);
        self.push(&mut record);
    }

    /// The start of a record, if one is wanted.
    #[inline(always)]
    fn origin(self, direction: Direction) -> Option<Origin> {
        let (flags, status) = (self.monitor.flags(), &self.link.status);
        self.monitor.tracer.wants(flags, direction).then(|| Origin {
            flags,
            uptime_ns: self.monitor.now().as_nanos() as u64,
            port: self.port.get(),
            qp: self.qp.get(),
            real_qpn: PerQp(status.qpns)[self.qp],
            lid: status.lid,
        })
    }

    fn push(self, record: &mut Record) {
        if self.monitor.tracer.push(record) {
            self.monitor.wake_readers();
        }
        if record.origin().flags.prints_at_once() {
            text::print_sync(record, &mut |lines| self.monitor.sink.print(lines));
        }
    }
}
