//! Commands that describe the card.

use std::time::Duration;

use super::{Outcome, Output, hcr::LOG_OUTSTANDING};
use crate::{
    Card, Peer, PortState,
    be::{put16, put32, put64},
    icm::{FIRMWARE_PAGES, INIT_HCA_SIZE, Kind, entry},
    port::{GUIDS, PKEYS},
    profile::{CX3_PRO_CAPABILITIES, flag},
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
    /// Stands for all of memory on a QP that allows it. Only the ConnectX-3 Pro has one.
    pub const RESERVED_LKEY: u32 = 0x8000;
}

const COMMAND_REVISION: u32 = 3;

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
            Kind::Srq if self.is_pro() => 24,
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
        let (bar, offset) = self.config.profile.traits().clear_register;
        put64(&mut out, 0x20, offset);
        out[0x28] = (bar / 2) << 6;
        if self.is_pro() {
            // The channel to virtual functions, in BAR 2, and the clock.
            put64(&mut out, 0x40, 0x800);
            out[0x48] = 1 << 6;
            put64(&mut out, 0x50, 0x7_8f50);
        }
        put64(&mut out, 0x30, ERROR_BUFFER.start);
        put32(
            &mut out,
            0x38,
            (ERROR_BUFFER.end - ERROR_BUFFER.start) as u32 / 4,
        );
        Output::Mailbox(out)
    }

    pub(super) fn query_capabilities(&self) -> Output {
        let mut out = if self.is_pro() {
            CX3_PRO_CAPABILITIES.map(u32::to_be_bytes).concat()
        } else {
            self.older_capabilities()
        };
        out[0x37] = self.ports.len() as u8;
        out[0xb3] = self.has_mad_demux().into();
        Output::Mailbox(out)
    }

    /// No raw answer of these cards is known, only what Linux logged of it.
    fn older_capabilities(&self) -> Vec<u8> {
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
            (0x38, 30), // message size
            (0x48, traits.reserved_uars << 4),
            (0x49, (traits.uar_bytes >> 20).ilog2() as u8),
            (0x4b, traits.log_min_page),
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
        put64(&mut out, 0x40, traits.flags);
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
        put64(&mut out, 0xa0, 1 << traits.log_icm_bytes);
        out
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

    pub(super) fn query_hca(&self) -> Output {
        let mut out = self.chip.icm.layout.mailbox.clone();
        out.resize(INIT_HCA_SIZE, 0);
        if self.is_pro() {
            // The clock for timestamps, in MHz. No reading is known, and Linux only refuses 0.
            put16(&mut out, 0x0c, 400);
        }
        Output::Mailbox(out)
    }

    pub(super) fn query_adapter(&self) -> Output {
        let mut out = vec![0; 0x100];
        out[0x10] = self.config.profile.traits().clear_bit;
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
        out[0x00] = match port.config.vpi {
            _ if port.config.ethernet && self.is_pro() => 0x12,
            _ if port.config.ethernet => 0x0a,
            Some(vpi) => {
                0x03 | u8::from(vpi.suggests_ethernet) << 3 | u8::from(vpi.default_sense) << 4
            }
            None => 0x01,
        };
        out[0x00] |= u8::from(port.state != PortState::Down) << 7;
        out[0x01] = 5; // MTU 4096
        put16(&mut out, 0x02, 9600); // Ethernet MTU
        out[0x06] = 3; // 1x and 4x
        out[0x07] = (GUIDS.ilog2() << 4 | PKEYS.ilog2()) as u8;
        out[0x0a] = 0x77; // VLAN and MAC table sizes
        out[0x0b] = 8; // VLs
        if self.is_pro() {
            // As read from a real one. The fields are the same, with other bits set around them.
            out[0x01..0x0c].copy_from_slice(&[
                0x85, 0x26, 0xac, 0x08, 0x0f, 0x03, 0x77, 0x02, 0x00, 0x77, 0x08,
            ]);
        }
        Ok(Output::Mailbox(out))
    }

    pub(super) fn sense_port(&self, number: u32, now: Duration) -> Outcome {
        let config = self.ports[self.any_port(number)?].config;
        let vpi = config.vpi.filter(|_| !config.ethernet);
        let vpi = vpi.ok_or_else(|| violation!(PortSensing, "port {number} has one protocol"))?;
        require!(
            self.has(flag::SENSING) || !self.config.profile.is_connectx3(),
            PortSensing,
            "the firmware does not offer it"
        );
        Ok(Output::Immediate(match vpi.peer {
            _ if !config.cabled || now < self.chip.started + vpi.sensing_time => 0,
            Peer::InfiniBand => 1,
            Peer::Ethernet | Peer::Automatic => 2,
        }))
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
