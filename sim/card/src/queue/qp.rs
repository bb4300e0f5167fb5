//! QPs, special and UD: their numbers, contexts and creation.

use super::{find, multicast::QPN_MASK};
use crate::{
    Card, Host,
    be::{field, get32, get64, put16, put32},
    command::limits,
    dma::{self, Buffer, span},
    icm::Kind,
    port::PKEYS,
    rule::Checked,
};

pub const CONTEXT_SIZE: usize = 248;
/// How far ahead the card may read a send ring, in bytes.
pub const PREFETCH: u32 = 2048;

const SERVICE_UD: u32 = 3;
const SERVICE_MLX: u32 = 7;
/// CONF_SPECIAL_QP sets aside this many numbers, and uses the first four.
const SPECIAL_BLOCK: u32 = 8;

/// Offsets in the context.
pub const MESSAGE_LIMITS: usize = 0x08;
pub const PKEY_INDEX: usize = 0x1b;
pub const SEND_PSN: usize = 0x78;
pub const QKEY: usize = 0xa8;

/// A QP in the reset state is not in the map at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Init = 1,
    Rtr = 2,
    Rts = 3,
    SendError = 4,
    Drained = 5,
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
    pub context: [u8; CONTEXT_SIZE],
    pub state: State,
    /// The port's index, from 0. A UD QP has none before RTR.
    pub port: usize,
    /// What packets call a special QP: 0 or 1.
    pub special: Option<u8>,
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

    pub fn pkey_index(&self) -> usize {
        self.context[PKEY_INDEX].into()
    }

    pub fn allows_reserved_lkey(&self) -> bool {
        self.context[0x0b] & 0x10 != 0
    }

    /// By its MTU and by its limit on messages.
    pub fn longest_message(&self) -> usize {
        let limits = self.context[MESSAGE_LIMITS];
        (128 << (limits >> 5)).min(1 << (limits & 0x1f))
    }

    /// That of the next packet.
    pub fn psn(&self) -> u32 {
        field(&self.context, SEND_PSN, 23, 0)
    }

    pub fn advance_psn(&mut self) {
        let next = (self.psn() + 1) & 0xff_ffff;
        put32(&mut self.context, SEND_PSN, next);
    }

    pub fn is_receiving(&self) -> bool {
        !matches!(self.state, State::Init | State::Error)
    }
}

impl Card {
    /// A number's low bits are its place in the tables. The rest is a tag that the driver chooses.
    fn qp_index(&self, number: u32) -> u32 {
        (u64::from(number) % self.chip.icm.layout.entries(Kind::Qp)) as u32
    }

    pub(super) fn require_qp_entries(&self, number: u32) -> Checked {
        require!(number < QPN_MASK, IndexRange, "QP {number:#x}");
        let index = self.qp_index(number);
        self.require_usable(Kind::Qp, index)?;
        self.chip
            .icm
            .require_entries(Kind::Qp, span(index.into(), 1))
    }

    pub(super) fn require_own_tag(&self, number: u32) -> Checked {
        let shares_entry =
            |&&other: &&u32| other != number && self.qp_index(other) == self.qp_index(number);
        match self.chip.queues.qps.keys().find(shares_entry) {
            Some(other) => Err(violation!(
                ObjectLifetime,
                "QP {number:#x} has the table entry of live QP {other:#x}"
            )),
            None => Ok(()),
        }
    }

    /// The place of a number's table entry in the block of special QPs.
    pub(super) fn special_place(&self, number: u32) -> Option<u32> {
        let place = self
            .qp_index(number)
            .checked_sub(self.chip.queues.special_base?);
        place.filter(|&place| place < SPECIAL_BLOCK)
    }

    pub(super) fn qps_in(&self, state: State) -> Vec<u32> {
        let qps = self.chip.queues.qps.iter();
        qps.filter_map(|(&number, qp)| (qp.state == state).then_some(number))
            .collect()
    }

    /// Checks a new QP's number against its service type, and gives its port and its kind.
    fn classify(&self, number: u32, context: &[u8]) -> Checked<(usize, Option<u8>)> {
        let (service, named) = (field(context, 0, 19, 16), field(context, 0x10, 23, 0));
        require!(
            named == 0 || named == number,
            QpContext,
            "the context of QP {number:#x} names QP {named:#x}"
        );
        let Some(place) = self.special_place(number) else {
            require!(
                service != SERVICE_MLX,
                QpContext,
                "QP {number:#x} is no special QP"
            );
            require!(service == SERVICE_UD, NotModelled, "service type {service}");
            require!(
                field(context, 0xac, 24, 24) == 0 && field(context, 0, 13, 13) == 0,
                NotModelled,
                "a QP with an SRQ or with receive-side scaling"
            );
            return Ok((0, None));
        };
        require!(
            place < 4 && number == self.qp_index(number),
            IndexRange,
            "QP {number:#x} lies in the block of the special QPs"
        );
        require!(service == SERVICE_MLX, QpContext, "service type {service}");
        Ok((
            self.infiniband_port(place % 2 + 1)?,
            Some((place / 2) as u8),
        ))
    }

    pub(crate) fn set_special_base(&mut self, base: u32) -> Checked {
        require!(
            self.chip.queues.qps.values().all(|qp| qp.special.is_none()),
            ObjectLifetime,
            "a special QP is not in the reset state"
        );
        if base != 0 {
            require!(
                base.is_multiple_of(SPECIAL_BLOCK),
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
        self.require_qp_entries(number)?;
        self.require_own_tag(number)?;
        let context: [u8; CONTEXT_SIZE] = std::array::from_fn(|index| mailbox[8 + index]);
        let (port, special) = self.classify(number, &context)?;
        require_pkey_index(&context)?;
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
        let posted = dma::read_word(host, "a QP's doorbell record", record)?;
        require!(
            posted == 0,
            DoorbellRecord,
            "the record of new QP {number:#x} holds {posted:#x}"
        );
        let first_offset = u64::from(field(&context, 0x90, 11, 6)) << 6;
        let buffer = self.ring_buffer(
            host,
            &context[0xc8..],
            first_offset,
            send.bytes() + receive.bytes(),
        )?;
        let mut qp = Qp {
            context,
            state: State::Init,
            port,
            special,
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
}

pub fn require_pkey_index(context: &[u8]) -> Checked {
    let index = context[PKEY_INDEX];
    require!(usize::from(index) < PKEYS, QpContext, "P_Key index {index}");
    Ok(())
}
