//! Commands that describe the card.

use super::{Outcome, Output, hcr::LOG_OUTSTANDING};
use crate::{
    BAR2_SIZE, Card, PortState,
    be::{put16, put32, put64},
    icm::{FIRMWARE_PAGES, Kind, entry},
    interrupt::CLEAR_REGISTER,
    port::{GUIDS, PKEYS},
    registers::ERROR_BUFFER,
    rule::Checked,
};

/// What is the same on every profile.
pub mod limits {
    pub const LOG_WQES: u8 = 14;
    pub const LOG_CQES: u8 = 22;
    pub const SEND_WQE_BYTES: u16 = 1008;
    pub const RECEIVE_WQE_BYTES: u16 = 512;
    pub const RESERVED_PDS: u8 = 4;
    pub const SYSTEM_EQS: u16 = 1024;
    pub const FUNCTION_EQS: u16 = 156;
    pub const ICM_BYTES: u64 = 1 << 42;
}

const COMMAND_REVISION: u32 = 3;
/// RC, UC, UD, SRQ, the two key-violation counters, path migration, atomics and the UD port check.
const BASIC_FLAGS: u64 = 0x0016_0347;
const DUAL_PROTOCOL_PORTS: u64 = 1 << 12;
const PORT_MANAGEMENT_EVENTS: u64 = 1 << 59;

impl Card {
    /// How many objects of a kind the firmware keeps for itself.
    pub(crate) fn reserved(&self, kind: Kind) -> u64 {
        let traits = self.config.profile.traits();
        match kind {
            Kind::Qp | Kind::Srq => 64,
            Kind::Cq => 128,
            // Each reserved UAR page takes the doorbells of four EQs with it.
            Kind::Eq => 4 * u64::from(traits.reserved_uars),
            Kind::Mpt => 1 << traits.log_reserved_mpts,
        }
    }

    pub(crate) fn reserved_mtts(&self) -> u64 {
        1 << self.config.profile.traits().log_reserved_mtts
    }

    pub(crate) fn log_maximum(&self, kind: Kind) -> u8 {
        match kind {
            Kind::Qp | Kind::Cq | Kind::Mpt => 24,
            Kind::Srq => 23,
            Kind::Eq if self.config.system_eqs => limits::SYSTEM_EQS.ilog2() as u8,
            Kind::Eq => self.config.profile.traits().log_max_eqs,
        }
    }

    pub(super) fn query_firmware(&self) -> Output {
        let [major, minor, subminor] = self.config.profile.traits().firmware;
        let mut out = vec![0; 0x100];
        put16(&mut out, 0x00, FIRMWARE_PAGES as u16);
        put16(&mut out, 0x02, major);
        put16(&mut out, 0x04, subminor);
        put16(&mut out, 0x06, minor);
        put32(&mut out, 0x08, COMMAND_REVISION);
        out[0x0f] = LOG_OUTSTANDING;
        put64(&mut out, 0x20, CLEAR_REGISTER);
        put64(&mut out, 0x30, ERROR_BUFFER.start);
        put32(
            &mut out,
            0x38,
            (ERROR_BUFFER.end - ERROR_BUFFER.start) as u32 / 4,
        );
        Output::Mailbox(out)
    }

    pub(super) fn query_capabilities(&self) -> Output {
        let traits = self.config.profile.traits();
        let log_reserved = |kind| self.reserved(kind).ilog2() as u8;
        let bytes = [
            (0x10, limits::LOG_WQES), // of an SRQ
            (0x11, limits::LOG_WQES),
            (0x12, log_reserved(Kind::Qp)),
            (0x13, self.log_maximum(Kind::Qp)),
            (0x14, log_reserved(Kind::Srq) << 4),
            (0x15, self.log_maximum(Kind::Srq)),
            (0x19, limits::LOG_CQES),
            (0x1a, log_reserved(Kind::Cq)),
            (0x1b, self.log_maximum(Kind::Cq)),
            (0x1d, self.log_maximum(Kind::Mpt)),
            (0x1e, 2), // reserved EQs, before the UAR pages take theirs
            (0x1f, self.log_maximum(Kind::Eq)),
            (0x20, traits.log_reserved_mtts << 4),
            (0x22, log_reserved(Kind::Mpt)),
            (0x29, 7),  // RDMA reads that a QP may ask for
            (0x2b, 7),  // and that it may answer
            (0x35, 15), // acknowledge delay
            (0x37, self.ports.len() as u8),
            (0x38, 30), // message size
            (0x48, traits.reserved_uars << 4),
            (0x49, (BAR2_SIZE >> 20).ilog2() as u8),
            (0x4b, 12), // smallest page
            (0x51, 62), // send segments
            (0x55, 32), // receive segments
            (0x61, 8),  // QPs in a multicast group
            (0x63, 13), // multicast groups
            (0x64, limits::RESERVED_PDS << 4),
            (0x65, traits.log_max_pds),
        ];
        let mut out = vec![0; 0x100];
        for (offset, value) in bytes {
            out[offset] = value;
        }
        let events = if traits.port_management_events {
            PORT_MANAGEMENT_EVENTS
        } else {
            0
        };
        put64(&mut out, 0x40, BASIC_FLAGS | DUAL_PROTOCOL_PORTS | events);
        if self.config.system_eqs {
            put16(&mut out, 0x26, limits::SYSTEM_EQS);
        }
        put16(&mut out, 0x52, limits::SEND_WQE_BYTES);
        put16(&mut out, 0x56, limits::RECEIVE_WQE_BYTES);
        let sizes = {
            use entry::*;
            [RDMARC, QPC, AUXC, ALTC, EQC, CQC, SRQC, CMPT, MTT, DMPT]
        };
        for (index, size) in sizes.into_iter().enumerate() {
            put16(&mut out, 0x80 + 2 * index, size as u16);
        }
        put64(&mut out, 0xa0, limits::ICM_BYTES);
        Output::Mailbox(out)
    }

    /// One more than the highest EQ number that this function may use.
    pub(crate) fn function_eqs(&self) -> u64 {
        if self.config.system_eqs {
            limits::FUNCTION_EQS.into()
        } else {
            1 << self.log_maximum(Kind::Eq)
        }
    }

    pub(super) fn query_function(&self) -> Output {
        let mut out = vec![0; 0x100];
        put16(&mut out, 0x04, self.reserved(Kind::Eq) as u16);
        put16(&mut out, 0x06, self.function_eqs() as u16);
        out[0x0b] = self.config.profile.traits().reserved_uars;
        Output::Mailbox(out)
    }

    pub(super) fn query_adapter(&self) -> Output {
        let mut out = vec![0; 0x100];
        out[0x10] = self.clear_bit();
        let board = self.config.profile.traits().board_id.as_bytes();
        out[0xf0..][..board.len()].copy_from_slice(board);
        out[0xf0..].chunks_exact_mut(4).for_each(<[u8]>::reverse);
        Output::Mailbox(out)
    }

    pub(crate) fn any_port(&self, number: u32) -> Checked<usize> {
        let index = u8::try_from(number)
            .ok()
            .and_then(|number| self.port_index(number));
        index.ok_or_else(|| violation!(CommandParameter, "the card has no port {number}"))
    }

    pub(crate) fn infiniband_port(&self, number: u32) -> Checked<usize> {
        let index = self.any_port(number)?;
        require!(
            !self.ports[index].config.ethernet,
            EthernetPort,
            "port {number} is Ethernet"
        );
        Ok(index)
    }

    pub(super) fn query_port(&self, number: u32) -> Outcome {
        let port = &self.ports[self.any_port(number)?];
        let mut out = vec![0; 0x100];
        out[0x00] = if port.config.ethernet { 0x0a } else { 0x01 };
        out[0x00] |= u8::from(port.state != PortState::Down) << 7;
        out[0x01] = 5; // MTU 4096
        put16(&mut out, 0x02, 9600); // Ethernet MTU
        out[0x06] = 3; // 1x and 4x
        out[0x07] = (GUIDS.ilog2() << 4 | PKEYS.ilog2()) as u8;
        out[0x0a] = 0x77; // VLAN and MAC table sizes
        out[0x0b] = 8; // VLs
        Ok(Output::Mailbox(out))
    }

    pub(super) fn sense_port(&self, number: u32) -> Outcome {
        let config = self.ports[self.any_port(number)?].config;
        let protocol = if config.ethernet { 2 } else { 1 };
        Ok(Output::Immediate(if config.cabled { protocol } else { 0 }))
    }

    /// Sets the page size, or with `op_mod` 2 answers a query, for which the model has only zeros.
    pub(super) fn static_configuration(&self, op_mod: u8, input: &[u8]) -> Outcome {
        if op_mod == 2 {
            return Ok(Output::Mailbox(vec![0; 0x100]));
        }
        require!(
            input[2] & 1 == 0 || input[3] == 0,
            NotModelled,
            "a page size other than 4096"
        );
        Ok(Output::None)
    }
}
