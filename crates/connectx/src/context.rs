//! The contexts of memory regions, event queues, completion queues and queue pairs.

use crate::command::Opcode;
use crate::field::word;
use crate::registers::UAR_PAGE;
use crate::wqe::{RECEIVE_STRIDE, SEND_STRIDE};

/// Bytes in an MPT entry, an EQ context or a CQ context.
pub const SMALL_CONTEXT_BYTES: usize = 64;
/// Bytes in a QP context.
pub const QP_CONTEXT_BYTES: usize = 248;
/// Where a QP context starts in its mailbox, after the mask of optional parameters.
pub const QP_CONTEXT_OFFSET: usize = 8;

layout! {
    /// A memory protection table entry.
    mpt {
        STATUS = word(0x00, 31, 28),
        MEMORY_IO = word(0x00, 17, 17),
        ATOMIC = word(0x00, 14, 14),
        REMOTE_WRITE = word(0x00, 13, 13),
        REMOTE_READ = word(0x00, 12, 12),
        LOCAL_WRITE = word(0x00, 11, 11),
        LOCAL_READ = word(0x00, 10, 10),
        PHYSICAL = word(0x00, 9, 9),
        REGION = word(0x00, 8, 8),
        KEY = word(0x08, 31, 0),
        INVALIDATION = word(0x0c, 25, 24),
        PD = word(0x0c, 23, 0),
        START = quad(0x10, 63, 0),
        LENGTH = quad(0x18, 63, 0),
        LENGTH_BIT_64 = word(0x28, 22, 22),
        MTT_OFFSET = quad(0x2c, 39, 0),
        LOG_PAGE_SIZE = word(0x38, 31, 0),
    }
}

layout! {
    /// An event queue's context.
    eq {
        STATUS = word(0x00, 31, 28),
        STATE = word(0x00, 11, 8),
        LOG_ENTRIES = word(0x0c, 28, 24),
        VECTOR = word(0x14, 9, 0),
        LOG_PAGE_SIZE = word(0x18, 29, 24),
        MTT_OFFSET = quad(0x18, 39, 0),
        CONSUMER = word(0x28, 23, 0),
        PRODUCER = word(0x2c, 23, 0),
    }
}

layout! {
    /// A completion queue's context.
    cq {
        STATUS = word(0x00, 31, 28),
        STATE = word(0x00, 11, 8),
        LOG_ENTRIES = word(0x0c, 28, 24),
        UAR_PAGE = word(0x0c, 23, 0),
        EQN = word(0x14, 8, 0),
        LOG_PAGE_SIZE = word(0x18, 29, 24),
        MTT_OFFSET = quad(0x18, 39, 0),
        LAST_NOTIFIED = word(0x20, 23, 0),
        CONSUMER = word(0x28, 23, 0),
        PRODUCER = word(0x2c, 23, 0),
        DOORBELL_RECORD = quad(0x38, 63, 0),
    }
}

layout! {
    /// The part of a queue pair's context that the MLX transport uses.
    qp {
        STATE = word(0x00, 31, 28),
        SERVICE_TYPE = word(0x00, 19, 16),
        MIGRATION_STATE = word(0x00, 12, 11),
        PD = word(0x04, 23, 0),
        MTU = byte(0x08, 7, 5),
        LOG_MAX_MESSAGE = byte(0x08, 4, 0),
        LOG_RECEIVE_ENTRIES = byte(0x09, 6, 3),
        LOG_RECEIVE_STRIDE = byte(0x09, 2, 0),
        LOG_SEND_ENTRIES = byte(0x0a, 6, 3),
        LOG_SEND_STRIDE = byte(0x0a, 2, 0),
        UAR_PAGE = word(0x0c, 23, 0),
        QPN = word(0x10, 23, 0),
        PKEY_INDEX = byte(0x1b, 6, 0),
        COUNTER_INDEX = byte(0x1c, 7, 0),
        SCHEDULE_QUEUE = byte(0x38, 7, 0),
        ACK_FREQUENCY = word(0x70, 31, 28),
        SEND_PSN = word(0x78, 23, 0),
        SEND_CQN = word(0x7c, 23, 0),
        RECEIVE_PSN = word(0x94, 23, 0),
        RECEIVE_CQN = word(0x9c, 23, 0),
        DOORBELL_RECORD = quad(0xa0, 63, 0),
        QKEY = word(0xa8, 31, 0),
        RECEIVE_COUNTER = half(0xb4),
        SEND_COUNTER = half(0xb6),
        LOG_PAGE_SIZE = word(0xc8, 29, 24),
        MTT_OFFSET = quad(0xc8, 39, 0),
    }
}

codes! {
    /// The state of a queue pair.
    QpState(u8) {
        RESET = 0 "reset",
        INIT = 1 "init",
        READY_TO_RECEIVE = 2 "ready to receive",
        READY_TO_SEND = 3 "ready to send",
        SEND_ERROR = 4 "send-queue error",
        DRAINED = 5 "drained",
        ERROR = 6 "error",
        DRAINING = 7 "draining",
    }
}

/// The key that work requests use for the protection entry with this index.
pub fn lkey(mpt_index: u32) -> u32 {
    mpt_index.rotate_left(8)
}

/// Describes all of memory, by bus address, for local access only: nothing is open to the fabric.
pub fn write_all_memory(context: &mut [u8], mpt_index: u32, pd: u32) {
    mpt::STATUS.set(context, 0xf_u8);
    for flag in [
        mpt::MEMORY_IO,
        mpt::LOCAL_WRITE,
        mpt::LOCAL_READ,
        mpt::PHYSICAL,
        mpt::REGION,
    ] {
        flag.set(context, true);
    }
    mpt::KEY.set(context, mpt_index);
    mpt::INVALIDATION.set(context, 3_u8);
    mpt::PD.set(context, pd);
    mpt::LENGTH.set(context, u64::MAX);
    mpt::LOG_PAGE_SIZE.set(context, crate::PAGE.ilog2());
}

/// Describes an armed event queue on interrupt vector 0.
pub fn write_event_queue(context: &mut [u8], entries: u32, mtt_offset: u64) {
    const ARMED: u8 = 9;
    eq::STATE.set(context, ARMED);
    eq::LOG_ENTRIES.set(context, entries.trailing_zeros());
    eq::MTT_OFFSET.set(context, mtt_offset);
}

/// Where the card finds a queue.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueMemory {
    /// The byte offset of its first translation entry.
    pub mtt_offset: u64,
    /// The bus address of its doorbell record.
    pub doorbell_record: u64,
}

/// Describes a completion queue that is not armed.
pub fn write_completion_queue(context: &mut [u8], entries: u32, eqn: u32, memory: QueueMemory) {
    cq::LOG_ENTRIES.set(context, entries.trailing_zeros());
    cq::UAR_PAGE.set(context, UAR_PAGE);
    cq::EQN.set(context, eqn);
    cq::MTT_OFFSET.set(context, memory.mtt_offset);
    cq::DOORBELL_RECORD.set(context, memory.doorbell_record);
}

/// The card's number for QP `number` (0 or 1) of `port` (1 or 2).
pub fn special_qpn(first_special_qp: u32, port: u8, number: u8) -> u32 {
    first_special_qp + 2 * u32::from(number) + u32::from(port.saturating_sub(1))
}

/// QP0 or QP1 of a port.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SpecialQp {
    /// 1 or 2.
    pub port: u8,
    /// 0 or 1.
    pub number: u8,
    /// See [`special_qpn`].
    pub qpn: u32,
    /// Its Q_Key.
    pub qkey: u32,
    /// The protection domain of its buffers.
    pub pd: u32,
    /// Where both its rings complete.
    pub cqn: u32,
    /// Entries in the send ring, which comes first in memory.
    pub send_entries: u32,
    /// Entries in the receive ring.
    pub receive_entries: u32,
    /// Its rings, and the record that counts posted receives.
    pub memory: QueueMemory,
}

impl SpecialQp {
    /// Fills the zeroed mailbox of a transition that ends in INIT, RTR or RTS.
    pub fn write_transition(&self, transition: Opcode, mailbox: &mut [u8]) {
        const MLX_TRANSPORT: u8 = 7;
        const MIGRATED: u8 = 3;
        const MTU_4096: u8 = 5;
        const NO_COUNTER: u8 = 0xff;
        const SETS_PKEY_INDEX_AND_QKEY: u8 = 0x30;
        if transition == Opcode::RST2INIT_QP {
            word(0, 31, 0).set(mailbox, SETS_PKEY_INDEX_AND_QKEY);
        }
        let context = mailbox.get_mut(QP_CONTEXT_OFFSET..).unwrap_or_default();
        let state = match transition {
            Opcode::RST2INIT_QP => {
                qp::QKEY.set(context, self.qkey);
                qp::DOORBELL_RECORD.set(context, self.memory.doorbell_record);
                QpState::INIT
            }
            Opcode::INIT2RTR_QP => {
                let queue: u8 = if self.number == 0 { 0x3f } else { 0x83 };
                qp::SCHEDULE_QUEUE.set(context, queue | u8::from(self.port == 2) << 6);
                qp::COUNTER_INDEX.set(context, NO_COUNTER);
                QpState::READY_TO_RECEIVE
            }
            _ => QpState::READY_TO_SEND,
        };
        qp::STATE.set(context, state.0);
        qp::SERVICE_TYPE.set(context, MLX_TRANSPORT);
        qp::MIGRATION_STATE.set(context, MIGRATED);
        qp::PD.set(context, self.pd);
        qp::MTU.set(context, MTU_4096);
        qp::LOG_MAX_MESSAGE.set(context, 11_u8);
        qp::LOG_RECEIVE_ENTRIES.set(context, self.receive_entries.trailing_zeros());
        qp::LOG_RECEIVE_STRIDE.set(context, (RECEIVE_STRIDE / 16).trailing_zeros());
        qp::LOG_SEND_ENTRIES.set(context, self.send_entries.trailing_zeros());
        qp::LOG_SEND_STRIDE.set(context, (SEND_STRIDE / 16).trailing_zeros());
        qp::UAR_PAGE.set(context, UAR_PAGE);
        qp::QPN.set(context, self.qpn);
        qp::ACK_FREQUENCY.set(context, 8_u8);
        qp::SEND_CQN.set(context, self.cqn);
        qp::RECEIVE_CQN.set(context, self.cqn);
        qp::MTT_OFFSET.set(context, self.memory.mtt_offset);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_region_of_all_memory_has_the_flags_that_linux_gives_it() {
        let mut context = [0; SMALL_CONTEXT_BYTES];
        write_all_memory(&mut context, 0x100, 4);
        assert_eq!(
            context[..16],
            [0xf0, 0x02, 0x0f, 0, 0, 0, 0, 0, 0, 0, 1, 0, 3, 0, 0, 4]
        );
        assert_eq!(lkey(0x100), 0x1_0000);
    }

    #[test]
    fn both_ports_qp0_come_before_their_qp1() {
        let numbers = [(1, 0), (2, 0), (1, 1), (2, 1)].map(|(port, qp)| special_qpn(64, port, qp));
        assert_eq!(numbers, [64, 65, 66, 67]);
    }
}
