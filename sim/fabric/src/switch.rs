//! A switch's SwitchInfo and forwarding tables (InfiniBand Architecture, 14.2.5).

use std::collections::BTreeMap;

use mlx4_card::be::{get16, put16};

use crate::{
    mad::{BAD_VALUE, SMP_DATA_SIZE, Status},
    packet::FIRST_MULTICAST_LID,
    port::Block,
};

/// The P_Keys of each external port. They are stored, and not enforced.
pub const EXTERNAL_PKEYS: u16 = 64;

const NO_PORT: u8 = 0xff;
const MULTICAST_LIDS: u16 = 1024;
const LIDS_IN_MULTICAST_BLOCK: u16 = 32;
const PORTS_IN_MASK: u8 = 16;
const LIFETIME: u8 = 0xf8;
const PORT_STATE_CHANGE: u8 = 0x04;
const ENHANCED_PORT_0: u8 = 0x08;

pub struct Switch {
    enhanced_port_0: bool,
    /// A link has gone up or down since a manager last cleared this.
    pub port_state_change: bool,
    lifetime: u8,
    top: u16,
    /// The exit port of each LID, as far as the table has been written.
    unicast: Vec<u8>,
    /// By block of LIDs, and group of ports.
    multicast: BTreeMap<(u16, u8), Block>,
}

impl Switch {
    pub fn new(enhanced_port_0: bool) -> Self {
        Self {
            enhanced_port_0,
            port_state_change: true,
            lifetime: 0,
            top: 0,
            unicast: Vec::new(),
            multicast: BTreeMap::new(),
        }
    }

    pub fn exit_port(&self, lid: u16) -> Option<u8> {
        let port = *self.unicast.get(usize::from(lid))?;
        (lid <= self.top && port != NO_PORT).then_some(port)
    }

    pub fn is_in_group(&self, lid: u16, port: u8) -> bool {
        let index = lid - FIRST_MULTICAST_LID;
        let place = (index / LIDS_IN_MULTICAST_BLOCK, port / PORTS_IN_MASK);
        self.multicast.get(&place).is_some_and(|block| {
            let mask = get16(block, 2 * usize::from(index % LIDS_IN_MULTICAST_BLOCK));
            mask >> (port % PORTS_IN_MASK) & 1 != 0
        })
    }

    pub fn exchange_info(&mut self, is_set: bool, data: &mut [u8]) {
        if is_set {
            self.top = get16(data, 6);
            self.lifetime = data[11] & LIFETIME;
            self.port_state_change &= data[11] & PORT_STATE_CHANGE == 0;
        }
        data.fill(0);
        put16(data, 0, FIRST_MULTICAST_LID);
        put16(data, 4, MULTICAST_LIDS);
        put16(data, 6, self.top);
        data[11] = self.lifetime | (u8::from(self.port_state_change) * PORT_STATE_CHANGE);
        put16(data, 14, EXTERNAL_PKEYS);
        data[16] = u8::from(self.enhanced_port_0) * ENHANCED_PORT_0;
    }

    pub fn exchange_unicast(&mut self, block: u32, is_set: bool, data: &mut [u8]) -> Status {
        let start = block as usize * SMP_DATA_SIZE;
        let entries = start..start + SMP_DATA_SIZE;
        if entries.end > FIRST_MULTICAST_LID.into() {
            return Err(BAD_VALUE);
        }
        if is_set {
            let length = self.unicast.len().max(entries.end);
            self.unicast.resize(length, NO_PORT);
            self.unicast[entries.clone()].copy_from_slice(data);
        }
        data.copy_from_slice(
            self.unicast
                .get(entries)
                .unwrap_or(&[NO_PORT; SMP_DATA_SIZE]),
        );
        Ok(())
    }

    pub fn exchange_multicast(&mut self, modifier: u32, is_set: bool, data: &mut [u8]) -> Status {
        let place = (modifier as u16 & 0x1ff, (modifier >> 28) as u8);
        if place.0 >= MULTICAST_LIDS / LIDS_IN_MULTICAST_BLOCK {
            return Err(BAD_VALUE);
        }
        if is_set {
            let block = self.multicast.entry(place).or_insert([0; _]);
            block.copy_from_slice(data);
        }
        data.copy_from_slice(self.multicast.get(&place).unwrap_or(&[0; _]));
        Ok(())
    }
}
