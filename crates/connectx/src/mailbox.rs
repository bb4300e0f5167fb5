//! Input mailboxes that are not contexts.

use crate::command::{Command, Opcode};
use crate::field::{byte, half, word};

/// Fills MOD_STAT_CFG's mailbox to select pages of 4 KiB.
pub fn write_page_size(mailbox: &mut [u8]) {
    let page_size_is_given = byte(0x02, 7, 0);
    page_size_is_given.set(mailbox, true);
}

/// The limits that a port offers to the subnet manager.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortLimits {
    /// MTU code.
    pub mtu: u8,
    /// Data virtual lanes.
    pub lanes: u8,
}

/// Fills SET_PORT's mailbox. The capability mask is always applied.
pub fn write_set_port(mailbox: &mut [u8], capability_mask: u32, limits: Option<PortLimits>) {
    word(0x04, 31, 0).set(mailbox, capability_mask);
    if let Some(limits) = limits {
        let apply_both = word(0x00, 22, 21);
        apply_both.set(mailbox, 3_u8);
        word(0x00, 15, 12).set(mailbox, limits.mtu);
        word(0x00, 7, 4).set(mailbox, limits.lanes);
    }
}

/// How a MAD that is handed to the firmware arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Arrival {
    /// 0 or 1.
    pub qp: u8,
    /// Source LID.
    pub source_lid: u16,
    /// Source QP.
    pub source_qpn: u32,
    /// Service level.
    pub service_level: u8,
    /// The low bits of the destination LID.
    pub path_bits: u8,
    /// P_Key index.
    pub pkey_index: u16,
    /// The GRH, if there was one.
    pub grh: Option<[u8; 40]>,
}

impl Arrival {
    /// Where the details start in MAD_IFC's mailbox, after the MAD.
    pub const OFFSET: usize = 0x100;

    /// The details as they follow the MAD.
    pub fn to_bytes(&self) -> [u8; 0x68] {
        let mut bytes = [0; 0x68];
        word(0x00, 31, 0).set(&mut bytes, self.qp);
        word(0x08, 31, 0).set(&mut bytes, self.source_qpn);
        byte(0x0c, 7, 4).set(&mut bytes, self.service_level);
        byte(0x0d, 7, 7).set(&mut bytes, self.grh.is_some());
        byte(0x0d, 6, 0).set(&mut bytes, self.path_bits);
        half(0x12).set(&mut bytes, self.pkey_index);
        if let (Some(grh), Some(tail)) = (self.grh, bytes.last_chunk_mut()) {
            *tail = grh;
        }
        bytes
    }
}

/// MAD_IFC for `port`. The firmware checks the keys of a MAD that arrived, and not of a local one.
pub fn mad_command(port: u8, arrival: Option<&Arrival>) -> Command {
    const SKIP_KEY_CHECKS: u8 = 3;
    const DETAILS_FOLLOW: u8 = 4;
    let (source_lid, variant) = arrival.map_or((0, SKIP_KEY_CHECKS), |from| {
        (from.source_lid, DETAILS_FOLLOW)
    });
    Command::on(
        Opcode::MAD_IFC,
        u32::from(source_lid) << 16 | u32::from(port),
    )
    .variant(variant)
}
