//! The special QPs: their contexts and states.

use super::find;
use crate::{
    Card, Host, Opcode,
    be::{field, get32, get64, put16},
    command::limits,
    dma::{self, Buffer},
    icm::Kind,
    rule::Checked,
};

pub const CONTEXT_SIZE: usize = 248;
/// How far ahead the card may read a send ring, in bytes.
pub const PREFETCH: u32 = 2048;

const SERVICE_MLX: u32 = 7;
const PKEY_INDEX: usize = 0x1b;
const SCHEDULE_QUEUE: usize = 0x38;
const QKEY: usize = 0xa8;

/// A QP in the reset state is not in the map at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Init = 1,
    Rtr = 2,
    Rts = 3,
    SendError = 4,
    Error = 6,
}

/// One of the two rings of a QP.
pub struct WorkQueue {
    offset: u64,
    pub entries: u32,
    pub stride: u32,
    pub cqn: u32,
    /// How many WQEs the card has taken.
    pub taken: u32,
}

impl WorkQueue {
    fn new(sizes: u8, cqn: u32) -> Self {
        Self {
            offset: 0,
            entries: 1 << (sizes >> 3 & 0xf),
            stride: 16 << (sizes & 7),
            cqn,
            taken: 0,
        }
    }

    fn bytes(&self) -> u64 {
        u64::from(self.entries) * u64::from(self.stride)
    }
}

pub struct Qp {
    context: [u8; CONTEXT_SIZE],
    pub state: State,
    /// The port's index, from 0.
    pub port: usize,
    /// What packets call it: 0 or 1.
    pub special: u8,
    pub buffer: Buffer,
    pub send: WorkQueue,
    pub receive: WorkQueue,
    pub record: u64,
    /// The count of the first send entry whose stamps have not been checked.
    pub stamps_checked: u32,
    /// WQEs that were taken before a doorbell of their own could have come.
    pub taken_early: u32,
    pub stalled: bool,
    pub fail_next_send: Option<u8>,
}

impl Qp {
    pub fn query(&self) -> [u8; CONTEXT_SIZE] {
        let mut context = self.context;
        context[0] = context[0] & 0x0f | (self.state as u8) << 4;
        put16(&mut context, 0xb4, self.receive.taken as u16);
        put16(&mut context, 0xb6, self.send.taken as u16);
        context
    }

    pub fn address(&self, queue: &WorkQueue, count: u32) -> u64 {
        self.buffer
            .address(queue.offset + u64::from(count % queue.entries) * u64::from(queue.stride))
    }

    pub fn pd(&self) -> u32 {
        field(&self.context, 0x04, 23, 0)
    }

    pub fn uar(&self) -> u32 {
        field(&self.context, 0x0c, 23, 0)
    }

    pub fn qkey(&self) -> u32 {
        get32(&self.context, QKEY)
    }
}

impl Card {
    pub(crate) fn set_special_base(&mut self, base: u32) -> Checked {
        require!(
            self.chip.queues.qps.is_empty(),
            ObjectLifetime,
            "a special QP is not in the reset state"
        );
        if base != 0 {
            require!(
                base.is_multiple_of(8),
                CommandParameter,
                "base QPN {base:#x} is not a multiple of 8"
            );
            self.require_usable(Kind::Qp, base)?;
        }
        self.chip.queues.special_base = (base != 0).then_some(base);
        Ok(())
    }

    pub(crate) fn create_qp(
        &mut self,
        host: &mut dyn Host,
        number: u32,
        mailbox: &[u8],
    ) -> Checked {
        require!(
            !self.chip.queues.qps.contains_key(&number),
            QpState,
            "QP {number:#x} is not in the reset state"
        );
        self.require_new(Kind::Qp, number, false)?;
        let place = self
            .chip
            .queues
            .special_base
            .and_then(|base| number.checked_sub(base))
            .filter(|&place| place < 4);
        let place =
            place.ok_or_else(|| violation!(NotModelled, "QP {number:#x} is not a special QP"))?;
        let port = self.infiniband_port(place % 2 + 1)?;

        let context: [u8; CONTEXT_SIZE] = std::array::from_fn(|index| mailbox[8 + index]);
        let service = field(&context, 0, 19, 16);
        require!(service == SERVICE_MLX, QpContext, "service type {service}");
        let mut send = WorkQueue::new(context[0x0a], field(&context, 0x7c, 23, 0));
        let mut receive = WorkQueue::new(context[0x09], field(&context, 0x9c, 23, 0));
        let most = 1 << limits::LOG_WQES;
        let send_fits = (64..=1024).contains(&send.stride)
            && (PREFETCH / send.stride + 2..=most).contains(&send.entries);
        require!(
            send_fits,
            QpContext,
            "a send ring of {} entries of {} bytes",
            send.entries,
            send.stride
        );
        let receive_fits =
            receive.stride <= limits::RECEIVE_WQE_BYTES.into() && receive.entries <= most;
        require!(
            receive_fits,
            QpContext,
            "a receive ring of {} entries of {} bytes",
            receive.entries,
            receive.stride
        );
        if receive.stride > send.stride {
            send.offset = receive.bytes();
        } else {
            receive.offset = send.bytes();
        }
        for cqn in [send.cqn, receive.cqn] {
            find(&mut self.chip.queues.cqs, Kind::Cq, cqn)?;
        }
        let record = get64(&context, 0xa0);
        require!(
            record.is_multiple_of(4),
            DoorbellRecord,
            "the record of QP {number:#x} is at {record:#x}"
        );
        dma::read_word(host, "a QP's doorbell record", record)?;
        let first_offset = u64::from(field(&context, 0x90, 11, 6)) << 6;
        let buffer = self.chip.icm.buffer(
            host,
            &context[0xc8..],
            first_offset,
            send.bytes() + receive.bytes(),
            self.reserved_mtts(),
        )?;
        let mut qp = Qp {
            context,
            state: State::Init,
            port,
            special: (place / 2) as u8,
            buffer,
            send,
            receive,
            record,
            stamps_checked: 0,
            taken_early: 0,
            stalled: false,
            fail_next_send: None,
        };
        self.require_pd(qp.pd())?;
        self.require_queue_uar(qp.uar())?;
        (0..qp.send.entries).try_for_each(|count| qp.require_unused(host, count))?;
        qp.stamps_checked = qp.send.entries;
        self.chip.queues.qps.insert(number, qp);
        Ok(())
    }

    pub(super) fn live_qp(&mut self, number: u32) -> Checked<&mut Qp> {
        let qp = self.chip.queues.qps.get_mut(&number);
        qp.ok_or_else(|| violation!(QpState, "QP {number:#x} is in the reset state"))
    }

    pub(crate) fn modify_qp(&mut self, opcode: Opcode, number: u32, mailbox: &[u8]) -> Checked {
        let qp = self.live_qp(number)?;
        let (optional, given) = (get32(mailbox, 0), &mailbox[8..]);
        // The states, and the bytes of the context that the transition always takes.
        let (from, to, required): (_, _, &[_]) = match opcode {
            Opcode::INIT2INIT_QP => (State::Init, State::Init, &[]),
            Opcode::INIT2RTR_QP => (
                State::Init,
                State::Rtr,
                &[(0x08, 1), (0x1c, 1), (SCHEDULE_QUEUE, 1), (0x94, 4)],
            ),
            Opcode::RTR2RTS_QP => (State::Rtr, State::Rts, &[(0x70, 4), (0x78, 4)]),
            Opcode::RTS2RTS_QP => (State::Rts, State::Rts, &[]),
            _ => (State::SendError, State::Rts, &[]),
        };
        require!(
            qp.state == from,
            QpState,
            "QP {number:#x} is in {:?}",
            qp.state
        );
        if opcode == Opcode::INIT2RTR_QP {
            let (schedule, expected) = (
                given[SCHEDULE_QUEUE],
                [0x3f, 0x83][usize::from(qp.special)] | (qp.port as u8) << 6,
            );
            require!(
                schedule == expected,
                ScheduleQueue,
                "QP{} of port {} has {schedule:#04x}, not {expected:#04x}",
                qp.special,
                qp.port + 1
            );
        }
        let chosen = [(4, (PKEY_INDEX, 1)), (5, (QKEY, 4))]
            .into_iter()
            .filter(|(bit, _)| optional >> bit & 1 != 0);
        for (offset, length) in chosen
            .map(|(_, bytes)| bytes)
            .chain(required.iter().copied())
        {
            qp.context[offset..][..length].copy_from_slice(&given[offset..][..length]);
        }
        qp.state = to;
        Ok(())
    }

    pub(crate) fn reset_qp(&mut self, number: u32) -> Checked {
        self.require_usable(Kind::Qp, number)?;
        self.chip.queues.qps.remove(&number);
        Ok(())
    }

    /// Puts a QP in the error state, which completes everything posted as flushed.
    pub(crate) fn fail_qp(&mut self, host: &mut dyn Host, number: u32) -> Checked {
        self.live_qp(number)?.state = State::Error;
        let taken = self.take_sends(host, number)?;
        self.live_qp(number)?.taken_early += taken;
        self.flush_receives(host, number)
    }
}
