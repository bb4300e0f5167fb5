//! Firmware commands and their statuses.

use core::fmt;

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
        SQERR2RTS_QP = 0x01d "SQERR2RTS_QP",
        TO_RST_QP = 0x021 "2RST_QP",
        QUERY_QP = 0x022 "QUERY_QP",
        CONF_SPECIAL_QP = 0x023 "CONF_SPECIAL_QP",
        MAD_IFC = 0x024 "MAD_IFC",
        NOP = 0x031 "NOP",
        MOD_STAT_CFG = 0x034 "MOD_STAT_CFG",
        QUERY_PORT = 0x043 "QUERY_PORT",
        SENSE_PORT = 0x04d "SENSE_PORT",
        QUERY_FUNC = 0x056 "QUERY_FUNC",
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

impl Opcode {
    /// Whether the command gives an immediate result.
    pub fn has_result(self) -> bool {
        matches!(self, Self::SET_ICM_SIZE | Self::SENSE_PORT)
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
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command {
    /// What to do.
    pub opcode: Opcode,
    /// The opcode modifier.
    pub variant: u8,
    /// The input modifier: a port, an object's number or a count.
    pub subject: u32,
    /// An immediate value, or the bus address of the input mailbox.
    pub input: u64,
    /// The bus address of the output mailbox, or 0.
    pub output: u64,
}

const GO: u32 = 1 << 23;
const TOGGLE: u32 = 1 << 21;

impl Command {
    /// `opcode` with every argument zero.
    pub const fn new(opcode: Opcode) -> Self {
        Self::on(opcode, 0)
    }

    /// `opcode` for one port or object.
    pub const fn on(opcode: Opcode, subject: u32) -> Self {
        Self {
            opcode,
            variant: 0,
            subject,
            input: 0,
            output: 0,
        }
    }

    /// Sets the opcode modifier.
    pub const fn variant(self, variant: u8) -> Self {
        Self { variant, ..self }
    }

    /// Sets the input parameter.
    pub const fn input(self, input: u64) -> Self {
        Self { input, ..self }
    }

    /// The six argument words of the command register, and its control word. With a token the
    /// end is reported by an event.
    pub fn words(&self, toggle: bool, token: Option<u16>) -> ([u32; 6], u32) {
        let arguments = [
            (self.input >> 32) as u32,
            self.input as u32,
            self.subject,
            (self.output >> 32) as u32,
            self.output as u32,
            u32::from(token.unwrap_or(0xffff)) << 16,
        ];
        let control = GO
            | u32::from(token.is_some()) << 22
            | if toggle { TOGGLE } else { 0 }
            | u32::from(self.variant & 0xf) << 12
            | u32::from(self.opcode.0 & 0xfff);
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
        assert_eq!(
            Command::new(Opcode::QUERY_FW).words(true, None).1,
            0x00a0_0004
        );
    }

    #[test]
    fn a_clear_go_bit_with_the_old_toggle_is_not_the_end() {
        assert_eq!(finished(0x0000_0004, true), None);
        assert_eq!(finished(0x00a0_0004, true), None);
        assert_eq!(finished(0x0320_0004, true), Some(Status::BAD_PARAMETER));
    }
}
