//! What the firmware says about itself and the card, checked before anything relies on it.

use core::fmt;
use core::ops::RangeInclusive;

use ib_wire::Qpn;

use crate::command::Opcode;
use crate::field::{Uint, Value, byte, half, quad, word};
use crate::number::{Eqn, PortNumber};
use crate::registers::{Bar, Register, UAR_PAGE};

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
        value: impl Value,
        allowed: RangeInclusive<u64>,
    ) -> Result<u64, Self> {
        let value = value.to_bits();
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

impl fmt::Display for FirmwareVersion {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if *self == Self::default() {
            return f.write_str("unknown");
        }
        write!(f, "{}.{}.{}", self.major, self.minor, self.subminor)
    }
}

layout! {
    /// The answer to QUERY_FW.
    FirmwareAnswer[0x40] {
        PAGES: u16 = half(0x00),
        MAJOR: u16 = half(0x02),
        SUBMINOR: u16 = half(0x04),
        MINOR: u16 = half(0x06),
        INTERFACE_REVISION: u16 = half(0x0a),
        CLEAR_OFFSET: u64 = quad(0x20, 63, 0),
        CLEAR_BAR: Uint<2> = word(0x28, 31, 30),
        ERROR_OFFSET: u64 = quad(0x30, 63, 0),
        ERROR_WORDS: u32 = word(0x38, 31, 0),
        ERROR_BAR: Uint<2> = word(0x3c, 31, 30),
    }
}

/// What the firmware needs, and where its registers are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Firmware {
    /// Pages of host memory that the firmware runs in.
    pub pages: usize,
    /// The 64-bit register that lowers the interrupt line.
    pub interrupt_clear: Register,
    /// Where the firmware describes a fatal error.
    pub error_buffer: Register,
    /// The size of that buffer in 32-bit words.
    pub error_words: usize,
}

impl FirmwareAnswer {
    /// The version, which is worth having even if the rest is refused.
    pub fn version(&self) -> FirmwareVersion {
        FirmwareVersion {
            major: self.get(Self::MAJOR),
            minor: self.get(Self::MINOR),
            subminor: self.get(Self::SUBMINOR),
        }
    }

    /// Refuses any command interface but revision 3, whose port commands differ from 2's.
    pub fn parse(&self) -> Result<Firmware, BadAnswer> {
        let opcode = Opcode::QUERY_FW;
        let register = |what, bar: Uint<2>, offset: u64| {
            let bad = |value| BadAnswer {
                opcode,
                what,
                value,
            };
            let bar = Bar::from_number(bar.get() * 2).ok_or(bad((bar.get() * 2).into()))?;
            let is_usable = offset <= u32::MAX.into() && offset.is_multiple_of(4);
            is_usable
                .then_some(bar.at(offset as usize))
                .ok_or(bad(offset))
        };
        BadAnswer::check(
            opcode,
            "the interface revision",
            self.get(Self::INTERFACE_REVISION),
            3..=3,
        )?;
        Ok(Firmware {
            pages: BadAnswer::check(
                opcode,
                "the firmware's page count",
                self.get(Self::PAGES),
                1..=MAX_AREA_PAGES,
            )? as usize,
            interrupt_clear: register(
                "the interrupt register's place",
                self.get(Self::CLEAR_BAR),
                self.get(Self::CLEAR_OFFSET),
            )?,
            error_buffer: register(
                "the error buffer's place",
                self.get(Self::ERROR_BAR),
                self.get(Self::ERROR_OFFSET),
            )?,
            error_words: BadAnswer::check(
                opcode,
                "the error buffer's size",
                self.get(Self::ERROR_WORDS),
                1..=1024,
            )? as usize,
        })
    }
}

layout! {
    /// The answer to QUERY_DEV_CAP.
    DeviceAnswer[256] {
        LOG_MAX_QUEUE: u8 = byte(0x11, 7, 0),
        LOG_RESERVED_QPS: Uint<4> = byte(0x12, 3, 0),
        LOG_RESERVED_SRQS: Uint<4> = byte(0x14, 7, 4),
        RESERVED_EQS: u8 = byte(0x18, 7, 0),
        LOG_MAX_CQ: u8 = byte(0x19, 7, 0),
        LOG_RESERVED_CQS: Uint<4> = byte(0x1a, 3, 0),
        LOG_RESERVED_EQS: Uint<4> = byte(0x1e, 3, 0),
        LOG_MAX_EQS: Uint<4> = byte(0x1f, 3, 0),
        LOG_RESERVED_MTTS: Uint<4> = byte(0x20, 7, 4),
        LOG_RESERVED_MPTS: Uint<4> = byte(0x22, 3, 0),
        SYSTEM_EQS: Uint<12> = word(0x24, 11, 0),
        PORTS: Uint<4> = byte(0x37, 3, 0),
        STATIC_RATES: u16 = half(0x3c),
        PORT_MANAGEMENT_EVENTS: bool = quad(0x40, 59, 59),
        SENSE_SUPPORT: bool = quad(0x40, 55, 55),
        MULTICAST_STEERING: bool = quad(0x40, 42, 42),
        UNICAST_STEERING: bool = quad(0x40, 41, 41),
        DUAL_PROTOCOL: bool = quad(0x40, 12, 12),
        RESERVED_UARS: Uint<4> = byte(0x48, 7, 4),
        LOG_UAR_MEBIBYTES: Uint<6> = byte(0x49, 5, 0),
        LOG_MIN_PAGE: u8 = byte(0x4b, 7, 0),
        MAX_SEND_WQE: u16 = half(0x52),
        RESERVED_PDS: Uint<4> = byte(0x64, 7, 4),
        RDMARC_BYTES: u16 = half(0x80),
        QPC_BYTES: u16 = half(0x82),
        AUXC_BYTES: u16 = half(0x84),
        ALTC_BYTES: u16 = half(0x86),
        EQC_BYTES: u16 = half(0x88),
        CQC_BYTES: u16 = half(0x8a),
        SRQC_BYTES: u16 = half(0x8c),
        CMPT_BYTES: u16 = half(0x8e),
        MTT_BYTES: u16 = half(0x90),
        DMPT_BYTES: u16 = half(0x92),
        MAX_ICM_BYTES: u64 = quad(0xa0, 63, 0),
        MAD_DEMUX: bool = word(0xb0, 0, 0),
    }
}

layout! {
    /// The answer to QUERY_FUNC.
    FunctionAnswer[16] {
        RESERVED_EQS: u16 = half(0x04),
        MAX_EQS: u16 = half(0x06),
        RESERVED_UARS: Uint<4> = byte(0x0b, 3, 0),
    }
}

/// Bytes in one entry of each table in ICM.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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

/// What the card can do. Each `first_` is the lowest number that the firmware leaves free.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Capabilities {
    /// The highest port.
    pub last_port: PortNumber,
    /// The first of the eight numbers set aside for the special QPs.
    pub first_special_qp: Qpn,
    /// Completion queues.
    pub first_cq: u32,
    /// Event queues; see [`Self::system_eqs`].
    pub first_eq: Eqn,
    /// Protection entries.
    pub first_mpt: u32,
    /// Translation entries.
    pub first_mtt: u32,
    /// Protection domains.
    pub first_pd: u32,
    /// This many EQs are shared between functions, and QUERY_FUNC tells which are ours.
    pub system_eqs: Option<Uint<12>>,
    /// The two ports can have different link layers, without which sensing is no use.
    pub dual_protocol: bool,
    /// The firmware says that SENSE_PORT works. That of ConnectX-1 and -2 never says so.
    pub senses_ports: bool,
    /// The card can report changes that a subnet manager makes.
    pub management_events: bool,
    /// The firmware has MAD_DEMUX.
    pub mad_demux: bool,
    /// Multicast entries are steered by port, as Linux has it where it can.
    pub b0_steering: bool,
    /// Bit n: static rate code n works.
    pub static_rates: u16,
    pub(crate) first_srq: u32,
    pub(crate) log_uar_pages: u8,
    pub(crate) max_icm_bytes: u64,
    pub(crate) entry: EntrySizes,
}

impl Capabilities {
    /// Also checks that the card can hold the driver's queues.
    pub fn parse(answer: &DeviceAnswer) -> Result<Self, BadAnswer> {
        use DeviceAnswer as A;
        let opcode = Opcode::QUERY_DEV_CAP;
        let bad = |what, value: u32| BadAnswer {
            opcode,
            what,
            value: value.into(),
        };
        let power = |log| 1_u32 << Uint::<4>::get(answer.get(log));
        let size = |field| {
            let bytes: u16 = answer.get(field);
            BadAnswer::check(opcode, "a table's entry size", bytes, 1..=1024)
                .map(|_| u32::from(bytes))
        };
        BadAnswer::check(
            opcode,
            "log2 of the smallest page",
            answer.get(A::LOG_MIN_PAGE),
            0..=12,
        )?;
        BadAnswer::check(
            opcode,
            "log2 of the longest queue",
            answer.get(A::LOG_MAX_QUEUE),
            8..=31,
        )?;
        BadAnswer::check(
            opcode,
            "log2 of the longest CQ",
            answer.get(A::LOG_MAX_CQ),
            10..=31,
        )?;
        BadAnswer::check(
            opcode,
            "the largest send WQE",
            answer.get(A::MAX_SEND_WQE),
            256..=0xffff,
        )?;
        BadAnswer::check(
            opcode,
            "the MTT entry size",
            answer.get(A::MTT_BYTES),
            8..=8,
        )?;
        let log_uar_mebibytes = BadAnswer::check(
            opcode,
            "log2 of the doorbell area",
            answer.get(A::LOG_UAR_MEBIBYTES),
            0..=20,
        )?;
        const {
            assert!(
                UAR_PAGE < 1 << 8,
                "the smallest doorbell area holds our page"
            )
        };

        let system_eqs = Some(answer.get(A::SYSTEM_EQS)).filter(|count| count.get() != 0);
        // Older firmware gives a plain count, newer a logarithm; the larger is safe for both.
        let reserved_eqs = power(A::LOG_RESERVED_EQS).max(answer.get(A::RESERVED_EQS).into());
        let eqs = system_eqs.map_or(power(A::LOG_MAX_EQS), Uint::get);
        let ports = answer.get(A::PORTS).byte();
        let first_special_qp = power(A::LOG_RESERVED_QPS).next_multiple_of(8);
        Ok(Self {
            last_port: PortNumber::new(ports).ok_or(bad("the number of ports", ports.into()))?,
            first_special_qp: Qpn::new(first_special_qp)
                .ok_or(bad("the first free QP", first_special_qp))?,
            first_srq: power(A::LOG_RESERVED_SRQS),
            first_cq: power(A::LOG_RESERVED_CQS),
            first_eq: first_eq(opcode, reserved_eqs, answer.get(A::RESERVED_UARS), eqs)?,
            // Index 1 would give the L_Key that means "no buffer".
            first_mpt: power(A::LOG_RESERVED_MPTS).max(2),
            first_mtt: power(A::LOG_RESERVED_MTTS),
            first_pd: answer.get(A::RESERVED_PDS).get(),
            system_eqs,
            dual_protocol: answer.get(A::DUAL_PROTOCOL),
            senses_ports: answer.get(A::SENSE_SUPPORT),
            management_events: answer.get(A::PORT_MANAGEMENT_EVENTS),
            mad_demux: answer.get(A::MAD_DEMUX),
            b0_steering: answer.get(A::UNICAST_STEERING) && answer.get(A::MULTICAST_STEERING),
            static_rates: answer.get(A::STATIC_RATES),
            log_uar_pages: log_uar_mebibytes as u8 + 8,
            max_icm_bytes: answer.get(A::MAX_ICM_BYTES),
            entry: EntrySizes {
                rdmarc: size(A::RDMARC_BYTES)?,
                qpc: size(A::QPC_BYTES)?,
                auxc: size(A::AUXC_BYTES)?,
                altc: size(A::ALTC_BYTES)?,
                eqc: size(A::EQC_BYTES)?,
                cqc: size(A::CQC_BYTES)?,
                srqc: size(A::SRQC_BYTES)?,
                cmpt: size(A::CMPT_BYTES)?,
                mtt: size(A::MTT_BYTES)?,
                dmpt: size(A::DMPT_BYTES)?,
            },
        })
    }

    /// The card's ports.
    pub fn ports(&self) -> impl Iterator<Item = PortNumber> + use<> {
        let last = self.last_port;
        PortNumber::ALL
            .into_iter()
            .filter(move |port| *port <= last)
    }
}

impl FunctionAnswer {
    /// The first of the system's event queues that is this function's.
    pub fn first_eq(&self, system_eqs: Uint<12>) -> Result<Eqn, BadAnswer> {
        let end = system_eqs.get().min(self.get(Self::MAX_EQS).into());
        first_eq(
            Opcode::QUERY_FUNC,
            self.get(Self::RESERVED_EQS).into(),
            self.get(Self::RESERVED_UARS),
            end,
        )
    }
}

/// A reserved doorbell page takes the doorbells of four event queues with it.
fn first_eq(
    opcode: Opcode,
    reserved_eqs: u32,
    reserved_uars: Uint<4>,
    end: u32,
) -> Result<Eqn, BadAnswer> {
    let first = reserved_eqs.max(4 * reserved_uars.get());
    Eqn::new(first).filter(|_| first < end).ok_or(BadAnswer {
        opcode,
        what: "the first free EQ",
        value: first.into(),
    })
}

layout! {
    /// The answer to QUERY_PORT. Every value is usable.
    PortAnswer[8] {
        SENSES_BY_DEFAULT: bool = byte(0x00, 4, 4),
        SUGGESTS_ETHERNET: bool = byte(0x00, 3, 3),
        CAN_BE_ETHERNET: bool = byte(0x00, 1, 1),
        CAN_BE_INFINIBAND: bool = byte(0x00, 0, 0),
        MTU: Uint<4> = byte(0x01, 3, 0),
        LOG_PKEYS: Uint<4> = byte(0x07, 3, 0),
    }
}

layout! {
    /// The answer to QUERY_ADAPTER. The board's PSID comes last.
    AdapterAnswer[256] {
        INTERRUPT_PIN: u8 = byte(0x10, 7, 0),
    }
}

impl AdapterAnswer {
    /// The PSID, whose bytes come reversed in each word, in reading order.
    pub fn board_id(&self) -> [u8; 16] {
        let [.., mut words]: [[[u8; 4]; 4]; 16] = zerocopy::transmute!(self.0);
        words.iter_mut().for_each(|word| word.reverse());
        zerocopy::transmute!(words)
    }
}
