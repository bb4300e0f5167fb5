//! Entries of event and completion queues.

use core::fmt;

/// Bytes in an entry of either queue.
pub const ENTRY_BYTES: usize = 32;
/// Where the word that holds the owner bit lies in an entry.
pub const OWNER_WORD: usize = 0x1c;
/// The owner bit in that word. A fresh ring has it set throughout.
pub const OWNER_BIT: u32 = 0x80;

/// Whether the card has written the entry that free-running `count` selects in a ring of `entries`.
pub fn is_written(owner_word: u32, count: u32, entries: u32) -> bool {
    (owner_word & OWNER_BIT != 0) == (count & entries != 0)
}

layout! {
    /// An event queue entry. Which fields apply depends on the type.
    eqe {
        TYPE = byte(0x01, 7, 0),
        SUBTYPE = byte(0x03, 7, 0),
        OBJECT = word(0x04, 23, 0),
        TOKEN = word(0x04, 15, 0),
        MANAGED_PORT = byte(0x07, 7, 0),
        CHANGED_PORT = word(0x0c, 29, 28),
        STATUS = byte(0x0f, 7, 0),
        RESULT = quad(0x10, 63, 0),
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
        FATAL_WARNING = 0x1b "overheating",
        PORT_MANAGEMENT = 0x1d "port management change",
    }
}

/// The subtype of a port management change that concerns PortInfo and no table.
pub const PORT_INFO_CHANGED: u8 = 0x15;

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

layout! {
    /// The fields that every completion has.
    cqe {
        QPN = word(0x00, 23, 0),
        WQE_COUNTER = half(0x18),
        OWNER = byte(0x1f, 7, 7),
        IS_SEND = byte(0x1f, 6, 6),
        OPCODE = byte(0x1f, 4, 0),
    }
}

layout! {
    /// The further fields of a successful receive. Immediate data displaces the P_Key index.
    receive_cqe {
        IMMEDIATE = word(0x04, 31, 0),
        PKEY_INDEX = word(0x04, 6, 0),
        HAS_GRH = word(0x08, 31, 31),
        PATH_BITS = word(0x08, 30, 24),
        SOURCE_QPN = word(0x08, 23, 0),
        SERVICE_LEVEL = word(0x0c, 31, 28),
        SOURCE_LID = word(0x0c, 15, 0),
        BYTE_COUNT = word(0x14, 31, 0),
    }
}

layout! {
    /// The further fields of a failed completion.
    error_cqe {
        VENDOR_SYNDROME = byte(0x1a, 7, 0),
        SYNDROME = byte(0x1b, 7, 0),
    }
}

/// The opcode of a receive that carried immediate data.
pub const RECEIVE_WITH_IMMEDIATE: u8 = 0x02;
/// The opcode of a failed completion.
pub const ERROR_OPCODE: u8 = 0x1e;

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

impl Syndrome {
    /// The syndrome of a completion, if it failed.
    pub fn of(completion: &[u8]) -> Option<Self> {
        (cqe::OPCODE.get8(completion) == ERROR_OPCODE)
            .then(|| Self(error_cqe::SYNDROME.get8(completion)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_owner_bit_is_the_parity_of_the_lap_also_where_the_count_wraps() {
        for (count, owner) in [
            (0, 0),
            (255, 0),
            (256, 0x80),
            (512, 0),
            (1 << 24, 0),
            (u32::MAX, 0x80),
        ] {
            assert!(is_written(owner, count, 256));
            assert!(!is_written(owner ^ 0x80, count, 256));
        }
    }
}
