//! Firmware commands: a type for each, and the words that carry one to the card.

mod catalog;

use core::fmt;

pub use self::catalog::*;
use crate::field::Layout;

codes! {
    /// A firmware command.
    Opcode(u16) {
        QUERY_DEV_CAP = 0x003 "QUERY_DEV_CAP",
        QUERY_FW = 0x004 "QUERY_FW",
        QUERY_ADAPTER = 0x006 "QUERY_ADAPTER",
        INIT_HCA = 0x007 "INIT_HCA",
        CLOSE_HCA = 0x008 "CLOSE_HCA",
        INIT_PORT = 0x009 "INIT_PORT",
        CLOSE_PORT = 0x00a "CLOSE_PORT",
        SET_PORT = 0x00c "SET_PORT",
        SW2HW_MPT = 0x00d "SW2HW_MPT",
        QUERY_MPT = 0x00e "QUERY_MPT",
        HW2SW_MPT = 0x00f "HW2SW_MPT",
        MAP_EQ = 0x012 "MAP_EQ",
        SW2HW_EQ = 0x013 "SW2HW_EQ",
        HW2SW_EQ = 0x014 "HW2SW_EQ",
        QUERY_EQ = 0x015 "QUERY_EQ",
        SW2HW_CQ = 0x016 "SW2HW_CQ",
        HW2SW_CQ = 0x017 "HW2SW_CQ",
        QUERY_CQ = 0x018 "QUERY_CQ",
        RST2INIT_QP = 0x019 "RST2INIT_QP",
        INIT2RTR_QP = 0x01a "INIT2RTR_QP",
        RTR2RTS_QP = 0x01b "RTR2RTS_QP",
        RTS2RTS_QP = 0x01c "RTS2RTS_QP",
        SQERR2RTS_QP = 0x01d "SQERR2RTS_QP",
        TO_RST_QP = 0x021 "2RST_QP",
        QUERY_QP = 0x022 "QUERY_QP",
        CONF_SPECIAL_QP = 0x023 "CONF_SPECIAL_QP",
        MAD_IFC = 0x024 "MAD_IFC",
        READ_MCG = 0x025 "READ_MCG",
        WRITE_MCG = 0x026 "WRITE_MCG",
        MGID_HASH = 0x027 "MGID_HASH",
        NOP = 0x031 "NOP",
        MOD_STAT_CFG = 0x034 "MOD_STAT_CFG",
        QUERY_PORT = 0x043 "QUERY_PORT",
        SENSE_PORT = 0x04d "SENSE_PORT",
        QUERY_FUNC = 0x056 "QUERY_FUNC",
        GET_OP_REQ = 0x059 "GET_OP_REQ",
        SET_NODE = 0x05a "SET_NODE",
        MAD_DEMUX = 0x203 "MAD_DEMUX",
        RUN_FW = 0xff6 "RUN_FW",
        UNMAP_ICM = 0xff9 "UNMAP_ICM",
        MAP_ICM = 0xffa "MAP_ICM",
        UNMAP_ICM_AUX = 0xffb "UNMAP_ICM_AUX",
        MAP_ICM_AUX = 0xffc "MAP_ICM_AUX",
        SET_ICM_SIZE = 0xffd "SET_ICM_SIZE",
        UNMAP_FA = 0xffe "UNMAP_FA",
        MAP_FA = 0xfff "MAP_FA",
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

codes! {
    /// How a command ended.
    Status(u8) {
        OK = 0x00 "success",
        INTERNAL_ERROR = 0x01 "internal error",
        BAD_OPCODE = 0x02 "unknown opcode",
        BAD_PARAMETER = 0x03 "bad parameter",
        BAD_SYSTEM_STATE = 0x04 "wrong system state",
        BAD_RESOURCE = 0x05 "reserved or unallocated resource",
        BUSY = 0x06 "resource busy",
        OVER_LIMIT = 0x08 "over a device limit",
        BAD_RESOURCE_STATE = 0x09 "resource in wrong state",
        BAD_INDEX = 0x0a "index out of range",
        BAD_FLASH = 0x0b "flash image corrupt",
        ICM_ERROR = 0x0c "ICM mapping problem",
        NOT_PERMITTED = 0x0d "not permitted",
        BAD_QP_STATE = 0x10 "QP in wrong state",
        BAD_SEGMENT = 0x20 "bad segment",
        REGION_BOUND = 0x21 "region has windows bound",
        NO_ATTACHED_MEMORY = 0x22 "no attached memory",
        BAD_PACKET = 0x30 "bad MAD",
        BAD_SIZE = 0x40 "bad size",
        MULTI_FUNCTION = 0x50 "multi-function support needed",
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({:#04x})", self.name(), self.0)
    }
}

/// A command with its arguments.
pub trait Command {
    /// What the firmware gives back.
    type Reply: Reply;

    /// The arguments that go into the command register.
    fn header(&self) -> Header;

    /// Gives the pieces of the input mailbox, if there is one, each with its offset.
    fn write_mailbox(&self, _write: &mut dyn FnMut(usize, &[u8])) {}
}

/// The answer to a command.
pub trait Reply: Sized {
    /// Where the firmware puts it.
    const CHANNEL: ReplyChannel;

    /// Takes it from the immediate result, or from the output mailbox, which `copy` reads from an
    /// offset.
    fn read(immediate: u64, copy: impl FnOnce(usize, &mut [u8])) -> Self;
}

/// Where the firmware puts the answer to a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReplyChannel {
    /// There is only a status.
    None,
    /// In the command register, or in the command's event.
    Immediate,
    /// In the output mailbox.
    Mailbox,
}

impl Reply for () {
    const CHANNEL: ReplyChannel = ReplyChannel::None;

    fn read(_: u64, _: impl FnOnce(usize, &mut [u8])) {}
}

impl Reply for u64 {
    const CHANNEL: ReplyChannel = ReplyChannel::Immediate;

    fn read(immediate: u64, _: impl FnOnce(usize, &mut [u8])) -> Self {
        immediate
    }
}

impl<L: Layout> Reply for L {
    const CHANNEL: ReplyChannel = ReplyChannel::Mailbox;

    fn read(_: u64, copy: impl FnOnce(usize, &mut [u8])) -> Self {
        let mut reply = L::ZERO;
        copy(0, reply.bytes_mut());
        reply
    }
}

/// The arguments in the command register.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// What to do.
    pub opcode: Opcode,
    /// The input parameter: an immediate value, or the bus address of the input mailbox.
    pub input: u64,
    /// The bus address of the output mailbox, or 0.
    pub output: u64,
    opcode_modifier: u8,
    input_modifier: u32,
}

const GO: u32 = 1 << 23;
const TOGGLE: u32 = 1 << 21;

impl Header {
    const fn new(opcode: Opcode) -> Self {
        Self::on(opcode, 0)
    }

    /// The input modifier is a port, an object's number or a count.
    const fn on(opcode: Opcode, input_modifier: u32) -> Self {
        Self {
            opcode,
            input: 0,
            output: 0,
            opcode_modifier: 0,
            input_modifier,
        }
    }

    const fn modifier<const MODIFIER: u8>(self) -> Self {
        const { assert!(MODIFIER < 16) };
        Self {
            opcode_modifier: MODIFIER,
            ..self
        }
    }

    const fn input(self, input: u64) -> Self {
        Self { input, ..self }
    }

    /// The six argument words of the command register, and its control word. With a token the
    /// end is reported by an event.
    pub fn words(&self, toggle: bool, token: Option<u16>) -> ([u32; 6], u32) {
        const POLLED: u16 = 0xffff;
        let arguments = [
            (self.input >> 32) as u32,
            self.input as u32,
            self.input_modifier,
            (self.output >> 32) as u32,
            self.output as u32,
            u32::from(token.unwrap_or(POLLED)) << 16,
        ];
        let control = GO
            | u32::from(token.is_some()) << 22
            | if toggle { TOGGLE } else { 0 }
            | u32::from(self.opcode_modifier) << 12
            | u32::from(self.opcode.0);
        (arguments, control)
    }
}

/// The status in a control word, once the command posted with `toggle` has left the register.
pub fn finished(control: u32, toggle: bool) -> Option<Status> {
    (control & GO == 0 && (control & TOGGLE != 0) == toggle)
        .then_some(Status((control >> 24) as u8))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_command_is_the_word_that_linux_writes() {
        assert_eq!(QueryFw.header().words(true, None).1, 0x00a0_0004);
    }

    #[test]
    fn a_clear_go_bit_with_the_old_toggle_is_not_the_end() {
        assert_eq!(finished(0x0000_0004, true), None);
        assert_eq!(finished(0x00a0_0004, true), None);
        assert_eq!(finished(0x0320_0004, true), Some(Status::BAD_PARAMETER));
    }
}
