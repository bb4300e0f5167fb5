//! The packets that the script sends to the card.

use mlx4_card::be::{get16, put16, put32, put64};

pub mod class {
    pub const SUBNET: u8 = 0x01;
    pub const ADMINISTRATION: u8 = 0x03;
    pub const PERFORMANCE: u8 = 0x04;
    pub const COMMUNICATION: u8 = 0x07;
    pub const DIRECTED: u8 = 0x81;
}

pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const TRAP_REPRESS: u8 = 0x07;
}

pub mod attribute {
    pub const CLASS_PORT_INFO: u16 = 0x01;
    pub const NOTICE: u16 = 0x02;
    pub const NODE_DESCRIPTION: u16 = 0x10;
    pub const NODE_INFO: u16 = 0x11;
    pub const NODE_RECORD: u16 = 0x11;
    pub const PORT_INFO: u16 = 0x15;
    pub const PKEY_TABLE: u16 = 0x16;
    pub const SL_TO_VL: u16 = 0x17;
}

const PERMISSIVE_LID: u16 = 0xffff;
const SENDER_LID: u16 = 0x30;
const SENDER_GUID: u64 = 0x0002_c903_0000_5eed;
const LINK_LOCAL: u64 = 0xfe80 << 48;

#[derive(Clone, Copy)]
pub struct Mad(pub [u8; 256]);

impl Mad {
    pub fn new(class: u8, method: u8, attribute: u16) -> Self {
        let mut mad = [0; 256];
        mad[..4].copy_from_slice(&[1, class, 1, method]);
        put16(&mut mad, 16, attribute);
        Self(mad)
    }

    pub fn get(class: u8, attribute: u16) -> Self {
        Self::new(class, method::GET, attribute)
    }

    /// A directed-route Set.
    pub fn set(attribute: u16, data: &[u8]) -> Self {
        let mut mad = Self::new(class::DIRECTED, method::SET, attribute);
        mad.0[64..][..data.len()].copy_from_slice(data);
        mad
    }

    /// The class and the attribute.
    pub fn kind(&self) -> (u8, u16) {
        (self.0[1], get16(&self.0, 16))
    }

    fn is_smp(&self) -> bool {
        matches!(self.0[1], class::SUBNET | class::DIRECTED)
    }
}

/// A MAD as it arrives at a port.
#[derive(Clone, Copy)]
pub struct Incoming {
    pub port: u8,
    pub dlid: u16,
    pub slid: u16,
    pub sl: u8,
    pub pkey: u16,
    pub source_qp: u32,
    /// The GUID that a GRH names.
    pub grh_to: Option<u64>,
    pub mad: Mad,
}

impl Incoming {
    pub fn routed(mad: Mad, dlid: u16) -> Self {
        let source_qp = (!mad.is_smp()).into();
        Self {
            port: 1,
            dlid,
            slid: SENDER_LID,
            sl: 0,
            pkey: 0xffff,
            source_qp,
            grh_to: None,
            mad,
        }
    }

    /// At the end of a route of two hops.
    pub fn directed(mut mad: Mad) -> Self {
        mad.0[6..8].fill(2);
        mad.0[32..36].fill(0xff);
        mad.0[129..131].copy_from_slice(&[1, 7]);
        mad.0[193] = 4;
        Self {
            slid: PERMISSIVE_LID,
            ..Self::routed(mad, PERMISSIVE_LID)
        }
    }

    pub fn packet(&self, transaction: u64) -> Vec<u8> {
        let is_smp = self.mad.is_smp();
        let bth = if self.grh_to.is_some() { 48 } else { 8 };
        let mut packet = vec![0; bth + 280];
        packet[0] = if is_smp { 0xf0 } else { 0 };
        packet[1] = self.sl << 4 | if self.grh_to.is_some() { 3 } else { 2 };
        put16(&mut packet, 2, self.dlid);
        put16(&mut packet, 4, (bth as u16 + 280) / 4);
        put16(&mut packet, 6, self.slid);
        if let Some(guid) = self.grh_to {
            // Traffic class 0x12, flow label 0x34567, 280 bytes, hop limit 9.
            put64(&mut packet, 8, 0x6123_4567_0118_1b09);
            for (index, half) in [LINK_LOCAL, SENDER_GUID, LINK_LOCAL, guid]
                .into_iter()
                .enumerate()
            {
                put64(&mut packet, 16 + 8 * index, half);
            }
        }
        let transport = &mut packet[bth..];
        transport[0] = 0x64;
        put16(transport, 2, self.pkey);
        put32(transport, 4, (!is_smp).into());
        put32(transport, 12, if is_smp { 0 } else { 0x8001_0000 });
        put32(transport, 16, self.source_qp);
        transport[20..276].copy_from_slice(&self.mad.0);
        put64(transport, 28, transaction);
        mlx4_card::seal(&mut packet);
        packet
    }
}
