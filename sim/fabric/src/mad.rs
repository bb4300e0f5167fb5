//! The MAD fields that the fabric uses (InfiniBand Architecture, 13.4.3 and 14.2.1).

use mlx4_card::be::{get16, put16, put64};

pub const MAD_SIZE: usize = 256;

pub type Mad = [u8; MAD_SIZE];

pub const BASE_VERSION: usize = 0;
pub const CLASS: usize = 1;
pub const CLASS_VERSION: usize = 2;
pub const METHOD: usize = 3;
pub const STATUS: usize = 4;
pub const TID: usize = 8;
pub const ATTRIBUTE: usize = 16;
pub const MODIFIER: usize = 20;
pub const MKEY: usize = 24;
pub const DATA: usize = 64;
pub const SMP_DATA_SIZE: usize = 64;

pub const LID_ROUTED: u8 = 0x01;
pub const DIRECTED: u8 = 0x81;
pub const PERFORMANCE: u8 = 0x04;

pub const GET: u8 = 0x01;
pub const SET: u8 = 0x02;
pub const TRAP_REPRESS: u8 = 0x07;
const TRAP: u8 = 0x05;
const GET_RESPONSE: u8 = 0x81;

/// The top bit of a directed SMP's status: it is on its way back.
pub const RETURNING: u16 = 0x8000;
pub const BAD_VERSION: u16 = 0x0004;
pub const UNSUPPORTED: u16 = 0x000c;
pub const BAD_VALUE: u16 = 0x001c;

const NOTICE: u16 = 0x0002;
const GENERIC: u8 = 0x80;

/// Success, or the status of the response.
pub type Status = Result<(), u16>;

/// A generic trap.
#[derive(Clone, Copy)]
pub enum Trap {
    /// A link of a switch has gone up or down.
    LinkStateChange,
    /// A port's capability mask is now this.
    Capabilities(u32),
}

pub fn is_smp(mad: &Mad) -> bool {
    matches!(mad[CLASS], LID_ROUTED | DIRECTED)
}

pub fn attribute(mad: &Mad) -> u16 {
    get16(mad, ATTRIBUTE)
}

/// Turns a Get or a Set into its response.
pub fn respond(mad: &mut Mad, status: Status) {
    let direction = if mad[CLASS] == DIRECTED { RETURNING } else { 0 };
    mad[METHOD] = GET_RESPONSE;
    put16(mad, STATUS, direction | status.err().unwrap_or(0));
}

impl Trap {
    /// The SMP that a node of `node_type` sends from `lid`.
    pub fn to_mad(self, tid: u64, node_type: u8, lid: u16) -> Mad {
        const URGENT: u8 = 1;
        const INFORMATIONAL: u8 = 4;
        let mut mad = [0; MAD_SIZE];
        mad[..4].copy_from_slice(&[1, LID_ROUTED, 1, TRAP]);
        put64(&mut mad, TID, tid);
        put16(&mut mad, ATTRIBUTE, NOTICE);
        let notice = &mut mad[DATA..];
        let (kind, number) = match self {
            Self::LinkStateChange => {
                put16(notice, 10, lid);
                (URGENT, 128)
            }
            Self::Capabilities(mask) => {
                put16(notice, 12, lid);
                notice[16..20].copy_from_slice(&mask.to_be_bytes());
                (INFORMATIONAL, 144)
            }
        };
        notice[..4].copy_from_slice(&[GENERIC | kind, 0, 0, node_type]);
        put16(notice, 4, number);
        put16(notice, 6, lid);
        mad
    }
}
