//! The commands that the firmware knows: their names, modifiers, mailboxes and when they may come.

use std::{fmt, ops::RangeInclusive, str::FromStr};

use super::Stage;
use crate::icm::INIT_HCA_SIZE;

/// A command's opcode. It prints and parses as Linux names it, without `MLX4_CMD_`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Opcode(pub u16);

macro_rules! opcodes {
    ($($name:ident = $code:literal, op_mod $op_mod:pat, $first:ident..=$last:ident;)*) => {
        impl Opcode {
            $(
                #[doc = concat!("Opcode ", stringify!($code), ".")]
                pub const $name: Self = Self($code);
            )*

            const NAMES: &[(Self, &str)] = &[$((Self::$name, stringify!($name))),*];

            /// When the command may come, or `None` if the firmware does not know this form of it.
            pub(super) fn stages(self, op_mod: u8) -> Option<RangeInclusive<Stage>> {
                match (self, op_mod) {
                    $((Self::$name, $op_mod) => Some(Stage::$first..=Stage::$last),)*
                    _ => None,
                }
            }
        }
    };
}

opcodes! {
    QUERY_DEV_CAP = 0x003, op_mod 0, Running..=Open;
    QUERY_FW = 0x004, op_mod 0, Boot..=Open;
    QUERY_ADAPTER = 0x006, op_mod 0, Running..=Open;
    INIT_HCA = 0x007, op_mod 0, Running..=Running;
    CLOSE_HCA = 0x008, op_mod 0 | 1, Open..=Open;
    INIT_PORT = 0x009, op_mod 0, Open..=Open;
    CLOSE_PORT = 0x00a, op_mod 0, Open..=Open;
    QUERY_HCA = 0x00b, op_mod 0, Running..=Open;
    SET_PORT = 0x00c, op_mod 0, Open..=Open;
    SW2HW_MPT = 0x00d, op_mod 0, Open..=Open;
    QUERY_MPT = 0x00e, op_mod 0, Open..=Open;
    HW2SW_MPT = 0x00f, op_mod 0 | 1, Open..=Open;
    READ_MTT = 0x010, op_mod 0, Open..=Open;
    WRITE_MTT = 0x011, op_mod 0, Open..=Open;
    MAP_EQ = 0x012, op_mod 0, Open..=Open;
    SW2HW_EQ = 0x013, op_mod 0, Open..=Open;
    HW2SW_EQ = 0x014, op_mod 0 | 1, Open..=Open;
    QUERY_EQ = 0x015, op_mod 0, Open..=Open;
    SW2HW_CQ = 0x016, op_mod 0 | 1, Open..=Open;
    HW2SW_CQ = 0x017, op_mod 0 | 1, Open..=Open;
    QUERY_CQ = 0x018, op_mod 0, Open..=Open;
    RST2INIT_QP = 0x019, op_mod 0, Open..=Open;
    INIT2RTR_QP = 0x01a, op_mod 0, Open..=Open;
    RTR2RTS_QP = 0x01b, op_mod 0, Open..=Open;
    RTS2RTS_QP = 0x01c, op_mod 0, Open..=Open;
    SQERR2RTS_QP = 0x01d, op_mod 0, Open..=Open;
    TO_ERR_QP = 0x01e, op_mod 0, Open..=Open;
    RTS2SQD_QP = 0x01f, op_mod 0, Open..=Open;
    SQD2RTS_QP = 0x020, op_mod 0, Open..=Open;
    TO_RST_QP = 0x021, op_mod 2 | 3, Open..=Open;
    QUERY_QP = 0x022, op_mod 0, Open..=Open;
    CONF_SPECIAL_QP = 0x023, op_mod 0, Open..=Open;
    MAD_IFC = 0x024, op_mod 0..=7, Open..=Open;
    READ_MCG = 0x025, op_mod 0, Open..=Open;
    WRITE_MCG = 0x026, op_mod 0, Open..=Open;
    MGID_HASH = 0x027, op_mod 0 | 1, Open..=Open;
    INIT2INIT_QP = 0x02d, op_mod 0, Open..=Open;
    SYNC_TPT = 0x02f, op_mod 0, Open..=Open;
    DIAG_RPRT = 0x030, op_mod 2, Open..=Open;
    NOP = 0x031, op_mod 0, Boot..=Open;
    MOD_STAT_CFG = 0x034, op_mod 0 | 2, Running..=Open;
    SW2HW_SRQ = 0x035, op_mod 0, Open..=Open;
    HW2SW_SRQ = 0x036, op_mod 0 | 1, Open..=Open;
    QUERY_SRQ = 0x037, op_mod 0, Open..=Open;
    SQD2SQD_QP = 0x038, op_mod 0, Open..=Open;
    CONFIG_DEV = 0x03a, op_mod 0 | 1, Open..=Open;
    QUERY_PORT = 0x043, op_mod 0, Running..=Open;
    SENSE_PORT = 0x04d, op_mod 0, Running..=Open;
    QUERY_IF_STAT = 0x054, op_mod 0, Open..=Open;
    QUERY_FUNC = 0x056, op_mod 0, Running..=Open;
    GET_OP_REQ = 0x059, op_mod 0 | 1, Open..=Open;
    SET_NODE = 0x05a, op_mod 0, Open..=Open;
    MAD_DEMUX = 0x203, op_mod 0 | 2, Open..=Open;
    RUN_FW = 0xff6, op_mod 0, Boot..=Boot;
    UNMAP_ICM = 0xff9, op_mod 0, Running..=Open;
    MAP_ICM = 0xffa, op_mod 0, Running..=Open;
    UNMAP_ICM_AUX = 0xffb, op_mod 0, Running..=Running;
    MAP_ICM_AUX = 0xffc, op_mod 0, Running..=Running;
    SET_ICM_SIZE = 0xffd, op_mod 0, Running..=Running;
    UNMAP_FA = 0xffe, op_mod 0, Boot..=Running;
    MAP_FA = 0xfff, op_mod 0, Boot..=Boot;
}

impl Opcode {
    /// How many bytes of its input mailbox a command reads.
    pub(super) fn input_size(self, op_mod: u8, in_mod: u32, multicast_entry: u64) -> u64 {
        match self {
            Self::MAP_FA | Self::MAP_ICM_AUX | Self::MAP_ICM => 16 * u64::from(in_mod),
            Self::WRITE_MTT => 16 + 8 * u64::from(in_mod),
            Self::INIT_HCA => INIT_HCA_SIZE as u64,
            Self::SW2HW_MPT
            | Self::SW2HW_EQ
            | Self::SW2HW_CQ
            | Self::SW2HW_SRQ
            | Self::SET_NODE => 64,
            Self::MGID_HASH => 16,
            Self::WRITE_MCG => multicast_entry,
            Self::MAD_IFC if op_mod & 4 != 0 => 512,
            Self::MOD_STAT_CFG | Self::MAD_DEMUX | Self::CONFIG_DEV if op_mod == 0 => 256,
            Self::MAD_IFC
            | Self::SET_PORT
            | Self::RST2INIT_QP
            | Self::INIT2INIT_QP
            | Self::INIT2RTR_QP
            | Self::RTR2RTS_QP
            | Self::RTS2RTS_QP
            | Self::RTS2SQD_QP
            | Self::SQD2SQD_QP
            | Self::SQD2RTS_QP
            | Self::SQERR2RTS_QP => 256,
            _ => 0,
        }
    }
}

impl fmt::Display for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match Self::NAMES.iter().find(|(opcode, _)| opcode == self) {
            Some((_, name)) => f.pad(&name.replace("TO_", "2")),
            None => write!(f, "command {:#05x}", self.0),
        }
    }
}

impl fmt::Debug for Opcode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for Opcode {
    type Err = String;

    /// Letter case does not matter, and `_QP` may be left off a transition.
    fn from_str(text: &str) -> Result<Self, String> {
        let wanted = text.to_ascii_uppercase();
        let opcodes = || Self::NAMES.iter().map(|&(opcode, _)| opcode);
        let named = |name: String| opcodes().find(|opcode| opcode.to_string() == name);
        let transition = || named(format!("{wanted}_QP")).filter(|_| wanted.contains('2'));
        named(wanted.clone()).or_else(transition).ok_or_else(|| {
            let known: Vec<_> = opcodes().map(|opcode| opcode.to_string()).collect();
            format!(
                "unknown command {text:?}: expected one of {}",
                known.join(", ")
            )
        })
    }
}
