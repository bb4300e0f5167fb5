//! The contexts of memory regions, event queues, completion queues and queue pairs.

use ib_wire::{QKey, Qpn};

use crate::field::{Layout, Uint, byte, half, quad, word};
use crate::number::{Cqn, Eqn, MttIndex, Pdn, PortNumber, RingSize, SpecialQp};
use crate::registers::UAR_PAGE;
use crate::wqe::{RECEIVE_STRIDE, UNIT};

layout! {
    /// A memory protection table entry.
    Mpt[64] {
        STATUS: Uint<4> = word(0x00, 31, 28),
        MEMORY_IO: bool = word(0x00, 17, 17),
        ATOMIC: bool = word(0x00, 14, 14),
        REMOTE_WRITE: bool = word(0x00, 13, 13),
        REMOTE_READ: bool = word(0x00, 12, 12),
        LOCAL_WRITE: bool = word(0x00, 11, 11),
        LOCAL_READ: bool = word(0x00, 10, 10),
        PHYSICAL: bool = word(0x00, 9, 9),
        REGION: bool = word(0x00, 8, 8),
        KEY: u32 = word(0x08, 31, 0),
        INVALIDATION: Uint<2> = word(0x0c, 25, 24),
        PD: Pdn = word(0x0c, 23, 0),
        START: u64 = quad(0x10, 63, 0),
        LENGTH: u64 = quad(0x18, 63, 0),
        LENGTH_BIT_64: bool = word(0x28, 22, 22),
        MTT_OFFSET: Uint<40> = quad(0x2c, 39, 0),
        LOG_PAGE_SIZE: u32 = word(0x38, 31, 0),
    }
}

/// What a memory region covers. Either kind is for local access only: nothing is open to the fabric.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Coverage {
    /// All of memory, by bus address.
    AllMemory,
    /// The pages that translation entries list.
    Pages {
        /// The first of those entries.
        first: MttIndex,
        /// The address by which work requests know the first byte.
        start: u64,
        /// Bytes.
        length: u64,
    },
}

impl Mpt {
    /// A region of `pd`. `key` is the entry's index, under a tag.
    pub fn region(key: u32, pd: Pdn, coverage: Coverage) -> Self {
        const OWNED_BY_SOFTWARE: u64 = 0xf;
        let mut entry = Self::ZERO;
        entry
            .set(Self::STATUS, Uint::of::<OWNED_BY_SOFTWARE>())
            .set(Self::MEMORY_IO, true)
            .set(Self::LOCAL_WRITE, true)
            .set(Self::LOCAL_READ, true)
            .set(Self::REGION, true)
            .set(Self::KEY, key)
            .set(Self::INVALIDATION, Uint::of::<3>())
            .set(Self::PD, pd)
            .set(Self::LOG_PAGE_SIZE, crate::PAGE.ilog2());
        match coverage {
            Coverage::AllMemory => entry.set(Self::PHYSICAL, true).set(Self::LENGTH, u64::MAX),
            Coverage::Pages {
                first,
                start,
                length,
            } => entry
                .set(Self::MTT_OFFSET, first.byte_offset())
                .set(Self::START, start)
                .set(Self::LENGTH, length),
        };
        entry
    }
}

layout! {
    /// An event queue's context.
    EqContext[64] {
        STATUS: Uint<4> = word(0x00, 31, 28),
        STATE: Uint<4> = word(0x00, 11, 8),
        LOG_ENTRIES: Uint<5> = word(0x0c, 28, 24),
        VECTOR: Uint<10> = word(0x14, 9, 0),
        LOG_PAGE_SIZE: Uint<6> = word(0x18, 29, 24),
        MTT_OFFSET: Uint<40> = quad(0x18, 39, 0),
        CONSUMER: Uint<24> = word(0x28, 23, 0),
        PRODUCER: Uint<24> = word(0x2c, 23, 0),
    }
}

impl EqContext {
    /// An armed queue on interrupt vector 0.
    pub fn armed(size: RingSize, pages: MttIndex) -> Self {
        const ARMED: u64 = 9;
        let mut context = Self::ZERO;
        *context
            .set(Self::STATE, Uint::of::<ARMED>())
            .set(Self::LOG_ENTRIES, size.log2().widen())
            .set(Self::MTT_OFFSET, pages.byte_offset())
    }
}

/// Where the card finds a queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueMemory {
    /// Its first translation entry.
    pub pages: MttIndex,
    /// The bus address of its doorbell record.
    pub doorbell_record: u64,
}

layout! {
    /// A completion queue's context.
    CqContext[64] {
        STATUS: Uint<4> = word(0x00, 31, 28),
        STATE: Uint<4> = word(0x00, 11, 8),
        LOG_ENTRIES: Uint<5> = word(0x0c, 28, 24),
        UAR_PAGE: Uint<24> = word(0x0c, 23, 0),
        EQN: Eqn = word(0x14, 8, 0),
        LOG_PAGE_SIZE: Uint<6> = word(0x18, 29, 24),
        MTT_OFFSET: Uint<40> = quad(0x18, 39, 0),
        LAST_NOTIFIED: Uint<24> = word(0x20, 23, 0),
        CONSUMER: Uint<24> = word(0x28, 23, 0),
        PRODUCER: Uint<24> = word(0x2c, 23, 0),
        DOORBELL_RECORD: u64 = quad(0x38, 63, 0),
    }
}

impl CqContext {
    /// A queue that is not armed.
    pub fn new(size: RingSize, eqn: Eqn, memory: QueueMemory) -> Self {
        let mut context = Self::ZERO;
        *context
            .set(Self::LOG_ENTRIES, size.log2().widen())
            .set(Self::UAR_PAGE, Uint::of::<{ UAR_PAGE as u64 }>())
            .set(Self::EQN, eqn)
            .set(Self::MTT_OFFSET, memory.pages.byte_offset())
            .set(Self::DOORBELL_RECORD, memory.doorbell_record)
    }
}

layout! {
    /// The part of a queue pair's context that the MLX and UD transports use.
    QpContext[248] {
        STATE: Uint<4> = word(0x00, 31, 28),
        SERVICE_TYPE: Uint<4> = word(0x00, 19, 16),
        MIGRATION_STATE: Uint<2> = word(0x00, 12, 11),
        PD: Pdn = word(0x04, 23, 0),
        MTU: Uint<3> = byte(0x08, 7, 5),
        LOG_MAX_MESSAGE: Uint<5> = byte(0x08, 4, 0),
        LOG_RECEIVE_ENTRIES: Uint<4> = byte(0x09, 6, 3),
        LOG_RECEIVE_STRIDE: Uint<3> = byte(0x09, 2, 0),
        LOG_SEND_ENTRIES: Uint<4> = byte(0x0a, 6, 3),
        LOG_SEND_STRIDE: Uint<3> = byte(0x0a, 2, 0),
        UAR_PAGE: Uint<24> = word(0x0c, 23, 0),
        QPN: Qpn = word(0x10, 23, 0),
        PKEY_INDEX: Uint<7> = byte(0x1b, 6, 0),
        COUNTER_INDEX: u8 = byte(0x1c, 7, 0),
        SCHEDULE_QUEUE: u8 = byte(0x38, 7, 0),
        ACK_FREQUENCY: Uint<4> = word(0x70, 31, 28),
        SEND_PSN: Uint<24> = word(0x78, 23, 0),
        SEND_CQN: Cqn = word(0x7c, 23, 0),
        RECEIVE_PSN: Uint<24> = word(0x94, 23, 0),
        RECEIVE_CQN: Cqn = word(0x9c, 23, 0),
        DOORBELL_RECORD: u64 = quad(0xa0, 63, 0),
        QKEY: QKey = word(0xa8, 31, 0),
        RECEIVE_COUNTER: u16 = half(0xb4),
        SEND_COUNTER: u16 = half(0xb6),
        LOG_PAGE_SIZE: Uint<6> = word(0xc8, 29, 24),
        MTT_OFFSET: Uint<40> = quad(0xc8, 39, 0),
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

/// A step towards ready-to-send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transition {
    /// From here on the QP takes receive buffers.
    ResetToInit,
    /// From here on it receives.
    InitToReceive,
    /// From here on it sends.
    ReceiveToSend,
    /// Back to work after a failed send, with the receive side undisturbed.
    SendErrorToSend,
    /// It stays ready to send, with another Q_Key.
    NewQKey,
}

/// What kind of packets a queue pair carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    /// QP0 or QP1, for which software writes the headers.
    Mlx(SpecialQp),
    /// Unreliable datagrams.
    Datagram {
        /// The entry of the port's P_Key table that the QP uses.
        pkey_index: Uint<7>,
        /// The key that arriving packets must have.
        qkey: QKey,
    },
}

impl Transport {
    /// Bytes from one send WQE to the next.
    #[inline]
    pub const fn send_stride(self) -> usize {
        UNIT << self.log_send_units().get()
    }

    const fn log_send_units(self) -> Uint<3> {
        match self {
            Self::Mlx(_) => Uint::of::<4>(),
            Self::Datagram { .. } => Uint::of::<3>(),
        }
    }
}

/// All that a queue pair's context is made from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QpSetup {
    /// Its number.
    pub qpn: Qpn,
    /// Its port.
    pub port: PortNumber,
    /// Its kind.
    pub transport: Transport,
    /// The protection domain of its buffers.
    pub pd: Pdn,
    /// Where its sends complete.
    pub send_cq: Cqn,
    /// Where its receives complete.
    pub receive_cq: Cqn,
    /// The send ring, which comes first in memory because its stride is the larger.
    pub send_size: RingSize,
    /// The receive ring.
    pub receive_size: RingSize,
    /// Its rings, and the record that counts posted receives.
    pub memory: QueueMemory,
}

impl QpSetup {
    /// The context for one step. The values that the manual leaves open are Linux's.
    pub fn context(&self, transition: Transition) -> QpContext {
        const MIGRATED: u64 = 3;
        const MTU_4096: u64 = 5;
        const NO_COUNTER: u8 = 0xff;
        const {
            assert!(
                RECEIVE_STRIDE == UNIT,
                "the stride's logarithm is left at 0"
            )
        };

        let (service_type, log_max_message, pkey_index, qkey) = match self.transport {
            Transport::Mlx(qp) => (
                Uint::of::<7>(),
                Uint::of::<11>(),
                Uint::of::<0>(),
                qp.qkey(),
            ),
            Transport::Datagram { pkey_index, qkey } => {
                (Uint::of::<3>(), Uint::of::<13>(), pkey_index, qkey)
            }
        };
        let mut context = QpContext::ZERO;
        context
            .set(QpContext::SERVICE_TYPE, service_type)
            .set(QpContext::MIGRATION_STATE, Uint::of::<MIGRATED>())
            .set(QpContext::PD, self.pd)
            .set(QpContext::MTU, Uint::of::<MTU_4096>())
            .set(QpContext::LOG_MAX_MESSAGE, log_max_message)
            .set(QpContext::LOG_RECEIVE_ENTRIES, self.receive_size.log2())
            .set(QpContext::LOG_SEND_ENTRIES, self.send_size.log2())
            .set(QpContext::LOG_SEND_STRIDE, self.transport.log_send_units())
            .set(QpContext::UAR_PAGE, Uint::of::<{ UAR_PAGE as u64 }>())
            .set(QpContext::QPN, self.qpn)
            .set(QpContext::ACK_FREQUENCY, Uint::of::<8>())
            .set(QpContext::SEND_CQN, self.send_cq)
            .set(QpContext::RECEIVE_CQN, self.receive_cq)
            .set(QpContext::MTT_OFFSET, self.memory.pages.byte_offset());
        *match transition {
            Transition::ResetToInit => context
                .set(QpContext::STATE, Uint::of::<{ QpState::INIT.0 as u64 }>())
                .set(QpContext::PKEY_INDEX, pkey_index)
                .set(QpContext::QKEY, qkey)
                .set(QpContext::DOORBELL_RECORD, self.memory.doorbell_record),
            Transition::InitToReceive => context
                .set(
                    QpContext::STATE,
                    Uint::of::<{ QpState::READY_TO_RECEIVE.0 as u64 }>(),
                )
                .set(QpContext::SCHEDULE_QUEUE, self.schedule_queue())
                .set(QpContext::COUNTER_INDEX, NO_COUNTER),
            Transition::NewQKey => context
                .set(
                    QpContext::STATE,
                    Uint::of::<{ QpState::READY_TO_SEND.0 as u64 }>(),
                )
                .set(QpContext::QKEY, qkey),
            Transition::ReceiveToSend | Transition::SendErrorToSend => context.set(
                QpContext::STATE,
                Uint::of::<{ QpState::READY_TO_SEND.0 as u64 }>(),
            ),
        }
    }

    /// The context's only mention of the port.
    fn schedule_queue(&self) -> u8 {
        let queue = match self.transport {
            Transport::Mlx(SpecialQp::Smi) => 0x3f,
            _ => 0x83,
        };
        queue | u8::from(self.port == PortNumber::Two) << 6
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::number::Lkey;

    #[test]
    fn the_region_of_all_memory_has_the_flags_that_linux_gives_it() {
        let entry = Mpt::region(0x100, Pdn::new(4).unwrap(), Coverage::AllMemory);
        assert_eq!(
            entry.0[..16],
            [0xf0, 0x02, 0x0f, 0, 0, 0, 0, 0, 0, 0, 1, 0, 3, 0, 0, 4]
        );
        assert_eq!(Lkey::of_entry(0x100), Lkey(0x1_0000));
    }
}
