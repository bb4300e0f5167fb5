//! The firmware's performance management agent.

use std::time::Duration;

use super::{
    counters::{BASIC, Counters},
    mad::{Answer, BAD_VALUE, Request, UNSUPPORTED},
};
use crate::{
    Card,
    be::{get16, get32, put16, put32, put64},
};

const CLASS_PORT_INFO: u16 = 0x0001;
const PORT_COUNTERS: u16 = 0x0012;
const PORT_COUNTERS_EXTENDED: u16 = 0x001d;

const HAS_EXTENDED: u16 = 1 << 9;
const HAS_XMIT_WAIT: u16 = 1 << 12;

impl Card {
    pub(super) fn performance_agent(
        &mut self,
        request: &Request,
        data: &mut [u8],
        now: Duration,
    ) -> Answer {
        let extended = self.config.profile.traits().extended_counters;
        let read = match request.attribute {
            CLASS_PORT_INFO if !request.is_set => {
                data.fill(0);
                data[..2].copy_from_slice(&[1, 1]);
                put16(
                    data,
                    2,
                    if extended {
                        HAS_EXTENDED | HAS_XMIT_WAIT
                    } else {
                        0
                    },
                );
                data[7] = 18; // response time
                return Ok(());
            }
            PORT_COUNTERS => Counters::read_basic,
            PORT_COUNTERS_EXTENDED if extended => Counters::read_extended,
            _ => return Err(UNSUPPORTED),
        };
        let port = self.port_index(data[1]).ok_or(BAD_VALUE)?;
        // The second select mask, at byte 18 of PortCounters, continues the first.
        let selected = u32::from(data[18]) << 16 | u32::from(get16(data, 2));
        data[4..].fill(0);
        read(
            &mut self.ports[port].counters,
            if request.is_set { selected } else { 0 },
            data,
            now,
        );
        if !extended {
            put32(data, 40, 0);
        }
        Ok(())
    }
}

impl Counters {
    /// Clears the selected counters, then shows all, each stuck at all ones once it is full.
    fn read_basic(&mut self, clear: u32, data: &mut [u8], now: Duration) {
        for (index, (counter, offset, width)) in BASIC.into_iter().enumerate() {
            let total = self.total(counter, now);
            if clear >> index & 1 != 0 {
                self.basic_zero[index] = total;
            }
            let shown = (total - self.basic_zero[index]).min((1 << width) - 1) as u32;
            let word = offset / 32 * 4;
            put32(
                data,
                word,
                get32(data, word) | shown << (32 - offset as u32 % 32 - width),
            );
        }
    }

    fn read_extended(&mut self, clear: u32, data: &mut [u8], now: Duration) {
        for (index, total) in self.extended(now).into_iter().enumerate() {
            if clear >> index & 1 != 0 {
                self.extended_zero[index] = total;
            }
            put64(data, 8 + 8 * index, total - self.extended_zero[index]);
        }
    }
}
