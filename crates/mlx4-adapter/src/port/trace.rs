//! Where packets enter the trace. With tracing off, each hook is one test.

use connectx::entry::{Syndrome, cqe, error_cqe};
use connectx::wqe::{GRH_BYTES, SendWqe};
use mlx4_trace::{Arrival, Direction, Failure, Origin, Post, Record, StatFlags, WorkRequest, text};

use super::Port;
use super::post::Checked;
use crate::{Adapter, Platform, Qp, Received};

#[inline]
fn flags_if_wanted<P: Platform>(adapter: &Adapter<P>, direction: Direction) -> Option<StatFlags> {
    adapter
        .platform
        .trace_flags()
        .filter(|flags| adapter.tracer.wants(*flags, direction))
}

impl<P: Platform> Port<P> {
    /// Before the card owns the WQE, so that `sync` shows a send that goes on to hang the machine.
    #[inline]
    pub(super) fn trace_send(&mut self, adapter: &Adapter<P>, send: &Checked<'_>, wqe: &SendWqe) {
        let flags = adapter.platform.trace_flags();
        if flags.is_some_and(|flags| adapter.tracer.is_on(flags)) {
            self.record_send(adapter, send, wqe);
        }
    }

    #[inline(never)]
    fn record_send(&mut self, adapter: &Adapter<P>, send: &Checked<'_>, wqe: &SendWqe) {
        let Some(flags) = flags_if_wanted(adapter, Direction::Send) else {
            return;
        };
        let request = WorkRequest {
            wr_id: send.request.id,
            wr_type: send.request.kind,
            send_opt: send.request.options.bits(),
            immediate_data: send.request.immediate,
        };
        let post = Post {
            origin: self.origin(adapter, flags, send.qp),
            request,
            wqe: wqe.as_padded(),
            wqe_len: wqe.as_bytes().len(),
        };
        let mad = self.whole_mad(send);
        match mad.and_then(|mad| adapter.tracer.push_post(&post, mad)) {
            Some(wake) => self.wakeups.trace |= wake,
            None => self.record_any_send(adapter, send, &post),
        }
    }

    #[inline(never)]
    fn record_any_send(&mut self, adapter: &Adapter<P>, send: &Checked<'_>, post: &Post<'_>) {
        let flags = post.origin.flags;
        let mut record = Record::posted(post);
        self.read_payload(send, record.payload_mut(send.length));
        self.push(adapter, flags, &mut record);
    }

    #[inline(never)]
    pub(super) fn trace_receive(
        &mut self,
        adapter: &Adapter<P>,
        received: &Received,
        grh: Option<&[u8; GRH_BYTES]>,
        length: usize,
    ) {
        let Some(flags) = flags_if_wanted(adapter, Direction::Receive) else {
            return;
        };
        let Received {
            qp,
            source,
            immediate,
            mad,
        } = received;
        let arrival = Arrival {
            source_lid: source.lid.0,
            source_qpn: source.qpn.get(),
            service_level: source.service_level.get(),
            path_bits: source.path_bits,
            pkey: self
                .link
                .pkey(source.pkey_index)
                .ok()
                .filter(|_| *qp == Qp::Gsi && immediate.is_none()),
            immediate: *immediate,
        };
        let payload = mad.0.get(..length).unwrap_or_default();
        let mut record = Record::receive(&self.origin(adapter, flags, *qp), &arrival, grh, payload);
        self.push(adapter, flags, &mut record);
    }

    #[inline(never)]
    pub(super) fn trace_failure(
        &mut self,
        adapter: &Adapter<P>,
        qp: Qp,
        entry: &[u8],
        syndrome: Syndrome,
    ) {
        let Some(flags) = flags_if_wanted(adapter, Direction::Send) else {
            return;
        };
        let (is_send, wqe_counter) = (cqe::IS_SEND.is_set(entry), cqe::WQE_COUNTER.get16(entry));
        let send = self
            .pair(qp)
            .filter(|_| is_send)
            .and_then(|pair| pair.pending_at(wqe_counter.into()));
        let failure = Failure {
            direction: if is_send {
                Direction::Send
            } else {
                Direction::Receive
            },
            wr_id: send.map_or(0, |send| send.id),
            wqe_counter,
            syndrome: syndrome.0,
            vendor_syndrome: error_cqe::VENDOR_SYNDROME.get8(entry),
        };
        let mut record = Record::failed(&self.origin(adapter, flags, qp), &failure);
        self.push(adapter, flags, &mut record);
    }

    #[inline]
    fn origin(&self, adapter: &Adapter<P>, flags: StatFlags, qp: Qp) -> Origin {
        let status = &self.link.status;
        Origin {
            flags,
            uptime_ns: adapter.platform.uptime().as_nanos() as u64,
            port: self.number,
            qp: qp.number(),
            real_qpn: status
                .qpns
                .get(usize::from(qp.number()))
                .copied()
                .unwrap_or_default(),
            lid: status.lid,
        }
    }

    #[inline]
    fn push(&mut self, adapter: &Adapter<P>, flags: StatFlags, record: &mut Record) {
        self.wakeups.trace |= adapter.tracer.push(record);
        if flags.prints_at_once() {
            text::print_sync(record, &mut |lines| adapter.platform.print(lines));
        }
    }
}
