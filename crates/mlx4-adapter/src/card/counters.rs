//! Reads the ports' counters from the firmware's performance agent.

use connectx::field::{Field, byte, half};
use ib_mad::{Mad, attribute, class, method};
use mlx4_stats::{Attribute, LinkReader, QueueCounter, VanishedCard};

use super::Card;
use crate::{Fault, Platform};

const DATA: usize = 64;
const CLASS_CAPABILITIES: Field = half(DATA + 2);
const PORT_SELECT: Field = byte(DATA + 1, 7, 0);
const COUNTER_SELECT: Field = half(DATA + 2);
const COUNTER_SELECT_2: Field = byte(DATA + 18, 7, 0);

/// A Set that clears counters.
#[derive(Clone, Copy)]
pub struct Clear {
    port: u8,
    attribute: Attribute,
    select: u32,
}

fn request(method: u8, attribute: Attribute, port: u8) -> Mad {
    let mut mad = Mad::request(class::PERFORMANCE, method, attribute as u16, 0, 0);
    PORT_SELECT.set(&mut mad.0, port);
    mad
}

impl<P: Platform> Card<'_, P> {
    pub fn read_all_counters(&mut self) -> Result<(), Fault> {
        self.served_ports()
            .map(|port| self.read_counters(port))
            .fold(Ok(()), Result::and)
    }

    /// A reading that fails is counted, and adds nothing to the totals.
    #[inline(never)]
    pub fn read_counters(&mut self, port: u8) -> Result<(), Fault> {
        let totals = self.adapter.statistics.port(port);
        self.try_read_counters(port)
            .inspect_err(|_| totals.add(QueueCounter::CounterReadFailures, 1))
    }

    fn try_read_counters(&mut self, port: u8) -> Result<(), Fault> {
        let attributes = match &self.port(port).counters {
            Some(reader) => reader.attributes(),
            None => {
                let info = self.get(port, class::PERFORMANCE, attribute::CLASS_PORT_INFO, 0)?;
                self.port(port)
                    .counters
                    .insert(LinkReader::new(CLASS_CAPABILITIES.get16(&info.0)))
                    .attributes()
            }
        };
        let totals = self.adapter.statistics.port(port);
        for &attribute in attributes {
            let mut mad = request(method::GET, attribute, port);
            self.exchange(port, &mut mad)?;
            if let Some(reader) = &mut self.port(port).counters {
                let data = mad.0.get(DATA..).unwrap_or_default();
                reader
                    .absorb(attribute, data, totals)
                    .map_err(|VanishedCard| Fault::AllOnes)?;
            }
        }
        Ok(())
    }

    /// Reads the counters, and clears those that are half full. The fastest, a 32-bit data
    /// counter at FDR, takes 1.2 s over the other half: more than two service periods.
    pub fn read_and_clear_counters(&mut self, port: u8) -> Result<(), Fault> {
        self.read_counters(port)?;
        let select = self
            .port(port)
            .counters
            .as_ref()
            .map_or(0, LinkReader::filling);
        if select == 0 {
            return Ok(());
        }
        let mut mad = request(method::SET, Attribute::Basic, port);
        COUNTER_SELECT.set(&mut mad.0, select);
        COUNTER_SELECT_2.set(&mut mad.0, select >> 16);
        self.exchange(port, &mut mad)?;
        self.after_clear(Clear {
            port,
            attribute: Attribute::Basic,
            select,
        })
    }

    /// If somebody's MAD is about to clear counters, takes a last reading of them.
    pub fn before_clear(&mut self, arrival_port: u8, mad: &Mad) -> Result<Option<Clear>, Fault> {
        if mad.class() != class::PERFORMANCE || mad.method() != method::SET {
            return Ok(None);
        }
        let select = COUNTER_SELECT.get32(&mad.0);
        let (attribute, select) = match mad.attribute() {
            attribute::PORT_COUNTERS => (
                Attribute::Basic,
                select | COUNTER_SELECT_2.get32(&mad.0) << 16,
            ),
            attribute::PORT_COUNTERS_EXTENDED => (Attribute::Extended, select),
            _ => return Ok(None),
        };
        let port = self
            .served_ports()
            .find(|port| *port == PORT_SELECT.get8(&mad.0))
            .unwrap_or(arrival_port);
        let reading = self.read_counters(port);
        self.tolerate(reading)?;
        Ok(Some(Clear {
            port,
            attribute,
            select,
        }))
    }

    pub fn after_clear(&mut self, clear: Clear) -> Result<(), Fault> {
        let totals = self.adapter.statistics.port(clear.port);
        if let Some(reader) = &mut self.port(clear.port).counters {
            reader.note_clear(clear.attribute, clear.select, totals);
        }
        let reading = self.read_counters(clear.port);
        self.tolerate(reading).map(drop)
    }
}
