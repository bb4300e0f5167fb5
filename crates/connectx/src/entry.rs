//! Entries of event and completion queues.

use core::fmt;

use ib_wire::{Lid, Qpn, ServiceLevel};

use crate::command::Status;
use crate::field::{Uint, byte, half, quad, word};
use crate::number::{Cqn, PortNumber};

/// Bytes in an entry of either queue.
pub const ENTRY_BYTES: usize = 32;
/// The owner bit in an entry's last word. A fresh ring has it set throughout.
pub const OWNER_BIT: u32 = 0x80;

layout! {
    /// An event queue entry. Which fields apply depends on the type.
    Eqe[ENTRY_BYTES] {
        TYPE: EventType = byte(0x01, 7, 0),
        SUBTYPE: u8 = byte(0x03, 7, 0),
        CQN: Cqn = word(0x04, 23, 0),
        QPN: Qpn = word(0x04, 23, 0),
        TOKEN: u16 = word(0x04, 15, 0),
        MANAGED_PORT: u8 = byte(0x07, 7, 0),
        CLIENT_REREGISTER: bool = word(0x0c, 3, 3),
        CHANGED_PORT: Uint<2> = word(0x0c, 29, 28),
        STATUS: Status = byte(0x0f, 7, 0),
        RESULT: u64 = quad(0x10, 63, 0),
    }
}

codes! {
    /// What an event is about.
    EventType(u8) {
        COMPLETION = 0x00 "completion",
        CQ_ERROR = 0x04 "CQ error",
        QP_FATAL = 0x05 "QP fatal error",
        DEVICE_FATAL = 0x08 "device fatal error",
        PORT_CHANGE = 0x09 "port change",
        COMMAND = 0x0a "command done",
        ECC = 0x0e "ECC error",
        EQ_OVERFLOW = 0x0f "EQ overflow",
        QP_INVALID_REQUEST = 0x10 "QP invalid request",
        QP_ACCESS_ERROR = 0x11 "QP access error",
        FIRMWARE_REQUEST = 0x1a "request of the firmware",
        FATAL_WARNING = 0x1b "overheating",
        PORT_MANAGEMENT = 0x1d "port management change",
    }
}

impl EventType {
    /// Its bit in the mask of MAP_EQ; 0 for a type that has none.
    pub fn mask(self) -> u64 {
        1_u64.checked_shl(self.0.into()).unwrap_or(0)
    }
}

impl fmt::Display for EventType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:#04x} ({})", self.0, self.name())
    }
}

/// What an event says, unless it is the end of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Event {
    /// An armed completion queue has a new entry.
    Completion(Cqn),
    /// The card has given up on a completion queue.
    CqError(Cqn),
    /// A queue pair is in the error state.
    QpError(Qpn),
    /// Something about a port has changed.
    Port(PortNumber, PortChange),
    /// The firmware wants something; GET_OP_REQ says what.
    FirmwareRequest,
    /// Events were lost for want of room.
    Overflow,
    /// Any other, or one that names a port that no card has.
    Other,
}

/// What has changed about a port.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PortChange {
    /// The link went down. It may be up again by now.
    LinkDown,
    /// Something in PortInfo.
    Info,
    /// PortInfo, and the subnet manager asks clients to register again.
    Reregister,
    /// The GUID, P_Key or SL-to-VL table.
    Tables,
}

impl Eqe {
    /// What the entry says.
    pub fn event(&self) -> Event {
        const LINK_DOWN: u8 = 1;
        const PORT_INFO_CHANGED: u8 = 0x15;
        let about = |port, change| {
            PortNumber::new(port).map_or(Event::Other, |port| Event::Port(port, change))
        };
        let (changed, managed) = (
            self.get(Self::CHANGED_PORT).byte(),
            self.get(Self::MANAGED_PORT),
        );
        match (self.get(Self::TYPE), self.get(Self::SUBTYPE)) {
            (EventType::COMPLETION, _) => Event::Completion(self.get(Self::CQN)),
            (EventType::CQ_ERROR, _) => Event::CqError(self.get(Self::CQN)),
            (
                EventType::QP_FATAL | EventType::QP_INVALID_REQUEST | EventType::QP_ACCESS_ERROR,
                _,
            ) => Event::QpError(self.get(Self::QPN)),
            (EventType::PORT_CHANGE, LINK_DOWN) => about(changed, PortChange::LinkDown),
            (EventType::PORT_CHANGE, _) => about(changed, PortChange::Info),
            (EventType::PORT_MANAGEMENT, PORT_INFO_CHANGED)
                if self.get(Self::CLIENT_REREGISTER) =>
            {
                about(managed, PortChange::Reregister)
            }
            (EventType::PORT_MANAGEMENT, PORT_INFO_CHANGED) => about(managed, PortChange::Info),
            (EventType::PORT_MANAGEMENT, _) => about(managed, PortChange::Tables),
            (EventType::FIRMWARE_REQUEST, _) => Event::FirmwareRequest,
            (EventType::EQ_OVERFLOW, _) => Event::Overflow,
            _ => Event::Other,
        }
    }
}

layout! {
    /// A completion, with the fields that every one has.
    Cqe[ENTRY_BYTES] {
        QPN: Qpn = word(0x00, 23, 0),
        WQE_COUNTER: u16 = half(0x18),
        OWNER: bool = byte(0x1f, 7, 7),
        IS_SEND: bool = byte(0x1f, 6, 6),
        OPCODE: Uint<5> = byte(0x1f, 4, 0),
    }
}

layout! {
    /// The completion of a successful receive. Only QP1 gets a P_Key index, and immediate data
    /// displaces it.
    ReceiveCqe[ENTRY_BYTES] {
        IMMEDIATE: u32 = word(0x04, 31, 0),
        PKEY_INDEX: Uint<7> = word(0x04, 6, 0),
        HAS_GRH: bool = word(0x08, 31, 31),
        PATH_BITS: Uint<7> = word(0x08, 30, 24),
        SOURCE_QPN: Qpn = word(0x08, 23, 0),
        SERVICE_LEVEL: ServiceLevel = word(0x0c, 31, 28),
        SOURCE_LID: Lid = word(0x0c, 15, 0),
        BYTE_COUNT: u32 = word(0x14, 31, 0),
    }
}

layout! {
    /// The completion of a request that failed.
    ErrorCqe[ENTRY_BYTES] {
        VENDOR_SYNDROME: u8 = byte(0x1a, 7, 0),
        SYNDROME: Syndrome = byte(0x1b, 7, 0),
    }
}

/// How a work request ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// A send succeeded.
    Sent,
    /// A packet arrived.
    Received(ReceiveCqe),
    /// A send or a receive failed.
    Failed(ErrorCqe),
}

impl Cqe {
    /// How the request ended, with the fields that go with that.
    #[inline]
    pub fn outcome(&self) -> Outcome {
        const ERROR: u32 = 0x1e;
        match (self.get(Self::OPCODE).get(), self.get(Self::IS_SEND)) {
            (ERROR, _) => Outcome::Failed(ErrorCqe(self.0)),
            (_, true) => Outcome::Sent,
            (_, false) => Outcome::Received(ReceiveCqe(self.0)),
        }
    }
}

impl ReceiveCqe {
    /// The packet's immediate data, if it had any.
    #[inline]
    pub fn immediate(&self) -> Option<u32> {
        const WITH_IMMEDIATE: u32 = 0x02;
        (Cqe(self.0).get(Cqe::OPCODE).get() == WITH_IMMEDIATE).then(|| self.get(Self::IMMEDIATE))
    }
}

codes! {
    /// Why a work request failed.
    Syndrome(u8) {
        LOCAL_LENGTH = 0x01 "local length error",
        LOCAL_OPERATION = 0x02 "local QP operation error",
        LOCAL_PROTECTION = 0x04 "local protection error",
        FLUSHED = 0x05 "flushed",
        WINDOW_BIND = 0x06 "window bind error",
        BAD_RESPONSE = 0x10 "bad response",
        LOCAL_ACCESS = 0x11 "local access error",
        REMOTE_INVALID_REQUEST = 0x12 "remote invalid request",
        REMOTE_ACCESS = 0x13 "remote access error",
        REMOTE_OPERATION = 0x14 "remote operation error",
        RETRIES_EXHAUSTED = 0x15 "retries exhausted",
        RNR_RETRIES_EXHAUSTED = 0x16 "RNR retries exhausted",
        REMOTE_ABORT = 0x22 "remote abort",
    }
}
