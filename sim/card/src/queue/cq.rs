//! Completion queues and their arming.

use super::{
    Context, context_of,
    eq::{COMPLETION, CQ_ERROR, event},
    find,
    ring::{COUNT_MASK, Entry, Ring},
};
use crate::{
    Card, Host,
    be::{bits, field, get64, put16, put32},
    dma,
    icm::Kind,
    rule::Checked,
};

const ARMED: u8 = 0x9;
const ARMED_FOR_SOLICITED: u8 = 0x6;
const FIRED: u8 = 0xa;
const OVERFLOWED: u8 = 9;
const WRITE_FAILED: u8 = 0xa;

const IS_SEND: u8 = 0x40;
const OPCODE_SEND: u8 = 0x0a;
const OPCODE_ERROR: u8 = 0x1e;

/// Fills what the card leaves undefined.
pub const JUNK: u8 = 0xa5;

/// Error syndromes.
pub mod syndrome {
    pub const LOCAL_LENGTH: u8 = 0x01;
    pub const LOCAL_QP_OPERATION: u8 = 0x02;
    pub const LOCAL_PROTECTION: u8 = 0x04;
    pub const FLUSHED: u8 = 0x05;
}

pub struct Cq {
    context: Context,
    pub ring: Ring,
    pub eqn: u32,
    pub record: u64,
    uar: u32,
    state: u8,
    status: u8,
    /// The sequence number that the next arming must carry.
    sequence: u32,
    /// The EQ's producer count just after this CQ's last event.
    last_event: Option<u32>,
    /// The producer counts just after the last notification and the last solicited completion.
    notified: u32,
    solicited: u32,
}

impl Cq {
    pub fn query(&self) -> Context {
        let mut context = self.context;
        self.ring.describe(&mut context, self.status, self.state);
        put32(&mut context, 0x20, self.notified & COUNT_MASK);
        put32(&mut context, 0x24, self.solicited & COUNT_MASK);
        context
    }
}

/// A completion in which only the QP and the WQE are defined so far.
pub fn completion(qpn: u32, wqe_count: u32) -> Entry {
    let mut entry = [JUNK; 32];
    put32(&mut entry, 0, qpn);
    put16(&mut entry, 0x18, wqe_count as u16);
    entry
}

pub fn send_completion(qpn: u32, wqe_count: u32) -> Entry {
    let mut entry = completion(qpn, wqe_count);
    entry[0x1f] = IS_SEND | OPCODE_SEND;
    entry
}

pub fn error_completion(qpn: u32, wqe_count: u32, send: bool, syndrome: u8) -> Entry {
    let mut entry = completion(qpn, wqe_count);
    entry[0x1a] = if syndrome == syndrome::FLUSHED {
        0xf9
    } else {
        0x50
    };
    entry[0x1b] = syndrome;
    entry[0x1f] = OPCODE_ERROR | if send { IS_SEND } else { 0 };
    entry
}

impl Card {
    pub(crate) fn create_cq(
        &mut self,
        host: &mut dyn Host,
        number: u32,
        mailbox: &[u8],
        preset: bool,
    ) -> Checked {
        self.require_new(Kind::Cq, number, self.chip.queues.cqs.contains_key(&number))?;
        let (uar, eqn, record) = (
            field(mailbox, 0x0c, 23, 0),
            field(mailbox, 0x14, 8, 0),
            get64(mailbox, 0x38),
        );
        self.require_queue_uar(uar)?;
        find(&mut self.chip.queues.eqs, Kind::Eq, eqn)?;
        require!(
            record.is_multiple_of(8),
            DoorbellRecord,
            "the record of CQ {number:#x} is at {record:#x}"
        );
        let consumed = dma::read_word(host, "a CQ's doorbell record", record)?;
        require!(
            consumed == 0,
            DoorbellRecord,
            "the record of new CQ {number:#x} holds {consumed:#x}"
        );
        let state = match field(mailbox, 0, 11, 8) as u8 {
            state @ (ARMED | ARMED_FOR_SOLICITED) => state,
            _ => FIRED,
        };
        let ring = self.create_ring(host, Kind::Cq, mailbox, preset)?;
        let context = context_of(mailbox);
        let cq = Cq {
            context,
            ring,
            eqn,
            record,
            uar,
            state,
            status: 0,
            sequence: 1,
            last_event: None,
            notified: 0,
            solicited: 0,
        };
        self.chip.queues.cqs.insert(number, cq);
        Ok(())
    }

    pub(crate) fn arm_cq(
        &mut self,
        host: &mut dyn Host,
        page: u32,
        request: u32,
        consumed: u32,
    ) -> Checked {
        let (sequence, command, number) = (
            bits(request, 29, 28),
            bits(request, 26, 24),
            bits(request, 23, 0),
        );
        let queues = &mut self.chip.queues;
        let cq = find(&mut queues.cqs, Kind::Cq, number)?;
        require!(
            page == cq.uar,
            UarPage,
            "CQ {number:#x} of UAR page {} was armed on page {page}",
            cq.uar
        );
        require!(
            matches!(command, 1 | 2),
            RegisterAccess,
            "arm command {command} for CQ {number:#x}"
        );
        let recorded = dma::read_word(host, "a CQ's doorbell record", cq.record + 4)?;
        let expected = request & !COUNT_MASK | consumed & COUNT_MASK;
        require!(
            recorded == expected,
            DoorbellRecord,
            "CQ {number:#x} was armed with {expected:#010x}, and its record holds {recorded:#010x}"
        );
        if sequence != cq.sequence {
            // The last event may have crossed this doorbell; that is what the number is for.
            let eq = find(&mut queues.eqs, Kind::Eq, cq.eqn)?;
            let unseen = cq.last_event.is_some_and(|count| {
                (1..=eq.ring.entries).contains(&(count.wrapping_sub(eq.ring.consumed) & COUNT_MASK))
            });
            let crossed = unseen && (sequence + 1) % 4 == cq.sequence;
            require!(
                crossed,
                ArmSequence,
                "CQ {number:#x} was armed with {sequence}, not {}",
                cq.sequence
            );
            return Ok(());
        }
        let waiting = cq.ring.ahead_of(consumed);
        require!(
            waiting <= cq.ring.entries,
            ConsumerCount,
            "CQ {number:#x} was armed at count {consumed:#x}"
        );
        cq.state = if command == 2 {
            ARMED
        } else {
            ARMED_FOR_SOLICITED
        };
        let missed = if command == 2 {
            waiting > 0
        } else {
            cq.ring.ahead_of(cq.solicited) < waiting
        };
        if missed {
            self.notify(host, number)
        } else {
            Ok(())
        }
    }

    /// Makes a CQ fail as if its ring could not be written.
    pub(crate) fn break_cq(&mut self, host: &mut dyn Host, number: u32) -> Checked {
        match self.chip.queues.cqs.get(&number) {
            Some(cq) if cq.status == 0 => self.fail_cq(host, number, WRITE_FAILED),
            _ => Ok(()),
        }
    }

    fn fail_cq(&mut self, host: &mut dyn Host, number: u32, status: u8) -> Checked {
        find(&mut self.chip.queues.cqs, Kind::Cq, number)?.status = status;
        let mut error = event(CQ_ERROR, number);
        error[0x0f] = if status == OVERFLOWED { 1 } else { 2 };
        self.announce(host, error)
    }

    pub(super) fn complete(
        &mut self,
        host: &mut dyn Host,
        number: u32,
        entry: Entry,
        solicited: bool,
    ) -> Checked {
        let cq = find(&mut self.chip.queues.cqs, Kind::Cq, number)?;
        if cq.status != 0 {
            return self.break_qp(host, field(&entry, 0, 23, 0));
        }
        cq.ring
            .consume_to(dma::read_word(host, "a CQ's doorbell record", cq.record)?)?;
        if cq.ring.is_full() {
            self.fail_cq(host, number, OVERFLOWED)?;
            return Err(violation!(
                Overflow,
                "CQ {number:#x} is full, by its doorbell record"
            ));
        }
        cq.ring.push(host, entry)?;
        let solicited = solicited || entry[0x1f] & 0x1f == OPCODE_ERROR;
        if solicited {
            cq.solicited = cq.ring.produced;
        }
        if cq.state == ARMED || cq.state == ARMED_FOR_SOLICITED && solicited {
            self.notify(host, number)
        } else {
            Ok(())
        }
    }

    fn notify(&mut self, host: &mut dyn Host, number: u32) -> Checked {
        let queues = &mut self.chip.queues;
        let cq = find(&mut queues.cqs, Kind::Cq, number)?;
        let eqn = cq.eqn;
        cq.state = FIRED;
        cq.sequence = (cq.sequence + 1) % 4;
        cq.notified = cq.ring.produced;
        cq.last_event = Some(
            find(&mut queues.eqs, Kind::Eq, eqn)?
                .next_count()
                .wrapping_add(1),
        );
        self.push_event(host, eqn, event(COMPLETION, number))
    }
}
