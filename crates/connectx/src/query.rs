//! What the firmware says about itself and the card, checked before anything relies on it.

use core::fmt;
use core::ops::RangeInclusive;

use crate::command::Opcode;
use crate::field::{Field, byte, half, quad, word};
use crate::registers::{Bar, MAX_EQS, UAR_PAGE};

/// The most pages that the firmware may ask for in one area: 64 MiB.
pub const MAX_AREA_PAGES: u64 = 16384;

/// A value from the firmware that the driver cannot work with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{opcode} failed: {what} is {value:#x}")]
pub struct BadAnswer {
    /// The command that gave it.
    pub opcode: Opcode,
    /// What the value means.
    pub what: &'static str,
    /// The value.
    pub value: u64,
}

impl BadAnswer {
    /// Passes `value` if it is within `allowed`.
    pub fn check(
        opcode: Opcode,
        what: &'static str,
        value: u64,
        allowed: RangeInclusive<u64>,
    ) -> Result<u64, Self> {
        if allowed.contains(&value) {
            Ok(value)
        } else {
            Err(Self {
                opcode,
                what,
                value,
            })
        }
    }
}

struct Answer<'a>(Opcode, &'a [u8]);

impl Answer<'_> {
    fn within(
        &self,
        what: &'static str,
        field: Field,
        allowed: RangeInclusive<u64>,
    ) -> Result<u32, BadAnswer> {
        BadAnswer::check(self.0, what, field.get(self.1), allowed).map(|value| value as u32)
    }

    fn place(
        &self,
        what: &'static str,
        offset: usize,
        bar_code: usize,
    ) -> Result<Place, BadAnswer> {
        let bad = |value| BadAnswer {
            opcode: self.0,
            what,
            value,
        };
        let number = word(bar_code, 31, 30).get32(self.1) * 2;
        let bar = Bar::from_number(number).ok_or(bad(number.into()))?;
        let offset = quad(offset, 63, 0).get(self.1);
        if offset > u32::MAX.into() || !offset.is_multiple_of(4) {
            return Err(bad(offset));
        }
        Ok(Place {
            bar,
            offset: offset as usize,
        })
    }
}

/// A firmware version; all zero while unknown.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FirmwareVersion {
    /// The 2 of 2.11.500.
    pub major: u16,
    /// The 11.
    pub minor: u16,
    /// The 500.
    pub subminor: u16,
}

impl FirmwareVersion {
    /// Reads it from the answer to QUERY_FW.
    pub fn parse(mailbox: &[u8]) -> Self {
        Self {
            major: half(0x02).get16(mailbox),
            minor: half(0x06).get16(mailbox),
            subminor: half(0x04).get16(mailbox),
        }
    }
}

impl fmt::Display for FirmwareVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() {
            return f.write_str("unknown");
        }
        write!(f, "{}.{}.{}", self.major, self.minor, self.subminor)
    }
}

/// A register whose place the firmware chooses.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Which BAR.
    pub bar: Bar,
    /// Where in it.
    pub offset: usize,
}

/// The answer to QUERY_FW.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Firmware {
    /// Pages of host memory that the firmware runs in.
    pub pages: usize,
    /// The 64-bit register that lowers the interrupt line.
    pub interrupt_clear: Place,
    /// Where dying firmware leaves its last words.
    pub error_buffer: Place,
    /// The size of that buffer in 32-bit words.
    pub error_words: usize,
}

impl Firmware {
    /// Refuses any command interface but revision 3, whose port commands differ from 2's.
    pub fn parse(mailbox: &[u8]) -> Result<Self, BadAnswer> {
        let answer = Answer(Opcode::QUERY_FW, mailbox);
        answer.within("the interface revision", half(0x0a), 3..=3)?;
        Ok(Self {
            pages: answer.within("the firmware's page count", half(0x00), 1..=MAX_AREA_PAGES)?
                as usize,
            interrupt_clear: answer.place("the interrupt register's place", 0x20, 0x28)?,
            error_buffer: answer.place("the error buffer's place", 0x30, 0x3c)?,
            error_words: answer.within("the error buffer's size", word(0x38, 31, 0), 1..=1024)?
                as usize,
        })
    }
}

/// Bytes in one entry of each table in ICM.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct EntrySizes {
    pub rdmarc: u32,
    pub qpc: u32,
    pub auxc: u32,
    pub altc: u32,
    pub eqc: u32,
    pub cqc: u32,
    pub srqc: u32,
    pub cmpt: u32,
    pub mtt: u32,
    pub dmpt: u32,
}

/// The answer to QUERY_DEV_CAP. Each `first_` is the lowest number that firmware leaves free.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Capabilities {
    /// One or two.
    pub ports: u8,
    /// The first of the eight numbers set aside for the special QPs.
    pub first_special_qp: u32,
    /// Completion queues.
    pub first_cq: u32,
    /// Event queues; see [`Self::system_eqs`].
    pub first_eq: u32,
    /// Protection entries.
    pub first_mpt: u32,
    /// Translation entries.
    pub first_mtt: u32,
    /// Protection domains.
    pub first_pd: u32,
    /// If not 0, this many EQs are shared between functions, and QUERY_FUNC tells which are ours.
    pub system_eqs: u32,
    /// SENSE_PORT works.
    pub senses_ports: bool,
    /// The card can report changes that a subnet manager makes.
    pub management_events: bool,
    pub(crate) first_srq: u32,
    pub(crate) log_uar_pages: u32,
    pub(crate) max_icm_bytes: u64,
    pub(crate) entry: EntrySizes,
}

impl Capabilities {
    /// Also checks that the card can hold the driver's queues.
    pub fn parse(mailbox: &[u8]) -> Result<Self, BadAnswer> {
        let answer = Answer(Opcode::QUERY_DEV_CAP, mailbox);
        let reserved = |field: Field| 1_u32 << field.get32(mailbox);
        let size = |offset| answer.within("a table's entry size", half(offset), 1..=1024);
        answer.within("log2 of the smallest page", byte(0x4b, 7, 0), 0..=12)?;
        answer.within("log2 of the longest queue", byte(0x11, 7, 0), 8..=31)?;
        answer.within("log2 of the longest CQ", byte(0x19, 7, 0), 10..=31)?;
        answer.within(
            "the largest send WQE",
            half(0x52),
            crate::wqe::SEND_STRIDE as u64..=0xffff,
        )?;

        let system_eqs = word(0x24, 11, 0).get32(mailbox);
        // Older firmware gives a plain count, newer a logarithm; the larger is safe for both.
        let reserved_eqs = reserved(byte(0x1e, 3, 0)).max(byte(0x18, 7, 0).get32(mailbox));
        let first_eq = first_eq(reserved_eqs, byte(0x48, 7, 4).get32(mailbox));
        if system_eqs == 0 {
            let last = reserved(byte(0x1f, 3, 0)).min(MAX_EQS) - 1;
            BadAnswer::check(
                answer.0,
                "the first free EQ",
                first_eq.into(),
                0..=last.into(),
            )?;
        }
        let log_uar_pages =
            answer.within("log2 of the doorbell area", byte(0x49, 5, 0), 0..=20)? + 8;
        const {
            assert!(
                UAR_PAGE < 1 << 8,
                "the smallest doorbell area holds our page"
            )
        };

        Ok(Self {
            ports: answer.within("the number of ports", byte(0x37, 3, 0), 1..=2)? as u8,
            first_special_qp: reserved(byte(0x12, 3, 0)).next_multiple_of(8),
            first_srq: reserved(byte(0x14, 7, 4)),
            first_cq: reserved(byte(0x1a, 3, 0)),
            first_eq,
            // Index 1 would give the L_Key that means "no buffer".
            first_mpt: reserved(byte(0x22, 3, 0)).max(2),
            first_mtt: reserved(byte(0x20, 7, 4)),
            first_pd: byte(0x64, 7, 4).get32(mailbox),
            system_eqs,
            senses_ports: quad(0x40, 12, 12).is_set(mailbox),
            management_events: quad(0x40, 59, 59).is_set(mailbox),
            log_uar_pages,
            max_icm_bytes: quad(0xa0, 63, 0).get(mailbox),
            entry: EntrySizes {
                rdmarc: size(0x80)?,
                qpc: size(0x82)?,
                auxc: size(0x84)?,
                altc: size(0x86)?,
                eqc: size(0x88)?,
                cqc: size(0x8a)?,
                srqc: size(0x8c)?,
                cmpt: size(0x8e)?,
                mtt: answer.within("the MTT entry size", half(0x90), 8..=8)?,
                dmpt: size(0x92)?,
            },
        })
    }

    /// Takes this function's share of the system's event queues from the answer to QUERY_FUNC.
    pub fn adopt_function_eqs(&mut self, mailbox: &[u8]) -> Result<(), BadAnswer> {
        let first = first_eq(half(0x04).get32(mailbox), byte(0x0b, 3, 0).get32(mailbox));
        let end = half(0x06).get32(mailbox).min(self.system_eqs).min(MAX_EQS);
        if first >= end {
            return Err(BadAnswer {
                opcode: Opcode::QUERY_FUNC,
                what: "the first free EQ",
                value: first.into(),
            });
        }
        self.first_eq = first;
        Ok(())
    }
}

/// A reserved doorbell page takes the doorbells of four event queues with it.
fn first_eq(reserved_eqs: u32, reserved_uars: u32) -> u32 {
    reserved_eqs.max(4 * reserved_uars)
}

/// The answer to QUERY_PORT.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PortCapabilities {
    /// The port can be InfiniBand.
    pub infiniband: bool,
    /// The port can be Ethernet.
    pub ethernet: bool,
    /// The largest InfiniBand MTU, as a code.
    pub mtu: u8,
    /// Entries in the P_Key table.
    pub pkeys: usize,
}

impl PortCapabilities {
    /// Every value is usable.
    pub fn parse(mailbox: &[u8]) -> Self {
        Self {
            infiniband: byte(0x00, 0, 0).is_set(mailbox),
            ethernet: byte(0x00, 1, 1).is_set(mailbox),
            mtu: byte(0x01, 3, 0).get8(mailbox),
            pkeys: 1 << byte(0x07, 3, 0).get32(mailbox),
        }
    }
}

/// SENSE_PORT's result when the other end is Ethernet.
pub const SENSED_ETHERNET: u64 = 2;

/// The answer to QUERY_ADAPTER.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Board {
    /// The card's bit in the interrupt-clear register.
    pub interrupt_pin: u8,
    /// The PSID.
    pub id: [u8; 16],
}

impl Board {
    /// Puts the PSID's bytes, which come reversed in each word, in reading order.
    pub fn parse(mailbox: &[u8]) -> Self {
        let mut id = [0; 16];
        for (index, text) in id.as_chunks_mut().0.iter_mut().enumerate() {
            *text = word(0xf0 + 4 * index, 31, 0).get32(mailbox).to_le_bytes();
        }
        Self {
            interrupt_pin: byte(0x10, 7, 0).get8(mailbox),
            id,
        }
    }
}
